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

from bayeslm.numerics.matrices import Matrix, compact, multiply

# The most entries in the table that turns the blocks' covariances into the Schur complement.
TABLE_ENTRIES = 2 * 10**7


def _times(left: Any, right: Any) -> TensorVariable:
    """Matrix products of (a, b, levels) and (b, c, levels)."""
    return (left[:, :, None, :] * right[None]).sum(axis=1)


def apply(matrices: Any, vectors: Any) -> TensorVariable:
    """Products of matrices (a, b, levels) and vectors (b, levels)."""
    return (matrices * vectors[None]).sum(axis=1)


def _transposed(matrices: TensorVariable) -> TensorVariable:
    return matrices.transpose(1, 0, 2)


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

    patterns: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, basis: Matrix, levels: int, information: np.ndarray, merge: bool = True) -> "Blocks":
        columns = sp.csc_array(basis)
        parts = [columns[:, first : first + levels] for first in range(0, basis.shape[1], levels)]
        blocks = np.array([[a.multiply(b).T @ information for b in parts] for a in parts])
        flat = pd.DataFrame(blocks.reshape(-1, levels).T)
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
    """

    def __init__(self, blocks: Blocks, factor: TensorVariable, precision: Any) -> None:
        self.blocks, self.factor = blocks, factor
        self.width, self.levels = len(blocks.patterns), len(blocks.codes)
        matrices = _times(_transposed(factor) * precision, _times(blocks.patterns, factor))
        inverse, logs = _inverse_cholesky(matrices + np.eye(self.width)[:, :, None], self.width)
        self.log_determinant = (logs * np.bincount(blocks.codes)).sum()
        self._pattern_root = _times(inverse, _transposed(factor))
        self._inverse, self._root = inverse[:, :, blocks.codes], self._pattern_root[:, :, blocks.codes]

    def whiten(self, products: Any) -> TensorVariable:
        """L_j^-1 Lambda' c_j, for flat cross-products c of the basis with a residual."""
        return apply(self._root, products.reshape((self.width, self.levels)))

    def weights(self, whitened: TensorVariable) -> TensorVariable:
        """Lambda L_j^-T h_j: the conditional mean if h is `whiten(c)`, and a draw if standard normals are added."""
        return apply(_transposed(self._root), whitened)

    def standard(self, whitened: TensorVariable) -> TensorVariable:
        """The v_j that go with `weights`."""
        return apply(_transposed(self._inverse), whitened)

    def explained(self, coupling: Matrix) -> TensorVariable:
        """sum_j C_j' Lambda P_j^-1 Lambda' C_j, for the cross-products C of this basis with some other columns.

        It is linear in the distinct blocks' covariances, so the sum over levels is done once, in a table.
        """
        size = coupling.shape[1]
        sparse = sp.csr_array(coupling)
        parts = [sparse[first : first + self.levels] for first in range(0, sparse.shape[0], self.levels)]
        patterns = self.blocks.patterns.shape[2]
        pairs = np.square(sum(np.diff(part.indptr).astype(float) for part in parts)).sum()
        if min(pairs, patterns * (self.width * size) ** 2) > TABLE_ENTRIES:
            stacked = sparse.toarray().reshape(self.width, self.levels, size).transpose(0, 2, 1)
            whitened = _times(self._root, stacked).transpose(1, 0, 2).reshape((size, -1))
            return whitened @ whitened.T
        table = sp.hstack([self._table(left, right) for left in parts for right in parts], format="csr")
        covariance = _times(_transposed(self._pattern_root), self._pattern_root)
        return multiply(compact(table), covariance.flatten()).reshape((size, size))

    def _table(self, left: sp.csr_array, right: sp.csr_array) -> sp.coo_array:
        """For each pattern, the sum over its levels of the outer products of these rows: (size^2, patterns)."""
        size, patterns = left.shape[1], self.blocks.patterns.shape[2]
        shifted = right.indices + size * np.repeat(self.blocks.codes, np.diff(right.indptr))
        product = (left.T @ sp.csr_array((right.data, shifted, right.indptr), (self.levels, size * patterns))).tocoo()
        pattern, column = np.divmod(product.col, size)
        return sp.coo_array(
            (product.data, (product.row.astype(np.int64) * size + column, pattern)), (size**2, patterns)
        )


def joined_factor(factors: Sequence[TensorVariable], widths: Sequence[int]) -> TensorVariable:
    """The block-diagonal factor of several terms that share their levels."""
    if len(factors) == 1:
        return factors[0]
    joined, edges = pt.as_tensor(np.zeros((sum(widths), sum(widths), 1))), np.cumsum([0, *widths])
    for factor, first, last in zip(factors, edges, edges[1:], strict=False):
        joined = joined[first:last, first:last].set(factor)
    return joined
