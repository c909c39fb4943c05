"""Data sets simulated from a model's own priors, on its own rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from bayeslm.errors import BayesLMError
from bayeslm.factory.recipe import Recipe
from bayeslm.factory.spec import Spec
from bayeslm.families.adjustable import Adjustable
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.families.cox import CoxLikelihood
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import take_draws
from bayeslm.terms.base import Population

# Rows times replications, all of which are held at once.
MOST_SIMULATED = 50_000_000
# Past this a float no longer counts exactly.
LARGEST_COUNT = 2.0**53


@dataclass(frozen=True)
class Simulated:
    """One draw from the prior, its eta, (K, rows, 1), and the columns of the left side that it gave."""

    values: Values
    eta: np.ndarray
    columns: list[Any]


def unweighted(spec: Spec, replications: int) -> Recipe:
    """The model on its usable rows, each repeated as its weight says, if it can be simulated."""
    likelihood, frame = spec.likelihood, spec.frame
    if isinstance(likelihood, Adjustable) and (
        likelihood.needs_calibration or not isinstance(likelihood, CoxLikelihood)
    ):
        raise BayesLMError(
            f"This {spec.family} posterior rests on a loss or a sandwich, not on a model of the response, so it "
            "cannot simulate data. Check the coverage of its intervals on data that you simulate yourself."
        )
    if isinstance(likelihood, CoxLikelihood) and len(spec.formula.response.arguments) > 2:
        raise BayesLMError("Times cannot be simulated for Surv(start, stop, event). Calibrate with Surv(time, event).")
    if isinstance(likelihood, RepeatedLikelihood) and (frame.weights != 1).any():
        raise BayesLMError("Each simulated subject needs rows of its own. Repeat the subjects and leave out weights.")
    if spec.nobs * replications > MOST_SIMULATED:
        raise BayesLMError(
            f"{replications:,} replications of {spec.nobs:,} rows pass the limit of {MOST_SIMULATED:,} simulated rows. "
            "Use fewer of either."
        )
    return Recipe.of(spec).on_rows(np.repeat(frame.kept, frame.weights.astype(int)), np.ones(spec.nobs))


def simulate(spec: Spec, count: int, rng: np.random.Generator) -> list[Simulated]:
    values = spec.sample_prior(count, rng)
    eta = spec.linear(spec.frame, values, Population("fitted", 0))
    if isinstance(spec.likelihood, CoxLikelihood):
        # The order of exponential times with no censoring, whose probability is the partial likelihood itself.
        times = rankdata(-eta[0] - rng.gumbel(size=eta[0].shape), "ordinal", axis=0)
        event = spec.frame.numeric(spec.formula.response.arguments[1]).max()
        columns = [[order, np.full(len(order), event)] for order in times.T]
    else:
        with np.errstate(all="ignore"):
            responses = spec.likelihood.simulate(eta, values, spec.frame, rng)
        if not (np.abs(responses) < (LARGEST_COUNT if spec.family.is_discrete else np.inf)).all():
            raise BayesLMError("The priors give responses too large to simulate and fit. Tighten them.")
        columns = [_as_columns(spec, responses[..., draw]) for draw in range(count)]
    return [
        Simulated(take_draws(values, slice(draw, draw + 1)), eta[..., draw : draw + 1], columns[draw])
        for draw in range(count)
    ]


def _as_columns(spec: Spec, outcomes: np.ndarray) -> list[Any]:
    """Simulated outcomes, (outcomes, rows), in the form in which the left side of the formula takes them."""
    arguments = spec.formula.response.arguments
    if len(arguments) > len(outcomes):  # successes and failures
        return [outcomes[0], sum(map(spec.frame.numeric, arguments)) - outcomes[0]]
    if len(arguments) < len(outcomes):  # one label a row
        return [np.array(spec.likelihood.outcomes, dtype=object)[outcomes.argmax(axis=0)]]
    return list(np.where(np.isnan(np.asarray(spec.likelihood.observed)), np.nan, outcomes))


def log_likelihood(spec: Spec, eta: np.ndarray, values: Values) -> np.ndarray:
    """Of all the rows of an unweighted model, given every effect, in each draw."""
    likelihood = spec.likelihood
    if isinstance(likelihood, CoxLikelihood):
        return likelihood.risk_sets.log_likelihood(eta[0])
    density = likelihood.unit_log_density if isinstance(likelihood, RepeatedLikelihood) else likelihood.pointwise
    return density(eta, values, np.arange(len(spec.frame))).sum(axis=0)
