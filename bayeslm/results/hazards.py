"""The baseline hazard of a Cox model, and the test that hazards are proportional."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayeslm.factory.spec import Spec
from bayeslm.families.cox import CoxLikelihood
from bayeslm.families.risk_sets import RiskSets
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import spans, take_draws
from bayeslm.terms.base import Population

BLOCK_ELEMENTS = 2**20
TRANSFORMS = ("km", "rank", "identity", "log")


def cumulative_hazards(
    spec: Spec, values: Values, strata: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws of the cumulative hazard at eta = 0 for each pair of a stratum and a time: (pairs, draws).

    Given eta, the step at a time with d events is Breslow's or Efron's times Gamma(d) / d, which is its posterior
    under a vague gamma process (Kalbfleisch, 1978). Clustered rows get one random weight for each cluster instead.
    """
    likelihood = spec.likelihood
    assert isinstance(likelihood, CoxLikelihood)
    sets, clusters, size = likelihood.risk_sets, likelihood.clusters, len(values["coef"])
    edges = np.searchsorted(sets.time_strata, np.arange(strata.max() + 2))
    wanted = pd.Series(times).groupby(strata).indices
    result = np.zeros((len(times), size))
    for draws in spans(size, len(spec.frame), BLOCK_ELEMENTS):
        eta = spec.linear(spec.frame, take_draws(values, draws), Population("fitted", 0))[0]
        if clusters is None:
            events = rng.standard_gamma(sets.deaths[:, None], (len(sets.deaths), eta.shape[1]))
        else:
            weights = rng.standard_exponential((len(clusters.levels), eta.shape[1]))[clusters.codes]
            events, eta = sets.dying @ (weights * likelihood.weights[:, None]), eta + np.log(weights)
        steps = np.exp(sets.log_hazard(eta)) * events / sets.deaths[:, None]
        for stratum, pairs in wanted.items():
            own = slice(edges[stratum], edges[stratum + 1])
            sums = np.vstack([np.zeros(eta.shape[1]), np.cumsum(steps[own], axis=0)])
            result[pairs, draws] = sums[np.searchsorted(sets.times[own], times[pairs], "right")]
    return result


def time_scale(sets: RiskSets, transform: str) -> np.ndarray:
    """The function of each event time along which a coefficient might drift."""
    if transform in ("identity", "log"):
        return sets.times if transform == "identity" else np.log(sets.times)
    spells, (times, which) = sets.spells, np.unique(sets.times, return_inverse=True)

    def before(ends: np.ndarray, side: Literal["left", "right"] = "left") -> np.ndarray:
        order = np.argsort(ends)
        return np.append(0, np.cumsum(spells.weights[order]))[ends[order].searchsorted(times, side)]

    if transform == "rank":
        return (before(spells.stop) + before(spells.stop, "right") + 1)[which] / 2
    alive = np.cumprod(1 - np.bincount(which, sets.deaths) / (before(spells.start) - before(spells.stop)))
    return 1 - np.append(1, alive[:-1])[which]


def drift_tests(
    sets: RiskSets, eta: np.ndarray, columns: np.ndarray, terms: Sequence[str], scale: np.ndarray
) -> pd.DataFrame:
    """Score tests of adding each term's columns times a function of time (Grambsch and Therneau, 1994)."""
    scale = scale - np.average(scale, weights=sets.deaths)
    residuals = sets.dying @ (sets.spells.weights[:, None] * sets.schoenfeld(eta, columns))
    level, cross, drift = (columns.T @ sets.curvature(eta, columns, scale**power) for power in range(3))
    explained = cross @ np.linalg.pinv(level, 1e-10, hermitian=True)
    score, information = scale @ residuals - explained @ residuals.sum(axis=0), drift - explained @ cross

    def test(chosen: np.ndarray) -> tuple[float, int, float]:
        sizes, axes = np.linalg.eigh(information[np.ix_(chosen, chosen)])
        kept = sizes > 1e-9 * drift.diagonal().max()
        statistic = (np.square(score[chosen] @ axes[:, kept]) / sizes[kept]).sum()
        return statistic, int(kept.sum()), chdtrc(kept.sum(), statistic) if kept.any() else np.nan

    groups = {term: np.flatnonzero(np.array(terms) == term) for term in terms} | {"(global)": np.arange(len(terms))}
    return pd.DataFrame(map(test, groups.values()), index=list(groups), columns=["chi_square", "df", "p"])
