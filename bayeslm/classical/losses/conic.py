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
    """sum of counts * max(above * u, below * u), with u = target - design @ v and above >= below.

    With `rounding` the corner at 0 is rounded: the loss is u^2 / (2 rounding) until its slope reaches one of those.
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
        """The minimum with `linear` @ v added, as a conic programme in v, u+ >= 0, u- >= 0, r and t:

            minimise    counts @ (above * u+ - below * u- + r^2 / (2 rounding))
                        + ridge @ v^2 / 2 + thresholds @ t + linear @ v
            subject to  design @ v + u+ - u- + r = target,  and |v[group]| <= t[group].

        r is there only with `rounding`. Each column of the design is scaled to about unit size.
        """
        import clarabel

        (count, size), groups, total = self.design.shape, penalty.groups, self.counts.sum()
        scale = ((self.counts @ self.design**2 + penalty.ridge) / total + 1e-300) ** -0.5
        rounded, first_bound = count * bool(self.rounding), size + count * (2 + bool(self.rounding))
        bound_scale = np.array([scale[group].max() for group in groups])

        # Clarabel takes A x + s = b with s in the cones. These are A's entries, as (values, rows, columns).
        design, slack = sp.coo_array(self.design), np.arange(first_bound - size)
        entries = [
            (design.data * scale[design.col], design.row, design.col),
            (np.where(slack // count == 1, -1.0, 1.0), slack % count, size + slack),
            (-np.ones(2 * count), count + slack[: 2 * count], size + slack[: 2 * count]),
        ]
        cones, height = [clarabel.ZeroConeT(count), clarabel.NonnegativeConeT(2 * count)], 3 * count
        for code, group in enumerate(groups):
            values = -np.append(1, scale[group] / bound_scale[code])
            entries.append((values, height + np.arange(len(values)), np.append(first_bound + code, group)))
            cones.append(clarabel.SecondOrderConeT(len(values)))
            height += len(values)
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        matrix = sp.csc_matrix((values, (rows, columns)), (height, first_bound + len(groups)))

        costs = [linear * scale, self.counts * self.above, -self.counts * self.below, np.zeros(rounded)]
        bends = [penalty.ridge * scale**2, np.zeros(2 * count), self.counts[:rounded] / (self.rounding or 1)]
        cost = np.concatenate([*costs, penalty.thresholds * bound_scale]) * count / total
        bend = np.concatenate([*bends, np.zeros(len(groups))]) * count / total
        quadratic = sp.csc_matrix((bend, np.arange(len(bend)), np.arange(len(bend) + 1)))

        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = settings.reduced_tol_feas = 1e-7
        right = np.append(self.target, np.zeros(height - count))
        solution = clarabel.DefaultSolver(quadratic, cost, matrix, right, cones, settings).solve()
        if str(solution.status) not in ("Solved", "AlmostSolved"):
            return None
        standard = np.array(solution.x[:size])
        # An interior point only approaches the zeros.
        return np.where(np.append(penalty.norms(standard) < 1e-7, False)[penalty.codes], 0.0, standard * scale)
