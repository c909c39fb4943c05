"""The posterior under other priors, from the draws in hand where that is safe.

The likelihood cancels, so a draw's weight is the new prior over the old. That is right only if the old draws
reach wherever the new posterior has mass. Each check below is one way in which they may not.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from bayeslm.factory.spec import Spec
from bayeslm.inference.diagnostics import ESS_NEEDED, R_HAT_LIMIT, Diagnostics, convergence
from bayeslm.inference.sample import Sample
from bayeslm.priors.parameters import Values
from bayeslm.priors.prior import CONTINUOUS, Prior
from bayeslm.results.blocks import take_draws
from bayeslm.workbench.importance import Weights

# A refit is cheap, so the weights must have a finite variance and keep most of the draws.
K_LIMIT, EFFICIENCY_NEEDED = 0.5, 0.7
# The largest average weight allowed beyond the outermost draw, as a multiple of that among the draws.
UNSEEN_WEIGHT = 20.0
# Priors whose density `log_prior` gives in full, with no hidden parameter.
COMPARABLE = (*CONTINUOUS, "LKJ", "Dirichlet")


class Unsafe(Exception):
    """Reweighting cannot be trusted; the message says why."""


def reweighted(sample: Sample, spec: Spec, seed: int) -> Sample:
    """The sample's draws, resampled to follow the posterior of `spec`. Raises `Unsafe`."""
    old, values = sample.spec, sample.values
    if not sample.diagnostics.ok:
        raise Unsafe("the first fit failed its checks")
    if sample.likelihood is not old.likelihood:
        raise Unsafe("the loss is calibrated under the priors")
    gone, added = _changes(old, spec), _changes(spec, old)
    if _layout(old) != _layout(spec) or any(p.name not in COMPARABLE for p in (*gone.values(), *added.values())):
        raise Unsafe("the new priors change the model's parameters")
    logs = _log_prior(spec, added, values) - _log_prior(old, gone, values)
    if not np.isfinite(logs).any() or not (logs < np.inf).all():
        raise Unsafe("no draw lies where the new prior has mass")
    weights = Weights.of(logs)
    if not weights.are_stable(K_LIMIT):
        raise Unsafe(f"the weights have a heavy tail (Pareto k {weights.pareto_k:.2f})")
    if weights.efficiency < EFFICIENCY_NEEDED:
        raise Unsafe(f"the weights would keep {weights.efficiency:.0%} of the draws")
    scalars = old.coefficients.derived(values) | old.report(values)
    for key, prior in added.items():
        _check_reach(key, prior, gone, scalars)

    # Systematic resampling keeps the order, so copies of a draw are neighbours and ESS and MCSE count them as one.
    points = (np.arange(sample.size) + np.random.default_rng(seed).random()) / sample.size
    cumulative = np.cumsum(weights.values)
    chosen = np.searchsorted(cumulative / cumulative[-1], points, side="right")
    values = take_draws(values, chosen)
    # Reweighted exact draws are no longer exact.
    method = "batch" if sample.method == "exact" else sample.method
    moved = Sample(spec, values, sample.chains, method, sample.diagnostics, seed, calibrated=spec.likelihood)
    working = cache(moved.working)
    if any(term.refined(values, working) or term.problems(values, working) for term in spec.terms):
        raise Unsafe("a smooth term needs another basis")
    reported = spec.report(values)
    table = convergence(np.array([sample.by_chain(draws) for draws in reported.values()]), list(reported))
    r_hat, bulk, tail = float(table.r_hat.max()), float(table.ess_bulk.min()), float(table.ess_tail.min())
    if not (r_hat <= R_HAT_LIMIT and min(bulk, tail) >= max(ESS_NEEDED, sample.size / 8)):
        raise Unsafe(f"the weights would leave {min(bulk, tail):.0f} effective draws, with R-hat {r_hat:.3f}")
    diagnostics = Diagnostics(
        "reweighted draws",
        r_hat=r_hat,
        ess_bulk=bulk,
        ess_tail=tail,
        pareto_k=None if np.isnan(weights.pareto_k) else weights.pareto_k,
        largest_weight=float(weights.values.max() * sample.size),
    )
    return replace(moved, diagnostics=diagnostics, convergence=table)


