"""Maximise a smooth function of a few well-scaled coordinates, by Newton's method with secant updates between."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

type Batched = Callable[[np.ndarray], np.ndarray]

LONGEST_STEP = 3.0
MOST_STEPS = 300
# Twice the gain that is still expected, at which the search ends. Its root is the distance in standard errors.
DECREMENT = 1e-9


class Objective:
    """A function of points (count, size), with finite differences for the derivatives that it does not give.

    With `with_slopes` the function gives, for each point, its value followed by its gradient.
    """

    def __init__(self, function: Batched, with_slopes: bool = False, step: float = 1e-3) -> None:
        self._function, self._with_slopes, self.step = function, with_slopes, step
        self._known: dict[bytes, np.ndarray] = {}

    def _at(self, points: np.ndarray) -> np.ndarray:
        new = [point for point in points if point.tobytes() not in self._known]
        if new:
            found = self._function(np.array(new)).reshape(len(new), -1)
            self._known.update(zip((point.tobytes() for point in new), found, strict=True))
        return np.array([self._known[point.tobytes()] for point in points])

    def values(self, points: np.ndarray) -> np.ndarray:
        values = self._at(points)[:, 0]
        return np.where(np.isfinite(values), values, -np.inf)

    def value(self, x: np.ndarray) -> float:
        return float(self.values(x[None])[0])

    def slope(self, x: np.ndarray) -> np.ndarray:
        return self._at(x[None])[0, 1:] if self._with_slopes else differences(self.values, x, self.step)

    def curvature(self, x: np.ndarray, central: bool = False) -> np.ndarray:
        """Minus the Hessian. Differences of gradients are one-sided unless `central`."""
        if self._with_slopes:
            moves = 1e-5 * np.eye(len(x))
            before = self._at(x - moves)[:, 1:] if central else self.slope(x)
            falls = (before - self._at(x + moves)[:, 1:]) / (1e-5 * (1 + central))
            return (falls + falls.T) / 2
        # The second difference along e_i + e_j is H_ii + 2 H_ij + H_jj.
        moves, (first, second) = self.step * np.eye(len(x)), np.triu_indices(len(x), 1)
        moves = np.vstack([moves, moves[first] + moves[second]])
        bends = (2 * self.value(x) - self.values(x + moves) - self.values(x - moves)) / self.step**2
        curvature = np.diag(bends[: len(x)])
        curvature[first, second] = curvature[second, first] = (bends[len(x) :] - bends[first] - bends[second]) / 2
        return curvature


def differences(function: Batched, x: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    """The derivative of a batched function in each coordinate, which is the result's first axis."""
    moves = step * np.eye(len(x))
    above, below = np.split(function(np.vstack([x + moves, x - moves])), 2)
    return ((above - below).T / (2 * step)).T


@dataclass(frozen=True)
class Maximum:
    """Where a search ended, minus the Hessian there, and the value after each step."""

    x: np.ndarray
    curvature: np.ndarray
    path: list[float]
    converged: bool


@np.errstate(all="ignore")
def maximise(objective: Objective, x: np.ndarray, guess: np.ndarray | None = None, least: float = DECREMENT) -> Maximum:
    """Climb from x. `guess` stands in for the first curvature.

    It ends only where the true curvature shows no way up, with a decrement below `least`.
    """
    path = [objective.value(x)]
    if not len(x) or not np.isfinite(path[0]):
        return Maximum(x, np.zeros((len(x), len(x))), path, bool(np.isfinite(path[0])))
    slope, tolerance = objective.slope(x), max(least, 1e-13 * abs(path[0]))
    # `age` counts the steps since the curvature was measured, and `previous` is the last step's decrement.
    curvature, age = (objective.curvature(x), 0) if guess is None else (guess, 1)
    previous = np.inf
    for _ in range(MOST_STEPS):
        if not (np.isfinite(curvature).all() and np.isfinite(slope).all()):
            break
        positive, step, downhill = _ascent(curvature, slope)
        decrement = slope @ step
        slow = age >= 3 and decrement > previous / 3
        moved = _line_search(objective, x, step, path[-1]) if decrement > tolerance and not slow else None
        if moved is None and age:
            curvature, age, previous = objective.curvature(x), 0, np.inf
            continue
        if moved is None and downhill is not None:  # a saddle, as at a variance of 0 that ought to be positive
            moved = _line_search(objective, x, downhill, path[-1] + 100 * tolerance)
        if moved is None:
            # The last gain is below the rounding of the value, but the slope still shows it.
            if np.abs(step).max() < 0.01 and objective.value(x + step) > path[-1] - tolerance:
                x = x + step
            return Maximum(x, curvature, path, bool(decrement < 1e4 * tolerance))
        before, slope = slope, objective.slope(moved)
        curvature = _secant_update(positive, moved - x, before - slope)
        x, age, previous = moved, age + 1, decrement
        path.append(objective.value(x))
    return Maximum(x, curvature, path, False)


def _ascent(curvature: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The curvature made positive definite, its Newton step, and a direction of negative curvature if there is one."""
    scale = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-8))
    sizes, axes = np.linalg.eigh(curvature / np.outer(scale, scale))
    downhill = axes[:, 0] / scale if sizes[0] < -1e-4 else None
    sizes = np.maximum(np.abs(sizes), 1e-8)
    positive = (axes * sizes) @ axes.T * np.outer(scale, scale)
    return positive, axes @ (axes.T @ (slope / scale) / sizes) / scale, downhill


def _line_search(objective: Objective, x: np.ndarray, step: np.ndarray, floor: float) -> np.ndarray | None:
    step = step * min(1.0, LONGEST_STEP / np.abs(step).max())
    for _ in range(14):
        if objective.value(x + step) > floor:
            return x + step
        step = step / 3
    return None


def _secant_update(curvature: np.ndarray, move: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The BFGS update for a move over which the slope fell by `fall`, damped as Powell (1978) does."""
    expected = curvature @ move
    if move @ fall < 0.2 * (move @ expected):
        share = 0.8 * (move @ expected) / (move @ (expected - fall))
        fall = share * fall + (1 - share) * expected
    return curvature - np.outer(expected, expected) / (move @ expected) + np.outer(fall, fall) / (move @ fall)


def inverse_curvature(objective: Objective, maximum: Maximum) -> tuple[np.ndarray, np.ndarray]:
    """The inverse over the directions that have curvature, and as columns the directions that have none."""
    curvature = maximum.curvature if np.isfinite(maximum.curvature).all() else np.eye(len(maximum.x))
    inverse, doubtful = _invert(curvature, 1e-3)
    if not doubtful.size or not maximum.converged:
        return _invert(curvature, 1e-5)
    # A curved ridge shows no curvature only on its very crest.
    crest = maximum.x + inverse @ objective.slope(maximum.x)
    return _invert(np.nan_to_num(objective.curvature(crest, central=True)), 1e-5)


def _invert(curvature: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    weak = curvature.diagonal() < 1e-4
    scale = np.where(weak, 1.0, np.abs(curvature.diagonal())) ** -0.5
    sizes, axes = np.linalg.eigh(curvature * np.outer(scale * ~weak, scale * ~weak))
    scaled = scale[:, None] * axes
    flat = sizes < least * np.maximum(1, 10 * np.square(scaled).sum(axis=0))  # against the diagonal, or outright
    return (scaled[:, ~flat] / sizes[~flat]) @ scaled[:, ~flat].T, axes[:, flat]
