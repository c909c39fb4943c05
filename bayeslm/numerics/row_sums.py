"""Sums over the rows of a function of eta, and their gradients, with no array of all rows by draws.

A sum is a function of one vector: the weights of the dense bases, those of the sparse bases, then any parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.numerics.matrices import Matrix, distinct_rows
from bayeslm.numerics.program import Program
from bayeslm.numerics.rules import in_single_precision
from bayeslm.numerics.threads import map_threads

# Rows times draws in one block. A few such arrays fit in a core's own cache, which halves the time.
BLOCK_ROWS = 2048
BLOCK_ELEMENTS = 2**16
BLOCKS_A_THREAD = 6
# This many factors are multiplied before a logarithm, which costs five multiplications, is taken.
FACTORS_A_LOGARITHM = 16


class RowFunction:
    """A scalar function f(eta, *columns, *parameters) and its derivatives, on arrays that broadcast."""

    def __init__(self, function: Callable[..., TensorVariable], columns: int, parameters: int) -> None:
        self.inputs = [pt.dscalar() for _ in range(1 + columns + parameters)]
        self.output = function(*self.inputs)
        self._varying = [self.inputs[0], *self.inputs[1 + columns :]]

    @cached_property
    def value(self) -> Program:
        return Program(self.inputs, [self.output])

    @cached_property
    def slopes(self) -> list[TensorVariable]:
        return pytensor.grad(self.output, self._varying, disconnected_inputs="ignore")

    @cached_property
    def gradient(self) -> Program:
        """The derivatives in eta and in each parameter."""
        return Program(self.inputs, self.slopes)

    def program(self, gradient: bool, dtype: type) -> Program:
        """`gradient` or `value`, with what depends on eta in this precision. The parameters' own terms stay double."""
        program = self.gradient if gradient else self.value
        return program if dtype == np.float64 else program.with_steps_after(0, in_single_precision)


@dataclass(frozen=True)
class _Design:
    """Some rows of one linear predictor."""

    dense: np.ndarray  # (columns that the predictor uses, rows), with the offset as its last column
    sparse: sp.csr_array | None
    transposed: sp.csc_array | None

    def in_single_precision(self) -> "_Design":
        sparse = None if self.sparse is None else self.sparse.astype(np.float32)
        return _Design(self.dense.astype(np.float32), sparse, None if sparse is None else sparse.T)


@dataclass(frozen=True)
class _Block:
    designs: list[_Design]
    counts: np.ndarray
    columns: list[np.ndarray]


