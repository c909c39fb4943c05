"""Losses of a real response, in units of a robust scale."""

from typing import Any, Self

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import Reference
from bayeslm.families.base import Observed
from bayeslm.families.losses import Loss, LossLikelihood
from bayeslm.formula import Frame, weighted_quantiles
from bayeslm.priors.parameters import Values
from bayeslm.priors.scale import Scale, moments

# The median absolute value of a standard normal, as MASS::rlm rounds it.
NORMAL_MAD = 0.6745
# Past this many times the response's range of ordinary values, moving an outlier adds only a constant to a loss.
FAR = 1e6


def robust_scale(residuals: np.ndarray, counts: np.ndarray) -> float:
    """The median absolute residual, as a normal standard deviation."""
    return float(weighted_quantiles(np.abs(residuals), counts, 0.5)) / NORMAL_MAD


def least_scale(y: np.ndarray, counts: np.ndarray) -> float:
    """A floor for the scale, which ties would otherwise take to 0."""
    codes, distinct = pd.factorize(y, sort=True)
    steps, shares = np.diff(distinct), np.bincount(codes, counts) / counts.sum()
    multiples = steps / steps.min()
    rounding = steps.min() / np.sqrt(12) * (np.abs(multiples - np.round(multiples)).max() < 1e-6)
    others = codes != shares.argmax()
    away = robust_scale(y[others] - distinct[shares.argmax()], counts[others])
    return max(rounding * (len(distinct) > 2 or shares.max() > 0.3), away * (0.1 if shares.max() > 0.3 else 1e-10))


class RealLoss(LossLikelihood):
    """u = (y - eta) / scale. The scale follows the residuals unless `known_scale` is set."""

    scale: float
    known_scale: float | None = None

    def __init__(self, family: Loss, data: Observed, levels: Any = (0.5,)) -> None:
        super().__init__(family, data)
        self.y = data.frame.numeric(family.response(data.formula))
        self.observed = self.y[None]
        rest = self.y - data.offset
        if np.ptp(rest) == 0:
            raise BayesLMError(
                f"The response {data.formula.response.text!r} is constant, so its loss has no scale. Check the column."
            )
        self.floor = least_scale(rest, self.weights)
        spread = float(moments(rest, self.weights)[1])
        self.scales = [Scale(float(center), spread) for center in weighted_quantiles(rest, self.weights, levels)]
        # Without this, one wild value would leave the sum no digits for the other rows.
        low, middle, high = weighted_quantiles(rest, self.weights, [0.05, 0.5, 0.95])
        reach = FAR * max(high - low, self.floor)
        self.bounded = np.where(
            np.abs(rest - middle) > reach, data.offset + middle + np.sign(rest - middle) * reach, self.y
        )
        self._begin(data.offset)

    def losses(self, frame: Frame, eta: np.ndarray, scale: float | None) -> np.ndarray:
        scale = scale or self.scale
        return scale * self.family.rho((frame.numeric(self.family.response(self.formula)) - eta) / scale)

    def tied_rows(self, eta: np.ndarray, near: np.ndarray) -> np.ndarray:
        codes = pd.factorize(self.y)[0]
        return np.array([own & (codes == np.bincount(codes, own * self.weights).argmax()) for own in near])

    def measured_scale(self, fit: Reference) -> float:
        residuals = self.y - fit.eta.reshape(-1, len(self.y))
        if fit.freedom > len(residuals) * (self.weights.sum() - 0.5):  # no residual is left, so the fit says nothing
            return self.measured_scale(self._null)
        left = max(1 - fit.term_freedom / len(residuals) / self.weights.sum(), 0.1)
        return max(min(robust_scale(row, self.weights) for row in residuals) / np.sqrt(left), self.floor)

    def tuned(self, fit: Reference) -> Self:
        scale = self.known_scale or self.measured_scale(fit)
        return LossLikelihood.tuned(self.changed(scale=scale, gain=1 / scale, target=self.bounded / scale), fit)

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        raise BayesLMError(
            f"The {self.family.name} family is a loss, with no distribution to draw a response from. Use kind='mean'; "
            "for the range of new responses fit quantile(tau=[0.025, 0.975]) or 'student_t'."
        )
