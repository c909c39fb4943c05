"""Sums of C' W C over many small constant blocks C, as functions of a few symbolic matrices W."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from bayeslm.families.covariance.layout import split_by
from bayeslm.numerics.matrices import multiply
from bayeslm.numerics.rules import BatchedOp

TABLE_ENTRIES = 2**24
CACHE_ELEMENTS = 2**18


@dataclass(frozen=True, eq=False)
class Blocks:
    """Block b is the rows `members[b]` of some columns, with zeros for -1. It goes with W number `codes[b]`."""

    members: np.ndarray
    codes: np.ndarray

    def of(self, columns: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        members = self.members[chosen]
        blocks = columns.take(members, axis=0)
        blocks[members < 0] = 0
        return blocks

    def of_vector(self, vector: TensorVariable) -> TensorVariable:
        return vector[np.maximum(self.members, 0)] * (self.members >= 0)

    def applied(
        self, columns: np.ndarray, rows: np.ndarray, times: Callable[[np.ndarray, np.ndarray], TensorVariable]
    ) -> TensorVariable:
        """The sum of W C, as (columns, rows), at `rows` that split no block.

        `times` gives each W C from the blocks, (columns, width, blocks), and their codes.
        """
        places = np.full(len(columns) + 1, -1)
        places[rows] = np.arange(len(rows))
        chosen = np.flatnonzero(places[self.members.max(axis=1)] >= 0)
        products = times(np.ascontiguousarray(self.of(columns, chosen).T), self.codes[chosen])
        return sum_by(places[self.members[chosen]].T.ravel(), len(rows), products, columns.shape[1])

    def tabled(self, columns: np.ndarray, matrices: TensorVariable, groups: Sequence[np.ndarray]) -> TensorVariable:
        """The sum, given the packed upper triangle of the W of each group of blocks. It is linear in those
        entries, so the blocks are summed once, into a table, and a draw costs the same for any number of them.
        """
        table = np.vstack([self._table(columns, chosen) for chosen in groups])
        upper = np.triu_indices(columns.shape[1])
        positions = np.empty((columns.shape[1],) * 2, dtype=int)
        positions[upper] = positions.T[upper] = np.arange(len(upper[0]))
        return multiply(table.T, matrices.flatten())[positions]

    def _table(self, columns: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        width, size = self.members.shape[1], columns.shape[1]
        sums = [np.zeros((size, (width - row) * size)) for row in range(width)]
        step = max(256, CACHE_ELEMENTS // (width * size))
        for first in range(0, len(chosen), step):
            flat = self.of(columns, chosen[first : first + step]).reshape(-1, width * size)
            for row, total in enumerate(sums):
                total += flat[:, row * size : (row + 1) * size].T @ flat[:, row * size :]
        parts = [total.reshape(size, -1, size).transpose(1, 0, 2) for total in sums]
        for part in parts:
            part[0] /= 2  # a diagonal entry of W occurs once, and the others twice
        upper = np.triu_indices(size)
        return np.vstack([(part + part.mT)[:, *upper] for part in parts])

    def rank_one(self, columns: np.ndarray, vectors: TensorVariable) -> TensorVariable:
        """The sum where each W is u u'. A u with many blocks gets a table, and the other blocks are kept as rows."""
        width, size = self.members.shape[1], columns.shape[1]
        counts = np.bincount(self.codes)
        room = 4 * TABLE_ENTRIES // (width * (width + 1) * size * (size + 1))
        common = np.argsort(-counts, kind="stable")[: min(room, (counts >= max(8, width**2 / 6)).sum())]
        rare = np.flatnonzero(~np.isin(self.codes, common))
        parts = []
        if len(common):
            first, second = (vectors[common[:, None], side] for side in np.triu_indices(width))
            groups = split_by(self.codes)
            parts.append(self.tabled(columns, first * second, [groups[code] for code in common]))
        if len(rare):
            parts.append(_Squares(self.of(columns, rare))(vectors[self.codes[rare]]))
        return pt.add(*parts) if len(parts) > 1 else parts[0]


def sum_by(codes: np.ndarray, count: int, values: TensorVariable, rows: int) -> TensorVariable:
    """Sum each of the `rows` of `values` by code, leaving out -1: (rows, count)."""
    kept = np.flatnonzero(codes >= 0)
    summing = sp.csr_array((np.ones(len(kept)), (codes[kept], kept)), (count, len(codes)))
    return multiply(sp.kron(sp.eye_array(rows), summing, format="csr"), values.flatten()).reshape((rows, count))


class _Squares(BatchedOp):
    """sum_b (u_b' C_b)' (u_b' C_b) from the vectors u; given a cotangent too, its gradient in them."""

    def __init__(self, blocks: np.ndarray) -> None:
        self.blocks = blocks
        count, width, size = blocks.shape
        self.cost = count * size * (2 + (width + size) / 10)

    def make_node(self, *inputs: TensorVariable) -> Apply:
        count, width, size = self.blocks.shape
        shape = (size, size) if len(inputs) == 1 else (count, width)
        return Apply(self, list(inputs), [pt.tensor(dtype="float64", shape=shape)])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        vectors, draws = arrays[0], max(map(len, arrays))
        step = max(16, CACHE_ELEMENTS // (draws * self.blocks.shape[2]))
        spans = [slice(first, first + step) for first in range(0, len(self.blocks), step)]
        projections = ((vectors[:, span].swapaxes(0, 1) @ self.blocks[span]).swapaxes(0, 1) for span in spans)
        if len(arrays) == 1:
            return np.asarray(sum(rows.mT @ rows for rows in projections))
        both = arrays[1] + arrays[1].mT
        pairs = zip(spans, projections, strict=True)
        by_block = [(rows @ both).swapaxes(0, 1) @ self.blocks[span].mT for span, rows in pairs]
        return np.concatenate(by_block).swapaxes(0, 1)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        if len(inputs) > 1:
            raise TypeError("A sum of squares has first derivatives only")
        return [self(inputs[0], cotangents[0])]
