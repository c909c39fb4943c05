"""Constant matrices, dense or sparse, and their products with symbolic vectors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from bayeslm.numerics.rules import BatchedOp

type Matrix = np.ndarray | sp.csr_array


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def compact(matrix: Matrix) -> Matrix:
    """The matrix in whichever form multiplies faster."""
    if isinstance(matrix, np.ndarray):
        return matrix
    cells = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if cells < max(5000, 6 * matrix.nnz) else sp.csr_array(matrix)


def gram(left: Matrix, right: Matrix, weights: np.ndarray) -> Matrix:
    """left' diag(weights) right."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        step = 2**14  # the weighted copy stays small
        blocks = (slice(first, first + step) for first in range(0, len(weights), step))
        return sum(left[rows].T @ (weights[rows, None] * right[rows]) for rows in blocks)
    if isinstance(left, np.ndarray):
        return gram(right, left, weights).T
    weighted = sp.csr_array(
        (left.data * np.repeat(weights, np.diff(left.indptr)), left.indices, left.indptr), left.shape
    )
    return weighted.T @ right


def block_gram(left: Sequence[Matrix], right: Sequence[Matrix], weights: np.ndarray) -> Matrix:
    """`gram` of two matrices that are each given as blocks of columns."""
    blocks = [[gram(a, b, weights) for b in right] for a in left]
    if all(isinstance(block, np.ndarray) for row in blocks for block in row):
        return np.block(blocks)
    return compact(sp.block_array([[sp.coo_array(block) for block in row] for row in blocks], format="csr"))


def triangle(rows: np.ndarray) -> np.ndarray:
    """A square upper-triangular R with R'R = rows' rows, by QR a block at a time, which keeps all the digits."""
    width = rows.shape[1]
    step = max(4096, 4 * width)
    blocks = [np.linalg.qr(rows[first : first + step], mode="r") for first in range(0, len(rows), step)]
    return np.linalg.qr(np.vstack([*blocks, np.zeros((width, width))]), mode="r")


def solve_scaled(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve a positive semi-definite system in any units. A direction with no curvature gets a very long step."""
    scale = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0) ** -0.5
    solution = np.linalg.solve(scale[:, None] * matrix * scale + 1e-13 * np.eye(len(scale)), (scale * right.T).T)
    return (scale * solution.T).T


def distinct_rows(parts: Sequence[Matrix]) -> tuple[np.ndarray, np.ndarray] | None:
    """For matrices side by side, a row of each kind and every row's kind. None unless that saves a third of them."""
    rng = np.random.default_rng(0)
    codes, keys = pd.factorize(sum(part @ rng.standard_normal(part.shape[1]) for part in parts), use_na_sentinel=False)
    if len(keys) > len(codes) * 2 / 3:
        return None
    kept = np.empty(len(keys), int)
    kept[codes] = np.arange(len(codes))
    # Rounding can give different rows one key.
    return None if any((part[kept[codes]] != part).sum() for part in parts) else (kept, codes)


class _Multiply(BatchedOp):
    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.cost = matrix.size / 8 + sum(matrix.shape) if isinstance(matrix, np.ndarray) else 2.0 * matrix.nnz

    def make_node(self, vector: TensorVariable) -> Apply:
        return Apply(self, [vector], [pt.tensor(dtype="float64", shape=self.matrix.shape[:1])])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        if isinstance(self.matrix, np.ndarray):
            return arrays[0] @ self.matrix.T
        return np.ascontiguousarray((self.matrix @ arrays[0].T).T)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        return [multiply(self.matrix.T, cotangents[0])]


def multiply(matrix: Matrix, vector: TensorVariable) -> TensorVariable:
    """`matrix @ vector`, differentiable in the vector."""
    return _Multiply(compact(matrix))(pt.as_tensor(vector))