def _changes(spec: Spec, other: Spec) -> dict[str, Prior]:
    return {key: prior for key, prior in spec.book.in_force.items() if other.book.in_force.get(key) != prior}


def _layout(spec: Spec) -> list[tuple[str, int]]:
    return [(p.key, p.size) for p in spec.parameters] + [(latent.key, latent.size) for latent in spec.latents]


def _log_prior(spec: Spec, priors: dict[str, Prior], values: Values) -> np.ndarray:
    """The density of these priors as one of the reported parameters. Centring an intercept has a Jacobian of 1."""
    densities, reported = spec.log_prior(values), spec.report(values)
    if not priors.keys() <= densities.keys():
        raise Unsafe("a changed prior is not a top-level one")
    if any(key.removesuffix("**2") not in reported for key, prior in priors.items() if prior.power == 2):
        raise Unsafe("a changed prior is on the variance of a parameter that is not reported")
    jacobians = (np.log(reported[key.removesuffix("**2")]) for key, prior in priors.items() if prior.power == 2)
    return sum([*(densities[key] for key in priors), *jacobians], np.zeros(len(values["coef"])))


def _check_reach(key: str, new: Prior, gone: dict[str, Prior], scalars: dict[str, np.ndarray]) -> None:
    """Refuse a prior with mass that the draws cannot show: outside the old support, or in a spike beyond them."""
    if new.name not in CONTINUOUS:
        if key not in gone or np.any(np.subtract(new.arguments[0][1], np.minimum(gone[key].arguments[0][1], 1)) < 0):
            raise Unsafe(f"the new prior of {key} rises towards the edge of its support")
        return
    name = key.removesuffix("**2") if new.power == 2 else key
    if name not in scalars:
        raise Unsafe(f"the draws of {name} are not kept")
    old = gone.get(name) or gone.get(f"{name}**2")
    if old is None:  # the intercept's prior has moved to or from the predictors' means
        if any(np.isfinite(prior.support).any() for prior in gone.values()):
            raise Unsafe(f"the prior of {key} replaces a bounded one on another scale")
        old = Prior("Flat")
    (lower, upper), (old_lower, old_upper) = (np.array(p.support) ** (1 / p.power) for p in (new, old))
    if lower < old_lower or upper > old_upper:
        raise Unsafe(f"the new prior of {name} allows values that the old one excluded")

    def log_density(prior: Prior, x: np.ndarray) -> np.ndarray:
        return prior.log_density(x**prior.power) + (np.log(2 * x) if prior.power == 2 else 0)

    # Beyond the outermost draw the likelihood is taken to fall only as exp(-distance / sd).
    draws = scalars[name]
    spread, steps = draws.std(), np.logspace(-100, 2, 1000)
    typical = np.logaddexp.reduce(log_density(new, draws) - log_density(old, draws)) - np.log(len(draws))
    anchors = [draws.min(), draws.max(), lower, upper, *(value for _, value in new.arguments if np.isscalar(value)), 0]
    nodes = np.unique([anchor + sign * spread * steps for anchor in anchors for sign in (-1, 1)])
    for edge, sign in ((draws.min(), -1), (draws.max(), 1)):
        x = nodes[(sign * (nodes - edge) >= 0) & (nodes > lower) & (nodes < upper)]
        if len(x) > 1:
            with np.errstate(all="ignore"):
                logs = log_density(new, x) - log_density(old, np.array([edge])) - typical - np.abs(x - edge) / spread
                unseen = np.trapezoid(np.exp(logs), x) / spread
            if not unseen <= UNSEEN_WEIGHT:
                raise Unsafe(f"the new prior of {name} favours values beyond the draws")
