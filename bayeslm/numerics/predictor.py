"""The linear predictor eta = offset + sum_k W_k w_k, and sums over its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from bayeslm.numerics.matrices import Matrix, multiply
from bayeslm.numerics.program import Program
from bayeslm.numerics.rules import BatchedOp
from bayeslm.numerics.threads import map_threads

# Rows times draws in one block. A few such arrays fit in a core's own cache, which halves the time.
BLOCK_ROWS = 2048
BLOCK_ELEMENTS = 2**16
BLOCKS_A_THREAD = 6


class RowFunction:
    """A scalar function f(eta, *columns, *parameters) and its derivatives, on arrays that broadcast.

    `is_logistic` says that it is y * eta - log(1 + exp(eta)), whose sum has a kernel of its own.
    """

    def __init__(
        self, function: Callable[..., TensorVariable], columns: int, parameters: int, is_logistic: bool = False
    ) -> None:
        self.is_logistic = is_logistic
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


@dataclass(frozen=True)
class Predictor:
    """Constant bases W_k and their symbolic weights w_k."""

    offset: np.ndarray
    bases: Sequence[Matrix]
    weights: Sequence[TensorVariable]

    @property
    def eta(self) -> TensorVariable:
        products = (multiply(basis, weights) for basis, weights in zip(self.bases, self.weights, strict=True))
        return pt.add(pt.as_tensor(self.offset), *products)

    def sum_rows(
        self,
        function: RowFunction,
        counts: np.ndarray,
        columns: Sequence[np.ndarray],
        parameters: Sequence[TensorVariable],
    ) -> TensorVariable:
        """sum_i counts_i f(eta_i, columns_i, parameters), in blocks, with no array of rows by draws."""
        pairs = sorted(zip(self.bases, self.weights, strict=True), key=lambda pair: sp.issparse(pair[0]))
        kind = _LogisticRows if function.is_logistic and (counts == 1).all() else _Rows
        rows = kind(function, self.offset, [basis for basis, _ in pairs], counts, columns)
        vectors = [*(weights for _, weights in pairs), *(pt.atleast_1d(value) for value in parameters)]
        return _RowSum(rows)(pt.concatenate([pt.zeros(0), *vectors]))


@dataclass(frozen=True)
class _Block:
    dense: np.ndarray  # (columns, rows), with the offset as its last column
    sparse: sp.csr_array | None
    transposed: sp.csc_array | None
    counts: np.ndarray
    columns: list[np.ndarray]


class _Rows:
    """A sum over rows as a function of one vector: dense weights, then sparse weights, then parameters."""

    def __init__(
        self,
        function: RowFunction,
        offset: np.ndarray,
        bases: Sequence[Matrix],
        counts: np.ndarray,
        columns: Sequence[np.ndarray],
    ) -> None:
        self.function = function
        dense = [basis for basis in bases if isinstance(basis, np.ndarray)]
        sparse = sp.hstack(bases[len(dense) :], format="csr") if len(dense) < len(bases) else None
        self.dense_width = sum(basis.shape[1] for basis in dense)
        self.width = sum(basis.shape[1] for basis in bases)
        self.weighted = bool((counts != 1).any())
        self.cost = len(offset) * (12 + self.dense_width / 8) + (0 if sparse is None else 2 * sparse.nnz)
        # Each block adds into every sparse weight, so it must not be much shorter than they are.
        step = max(BLOCK_ROWS, (self.width - self.dense_width) // 2)
        self.blocks = []
        for first in range(0, len(offset), step):
            rows = slice(first, first + step)
            part = None if sparse is None else sparse[rows]
            stacked = np.vstack([*(basis[rows].T for basis in dense), offset[rows]])
            self.blocks.append(
                _Block(stacked, part, None if part is None else part.T, counts[rows], [c[rows] for c in columns])
            )
        self.draws = max(16, BLOCK_ELEMENTS // min(step, len(offset)))

    def evaluate(self, vectors: np.ndarray, gradient: bool) -> np.ndarray:
        if len(vectors) > self.draws:
            parts = (vectors[first : first + self.draws] for first in range(0, len(vectors), self.draws))
            return np.concatenate([_Rows.evaluate(self, part, gradient) for part in parts])
        shares = [self.blocks[first : first + BLOCKS_A_THREAD] for first in range(0, len(self.blocks), BLOCKS_A_THREAD)]
        worthwhile = len(shares) > 1 and len(vectors) > 4
        return reduce(np.add, map_threads(lambda blocks: self._total(blocks, vectors, gradient), shares, worthwhile))

    def _total(self, blocks: Sequence[_Block], vectors: np.ndarray, gradient: bool) -> np.ndarray:
        dense = np.column_stack([vectors[:, : self.dense_width], np.ones(len(vectors))])
        sparse = np.ascontiguousarray(vectors[:, self.dense_width : self.width].T)
        parameters = [column[:, None] for column in vectors[:, self.width :].T]
        total = np.zeros(vectors.shape if gradient else len(vectors))
        for block in blocks:
            eta = dense @ block.dense
            if block.sparse is not None:
                eta += (block.sparse @ sparse).T
            if not gradient:
                total += self.function.value.run(eta, *block.columns, *parameters)[0] @ block.counts
                continue
            score, *others = self.function.gradient.run(eta, *block.columns, *parameters)
            if self.weighted:
                score = score * block.counts
            total[:, : self.dense_width] += score @ block.dense[:-1].T
            if block.transposed is not None:
                total[:, self.dense_width : self.width] += (block.transposed @ score.T).T
            for position, slope in enumerate(others, self.width):
                total[:, position] += np.broadcast_to(slope, eta.shape) @ block.counts
        return total


class _LogisticRows(_Rows):
    """The commonest large model, about twice as fast: y enters only through W'y, and eight rows share a logarithm."""

    @cached_property
    def _linear(self) -> tuple[np.ndarray, np.ndarray, float]:
        """W'y, W'1 and the offset's product with y."""
        ends = np.zeros((2, self.width + 1))
        for block in self.blocks:
            sides = np.array([block.columns[0], block.counts])
            ends[:, [*range(self.dense_width), -1]] += sides @ block.dense.T
            if block.transposed is not None:
                ends[:, self.dense_width : -1] += (block.transposed @ sides.T).T
        return ends[0, :-1], ends[1, :-1], ends[0, -1]

    def evaluate(self, vectors: np.ndarray, gradient: bool) -> np.ndarray:
        successes, rows, constant = self._linear
        return super().evaluate(vectors, gradient) + (successes - rows if gradient else vectors @ successes + constant)

    def _total(self, blocks: Sequence[_Block], vectors: np.ndarray, gradient: bool) -> np.ndarray:
        """The sum of -log(1 + exp(eta)), or W' / (1 + exp(eta))."""
        count = len(vectors)
        dense = np.vstack([vectors[:, : self.dense_width].T, np.ones(count)])
        sparse = np.ascontiguousarray(vectors[:, self.dense_width :].T)
        total = np.zeros((self.width, count) if gradient else count)

        def predictor(block: _Block) -> np.ndarray:
            eta = block.dense.T @ dense
            return eta if block.sparse is None else np.add(eta, block.sparse @ sparse, out=eta)

        with np.errstate(over="ignore"):
            for block in blocks:
                work = predictor(block)
                np.exp(work, out=work)
                work += 1
                if gradient:
                    np.reciprocal(work, out=work)
                    total[: self.dense_width] += block.dense[:-1] @ work
                    if block.transposed is not None:
                        total[self.dense_width :] += block.transposed @ work
                    continue
                whole = len(work) // 8 * 8
                logs = np.log(work[:whole].reshape(8, -1, count).prod(axis=0)).sum(axis=0) + np.log(work[whole:]).sum(
                    axis=0
                )
                total -= logs if np.isfinite(logs).all() else np.logaddexp(0, predictor(block)).sum(axis=0)
        return total.T


class _RowSum(BatchedOp):
    def __init__(self, rows: _Rows, gradient: bool = False) -> None:
        self.rows, self.gradient, self.cost = rows, gradient, rows.cost

    def make_node(self, vector: TensorVariable) -> Apply:
        return Apply(self, [vector], [vector.type() if self.gradient else pt.dscalar()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        return self.rows.evaluate(arrays[0], self.gradient)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        if self.gradient:
            raise TypeError("A sum over rows has first derivatives only")
        return [cotangents[0] * _RowSum(self.rows, gradient=True)(inputs[0])]
