"""Regression that resists outliers: absolute error, Huber's loss and Tukey's biweight."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from bayeslm.families.adjustable import Reference
from bayeslm.families.base import Likelihood, Observed
from bayeslm.families.losses import Loss, Tuning
from bayeslm.families.quantile import Pinball
from bayeslm.families.real_loss import NORMAL_MAD, RealLoss
from bayeslm.formula import weighted_quantiles
from bayeslm.priors.parameters import Symbols, scalar, scale_prior

# n times the variance of the log of a normal sample's median absolute deviation.
LOG_MAD_VARIANCE = 1.3605


@dataclass(frozen=True)
class Robust(Loss):
    """A symmetric loss of u = (y - eta) / sigma, where sigma is the residuals' robust standard deviation."""

    is_convex: ClassVar[bool] = True

    def observe(self, data: Observed) -> Likelihood:
        return RobustLikelihood(self, data)

    @abstractmethod
    def weight(self, u: np.ndarray) -> np.ndarray:
        """psi(u) / u, at most 1: how much a row counts, against least squares."""


@dataclass(frozen=True)
class Laplace(Robust, Pinball):
    """Absolute error, which fits the median. As the pinball loss at 0.5 it is halved, which the rate makes up for."""

    name: ClassVar[str] = "laplace"
    equation: ClassVar[str] = "absolute error |u|"

    def weight(self, u: np.ndarray) -> np.ndarray:
        """1 / |u| has no top, so rows count fully up to the median absolute residual."""
        return NORMAL_MAD / np.maximum(np.abs(u), NORMAL_MAD)


@dataclass(frozen=True)
class SmoothRobust(Robust):
    """A loss that is about u^2 / 2 within `k` scales of the fit."""

    k: float

    def __post_init__(self) -> None:
        self._positive("k")

    def psi(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return u * self.weight(u)

    def step_curvature(self, u: np.ndarray, tuning: Tuning) -> np.ndarray:
        return self.weight(u)

    def tune(self, u: np.ndarray, counts: np.ndarray, fit: Reference) -> Tuning:
        total, weight = counts.sum(), self.weight(u) + 1e-9
        slope = max(self.psi_slope(u)[0] @ counts, 0.3 * weight[0] @ counts) / total
        # One row of the usual size, and the floor, are for a fit that leaves few residuals or none.
        usual = min(self.k, 1) ** 2 / 2
        variance = max((self.psi(u)[0] ** 2 @ counts + usual) / (max(total - fit.freedom, 0) + 1), usual / 10)
        return Tuning(np.array([[slope / variance]]), weight * slope * total / (weight @ counts))

    def moments(
        self, u: np.ndarray, counts: np.ndarray, tuning: Tuning, leverage: np.ndarray, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean = tuning.typical @ counts / counts.sum()
        slope = (1 - doubt) * self.psi_slope(u) + doubt * mean
        return slope, ((1 - doubt) * self.psi(u) ** 2 / (1 - leverage) + doubt * mean / tuning.rate)[None]


@dataclass(frozen=True)
class Huber(SmoothRobust):
    """u^2 / 2 up to |u| = k, and linear beyond. The default is 95% efficient under normal errors."""

    name: ClassVar[str] = "huber"
    equation: ClassVar[str] = "Huber's loss"

    k: float = 1.345

    def rho(self, u: Any) -> Any:
        inner = u.clip(-self.k, self.k)
        return inner * (u - inner * 0.5)

    def weight(self, u: np.ndarray) -> np.ndarray:
        return self.k / np.maximum(np.abs(u), self.k)

    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return 1.0 * (np.abs(u) <= self.k)


@dataclass(frozen=True)
class Tukey(SmoothRobust):
    """k^2 (1 - (1 - (u / k)^2)^3) / 6 up to |u| = k, and flat beyond. The default is 95% efficient."""

    name: ClassVar[str] = "tukey"
    equation: ClassVar[str] = "Tukey's biweight"
    is_convex: ClassVar[bool] = False

    k: float = 4.685

    def _inside(self, u: Any) -> Any:
        inner = u.clip(-self.k, self.k)
        return 1 - inner * inner * np.float64(self.k**-2)

    def rho(self, u: Any) -> Any:
        inside = self._inside(u)
        return (1 - inside * inside * inside) * np.float64(self.k**2 / 6)

    def weight(self, u: np.ndarray) -> np.ndarray:
        return np.where(np.abs(u) < self.k, self._inside(u) ** 2, 0.0)

    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        inside = self._inside(u)
        return inside * (5 * inside - 4)


class RobustLikelihood(RealLoss):
    """The loss at the estimated scale, times a likelihood of sigma from that estimate's own sampling error.

    If sigma entered the loss, a bounded one would fall without limit as sigma went to 0.
    """

    family: Robust
    scale_freedom: float

    def __init__(self, family: Robust, data: Observed) -> None:
        super().__init__(family, data)
        sigma = scalar(data.book, "sigma", scale_prior(self.scales[0].spread), self.scale)
        self.parameters, (prior,) = [sigma], sigma.priors
        if prior.name == "Fixed":
            self.known_scale = prior["value"] ** (1 / prior.power)
            self._begin(data.offset)

    def tuned(self, fit: Reference) -> Self:
        tuned = super().tuned(fit)
        return tuned.changed(scale_freedom=0.5 / tuned._log_scale_variance(fit))

    def _log_scale_variance(self, fit: Reference) -> float:
        sizes, total = np.abs(self.residuals(fit.eta)[0]), self.weights.sum()
        reach = min(1 / np.sqrt(total), 0.2)
        low, middle, high = weighted_quantiles(sizes, self.weights, [0.5 - reach, 0.5, 0.5 + reach])
        sparsity = min((high - low) / (2 * reach * NORMAL_MAD), 6)
        variance = max(sparsity**2 / 4, LOG_MAD_VARIANCE) / max(total - fit.freedom, 1)
        if self.clusters is None:
            return variance
        sums = np.bincount(self.clusters.codes, self.weights * np.sign(sizes - middle))
        return variance * max(sums @ sums / total, 1)

    def of_parameters(self, symbols: Symbols) -> Any:
        ratio = np.float64(self.scale) / symbols["sigma"]
        return np.float64(self.scale_freedom) * (pt.log(ratio) - (pt.square(ratio) - 1) / 2)

    def describe(self) -> list[str]:
        constant = f", with k = {self.family.k:g}" if isinstance(self.family, SmoothRobust) else ""
        return [
            f"{self.formula.response.text}: {self.family.equation} of u = (y - eta) / sigma{constant}",
            f"sigma is the median absolute residual over {NORMAL_MAD}: the standard deviation, if errors are normal",
            *self.notes(),
        ]
