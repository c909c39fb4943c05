"""The losses that a penalty can be added to: each family's, on the scale where least squares is sum(r^2) / 2."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from bayeslm.classical.chart import Chart, Natural
from bayeslm.classical.conic import Kinked
from bayeslm.classical.newton import Objective, maximise
from bayeslm.classical.penalties import Penalty
from bayeslm.classical.problem import NoEstimateError
from bayeslm.classical.surfaces import Expansion, by_rows, surface_of
from bayeslm.families.losses import weighted_quantiles
from bayeslm.families.quantile import hall_sheather
from bayeslm.families.real_loss import robust_scale
from bayeslm.numerics.matrices import Matrix, dense, gram
from bayeslm.priors.parameters import Values

MOST_STEPS = 2000


@dataclass(frozen=True)
class Task:
    """Minimise the loss at eta = offset + design @ v, plus the penalty of v.

    v holds the coefficients, then the latent terms' weights, standardised by their `factors`.
    """

    design: Matrix
    offset: np.ndarray
    penalty: Penalty
    factors: Sequence[np.ndarray]

    def eta(self, v: np.ndarray) -> np.ndarray:
        return self.offset + self.design @ v


class Criterion(ABC):
    """A loss over rows with the frequency weights `counts`, of which some may be 0.

    `own` holds the family's parameters as one draw.
    """

    def __init__(self, likelihood: Any, counts: np.ndarray) -> None:
        self.likelihood, self.family, self.counts = likelihood, likelihood.family, counts
        self.repeated = np.tile(counts, len(likelihood.predictors))

    def with_counts(self, counts: np.ndarray) -> Self:
        return type(self)(self.likelihood, counts)

    @abstractmethod
    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]: ...

    @abstractmethod
    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        """Of minus the loss, with a curvature that is never negative."""

    def refit(self, eta: np.ndarray, own: Values | None) -> Values:
        """The family's parameters at this eta. `own` is None at a first guess."""
        return {}

    def loss(self, eta: np.ndarray, own: Values) -> float:
        return -self.expand(eta, own).value

    def error(self, eta: np.ndarray, own: Values) -> float:
        """What cross-validation compares."""
        return self.loss(eta, own)

    def scores(self, design: np.ndarray, eta: np.ndarray, own: Values) -> np.ndarray:
        return by_rows(design, self.expand(eta, own).score, len(self.counts))

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        """The loss's expected curvature in v."""
        return dense(self.expand(task.eta(v), own).gram(task.design, task.design))

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        """The variance of the score under the model, with `left` residual degrees of freedom."""
        return curvature

    def reported(self, eta: np.ndarray, own: Values, left: float) -> Values:
        return own


class Differentiable(Criterion):
    """Minimised by proximal Newton steps, with the family's parameters updated before each."""

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        v, own, spread = start, None, self.likelihood.scales[0].spread
        for _ in range(MOST_STEPS):
            eta = task.eta(v)
            own = self.refit(eta, own)
            expansion = self.expand(eta, own)
            curvature, slope = dense(expansion.gram(task.design, task.design)), task.design.T @ expansion.score
            step = task.penalty.minimise(curvature, curvature @ v + slope, v) - v
            change, height = task.design @ step, task.penalty(v) - expansion.value
            reach = np.abs(change * (self.repeated > 0)).max() / own.get("sigma", [spread])[0]
            if reach < 1e-9 + 1e-13 * np.abs(eta).max() / own.get("sigma", [spread])[0]:
                return v + step, own
            for length in 0.5 ** np.arange(40):
                if task.penalty(v + length * step) - self.expand(
                    eta + length * change, own
                ).value <= height + 1e-12 * abs(height):
                    break
            v = v + length * step
        raise NoEstimateError.because("the search found no minimum, as when unpenalised terms separate the response")


class Squares(Differentiable):
    """sum(r^2) / 2 over the observed responses, with r in units of its standard error where that is known."""

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        residuals = self.likelihood.observed.ravel() - eta
        weights = self.repeated * ~np.isnan(residuals)
        weights = weights if self.family.se is None else weights / self.likelihood.columns[1] ** 2
        residuals = np.nan_to_num(residuals)
        return Expansion(-weights @ residuals**2 / 2, weights * residuals, weights)

    def _covariance(self, eta: np.ndarray, left: float) -> np.ndarray:
        residuals = self.likelihood.observed - eta.reshape(-1, len(self.counts))
        residuals = np.nan_to_num(residuals) / np.sqrt(~np.isnan(residuals) @ self.counts / self.counts.sum())[:, None]
        return (residuals * self.counts) @ residuals.T / left

    def reported(self, eta: np.ndarray, own: Values, left: float) -> Values:
        if self.family.se is not None:
            return {}
        (parameter,), covariance = self.likelihood.parameters, self._covariance(eta, left)
        if not parameter.size:
            chart = Chart([Natural(parameter)])
            return chart.values(chart.start[None])
        return {parameter.key: np.sqrt(covariance[0]) if len(covariance) == 1 else covariance[None]}

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        if len(self.likelihood.predictors) == 1:
            return curvature * self.reported(task.eta(v), own, left).get("sigma", 1.0) ** 2
        seen = ~np.isnan(self.likelihood.observed)
        return _crossed(task.design, self._covariance(task.eta(v), left), self.counts, seen)


