"""Quantile regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from scipy.special import ndtr, ndtri

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import Reference
from bayeslm.families.base import Likelihood, Observed
from bayeslm.families.losses import Loss, Tuning, normal_density
from bayeslm.families.real_loss import RealLoss
from bayeslm.formula import weighted_quantiles
from bayeslm.intervals import Table

MOST_QUANTILES = 25
# Fewer rows than this beyond a quantile, for each coefficient, and its intervals are unreliable.
FEW_BEYOND = 5


def hall_sheather(tau: Any, rows: float) -> Any:
    """Half the window of probabilities over which the density at a quantile is measured (Hall and Sheather, 1988)."""
    z = ndtri(tau)
    return (ndtri(0.975) ** 2 * 1.5 * normal_density(z, 1.0) ** 2 / (2 * z**2 + 1) / rows) ** (1 / 3)


def local_spread(u: np.ndarray, counts: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The relative size of each row's residual, log-linear in the directions, and 1 unless the data show otherwise."""
    total, level = counts.sum(), np.zeros(len(u))
    centered = directions - counts @ directions / total
    sizes, axes = np.linalg.eigh((centered.T * counts) @ centered)
    kept = sizes > 1e-9 * (counts @ np.square(directions)).max(initial=0)
    basis = centered @ (axes[:, kept] / np.sqrt(sizes[kept]))
    middle = weighted_quantiles(np.abs(u), counts, 0.5)
    if not kept.any() or middle <= 0:
        return np.ones(len(u))
    # A row that the fit must pass through says nothing of its spread.
    trust = np.clip(1 - np.square(basis).sum(axis=1) - 1 / total, 0, 1) ** 3
    for _ in range(3):
        # The limits keep a residual of 0, and an outlier, from ruling the logarithm.
        noise = np.log(np.minimum(np.abs(u) / (middle * np.exp(level)) + 0.3, 5))
        noise -= counts @ noise / total
        slopes = basis.T @ (counts * trust * (level + noise))
        by_chance = kept.sum() * (counts @ noise**2) / max(total - kept.sum(), 1)
        level = np.clip(basis @ slopes * (1 - by_chance / max(slopes @ slopes, by_chance, 1e-300)), -3, 3)
    return np.exp(level)


