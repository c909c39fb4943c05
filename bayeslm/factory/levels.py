"""Weights whose Gaussian conditional splits into one small block for each level.

Arrays hold the level on their last axis, so that NumPy's inner loops are long even when the blocks are 1 by 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.numerics.matrices import Matrix, dense, multiply
from bayeslm.numerics.stacks import apply, times, transposed

# The most entries in the table that turns the blocks' covariances into the Schur complement.
TABLE_ENTRIES = 2 * 10**7


def _inverse_cholesky(matrices: TensorVariable, width: int) -> tuple[TensorVariable, TensorVariable]:
    """L^-1 where L L' is each matrix, by elimination on [matrix | I], and each log determinant."""
    if width == 1:
        return 1 / pt.sqrt(matrices), pt.log(matrices[0, 0])
    rest = pt.concatenate([matrices, pt.zeros_like(matrices) + np.eye(width)[:, :, None]], axis=1)
    rows, pivots = [], []
    for remaining in range(width, 0, -1):
        pivots.append(rest[0, 0])
        row = rest[0, 1:] / pt.sqrt(pivots[-1])
        rows.append(row[remaining - 1 :])
        rest = rest[1:, 1:] - row[: remaining - 1, None] * row[None]
    return pt.stack(rows), pt.log(pt.stack(pivots)).sum(axis=0)


@dataclass(frozen=True)
class Blocks:
    """The distinct diagonal blocks A_j of a basis's cross-products, (width, width, patterns), and each level's."""

    patterns: Any
    codes: np.ndarray

    @classmethod
    def of(cls, basis: Matrix, levels: int, information: np.ndarray, merge: bool = True) -> "Blocks":
        columns = sp.csc_array(basis)
        parts = [columns[:, first : first + levels] for first in range(0, basis.shape[1], levels)]
        blocks = np.array([[a.multiply(b).T @ information for b in parts] for a in parts])
        mantissa, exponent = np.frexp(blocks.reshape(-1, levels).T)
        flat = pd.DataFrame(np.ldexp(mantissa.round(13), exponent))  # equal but for rounding in the sums
        codes = flat.groupby(list(flat.columns), sort=False).ngroup().to_numpy() if merge else np.arange(levels)
        if codes.max() > levels / 2:
            return cls(blocks, np.arange(levels))
        return cls(blocks[:, :, np.unique(codes, return_index=True)[1]], codes)

    def times(self, weights: np.ndarray) -> np.ndarray:
        return np.einsum("klj,lj->kj", self.patterns[:, :, self.codes], weights)


class LevelConditional:
    """w_j = Lambda v_j, where v_j has precision P_j = I + tau Lambda' A_j Lambda = L_j L_j'.

    Attributes
    ----------
    log_determinant : sum_j log det P_j.
    pattern_root : L_j^-1 Lambda' for each distinct block, (width, width, patterns).
    """

    def __init__(self, blocks: Blocks, factor: TensorVariable, precision: Any, width: int | None = None) -> None:
        self.blocks = blocks
        self.width, self.levels = width or len(blocks.patterns), len(blocks.codes)
        matrices = times(transposed(factor) * precision, times(blocks.patterns, factor))
        inverse, logs = _inverse_cholesky(matrices + np.eye(self.width)[:, :, None], self.width)
        self.log_determinant = (logs * np.bincount(blocks.codes)).sum()
        self.pattern_root = times(inverse, transposed(factor))
        self._inverse, self._root = inverse[:, :, blocks.codes], self.pattern_root[:, :, blocks.codes]

    def whiten(self, products: Any) -> TensorVariable:
        """L_j^-1 Lambda' c_j, for flat cross-products c of the basis with a residual."""
        return apply(self._root, products.reshape((self.width, self.levels)))

    def weights(self, whitened: TensorVariable) -> TensorVariable:
        """Lambda L_j^-T h_j: the conditional mean if h is `whiten(c)`, and a draw if standard normals are added."""
        return apply(transposed(self._root), whitened)

    def standard(self, whitened: TensorVariable) -> TensorVariable:
        """The v_j that go with `weights`."""
        return apply(transposed(self._inverse), whitened)

    def whitened_columns(self, coupling: Any) -> TensorVariable:
        """`whiten` for each of several columns: from (width, columns, levels) to (columns, width * levels)."""
        whitened = times(self._root, coupling).transpose(1, 0, 2)
        return whitened.reshape((-1, self.width * self.levels))

    def explained(self, left: Matrix, right: Matrix, nested_levels: int | None = None) -> TensorVariable:
        """sum_j A_j' Lambda P_j^-1 Lambda' B_j, for the cross-products A and B of this basis with other columns.

        It is linear in the distinct blocks' covariances, so the sum over levels is done once, in a table.
        If both are those of a factor that this one is nested in, only the blocks of its `nested_levels` are given.
        """
        sides = [self._by_effect(side) for side in (left, right)]
        shape: tuple[int, ...] = (left.shape[1], right.shape[1])
        patterns = self.blocks.patterns.shape[2]
        pairs = np.prod([sum(np.diff(part.indptr).astype(float) for part in side) for side in sides], axis=0).sum()
        if nested_levels:
            shape = (shape[0] // nested_levels, shape[1] // nested_levels, nested_levels)
        elif left is right and min(pairs, patterns * self.width**2 * np.prod(shape)) > TABLE_ENTRIES:
            whitened = self.whitened_columns(dense(left).reshape(self.width, self.levels, -1).transpose(0, 2, 1))
            return whitened @ whitened.T
        table = sp.hstack([self._table(a, b, shape) for a in sides[0] for b in sides[1]], format="csr")
        covariance = times(transposed(self.pattern_root), self.pattern_root)
        return multiply(table, covariance.flatten()).reshape(shape)

    def _by_effect(self, coupling: Matrix) -> list[sp.csr_array]:
        sparse = sp.csr_array(coupling)
        return [sparse[first : first + self.levels] for first in range(0, sparse.shape[0], self.levels)]

    def _table(self, left: sp.csr_array, right: sp.csr_array, shape: tuple[int, ...]) -> sp.coo_array:
        """For each pattern, the sum over its levels of the outer products of these rows: (cells, patterns)."""
        size = right.shape[1]
        tagged = right.indices + size * np.repeat(self.blocks.codes.astype(np.int64), np.diff(right.indptr))
        columns, tags = pd.factorize(tagged)
        product = (left.T @ sp.csr_array((right.data, columns, right.indptr), (self.levels, max(len(tags), 1)))).tocoo()
        pattern, column = np.divmod(tags[product.col], size)
        index = (product.row, column) if len(shape) == 2 else (product.row // shape[2], *np.divmod(column, shape[2]))
        cells = np.ravel_multi_index(index, shape)
        return sp.coo_array((product.data, (cells, pattern)), (int(np.prod(shape)), self.blocks.patterns.shape[2]))


def joined_factor(factors: Sequence[TensorVariable], widths: Sequence[int]) -> TensorVariable:
    """The block-diagonal factor of several terms that share their levels."""
    if len(factors) == 1:
        return factors[0]
    joined, edges = pt.as_tensor(np.zeros((sum(widths), sum(widths), 1))), np.cumsum([0, *widths])
    for factor, first, last in zip(factors, edges, edges[1:], strict=False):
        joined = joined[first:last, first:last].set(factor)
    return joined
