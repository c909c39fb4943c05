"""Leave-one-out cross-validation by Pareto smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

from functools import partial
from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.inference.arguments import whole_number
from bayeslm.inference.diagnostics import HARMLESS_WEIGHT, PARETO_K_LIMIT
from bayeslm.inference.sample import Sample
from bayeslm.parallel import Failure
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import take_draws
from bayeslm.validation.pointwise import Pointwise
from bayeslm.validation.refits import refit
from bayeslm.validation.scores import LeaveOneOut, by_copy, totals
from bayeslm.validation.smoothing import log_mean_exp, smoothed_scores
from bayeslm.validation.units import Units

# Draws are thinned, to no fewer than ENOUGH_DRAWS, where all of them would take more densities than this.
MOST_DENSITIES, ENOUGH_DRAWS, FEWEST_DRAWS = 5e7, 1000, 100
# Past this many units, a Pareto tail is fitted only to weights that are not all harmless.
MANY_UNITS = 2000
# Weights that all lie below this multiple of their mean are even, whatever shape their tail has.
EVEN_WEIGHT = 2.0
# By default, the most refits, and the most rows in all of them together.
REFITS, REFITTED_ROWS = 20, 50_000


def require_likelihood(units: Units) -> None:
    if not units.response.is_likelihood:
        raise BayesLMError(
            "This family gives no likelihood for one row or cluster. "
            f"Use fit.kfold(), which scores the {units.response.measure} of rows that were left out."
        )


def affordable_draws(sample: Sample, pointwise: Pointwise) -> Values:
    affordable = max(MOST_DENSITIES / (len(sample.spec.frame) * pointwise.passes), ENOUGH_DRAWS)
    step = int(sample.size / affordable)
    # A copy, since each block would otherwise make its own of a strided view.
    return sample.values if step <= 1 else take_draws(sample.values, np.arange(0, sample.size, step))


def leave_one_out(
    sample: Sample, units: Units, refits: int | None, executor: Any, progress: bool | None
) -> LeaveOneOut:
    require_likelihood(units)
    affordable = min(REFITS, REFITTED_ROWS // len(units.codes))
    refits = affordable if refits is None else whole_number("refits", refits, 0)
    if sample.size < FEWEST_DRAWS:
        raise BayesLMError(f"loo() needs {FEWEST_DRAWS} draws or more, but the fit has {sample.size}. Ask for more.")
    pointwise = Pointwise(sample.spec, units)
    values = affordable_draws(sample, pointwise)
    size, is_large = len(values["coef"]), len(units.counts) > MANY_UNITS
    effective = size if sample.convergence is None else np.fmin(sample.convergence.ess_bulk.mean(), size)
    good_k = min(1 - 1 / np.log10(size), PARETO_K_LIMIT)
    weigh = partial(_weigh, HARMLESS_WEIGHT if is_large else 1.0, max(effective / size, 0.05), good_k)
    scores, fitted, k = pointwise.blocks(weigh, sample.spec, values).T

    notes = pointwise.notes()
    if size < sample.size:
        notes.append(f"To save time, {size:,} of the {sample.size:,} draws were used.")
    if np.isnan(k).any():
        notes.append(
            f"Pareto k is blank where weights are too even to need it: {np.isnan(k).sum():,} of {len(k):,} units."
        )
    worst = np.argsort(-k)[: min(refits, (k > good_k).sum())]
    outcomes, doubts = refit(sample, units, list(worst[:, None]), sample.seed, executor, progress)
    mended = []
    for unit, outcome in zip(worst, outcomes.each, strict=True):
        if not isinstance(outcome, Failure):
            scores[unit], k[unit] = outcome.scores.item(), 0.0
            mended.append(unit)
    if mended:
        notes.append(f"Scored by a refit, as Pareto k was above {good_k:.2g}: {len(mended):,} of {len(k):,} units.")
    if left := int((k > good_k).sum()):
        doubts.append(
            f"Pareto k is above {good_k:.2g} for {left:,} of {len(k):,} {units.name} units, so elpd may be too high. "
            f"Use kfold(), or loo(refits={left + len(mended)})."
        )
    doubts += [f"The fit failed a check. {problem}" for problem in sample.diagnostics.problems[:1]]
    return LeaveOneOut(
        **totals(units, scores[units.copies]),
        p=float(units.counts @ (fitted - scores)),
        n_samples=size,
        warning=bool(doubts),
        good_k=float(good_k),
        pareto_k=by_copy(units, k[units.copies], "pareto_k"),
        refitted=units.labels[mended].tolist(),
        notes=notes,
        problems=doubts,
    )


def _weigh(harmless: float, efficiency: float, good_k: float, log_likelihood: np.ndarray) -> np.ndarray:
    """For each unit: its score when left out, its score in the fit, and Pareto k."""
    least = log_likelihood.min(axis=1)
    with np.errstate(all="ignore"):
        weights = least[:, None] - log_likelihood
        np.exp(weights, out=weights)
        largest = 1 / weights.mean(axis=1)  # as a multiple of the mean weight
        scores, k = least + np.log(largest), np.full(len(least), np.nan)
        fitted = least + np.log(np.reciprocal(weights, out=weights).mean(axis=1))
        if (underflowed := ~np.isfinite(fitted)).any():
            fitted[underflowed] = log_mean_exp(log_likelihood[underflowed])
        if (rough := largest > harmless).any():
            scores[rough], k[rough] = smoothed_scores(log_likelihood[rough], efficiency)
    k[(k > good_k) & (largest < EVEN_WEIGHT)] = np.nan
    k[~np.isfinite(scores)] = np.inf
    return np.column_stack([scores, fitted, k])