class RowSum(ABC):
    """Rows in blocks. Rows that are alike in every way are taken once, with their counts added.

    `offset` and `bases` hold the predictors end to end, each as long as `counts`. Dense bases come first.
    """

    dtype: type[np.floating] = np.float64

    def __init__(
        self, offset: np.ndarray, bases: Sequence[Matrix], counts: np.ndarray, columns: Sequence[np.ndarray] = ()
    ) -> None:
        spans = [slice(first, first + len(counts)) for first in range(0, len(offset), len(counts))]
        dense = [basis for basis in bases if isinstance(basis, np.ndarray)]
        sparse = sp.hstack(bases[len(dense) :], format="csr") if len(dense) < len(bases) else None
        self.dense_width = sum(basis.shape[1] for basis in dense)
        self.width = sum(basis.shape[1] for basis in bases)
        # For each predictor, its dense columns, its offset and its sparse columns.
        parts = [[part[span] for part in (*dense, offset[:, None], sparse) if part is not None] for span in spans]
        alike = distinct_rows([*(part for own in parts for part in own), *(column[:, None] for column in columns)])
        if alike is not None:
            kept, counts = alike[0], np.bincount(alike[1], counts)
            parts, columns = [[part[kept] for part in own] for own in parts], [column[kept] for column in columns]
        self.weighted = bool((counts != 1).any())
        # Each of several predictors has coefficients of its own, and zeros for the others'.
        self.used: list[slice | np.ndarray] = [
            np.flatnonzero(np.concatenate([*(part.any(axis=0) for part in own[: len(dense)]), []]))
            if len(parts) > 1
            else slice(self.dense_width)
            for own in parts
        ]

        def design(own: list[Matrix], used: slice | np.ndarray, rows: slice) -> _Design:
            stacked = np.vstack([part[rows].T for part in own[: len(dense) + 1]])
            stacked = stacked if isinstance(used, slice) else stacked[[*used, -1]]
            part = None if sparse is None else own[-1][rows]
            return _Design(stacked, part, None if part is None else part.T)

        # Each block adds into every sparse weight, so it must not be much shorter than they are.
        step = max(BLOCK_ROWS // len(parts), (self.width - self.dense_width) // 2)
        step += -step % FACTORS_A_LOGARITHM
        self.blocks = [
            _Block(
                [design(own, used, rows) for own, used in zip(parts, self.used, strict=True)],
                counts[rows],
                [column[rows] for column in columns],
            )
            for rows in (slice(first, first + step) for first in range(0, len(counts), step))
        ]
        self.draws = max(16, BLOCK_ELEMENTS // (len(parts) * min(step, len(counts))))
        entries = 0 if sparse is None else sum(own[-1].size for own in parts)
        self.cost = len(counts) * (12 * len(parts) + self.dense_width / 8) + 2 * entries

    def evaluate(self, vectors: np.ndarray, gradient: bool) -> np.ndarray:
        """The sum, or its gradient, for each row of `vectors`."""
        if len(vectors) > self.draws:
            parts = (vectors[first : first + self.draws] for first in range(0, len(vectors), self.draws))
            return np.concatenate([self.evaluate(part, gradient) for part in parts])
        shares = [self.blocks[first : first + BLOCKS_A_THREAD] for first in range(0, len(self.blocks), BLOCKS_A_THREAD)]
        worthwhile = len(shares) > 1 and len(vectors) > 4
        return reduce(np.add, map_threads(lambda blocks: self._total(blocks, vectors, gradient), shares, worthwhile))

    def in_single_precision(self) -> Self:
        """A copy whose blocks are computed in single precision, and added in double."""
        single = copy(self)
        single.dtype = np.float32
        single.blocks = [
            _Block([each.in_single_precision() for each in block.designs], block.counts.astype("f4"), block.columns)
            for block in self.blocks
        ]
        return single

    def _weights(self, vectors: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """What multiplies each predictor's dense columns, and the sparse ones, with the draw as the last axis."""
        dense = [np.vstack([vectors[:, used].T, np.ones(len(vectors))], dtype=self.dtype) for used in self.used]
        return dense, np.ascontiguousarray(vectors[:, self.dense_width : self.width].T, self.dtype)

    def _add_slopes(self, total: np.ndarray, block: _Block, scores: Sequence[np.ndarray] | np.ndarray) -> None:
        """Add W' score, for each predictor's score (rows, draws), to `total`, (vector, draws)."""
        for design, used, score in zip(block.designs, self.used, scores, strict=True):
            total[used] += design.dense[:-1] @ score
            if design.transposed is not None:
                total[self.dense_width : self.width] += design.transposed @ score

    @abstractmethod
    def _total(self, blocks: Sequence[_Block], vectors: np.ndarray, gradient: bool) -> np.ndarray: ...


class FunctionSum(RowSum):
    """sum_i counts_i f(eta_i, columns_i, parameters), for one predictor."""

    def __init__(
        self,
        function: RowFunction,
        offset: np.ndarray,
        bases: Sequence[Matrix],
        counts: np.ndarray,
        columns: Sequence[np.ndarray],
    ) -> None:
        super().__init__(offset, bases, counts, columns)
        self.function = function

    @np.errstate(all="ignore")
    def _total(self, blocks: Sequence[_Block], vectors: np.ndarray, gradient: bool) -> np.ndarray:
        (dense,), sparse = self._weights(vectors)
        parameters = [column[:, None] for column in vectors[:, self.width :].T]
        program = self.function.program(gradient, self.dtype)
        total = np.zeros(vectors.T.shape if gradient else len(vectors))
        for block in blocks:
            (design,) = block.designs
            eta = dense.T @ design.dense  # the rows run last, so that loops that broadcast a column are long
            if design.sparse is not None:
                eta += (design.sparse @ sparse).T
            if not gradient:
                total += program.run(eta, *block.columns, *parameters)[0] @ block.counts
                continue
            score, *others = program.run(eta, *block.columns, *parameters)
            self._add_slopes(total, block, [(score * block.counts if self.weighted else score).T])
            for position, slope in enumerate(others, self.width):
                total[position] += np.broadcast_to(slope, eta.shape) @ block.counts
        return total.T


class LogPartition(RowSum):
    """sum_i counts_i log(1 + sum_k exp(eta_ki)), in place. It is all that a logistic model computes for each row."""

    @np.errstate(all="ignore")
    def _total(self, blocks: Sequence[_Block], vectors: np.ndarray, gradient: bool, shift: bool = False) -> np.ndarray:
        """`shift` guards against overflow. It is slow, and so is kept for the draws that need it."""
        count, (dense, sparse) = len(vectors), self._weights(vectors)
        total = np.zeros(vectors.T.shape if gradient else count)
        for block in blocks:
            odds = np.empty((len(dense), len(block.counts), count), self.dtype)
            for eta, design, weights in zip(odds, block.designs, dense, strict=True):
                np.matmul(design.dense.T, weights, out=eta)
                if design.sparse is not None:
                    eta += design.sparse @ sparse
            baseline: float | np.ndarray = 1.0
            if shift:
                largest = np.maximum(odds.max(axis=0), 0)
                odds, baseline = odds - largest, np.exp(-largest)
                total += 0 if gradient else block.counts @ largest
            np.exp(odds, out=odds)
            sums = np.add(odds[0], baseline, out=None if gradient else odds[0])
            for other in odds[1:]:
                sums += other
            if gradient:
                odds /= sums
                self._add_slopes(total, block, odds * block.counts[:, None] if self.weighted else odds)
            elif self.weighted or len(sums) % FACTORS_A_LOGARITHM:
                total += block.counts @ np.log(sums, out=sums)
            else:
                products = sums.reshape(FACTORS_A_LOGARITHM, -1, count).prod(axis=0)
                total += block.counts[: len(products)] @ np.log(products, out=products)  # the counts are ones
        overflowed = ~np.isfinite(total.reshape(-1, count)).all(axis=0)
        if overflowed.any() and not shift:
            total.T[overflowed] = self._total(blocks, vectors[overflowed], gradient, shift=True)
        return total.T
