"""Huber's and Tukey's losses, with three ways to find their scale."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from bayeslm.classical.derivatives import Expansion
from bayeslm.classical.losses.criterion import Differentiable, Task
from bayeslm.classical.problem import NoEstimateError
from bayeslm.families.real_loss import robust_scale
from bayeslm.families.robust import Tukey
from bayeslm.numerics.matrices import dense, gram
from bayeslm.priors.parameters import Values

# At this constant the mean of rho under a standard normal is half its maximum.
HALF_BREAKDOWN = Tukey(1.547645)
SUBSETS = 500
MOST_ROWS = 1000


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


class HighBreakdown(Resistant):
    """The MM estimator (Yohai, 1987): an S estimate, which half of the rows cannot break, then an efficient step."""

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        v, scale = _s_estimate(dense(task.design), self.likelihood.y - task.offset, self.counts)
        self.scale = self.scale or scale
        return self.descend(task, v)


def _s_estimate(design: np.ndarray, y: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients whose residuals have the least M-scale, searched as by Salibian-Barrera and Yohai (2006)."""
    rng, size = np.random.default_rng(0), design.shape[1]
    share = 0.5 * (1 - size / counts.sum())
    rows = rng.permutation(len(y))[: max(MOST_ROWS, 10 * size)]
    few = design[rows], y[rows], counts[rows], share
    # Each candidate fits a few random rows exactly. The others keep a trace of weight, for a rare level's sake.
    chosen = rng.random((min(SUBSETS, 10**9 // (len(rows) * size**2) + 10), len(rows))).argsort(axis=1) < size
    candidates, scales = _improved(_weighted_fits(*few[:2], chosen + 1e-9), *few, steps=2)
    candidates, scales = _improved(candidates[np.argsort(scales)[:5]], design, y, counts, share, steps=1000)
    return candidates[scales.argmin()], float(scales.min())


def _weighted_fits(design: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([np.linalg.lstsq((design.T * each) @ design, (each * y) @ design)[0] for each in weights])


def _improved(
    candidates: np.ndarray, design: np.ndarray, y: np.ndarray, counts: np.ndarray, share: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Steps of reweighted least squares, each of which lowers the scale at which the mean of rho is `share`."""
    residuals, top = y - candidates @ design.T, HALF_BREAKDOWN.k**2 / 6
    scales = np.median(np.abs(residuals), axis=1) / 0.6745 + 1e-150
    for _ in range(steps):
        weights = counts * HALF_BREAKDOWN.weight(residuals / scales[:, None])
        before, candidates = residuals, _weighted_fits(design, y, weights)
        residuals = y - candidates @ design.T
        for _ in range(5):
            mean = HALF_BREAKDOWN.rho(residuals / scales[:, None]) @ counts / (top * counts.sum())
            scales = scales * np.sqrt(mean / share) + 1e-150
        if (np.abs(residuals - before).max(axis=1) < 1e-9 * scales).all():
            break
    return candidates, scales