@dataclass(frozen=True)
class Pinball(Loss):
    """rho(u) = u (tau - 1[u < 0]), which is least at the quantile tau."""

    has_kink: ClassVar[bool] = True

    @property
    def levels(self) -> Any:
        """tau, as a column if there are several."""
        return 0.5

    def rho(self, u: Any) -> Any:
        larger = pt.maximum if isinstance(u, pt.TensorVariable) else np.maximum
        return larger(u * np.float64(self.levels), u * np.float64(self.levels - 1))

    def psi(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return self.levels - (ndtr(-u / blur) if np.any(blur) else u < 0)

    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return normal_density(u, blur)

    def tune(self, u: np.ndarray, counts: np.ndarray, fit: Reference) -> Tuning:
        total, tau = counts.sum(), np.reshape(self.levels, (-1, 1))
        window, share = hall_sheather(tau, total), fit.freedom / len(u) / total
        blocks = fit.directions.reshape(*u.shape, -1)
        spread = np.array([local_spread(row, counts, block) for row, block in zip(u, blocks, strict=True)])
        standard, around = u / spread, tau + np.maximum(window, 2 / total) * [-1, 0, 1]
        ends = np.array([weighted_quantiles(row, counts, three) for row, three in zip(standard, around, strict=True)])
        # A normal kernel with the variance of the window. The floor is for ties, which can leave it no width.
        bandwidth = np.maximum(np.diff(ends[:, ::2]) / np.sqrt(12), window)
        # An uncertain fit lies beyond an outer quantile, where the density is lower: measure it at the quantile itself.
        center = ends[:, [1]]
        blur = np.zeros_like(bandwidth)
        for _ in range(4):  # fitted values lie closer to the data than the truth does, by their own uncertainty
            width = np.hypot(bandwidth, blur * np.sqrt(share))
            density = np.maximum(normal_density(standard - center, width) @ counts[:, None], 0.1 / width) / total
            blur = np.minimum(np.sqrt(share * tau * (1 - tau)) / density, 2)
        typical = density / spread
        rate = typical @ counts[:, None] / total / (tau * (1 - tau))
        return Tuning(rate, typical, blur * spread, width * spread, 3 / window, center * spread)

    def moments(
        self, u: np.ndarray, counts: np.ndarray, tuning: Tuning, leverage: np.ndarray, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tau = np.reshape(self.levels, (-1, 1))
        slope = (1 - doubt) * self.psi_slope(u - tuning.center, tuning.bandwidth) + doubt * tuning.typical
        below = (1 - doubt) * ndtr(-u / tuning.blur) + doubt * tau
        both = np.minimum(below[:, None], below)
        return slope, tau[:, None] * tau - tau[:, None] * below - below[:, None] * tau + both


@dataclass(frozen=True)
class Quantile(Pinball):
    """eta is the quantile `tau` of the response. Several, as in `quantile(tau=[0.1, 0.5, 0.9])`, are fitted jointly."""

    name: ClassVar[str] = "quantile"
    equation: ClassVar[str] = "pinball loss u (tau - 1[u < 0]) of u = y - eta"

    tau: float | tuple[float, ...] = 0.5

    def __post_init__(self) -> None:
        given = list(self.tau) if isinstance(self.tau, list | tuple | np.ndarray) else [self.tau]
        if not given or not all(isinstance(tau, Real) and 0 < tau < 1 for tau in given):
            raise BayesLMError(f"tau must lie between 0 and 1, as in 0.9 or [0.1, 0.5, 0.9], not {self.tau!r}.")
        levels = sorted(map(float, given))
        if len(levels) > MOST_QUANTILES or len({f"{tau:g}" for tau in levels}) < len(levels):
            raise BayesLMError(f"tau takes up to {MOST_QUANTILES} quantiles, all different, not {self.tau!r}.")
        object.__setattr__(self, "tau", tuple(levels) if len(levels) > 1 else levels[0])

    @property
    def levels(self) -> Any:
        return np.array(self.tau)[:, None] if isinstance(self.tau, tuple) else self.tau

    @property
    def parts(self) -> Sequence[Self]:
        return [replace(self, tau=tau) for tau in np.ravel(self.tau).tolist()]

    def observe(self, data: Observed) -> Likelihood:
        return QuantileLikelihood(self, data)


class QuantileLikelihood(RealLoss):
    family: Quantile

    def __init__(self, family: Quantile, data: Observed) -> None:
        self.levels = np.ravel(family.tau)
        if len(self.levels) > 1:
            self.predictors = [f"q{tau:g}" for tau in self.levels]
        super().__init__(family, data, self.levels)

    def annotated(self, prediction: Table, kind: str) -> Table:
        if len(self.levels) == 1:
            return prediction.noted(f"These are the {self.levels[0]:g} quantile, not a range for new responses.")
        crossed = (np.diff(prediction["mean"].to_numpy(), axis=1) < 0).any(axis=1)
        prediction["crossed", ""] = crossed
        return prediction.noted(f"The quantiles' means cross in {crossed.sum():,} of {len(crossed):,} rows.")

    def describe(self) -> list[str]:
        levels = ", ".join(f"{tau:g}" for tau in self.levels)
        return [f"{self.formula.response.text}: {self.family.equation}, at tau = {levels}", *self.notes()]

    def notes(self) -> list[str]:
        beyond = self.weights.sum() * np.minimum(self.levels, 1 - self.levels)
        thin = (beyond < FEW_BEYOND * max(len(self.formula.fixed.products) + 1, 2)) & (np.abs(self.levels - 0.5) > 0.2)
        return super().notes() + [
            f"Only about {count:.2g} rows lie beyond the {tau:g} quantile, so its intervals are rough."
            for tau, count in zip(self.levels[thin], beyond[thin], strict=True)
        ]
