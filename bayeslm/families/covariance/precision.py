"""R^-1 and log det R for all the subjects at once, with no factorisation for each subject or pattern.

Frequency weights count in the determinant. The columns and residuals that are passed in already carry their roots.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.families.covariance.layout import Layout, distinct_rows, split_by
from bayeslm.families.covariance.squares import Blocks
from bayeslm.families.covariance.structures import Structure
from bayeslm.priors.parameters import Symbols


class Inverse(NamedTuple):
    """The symbolic parts of R^-1: the vectors u of its terms u u', any full matrices, and log det R."""

    vectors: TensorVariable
    matrices: TensorVariable | None
    log_determinant: TensorVariable


class Precision(ABC):
    blocks: Blocks

    @abstractmethod
    def invert(self, structures: Sequence[Structure], symbols: Symbols) -> Inverse: ...

    def cross_products(self, columns: np.ndarray, inverse: Inverse) -> TensorVariable:
        """columns' R^-1 columns."""
        return self.blocks.rank_one(columns, inverse.vectors)

    def squares(self, residuals: TensorVariable, inverse: Inverse) -> TensorVariable:
        """residuals' R^-1 residuals."""
        return pt.square((self.blocks.of_vector(residuals) * inverse.vectors[self.blocks.codes]).sum(axis=1)).sum()

    def solve(self, columns: np.ndarray, rows: np.ndarray, inverse: Inverse) -> TensorVariable:
        """R^-1 columns at the `rows` of some whole subjects: (columns, rows)."""

        def times(blocks: np.ndarray, codes: np.ndarray) -> TensorVariable:
            vectors = inverse.vectors.T[:, codes]
            return (vectors * blocks).sum(axis=1, keepdims=True) * vectors

        return self.blocks.applied(columns, rows, times)


class SerialPrecision(Precision):
    """Each residual is regressed on the subject's previous one, and what is left is independent.

    So R^-1 is a sum of terms u u' with u = (-slope, 1) / sd, one u for each distinct step between two visits.
    """

    def __init__(self, layout: Layout, weights: np.ndarray, stationary: bool) -> None:
        follows = layout.previous >= 0
        before, after = np.where(follows, layout.visit[layout.previous], layout.visit), layout.visit
        if stationary:
            before, after = 0 * before, after - before
        by_arm = np.argsort(layout.arm, kind="stable")
        codes, firsts = distinct_rows(layout.arm[by_arm], before[by_arm], after[by_arm])
        steps = by_arm[firsts]
        self.blocks = Blocks(np.column_stack([layout.previous[by_arm], by_arm]), codes)
        self._steps = [(before[steps[own]], after[steps[own]]) for own in split_by(layout.arm[steps])]
        self._follows, self._counts = follows[steps], np.bincount(codes, weights[by_arm])

    def invert(self, structures: Sequence[Structure], symbols: Symbols) -> Inverse:
        arms = [
            structure.covariance(symbols, np.concatenate([a, a, b]), np.concatenate([a, b, b])).reshape((3, -1))
            for structure, (a, b) in zip(structures, self._steps, strict=True)
        ]
        moments = pt.concatenate(arms, axis=1)
        slope = moments[1] / moments[0] * self._follows
        variance = moments[2] - slope * moments[1]
        vectors = pt.stack([-slope, np.ones(len(self._counts))], axis=1) / pt.sqrt(variance)[:, None]
        return Inverse(vectors, None, (self._counts * pt.log(variance)).sum())


class SweptPrecision(Precision):
    """Every subject starts with the precision P of all the visits, and its missed ones are swept out in turn.

    Sweeping visit k takes u u' from P, where u = P[k] / sqrt(P[k, k]), and adds log P[k, k] to log det R. Visits
    are swept from the last to the first, and subjects share each u for as long as their missed visits agree.
    """

    def __init__(self, layout: Layout, weights: np.ndarray, visits: int) -> None:
        grid = layout.grid(visits)
        arms, counts = (column[grid.max(axis=1)] for column in (layout.arm, weights))
        self._visits, self._subjects, self._arm_counts = visits, Blocks(grid, arms), np.bincount(arms, counts)
        # For each depth, the arm, the visit and the earlier sweeps of each distinct sweep.
        self._sweeps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        missed, path = grid < 0, np.zeros((len(grid), 0), dtype=int)
        active, subjects, codes, total = np.arange(len(grid)), [np.arange(0)], [np.arange(0)], 0
        while (remaining := missed[active].any(axis=1)).any():
            active, path = active[remaining], path[remaining]
            visit = visits - 1 - missed[active, ::-1].argmax(axis=1)
            missed[active, visit] = False
            own, firsts = distinct_rows(path[:, -1] if path.shape[1] else arms[active], visit)
            self._sweeps.append((arms[active[firsts]], visit[firsts], path[firsts]))
            path, total = np.column_stack([path, total + own]), total + len(firsts)
            subjects.append(active)
            codes.append(path[:, -1])
        swept = np.concatenate(subjects)
        self.blocks = Blocks(grid[swept], np.concatenate(codes))
        self._counts = np.bincount(self.blocks.codes, counts[swept])

    def invert(self, structures: Sequence[Structure], symbols: Symbols) -> Inverse:
        factors = pt.linalg.cholesky(pt.stack([each.matrix(symbols, np.arange(self._visits)) for each in structures]))
        roots = pt.linalg.solve_triangular(factors, np.eye(self._visits), lower=True, b_ndim=2)
        matrices = roots.mT @ roots
        log_determinant = (2 * self._arm_counts[:, None] * pt.log(pt.diagonal(factors, axis1=1, axis2=2))).sum()
        vectors = pt.as_tensor(np.zeros((0, self._visits)))
        for arm, visit, path in self._sweeps:
            rows = matrices[arm, visit]
            if path.shape[1]:
                rows = rows - (vectors[path] * vectors[path[:, :, None], visit[:, None, None]]).sum(axis=1)
            vectors = pt.concatenate([vectors, rows / pt.sqrt(rows[np.arange(len(visit))[:, None], visit[:, None]])])
        if self._sweeps:
            swept = np.concatenate([visit for _, visit, _ in self._sweeps])
            log_determinant += (2 * self._counts * pt.log(vectors[np.arange(len(swept)), swept])).sum()
        return Inverse(vectors, matrices, log_determinant)

    def cross_products(self, columns: np.ndarray, inverse: Inverse) -> TensorVariable:
        assert inverse.matrices is not None
        packed = inverse.matrices[:, *np.triu_indices(self._visits)]
        complete = self._subjects.tabled(columns, packed, split_by(self._subjects.codes))
        return complete - super().cross_products(columns, inverse) if self._sweeps else complete

    def squares(self, residuals: TensorVariable, inverse: Inverse) -> TensorVariable:
        assert inverse.matrices is not None
        rows = self._subjects.of_vector(residuals)
        arms = [rows[own] for own in split_by(self._subjects.codes)]
        complete = (pt.stack([own.T @ own for own in arms]) * inverse.matrices).sum()
        return complete - super().squares(residuals, inverse) if self._sweeps else complete

    def solve(self, columns: np.ndarray, rows: np.ndarray, inverse: Inverse) -> TensorVariable:
        assert inverse.matrices is not None
        by_arm = inverse.matrices.transpose(1, 2, 0)
        complete = self._subjects.applied(
            columns, rows, lambda blocks, arms: (by_arm[:, :, arms] * blocks[:, None]).sum(axis=2)
        )
        return complete - super().solve(columns, rows, inverse) if self._sweeps else complete
