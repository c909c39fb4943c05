"""The inverse of a Cholesky factor as one operation, for graphs that apply it several times and need its gradient."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable
from scipy.linalg.lapack import dtrtri

from bayeslm.numerics import linalg
from bayeslm.numerics.rules import BatchedOp


class _InverseFactor(BatchedOp):
    def __init__(self, size: int) -> None:
        self.size, self.cost = size, size**2 * (12 + size / 8)

    def make_node(self, matrix: TensorVariable) -> Apply:
        return Apply(self, [matrix], [matrix.type()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        factors = linalg.cholesky(arrays[0])
        if len(factors) > 4 * self.size:
            return linalg.solve_triangular(factors, np.eye(self.size)[None], lower=True)
        for factor in factors:
            factor[:] = dtrtri(factor.T, lower=0)[0].T
        return factors

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        # dU = -lower(U dP U') U, where `lower` halves the diagonal. Only symmetric changes of P are meant.
        (inverse,), (cotangent,) = outputs, cotangents
        minus_lower = np.eye(self.size) / 2 - np.tri(self.size)
        return [inverse.T @ (minus_lower * (cotangent @ inverse.T)) @ inverse]


def inverse_factor(matrix: TensorVariable, size: int) -> TensorVariable:
    """U = L^-1, where L L' is this symmetric matrix."""
    return _InverseFactor(size)(matrix)
