"""Fit a model again without some of its units, and score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayeslm.factory.recipe import Recipe
from bayeslm.factory.spec import Spec
from bayeslm.families.cox import CoxLikelihood
from bayeslm.families.losses import LossLikelihood
from bayeslm.inference.routes import sample_posterior
from bayeslm.inference.sample import Sample
from bayeslm.parallel import Outcomes, run_many
from bayeslm.results.prediction import Prediction
from bayeslm.validation.pointwise import Pointwise
from bayeslm.validation.smoothing import log_mean_exp
from bayeslm.validation.units import Units


class HeldOut(NamedTuple):
    """The score of each distinct unit that was left out, in order, and what was wrong with the refit."""

    scores: np.ndarray
    problems: tuple[str, ...]


@dataclass(frozen=True)
class _Refit:
    recipe: Recipe
    units: Units
    chains: int
    draws: int

    def __call__(self, left_out: np.ndarray, seed: int) -> HeldOut:
        """`left_out` holds a unit's position once for each copy of it that is left out."""
        whole, units = self.recipe.build(), self.units
        weights = units.within * (units.counts - np.bincount(left_out, minlength=len(units.counts)))[units.codes]
        used, members = np.flatnonzero(weights), np.unique(left_out)
        spec = self.recipe.on_rows(whole.frame.kept[used], weights[used]).build()
        spec.notes  # noqa: B018 - raises where the remaining rows leave no posterior
        sample = sample_posterior(spec, seed, self.chains, self.draws, cores=1, progress=False)
        if units.response.is_likelihood:
            scores = Pointwise(whole, units).blocks(log_mean_exp, sample.spec, sample.values, members)
        else:
            scores = _without_likelihood(whole, sample, units, used, members)
        return HeldOut(scores, sample.diagnostics.problems)


def _without_likelihood(whole: Spec, sample: Sample, units: Units, used: np.ndarray, members: np.ndarray) -> np.ndarray:
    """At the posterior mean of eta: minus each unit's loss, or what the whole fold adds to the partial likelihood."""
    prediction = Prediction(sample.spec, sample.values, whole.frame.table, "linear", "fitted", sample.seed)
    eta = np.hstack(prediction.blocks(lambda _, draws: draws.mean(axis=2)))
    likelihood, fitted = whole.likelihood, sample.spec.likelihood
    if isinstance(likelihood, LossLikelihood):
        losses = likelihood.losses(whole.frame, eta, None).sum(axis=0)
        return -np.bincount(units.codes, units.within * losses)[members]
    assert isinstance(likelihood, CoxLikelihood) and isinstance(fitted, CoxLikelihood)
    # Verweij and van Houwelingen (1993).
    return np.atleast_1d(likelihood.risk_sets.log_likelihood(eta[0]) - fitted.risk_sets.log_likelihood(eta[0, used]))


def refit(
    sample: Sample, units: Units, left_out: Sequence[np.ndarray], seed: int, executor: Any, progress: bool | None
) -> tuple[Outcomes[HeldOut], list[str]]:
    """A refit without each of these sets of units, and what a reader must know of them."""
    task = _Refit(Recipe.of(sample.spec), units, sample.chains, sample.size // sample.chains)
    outcomes = run_many(task, left_out, seed, executor, progress, "Refitting")
    doubtful = [result.problems[0] for result in outcomes.results if result.problems]
    notes = [f"{len(doubtful)} of {len(left_out)} refits failed a check. {problem}" for problem in doubtful[:1]]
    return outcomes, [*outcomes.notes("refits"), *notes]
