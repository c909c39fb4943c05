"""The pinball and hinge losses, whose minimum is that of a conic programme."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslm.classical.derivatives import Expansion
from bayeslm.classical.losses.conic import Kinked
from bayeslm.classical.losses.criterion import Criterion, Task, score_variance
from bayeslm.families.quantile import hall_sheather
from bayeslm.families.real_loss import robust_scale
from bayeslm.formula import weighted_quantiles
from bayeslm.numerics.matrices import dense, gram
from bayeslm.priors.parameters import Values


class PinballSum(Criterion):
    """sum(r (tau - 1[r < 0])), for each tau."""

    def __init__(self, likelihood: Any, counts: np.ndarray, shift: Any = 0.0) -> None:
        super().__init__(likelihood, counts)
        self.levels = np.ravel(self.family.levels) + shift
        self._tau, self._y = np.repeat(self.levels, len(counts)), np.tile(likelihood.y, len(self.levels))
        low, high = weighted_quantiles(likelihood.y, counts, [0.1, 0.9])
        self._unit = max(high - low, likelihood.floor)

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        unit, bounded = self._unit, np.tile(self.likelihood.bounded, len(self.levels))
        # The unpenalised part of the start is taken out of the response, to keep the programme's numbers small.
        center = start * (task.penalty.ridge == 0) * (task.penalty.codes < 0)
        loss = Kinked(task.design, (bounded - task.eta(center)) / unit, self.repeated, self._tau, self._tau - 1)
        penalty = replace(task.penalty, ridge=task.penalty.ridge * unit)
        v = center + unit * loss.rows(np.flatnonzero(self.repeated)).minimise(penalty)
        if not self.likelihood.parameters:
            return v, {}
        return v, {"sigma": np.array([self.likelihood.known_scale or robust_scale(self._y - task.eta(v), self.counts)])}

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        score = self.repeated * (self._tau - (self._y < eta))
        return Expansion(-score @ (self._y - eta), score, self.repeated / self._unit)

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        """Each row's density is from the fits at tau - h and tau + h (Hendricks and Koenker, 1992): rq's "nid"."""
        window = hall_sheather(self.levels, self.counts.sum())
        while (wide := window >= np.minimum(self.levels, 1 - self.levels)).any():
            window = window / (1 + wide)
        high, low = (PinballSum(self.likelihood, self.counts, side * window).minimise(task, v)[0] for side in (1, -1))
        gaps, widths = task.design @ (high - low), np.repeat(2 * window, len(self.counts))
        density = np.divide(widths, gaps, out=np.zeros(len(gaps)), where=gaps > 1e-6 * self._unit)
        if task.penalty.ridge.any():  # flexible fits nearly touch here and there, which says nothing of the density
            density = np.minimum(density, 4 * np.median(density[density > 0])) if density.any() else density
        return dense(gram(task.design, task.design, self.repeated * density))

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        covariance = np.minimum.outer(self.levels, self.levels) - np.outer(self.levels, self.levels)
        return score_variance(task.design, covariance, self.counts, np.ones(len(self.levels)))


class Margin(Criterion):
    """The hinge, or its Huberised form, of u = 1 - t eta."""

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        signs, rounding = self.likelihood.gain, getattr(self.family, "delta", 0.0)
        # With the signs in the slopes, t u = t - eta is an ordinary residual.
        loss = Kinked(task.design, signs - task.offset, self.counts, signs.clip(min=0), signs.clip(max=0), rounding)
        return loss.rows(np.flatnonzero(self.counts)).minimise(task.penalty), {}

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        """The curvature is a kernel estimate of the rows' density at the margin (Koo and others, 2008)."""
        signs, counts = self.likelihood.gain, self.counts
        u = 1 - signs * eta
        spread = np.clip(np.diff(weighted_quantiles(u, counts, [0.25, 0.75]))[0] / 1.349, 0.5, 1.5)
        bandwidth = 0.9 * spread * ((np.abs(u) < 2) @ counts + 1) ** -0.2
        slopes = self.family.psi_slope(u, bandwidth)
        return Expansion(-counts @ self.family.rho(u), counts * signs * self.family.psi(u, 1e-6), counts * slopes)

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        return dense(gram(task.design, task.design, self.expand(task.eta(v), own).score ** 2 / self.counts))
