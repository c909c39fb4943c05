"""Metropolis decisions from log densities in single precision, with the close ones made again in double.

A sum over rows is two to three times as fast in single precision. A step needs only the sign of a difference of log
weights, so rounding matters only where that difference is small. The chain is that of double precision.
"""

from collections.abc import Callable

import numpy as np

from bayeslm.factory.target import Target

# The least work, some hundredths of a second, that repays a second program.
LEAST_WORK = 3e7
PROBES = 40
# A decision is close within this multiple of the largest rounding error among the probes.
SAFETY = 8
# With a wider margin so many decisions are close that nothing is saved.
WIDEST_MARGIN = 0.1


class Screen:
    """`target` in single precision, if that is worthwhile for `count` points and accurate at the `probes`.

    Attributes
    ----------
    margin : the difference of log densities below which rounding could change its sign; 0 in double precision.
    """

    def __init__(self, target: Target, probes: np.ndarray, count: int) -> None:
        self._target, self._offset, self.margin = target, 0.0, 0.0
        single = target.in_single_precision() if count * target.density.cost > LEAST_WORK else None
        if single is None:
            return
        with np.errstate(invalid="ignore"):
            errors = target.log_density(probes) - single.log_density(probes)
            # What is common to all points cancels. A few probes lie far out, where no decision is close.
            offset = np.median(errors)
            margin = SAFETY * np.quantile(np.abs(errors - offset), 0.95)
        if 0 < margin < WIDEST_MARGIN:
            self._target, self._offset, self.margin = single, offset, margin

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._target.log_density(points) + self._offset


def metropolis(
    log_weights: np.ndarray, slack: np.ndarray, margin: float, exact: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The proposal that each chain holds after each step, as a flat position in (chains, steps).

    A chain moves if the new log weight plus `slack`, a standard exponential, is above the old one. `exact` gives the
    log weights at flat positions, and they are corrected in place wherever a decision is within `margin`.
    """
    flat, known = log_weights.reshape(-1), np.full(log_weights.size, not margin)
    firsts = log_weights.shape[1] * np.arange(len(log_weights))[:, None]
    while True:
        held = firsts + [_visited(*pair) for pair in zip(log_weights, log_weights + slack, strict=True)]
        old, new = held[:, :-1], firsts + np.arange(1, log_weights.shape[1])
        with np.errstate(invalid="ignore"):
            close = np.abs(flat[new] + slack[:, 1:] - flat[old]) < margin
        doubtful = np.concatenate([old[close], new[close], np.flatnonzero(~np.isfinite(flat))])
        doubtful = np.unique(doubtful[~known[doubtful]])
        if not len(doubtful):
            return held
        rounded, flat[doubtful], known[doubtful] = flat[doubtful], exact(doubtful), True
        finite = np.isfinite(rounded)
        # These are further probes, and may show that the margin was too narrow.
        margin = max(margin, 3 * np.abs(flat[doubtful][finite] - rounded[finite]).max(initial=0))


def _visited(log_weights: np.ndarray, thresholds: np.ndarray) -> list[int]:
    weights, current, visited = log_weights.tolist(), 0, []
    for step, threshold in enumerate(thresholds.tolist()):
        if threshold > weights[current]:
            current = step
        visited.append(current)
    return visited
