"""Cross-validation of a penalised loss."""

from collections.abc import Callable, Sequence

import numpy as np

from bayeslm.classical.losses.criterion import Criterion, Task
from bayeslm.classical.options import Options
from bayeslm.classical.problem import NoEstimateError, Problem
from bayeslm.classical.units import declared_clusters


class HeldOut:
    """The total held-out error at a point of the tuning parameters. Each fold starts from its last fit.

    A fold's error is that of all the rows less that of its training rows, which suits Cox's risk sets too.
    Rows are held out by `cluster()`, unless group effects need rows of their own level to be judged by.
    """

    def __init__(
        self,
        problem: Problem,
        criterion: Criterion,
        options: Options,
        task_at: Callable[[np.ndarray], Task],
        start: np.ndarray,
    ) -> None:
        frame, clusters = problem.spec.frame, [] if problem.groups else declared_clusters(problem.spec)
        units = frame.factor(*clusters[0]).codes if clusters else np.arange(len(frame))
        folds = (np.random.default_rng(options.seed).permutation(units.max() + 1) % options.folds)[units]
        self._criterion, self._task_at = criterion, task_at
        self._parts = [criterion.with_counts(frame.weights * (folds != fold)) for fold in np.unique(folds)]
        self._starts, self._known = [start] * len(self._parts), dict[bytes, float]()

    def __call__(self, point: np.ndarray) -> float:
        if point.tobytes() not in self._known:
            try:
                total = self._total(self._task_at(point))
            except NoEstimateError:
                total = np.inf
            # Rounded, so that a tie goes to the point tried first, which is the most penalised, and not to noise.
            self._known[point.tobytes()] = float(f"{total:.9g}") if np.isfinite(total) else np.inf
        return self._known[point.tobytes()]

    def _total(self, task: Task) -> float:
        total = 0.0
        for fold, part in enumerate(self._parts):
            self._starts[fold], own = part.minimise(task, self._starts[fold])
            eta = task.eta(self._starts[fold])
            total += self._criterion.error(eta, own) - part.error(eta, own)
        return total


def least_error(error: HeldOut, point: np.ndarray, grids: Sequence[np.ndarray]) -> np.ndarray:
    """Search each coordinate over its evenly spaced grid in turn, the last first, then twice with halved steps."""
    for halving in range(3):
        for place in (place for place in reversed(range(len(grids))) if len(grids[place]) > 1):
            tried = grids[place]
            if halving:
                tried = point[place] + (tried[1] - tried[0]) / 2**halving * np.array([0, -1, 1])
            point = min((np.where(np.arange(len(point)) == place, each, point) for each in tried), key=error)
    if error(point) == np.inf:
        raise NoEstimateError.because("some fold of the cross-validation has no fit", "Give the lambdas")
    return point
