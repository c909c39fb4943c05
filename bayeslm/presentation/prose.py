"""A fit in plain words: its checks, and a paragraph for a methods section."""

import platform
from collections.abc import Iterable
from importlib.metadata import version

from bayeslm import __version__
from bayeslm.inference.diagnostics import (
    BFMI_NEEDED,
    ESS_NEEDED,
    HARMLESS_WEIGHT,
    PARETO_K_LIMIT,
    R_HAT_LIMIT,
    Diagnostics,
)
from bayeslm.intervals import interval_name
from bayeslm.results.estimates import Estimates

LIBRARIES = ("PyMC", "PyTensor", "ArviZ", "NumPy", "SciPy", "pandas")


def listed(items: Iterable[object], most: int = 8) -> str:
    """The items as in a sentence: "a, b and c"."""
    words = [str(item) for item in items]
    *first, last = words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def checks(found: Diagnostics) -> dict[str, list[str]]:
    """The columns of a table of the checks that apply."""
    divergences = None if found.bfmi is None else found.divergences
    enough = f"{ESS_NEEDED} or more"
    coverage = ("Pareto k", found.pareto_k, ".2f", f"{PARETO_K_LIMIT} or less")
    if (found.pareto_k or 0) > PARETO_K_LIMIT and (found.largest_weight or HARMLESS_WEIGHT) < HARMLESS_WEIGHT:
        coverage = ("largest weight over their mean", found.largest_weight, ".1f", f"under {HARMLESS_WEIGHT:g}")
    rows = [
        ("Do the chains agree?", "largest R-hat", found.r_hat, ".3f", f"{R_HAT_LIMIT} or less"),
        ("Are there enough draws for the means?", "smallest bulk ESS", found.ess_bulk, ",.0f", enough),
        ("Are there enough for the intervals?", "smallest tail ESS", found.ess_tail, ",.0f", enough),
        ("Could the sampler follow the posterior?", "divergences", divergences, "d", "none"),
        ("Did it reach the tails?", "smallest BFMI", found.bfmi, ".2f", f"{BFMI_NEEDED} or more"),
        ("Do the proposals cover the posterior?", *coverage),
    ]
    kept = [(ask, f"{name} {value:{style}}", aim) for ask, name, value, style, aim in rows if value is not None]
    return {name: [row[position] for row in kept] for position, name in enumerate(("question", "found", "wanted"))}


def sampling(fit: Estimates) -> str:
    chains, size = fit.sample.chains, fit.sample.size
    if fit.method == "exact":
        return f"The posterior has a closed form, from which {size:,} independent draws were taken."
    return (
        f"The posterior was sampled by {fit.diagnostics.sampler}, "
        f"in {counted(chains, 'chain')} of {size // chains:,} draws."
    )


def methods(fit: Estimates, prob: float, interval: str) -> str:
    spec, found = fit.spec, fit.diagnostics
    dropped = len(spec.frame.source) - len(spec.frame)
    given = [f"{name} ~ {prior}" for name, prior in spec.book.in_force.items() if name not in spec.book.defaults]
    defaults = "weakly informative defaults, scaled to the data"
    sentences = [
        f"The Bayesian regression {spec.formula.text}, with the family {spec.family}, was fitted to "
        f"{counted(fit.nobs, 'observation')}"
        + f", after leaving out {counted(dropped, 'row')} with {reason_dropped(fit)}" * bool(dropped)
        + ".",
        f"The priors were {listed(given) if given else defaults}"
        + f"; the others were {defaults}" * bool(given and spec.book.defaults)
        + ".",
        *spec.likelihood.notes(),
        sampling(fit),
    ]
    if found.r_hat is not None and found.ess_bulk is not None and found.ess_tail is not None:
        sentences.append(
            f"The largest rank-normalised R-hat was {found.r_hat:.3f}, and the smallest effective sample size was "
            f"{found.ess_bulk:,.0f} in the bulk and {found.ess_tail:,.0f} in the tails"
            + f", with {counted(found.divergences, 'divergent transition')}" * (found.bfmi is not None)
            + "."
        )
    sentences += ["The fit failed its checks, so these results are not to be relied on."] * (not found.ok)
    sentences.append(
        f"Estimates are posterior means with {interval_name(prob, interval)}s. "
        f"The analysis used bayeslm {__version__}, on PyMC {version('pymc')} and ArviZ {version('arviz')}, "
        f"with the seed {fit.seed}."
    )
    return " ".join(sentences)


def reason_dropped(fit: Estimates) -> str:
    frame = fit.spec.frame
    weightless = fit.spec.weights is not None and (frame.source[fit.spec.weights] == 0).any()
    return " or ".join(["a missing value"] * bool(frame.missing) + ["a weight of zero"] * bool(weightless))


def versions(fit: Estimates) -> str:
    libraries = (*LIBRARIES, "nutpie") if fit.method == "nuts" else LIBRARIES
    installed = ", ".join(f"{name} {version(name)}" for name in libraries)
    return f"Written by bayeslm {__version__} with Python {platform.python_version()}, {installed}. Seed {fit.seed}."
