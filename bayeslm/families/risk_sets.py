"""Cox's partial likelihood and its derivatives.

log PL = sum of eta over the events - sum_k count_k log(denominator_k), and the denominators are one fixed linear
map of the risks exp(eta). The map is made of cumulative sums that only add, so a small risk set beside a large one,
in another stratum or at another time, loses no digits.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.csgraph import connected_components

# The largest log risk after shifting, which leaves room for log hazard ratios of 1,000 within a stratum.
CEILING = 300.0
QUADRATURE_NODES = 8


@cache
def _efron_terms(tied: int) -> tuple[np.ndarray, np.ndarray]:
    """The shares l / d of the d tied events that have left the risk set, and how many terms each stands for.

    Beyond the last 16 terms, each doubling is summed by Gauss's rule for a discrete sum. Its error is about 1e-13,
    so a million tied events cost 150 terms.
    """
    last = min(tied, 2 * QUADRATURE_NODES)
    remaining, counts = [np.arange(1.0, last + 1)], [np.ones(last)]
    while last < tied:
        size = min(last, tied - last)
        k = np.arange(1.0, min(QUADRATURE_NODES, size))
        nodes, vectors = eigh_tridiagonal(np.zeros(len(k) + 1), k * np.sqrt((size**2 - k**2) / (16 * k**2 - 4)))
        remaining.append(last + (size + 1) / 2 + nodes)
        counts.append(size * vectors[0] ** 2)
        last += size
    return 1 - np.concatenate(remaining) / tied, np.concatenate(counts)


def _ranges(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For 0, ..., length - 1 of each length in turn: which length it belongs to, and the number."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]


class _Coverage:
    """For each position, the sum of the values whose range [low, high) covers it: `gather @ cumsum(scatter @ v)`.

    A range that starts at its stratum's `origin` is one piece. Any other is cut in two at its roundest position, so
    that many pieces share an end. Pieces that share an end form a lane, which is summed towards that end.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, origin: np.ndarray, positions: int) -> None:
        level = np.maximum(np.frexp(low ^ np.maximum(high - 1, 0))[1] - 1, 0)
        cut = np.where((low == origin) | (high - low <= 1), low, (high - 1) >> level << level)
        lengths, ends = np.concatenate([high - cut, cut - low]), np.concatenate([2 * cut, 2 * cut - 1])
        used = np.flatnonzero(lengths > 0)
        ends, lane = np.unique(ends[used], return_inverse=True)
        reach = np.zeros(len(ends), int)
        np.maximum.at(reach, lane, lengths[used])

        # Lanes of about one length are stacked, so that one call sums them all.
        self.stacks: list[tuple[slice, int]] = []
        stop, size, classes = np.zeros(len(ends), int), 0, np.frexp(reach)[1]
        for each in np.unique(classes):
            members = np.flatnonzero(classes == each)
            width = int(reach[members].max())
            stop[members] = size + width * np.arange(1, len(members) + 1)
            self.stacks.append((slice(size, size + width * len(members)), width))
            size += width * len(members)
        self.scatter = _ones(stop[lane] - lengths[used], used % len(low), (size, len(low)))
        lane, step = _ranges(reach)
        covered = ends[lane] // 2 + np.where(ends[lane] % 2, -step, step)
        self.gather = _ones(covered, stop[lane] - 1 - step, (positions, size))


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def _symbolic_product(matrix: sp.csr_array, vector: TensorVariable) -> TensorVariable:
    entries = matrix.tocoo()
    return pt.zeros(matrix.shape[0])[entries.row].inc(entries.data * vector[entries.col])


@dataclass(frozen=True)
class Spells:
    """Each row is at risk on (start, stop] in its stratum, stands for `weights` rows, and may end in an event."""

    start: np.ndarray
    stop: np.ndarray
    event: np.ndarray
    strata: np.ndarray
    weights: np.ndarray

    def subjects(self, eta: np.ndarray) -> np.ndarray:
        """A number for each row, which it shares with a row that carries it on, with the same eta, from its stop."""
        rows = pd.DataFrame({"stratum": self.strata, "weight": self.weights, "eta": eta.round(11)})
        keys = [*rows, "time"]
        ends, starts = (
            part.assign(turn=part.groupby(keys).cumcount()).reset_index()
            for part in (rows.assign(time=self.stop)[~self.event], rows.assign(time=self.start)[self.start > -np.inf])
        )
        pairs = ends.merge(starts, on=[*keys, "turn"])
        links = _ones(pairs.index_x.to_numpy(), pairs.index_y.to_numpy(), (len(eta), len(eta)))
        return connected_components(links, directed=False)[1]


