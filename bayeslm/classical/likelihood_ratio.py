"""The likelihood-ratio test of two nested fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from bayeslm.classical.optimum import Optimum
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.cox import CoxLikelihood

# Pairs of families of which one is the other's limit.
LIMITS = ({"poisson", "negative_binomial"}, {"gaussian", "student_t"})


@dataclass(frozen=True)
class LikelihoodRatio:
    """Twice the gain in log likelihood, the number of added parameters, and the chi-squared tail."""

    statistic: float
    df: int
    p: float
    note: str = ""


def likelihood_ratio(*fits: Optimum) -> LikelihoodRatio:
    small, large = sorted(fits, key=lambda fit: len(fit.point))
    if small.loglik is None or large.loglik is None:
        raise BayesLMError("A loss or a penalised fit has no likelihood, so it has no likelihood-ratio test.")
    one, other = small.problem.spec, large.problem.spec
    if not np.array_equal(_responses(one), _responses(other), equal_nan=True):
        raise BayesLMError(
            f"The fits have different responses, strata or rows ({one.nobs:,} and {other.nobs:,}). Fit both to the "
            "same rows, dropping first those that either model lacks."
        )
    limit = {one.family.name, other.family.name} in LIMITS
    if one.likelihood.family != other.likelihood.family and not limit:
        raise BayesLMError(f"The families {one.family} and {other.family} are not nested. Compare their AIC instead.")
    if small.restricted != large.restricted:
        raise BayesLMError("One fit is by REML and the other is not. Fit both with reml=False.")
    inside = _spans(large, small)
    if small.restricted and not (inside and _spans(small, large)):
        raise BayesLMError("REML fits with different fixed effects cannot be compared. Fit both with reml=False.")
    df = len(large.point) - len(small.point)
    # The restricted likelihood depends on the coding of the columns, through a constant.
    gain = large.loglik - small.loglik - small.restricted * (large.problem.log_volume - small.problem.log_volume)
    if not inside or not df or gain < -1e-4 or not _variances(small) <= _variances(large):
        raise BayesLMError("Neither model is a special case of the other. Compare their AIC instead.")
    bounded = _variances(small) < _variances(large) or limit
    note = "The smaller model lies on the boundary of the larger, so p is too large, often by half." * bounded
    statistic = 2 * max(gain, 0.0)
    return LikelihoodRatio(float(statistic), df, float(chdtrc(df, statistic)), note)


def _responses(spec: Spec) -> np.ndarray:
    likelihood: Any = spec.likelihood
    columns = vars(likelihood.spells).values() if isinstance(likelihood, CoxLikelihood) else likelihood.observed
    return np.vstack([spec.frame.weights, *columns])


def _spans(large: Optimum, small: Optimum) -> bool:
    """Whether every fixed part of `small` is one of `large`. Both designs are whitened."""
    outer, inner = large.problem, small.problem
    columns = np.column_stack([inner.design, inner.offset - outer.offset])
    if not outer.likelihood.has_intercept:
        columns = columns - outer.counts @ columns / outer.counts.sum()
    left = columns - outer.design @ ((outer.design.T * outer.counts) @ columns) / outer.spec.nobs
    return bool((np.abs(left).max(axis=0) <= 1e-7 * np.abs(columns).max(axis=0) + 1e-12).all())


def _variances(fit: Optimum) -> set[str]:
    return {name for term in fit.problem.groups for name in term.sd.names} | {t.key for t in fit.problem.smooths}
