"""The MM estimator (Yohai, 1987): an S estimate, which half of the rows cannot break, then an efficient step."""

import numpy as np

from bayeslm.classical.criteria import Resistant, Task
from bayeslm.families.robust import Tukey
from bayeslm.numerics.matrices import dense
from bayeslm.priors.parameters import Values

# At this constant the mean of rho under a standard normal is half its maximum.
HALF_BREAKDOWN = Tukey(1.547645)
SUBSETS = 500
MOST_ROWS = 1000


class HighBreakdown(Resistant):
    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        v, scale = s_estimate(dense(task.design), self.likelihood.y - task.offset, self.counts)
        self.scale = self.scale or scale
        return self.descend(task, v)


def s_estimate(design: np.ndarray, y: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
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
