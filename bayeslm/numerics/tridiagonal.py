"""Symmetric positive definite tridiagonal matrices, in time linear in their order.

A matrix is its diagonal and the entries to the left of it, of which the first is zero. The matrices of a batch of
draws are therefore one long tridiagonal matrix, which LAPACK factorises in one call.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable
from scipy.linalg.lapack import dpttrf, dpttrs

from bayeslm.numerics.rules import BatchedOp


def previous(values: TensorVariable) -> TensorVariable:
    """Each element's predecessor along the first axis, and zero for the first."""
    return pt.concatenate([pt.zeros_like(values[:1]), values[:-1]])


def following(values: TensorVariable) -> TensorVariable:
    return pt.concatenate([values[1:], pt.zeros_like(values[:1])])


class _Pivots(BatchedOp):
    """D of the factorisation L D L'. A matrix that has none gives NaN."""

    def make_node(self, diagonal: TensorVariable, left: TensorVariable) -> Apply:
        return Apply(self, [diagonal, left], [diagonal.type()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        diagonal, left = np.broadcast_arrays(*arrays)
        pivots, _, failed = dpttrf(diagonal.ravel(), left.ravel()[1:])
        if not failed and np.isfinite(pivots).all():
            return pivots.reshape(diagonal.shape)
        if len(diagonal) == 1:
            return np.full(diagonal.shape, np.nan)
        return np.vstack([self.batched(a[None], b[None]) for a, b in zip(diagonal, left, strict=True)])


class _LogDeterminant(BatchedOp):
    def make_node(self, diagonal: TensorVariable, left: TensorVariable, pivots: TensorVariable) -> Apply:
        return Apply(self, [diagonal, left, pivots], [pt.dscalar()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        return np.log(arrays[2]).sum(axis=1)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False]]

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        # The slopes are the inverse's own bands, which follow from elimination in both directions.
        diagonal, left, pivots = inputs
        variances = 1 / (pivots + _Pivots()(diagonal[::-1], following(left)[::-1])[::-1] - diagonal)
        return [
            cotangents[0] * variances,
            -2 * cotangents[0] * left * variances * previous(1 / pivots),
            DisconnectedType()(),
        ]


class _Solve(BatchedOp):
    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, list(inputs), [inputs[3].type()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        _, left, pivots, right = arrays
        shape = (max(map(len, arrays)), *right.shape[1:])
        pivots, right = np.broadcast_to(pivots, shape[:2]), np.broadcast_to(right, shape)
        # One failed draw must not spread to its neighbours in the long matrix.
        valid = np.isfinite(pivots.sum(axis=1) + right.sum(axis=(1, 2)))
        result, pivots = np.full(shape, np.nan), pivots[valid].ravel()
        if valid.any():
            ratios = np.broadcast_to(left, shape[:2])[valid].ravel()[1:] / pivots[:-1]
            result[valid] = dpttrs(pivots, ratios, right[valid].reshape(-1, shape[2]))[0].reshape(-1, *shape[1:])
        return result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False], [True]]

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        solution, back = outputs[0], self(*inputs[:3], cotangents[0])
        beside = back * previous(solution) + previous(back) * solution
        return [-(back * solution).sum(axis=1), -beside.sum(axis=1), DisconnectedType()(), back]


class Tridiagonal:
    """A symbolic matrix, factorised once."""

    def __init__(self, diagonal: TensorVariable, left: TensorVariable) -> None:
        self._parts = diagonal, left, _Pivots()(diagonal, left)
        self.log_determinant = _LogDeterminant()(*self._parts)

    def solve(self, right: TensorVariable) -> TensorVariable:
        """Its inverse times a matrix."""
        return _Solve()(*self._parts, right)

    def colour(self, noise: TensorVariable) -> TensorVariable:
        """Standard normals turned into a vector with this covariance."""
        _, left, pivots = self._parts
        return pt.sqrt(pivots) * noise + left * previous(noise / pt.sqrt(pivots))
