"""Losses with a kink, at their exact optimum: linear, quadratic or second-order cone programmes, by Clarabel."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from bayeslm.classical.losses.penalty import Penalty
from bayeslm.classical.problem import NoEstimateError
from bayeslm.numerics.matrices import Matrix

# Past this many rows, those whose side of the kink is all but certain are summed into one linear term.
MANY_ROWS = 4000


@dataclass(frozen=True)
class Kinked:
    """sum of counts * max(above * u, below * u), with u = target - design @ v.

    With `rounding` the corner at 0 is rounded: the loss is u^2 / (2 rounding) until its slope reaches `above`.
    """

    design: Matrix
    target: np.ndarray
    counts: np.ndarray
    above: np.ndarray
    below: np.ndarray
    rounding: float = 0.0

    def rows(self, chosen: np.ndarray) -> "Kinked":
        parts = {name: getattr(self, name)[chosen] for name in ("design", "target", "counts", "above", "below")}
        return replace(self, **parts)

    def minimise(self, penalty: Penalty) -> np.ndarray:
        count, size = self.design.shape
        kept = int(3 * np.sqrt(size) * count ** (2 / 3))
        worthwhile = count > max(MANY_ROWS, 2 * kept) and not self.rounding
        if worthwhile and (found := self._from_few(penalty, kept)) is not None:
            return found
        if (found := self._solve(penalty, np.zeros(size))) is None:
            raise NoEstimateError.because("the solver found no minimum of the loss", "Add penalty='ridge'")
        return found

    def _from_few(self, penalty: Penalty, kept: int) -> np.ndarray | None:
        """Guess the rows' signs from a sample, and check them at the solution (Portnoy and Koenker, 1997)."""
        count, size = self.design.shape
        sample = self.rows(np.random.default_rng(0).choice(count, kept, replace=False))
        v = replace(sample, counts=sample.counts * count / kept)._solve(penalty, np.zeros(size))
        if v is None:
            return None
        u = self.target - self.design @ v
        squares = self.design**2
        distance = np.abs(u) / np.sqrt(squares @ (1 / (squares.sum(axis=0) + 1e-300)) + 1e-300)
        slopes, doubtful = self.counts * np.where(u > 0, self.above, self.below), np.zeros(count, dtype=bool)
        while kept < count:
            doubtful[np.argpartition(distance, kept)[:kept]] = True
            v = self.rows(np.flatnonzero(doubtful))._solve(penalty, -(self.design.T @ (slopes * ~doubtful)))
            wrong = ~doubtful if v is None else ~doubtful & (u * (self.target - self.design @ v) <= 0)
            if not wrong.any():
                return v
            if wrong.sum() > kept / 10:
                kept *= 2
            else:
                doubtful |= wrong
        return None

    def _solve(self, penalty: Penalty, linear: np.ndarray) -> np.ndarray | None:
        """The variables are v, each row's loss, the rounded part of each u, and a bound on each group's norm."""
        import clarabel

        (count, size), groups, total = self.design.shape, penalty.groups, self.counts.mean()
        scale = (self.counts @ self.design**2 / self.counts.sum() + penalty.ridge / self.counts.sum() + 1e-300) ** -0.5
        design, rounded = sp.csr_array(self.design) @ sp.diags_array(scale), count * bool(self.rounding)
        width = size + count + rounded + len(groups)
        constraints, bounds = [], []
        for slope in (self.above, self.below):
            tilt = sp.diags_array(-slope)
            blocks = [
                tilt @ design,
                -sp.eye_array(count),
                tilt.tocsr()[:, :rounded],
                sp.csr_array((count, len(groups))),
            ]
            constraints.append(sp.hstack(blocks))
            bounds.append(-slope * self.target)
        cones = [clarabel.NonnegativeConeT(2 * count), *(clarabel.SecondOrderConeT(1 + len(group)) for group in groups)]
        sizes = np.array([scale[group].max() for group in groups])
        if groups:
            columns = np.concatenate([[width - len(groups) + code, *group] for code, group in enumerate(groups)])
            entries = np.concatenate([[1, *(scale[group] / most)] for group, most in zip(groups, sizes, strict=True)])
            constraints.append(sp.csr_array((-entries, columns, np.arange(len(columns) + 1)), (len(columns), width)))
            bounds.append(np.zeros(len(columns)))
        bends = [penalty.ridge * scale**2, np.zeros(count), self.counts[:rounded] / (self.rounding or 1), 0 * sizes]
        costs = [linear * scale, self.counts, np.zeros(rounded), penalty.thresholds * sizes]

        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-7
        quadratic, matrix = sp.diags_array(np.concatenate(bends) / total), sp.vstack(constraints)
        arguments = (
            sp.csc_matrix(quadratic),
            np.concatenate(costs) / total,
            sp.csc_matrix(matrix),
            np.concatenate(bounds),
        )
        solution = clarabel.DefaultSolver(*arguments, cones, settings).solve()
        if str(solution.status) not in ("Solved", "AlmostSolved"):
            return None
        standard = np.array(solution.x[:size])
        # An interior point only approaches the zeros.
        return np.where(np.append(penalty.norms(standard) < 1e-7, False)[penalty.codes], 0.0, standard * scale)