def _crossed(design: Matrix, covariance: np.ndarray, counts: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The variance of design' s, where the K elements of s in each row have this covariance."""
    rows = len(counts)
    blocks = [design[first : first + rows] for first in range(0, design.shape[0], rows)]
    pairs = np.ndindex(covariance.shape)
    return np.asarray(
        sum(covariance[a, b] * dense(gram(blocks[a], blocks[b], counts * seen[a] * seen[b])) for a, b in pairs)
    )


class NegativeLogLikelihood(Differentiable):
    def __init__(self, likelihood: Any, counts: np.ndarray) -> None:
        super().__init__(likelihood, counts)
        self.surface, self.chart = surface_of(likelihood, counts), Chart([*map(Natural, likelihood.parameters)])
        self._x = self.chart.start

    def refit(self, eta: np.ndarray, own: Values | None) -> Values:
        if own is not None and self.chart.size:
            objective = Objective(lambda x: self.surface.rows(eta, self.chart.values(x)).sum(axis=0))
            # Past this a theta or a nu has reached its limit, as far as the coefficients can tell.
            self._x = np.minimum(maximise(objective, self._x).x, 10.0)
        return self.chart.values(self._x[None])

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        observed = self.surface.expand(eta, own)
        return observed if observed.diagonal.min() >= 0 else self.surface.expand(eta, own, expected=True)

    def loss(self, eta: np.ndarray, own: Values) -> float:
        return -self.surface.log_likelihood(eta, own)

    def scores(self, design: np.ndarray, eta: np.ndarray, own: Values) -> np.ndarray:
        return self.surface.scores(design, eta, own)

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        return dense(self.surface.expand(task.eta(v), own, expected=True).gram(task.design, task.design))


class Resistant(Differentiable):
    """sigma^2 sum(rho(r / sigma)) by reweighted least squares, with sigma the MAD of the last step's residuals."""

    def __init__(self, likelihood: Any, counts: np.ndarray) -> None:
        super().__init__(likelihood, counts)
        self.scale: float | None = likelihood.known_scale

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        """From least squares, as MASS::rlm starts."""
        squares = dense(gram(task.design, task.design, self.counts))
        linear = task.design.T @ (self.counts * (self.likelihood.y - task.offset))
        return self.descend(task, task.penalty.minimise(squares, linear, start))

    def descend(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        return super().minimise(task, start)

    def measure(self, residuals: np.ndarray) -> float:
        return robust_scale(residuals, self.counts)

    def refit(self, eta: np.ndarray, own: Values | None) -> Values:
        scale = self.scale or self.measure(self.likelihood.y - eta)
        if not scale > 1e-9 * self.likelihood.floor + 1e-13 * np.median(np.abs(eta)):
            raise NoEstimateError.because(
                "over half of the rows are fitted exactly, so the scale is 0", "Fix it with priors={'sigma': ...}"
            )
        return {"sigma": np.array([scale])}

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        scale, residuals = own["sigma"][0], self.likelihood.y - eta
        weights = self.counts * self.family.weight(residuals / scale)
        return Expansion(-(scale**2) * self.counts @ self.family.rho(residuals / scale), weights * residuals, weights)

    def error(self, eta: np.ndarray, own: Values) -> float:
        """Absolute error, since each fit's loss has its own scale."""
        return self.counts @ np.abs(self.likelihood.y - eta)

    def _slopes(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        return self.family.psi_slope((self.likelihood.y - task.eta(v)) / own["sigma"])

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        mean = np.average(self._slopes(task, v, own), weights=self.counts)
        return mean * dense(gram(task.design, task.design, self.counts))

    def observed_curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        return dense(gram(task.design, task.design, self.counts * self._slopes(task, v, own)))

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        """With Huber's (1981) correction for a finite sample, as in MASS::rlm."""
        total, slopes, score = self.counts.sum(), self._slopes(task, v, own), self.expand(task.eta(v), own).score
        mean = self.counts @ slopes / total
        correction = 1 + (total - left) * (self.counts @ (slopes - mean) ** 2) / (total - 1) / (total * mean**2)
        return curvature / mean * correction**2 * (score**2 / self.counts).sum() / left


class JointScale(Resistant):
    """sigma minimises sum(rho(r / sigma)) + n log(sigma), so that sum(u psi(u)) = n."""

    def measure(self, residuals: np.ndarray) -> float:
        def excess(scale: float) -> float:
            return self.counts @ (residuals / scale * self.family.psi(residuals / scale) - 1)

        most = 2 * np.abs(residuals).max()
        return brentq(excess, 1e-30 * most, most, xtol=1e-300, rtol=1e-15, maxiter=500) if most else 0.0


class Pinball(Criterion):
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
        high, low = (Pinball(self.likelihood, self.counts, side * window).minimise(task, v)[0] for side in (1, -1))
        gaps, widths = task.design @ (high - low), np.repeat(2 * window, len(self.counts))
        density = np.divide(widths, gaps, out=np.zeros(len(gaps)), where=gaps > 1e-6 * self._unit)
        if task.penalty.ridge.any():  # flexible fits nearly touch here and there, which says nothing of the density
            density = np.minimum(density, 4 * np.median(density[density > 0])) if density.any() else density
        return dense(gram(task.design, task.design, self.repeated * density))

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        covariance = np.minimum.outer(self.levels, self.levels) - np.outer(self.levels, self.levels)
        return _crossed(task.design, covariance, self.counts, np.ones(len(self.levels)))


class Margin(Criterion):
    """The hinge, or its Huberised form, of u = 1 - t eta."""

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        signs, rounding = self.likelihood.gain, getattr(self.family, "delta", 0.0)
        # With the signs in the slopes, t u = t - eta is an ordinary residual.
        loss = Kinked(task.design, signs - task.offset, self.counts, signs, 0 * signs, rounding)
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