class RiskSets:
    """The rows at risk at each event time. Arrays have the row as their first axis, and draws or columns second.

    Attributes
    ----------
    times, time_strata, deaths : each distinct event time, by stratum and then time, its stratum and its events.
    low, high : each row is at risk at the times numbered low, ..., high - 1.
    term_times, counts : for each denominator, the number of its time and how many events it stands for.
    """

    def __init__(self, spells: Spells, efron: bool) -> None:
        self.spells, self.events = spells, spells.weights * spells.event
        clock, ticks = np.unique(np.concatenate([spells.start, spells.stop]), return_inverse=True)
        entry, leaving = ticks.reshape(2, -1) + spells.strata * len(clock)
        died = np.flatnonzero(spells.event)
        keys = np.unique(leaving[died])
        self.times, self.time_strata = clock[keys % len(clock)], keys // len(clock)
        self.low, self.high = np.searchsorted(keys, entry, "right"), np.searchsorted(keys, leaving, "right")
        self.dying = _ones(self.high[died] - 1, died, (len(keys), len(self.events)))
        self.deaths = self.dying @ spells.weights

        coverage = _Coverage(self.low, self.high, np.searchsorted(self.time_strata, spells.strata), len(keys))
        self._stacks, scatter, gather = coverage.stacks, coverage.scatter, coverage.gather
        self.term_times, self.counts = np.arange(len(keys)), self.deaths
        if efron and len(tied := np.flatnonzero(self.deaths > 1)):
            sizes, kind = np.unique(self.deaths.astype(np.int64), return_inverse=True)
            shares, counts = zip(*map(_efron_terms, sizes.tolist()), strict=True)
            lengths = np.array(list(map(len, shares)))
            self.term_times, step = _ranges(lengths[kind])
            chosen = (np.cumsum(lengths) - lengths)[kind[self.term_times]] + step
            self.counts = np.concatenate(counts)[chosen]
            gone = _ones(tied, np.arange(len(tied)), (len(keys), len(tied)))[self.term_times]
            gone = sp.diags_array(-np.concatenate(shares)[chosen]) @ gone
            scatter, gather = sp.vstack([scatter, self.dying[tied]]), sp.hstack([gather[self.term_times], gone])
        self._scatter, self._gather = sp.csr_array(scatter @ sp.diags_array(spells.weights)), sp.csr_array(gather)
        self._scatter_back, self._gather_back = sp.csr_array(scatter.T), sp.csr_array(gather.T)
        self._by_time = _ones(self.term_times, np.arange(len(self.counts)), (len(keys), len(self.counts)))
        self._by_stratum = np.argsort(spells.strata, kind="stable")
        self._firsts = np.searchsorted(spells.strata[self._by_stratum], np.arange(spells.strata.max() + 1))
        self.cost = 8.0 * (len(self.events) + len(self.counts)) + 2.0 * (self._scatter.nnz + self._gather.nnz)

    def denominators(self, risks: np.ndarray) -> np.ndarray:
        slots = self._scatter @ risks
        for part, width in self._stacks:
            lanes = slots[part].reshape((part.stop - part.start) // width, width, *slots.shape[1:])
            np.cumsum(lanes, axis=1, out=lanes)
        return self._gather @ slots

    def accumulated(self, terms: np.ndarray) -> np.ndarray:
        """For one copy of each row, the sum of a value of each denominator, as far as the row is in it."""
        slots = self._gather_back @ terms
        for part, width in self._stacks:
            lanes = slots[part].reshape((part.stop - part.start) // width, width, *slots.shape[1:])[:, ::-1]
            np.cumsum(lanes, axis=1, out=lanes)
        return self._scatter_back @ slots

    def shift(self, eta: np.ndarray) -> np.ndarray:
        """For each stratum, what to take from eta so that no risk overflows. It cancels from the likelihood."""
        return np.maximum.reduceat(eta[self._by_stratum], self._firsts) - CEILING

    def _in_range(self, eta: np.ndarray) -> np.ndarray:
        return eta if eta.min() > -CEILING and eta.max() < CEILING else eta - self.shift(eta)[self.spells.strata]

    def log_likelihood(self, eta: np.ndarray) -> Any:
        eta = self._in_range(eta)
        denominators = self.denominators(np.exp(eta))
        return self.events @ eta - self.counts @ np.log(denominators, out=denominators)

    def expected(self, eta: np.ndarray) -> np.ndarray:
        """Each row's expected events, weights included. The gradient in eta is `events` less this."""
        risks = np.exp(self._in_range(eta))
        return (self.spells.weights * (risks * self.accumulated((self.counts / self.denominators(risks).T).T)).T).T

    def _averages(self, eta: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The risks as a column, each denominator's step in the hazard as a column, and its mean of the columns."""
        risks = np.exp(self._in_range(eta))[:, None]
        denominators = self.denominators(risks)
        return risks, self.counts[:, None] / denominators, self.denominators(risks * columns) / denominators

    def _compensator(self, eta: np.ndarray, columns: np.ndarray, by_time: np.ndarray | None = None) -> np.ndarray:
        risks, hazard, means = self._averages(eta, columns)
        hazard = hazard if by_time is None else hazard * by_time[self.term_times, None]
        return risks * (columns * self.accumulated(hazard) - self.accumulated(hazard * means))

    def curvature(self, eta: np.ndarray, columns: np.ndarray, by_time: np.ndarray | None = None) -> np.ndarray:
        """H @ columns, for the negative Hessian H in eta; so X' @ this is the exact information of coefficients.

        `by_time` weights each event time's part of H.
        """
        return self.spells.weights[:, None] * self._compensator(eta, columns, by_time)

    def schoenfeld(self, eta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For a row that ends in an event, its columns less their mean over the risk set; for another, zeros."""
        means = self._by_time @ (self.counts[:, None] * self._averages(eta, columns)[2]) / self.deaths[:, None]
        return self.spells.event[:, None] * columns - self.dying.T @ means

    def score_residuals(self, eta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What one copy of each row adds to the score of the columns' coefficients (Lin and Wei, 1989)."""
        return self.schoenfeld(eta, columns) - self._compensator(eta, columns)

    def log_hazard(self, eta: np.ndarray) -> np.ndarray:
        """The log of the step in the cumulative hazard at eta = 0, at each time (Breslow's or Efron's estimator)."""
        shift = self.shift(eta)
        denominators = self.denominators(np.exp(eta - shift[self.spells.strata]))
        return np.log(self._by_time @ (self.counts / denominators.T).T) - shift[self.time_strata]

    def symbolic_log_likelihood(self, eta: TensorVariable) -> TensorVariable:
        """`log_likelihood` from PyTensor's own operations, so that every backend can compile it."""
        eta = eta - eta.max() + CEILING
        slots = _symbolic_product(self._scatter, pt.exp(eta))
        sums = [slots[part].reshape((-1, width)).cumsum(axis=1).flatten() for part, width in self._stacks]
        denominators = _symbolic_product(self._gather, pt.concatenate([*sums, slots[self._stacks[-1][0].stop :]]))
        return (self.events * eta).sum() - (self.counts * pt.log(denominators)).sum()

    def comparisons(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an event and a row at risk with it. Without late entry, their order implies that of all pairs."""
        late = (self.low != np.searchsorted(self.time_strata, self.spells.strata)).any()
        spans = self.high - self.low
        taken = np.minimum(spans, max(200_000 // len(spans), 3) if late else 2)
        row, step = _ranges(taken)
        back = np.where(step < 2, step, step * (spans[row] - 1) // np.maximum(taken[row] - 1, 1))
        return self.dying.indices[self.dying.indptr[self.high[row] - 1 - back]], row
