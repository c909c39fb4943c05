"""Ridge, lasso and group lasso as one penalty, and the minimum of a quadratic plus that penalty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslm.classical.problem import NoEstimateError
from bayeslm.numerics.matrices import solve_scaled


@dataclass(frozen=True, eq=False)
class Penalty:
    """sum(ridge * v^2) / 2 + sum over groups of threshold * |v[group]|. The lasso has groups of one.

    `codes` holds each weight's group, or -1.
    """

    ridge: np.ndarray
    codes: np.ndarray
    thresholds: np.ndarray

    @cached_property
    def groups(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.codes == code) for code in range(len(self.thresholds))]

    def norms(self, v: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(self.codes + 1, v**2, len(self.thresholds) + 1)[1:])

    def __call__(self, v: np.ndarray) -> float:
        return self.ridge @ v**2 / 2 + self.thresholds @ self.norms(v)

    def minimise(self, curvature: np.ndarray, linear: np.ndarray, v: np.ndarray) -> np.ndarray:
        """The minimum of v' curvature v / 2 - linear' v + the penalty, starting from v.

        A sweep of proximal steps changes which groups are zero, and a Newton step solves for the others.
        """
        matrix, v = curvature + np.diag(self.ridge), v.copy()
        if not len(self.thresholds):
            return v + solve_scaled(matrix, linear - matrix @ v)
        for _ in range(200 + 5 * len(self.thresholds)):
            v, solved = self._newton(matrix, linear, v)
            pull = linear - matrix @ v
            excess = np.where(self.norms(v) > 0, 0, self.norms(pull) / self.thresholds - 1 - 1e-9)
            if solved and excess.max() <= 0:
                return v
            entering = np.argsort(-excess)[: min(10, np.count_nonzero(excess > 0))]
            for code in (*entering, *np.flatnonzero(self.norms(v))):
                group = self.groups[code]
                bound = np.abs(matrix[group[:, None], group]).sum(axis=1).max() + 1e-300
                target = bound * v[group] + pull[group]
                moved = target * max(1 - self.thresholds[code] / (np.linalg.norm(target) + 1e-300), 0) / bound
                pull -= (moved - v[group]) @ matrix[group]
                v[group] = moved
        raise NoEstimateError.because("the penalised search did not settle", "Raise the strength")

    def _newton(self, matrix: np.ndarray, linear: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, bool]:
        """A step in the weights that are not zero, and whether they were at their minimum already."""
        norms = np.append(self.norms(v), 1.0)  # the last is for the code -1
        active = np.flatnonzero(norms[self.codes] > 0)
        codes, own, now = self.codes[active], matrix[active[:, None], active], v[active]
        rates, unit = np.append(self.thresholds, 0)[codes] / norms[codes], now / norms[codes]
        pull = linear[active] - own @ now
        bend = rates[:, None] * (np.eye(len(active)) - np.outer(unit, unit) * (codes[:, None] == codes))
        step = np.zeros(len(v))
        step[active] = solve_scaled(own + bend, pull - rates * now)
        if step[active] @ (pull - rates * now) <= 1e-15 * (now @ own @ now) + 1e-300:
            return v + step, True

        def change(moved: np.ndarray) -> float:
            move = (moved - v)[active]
            return move @ (own @ move / 2 - pull) + self.thresholds @ (self.norms(moved) - norms[:-1])

        # The step ends where the first group reaches zero.
        inward = -np.bincount(self.codes + 1, v * step, len(norms))[1:] / np.maximum(norms[:-1] ** 2, 1e-300)
        length = 1 / max(inward.max(), 1)
        if length < 1 and change(stopped := np.where(self.codes == inward.argmax(), 0.0, v + length * step)) < 0:
            return stopped, False
        for share in length * 0.5 ** np.arange(length < 1, 30):
            if change(v + share * step) < 0:
                return v + share * step, False
        return v, True
