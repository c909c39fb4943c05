"""The linear predictor eta = offset + sum_k W_k w_k, and symbolic sums over its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from bayeslm.numerics.matrices import Matrix, multiply
from bayeslm.numerics.row_sums import FunctionSum, LogPartition, RowFunction, RowSum
from bayeslm.numerics.rules import BatchedOp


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
        """sum_i counts_i f(eta_i, columns_i, parameters)."""
        return self._sum(lambda bases: FunctionSum(function, self.offset, bases, counts, columns), parameters)

    def logistic(self, successes: np.ndarray, trials: np.ndarray) -> TensorVariable:
        """successes' eta - sum_i trials_i log(1 + sum_k exp(eta_ki)), for one or more predictors end to end."""
        pairs = zip(self.bases, self.weights, strict=True)
        linear = pt.add(successes @ self.offset, *(((basis.T @ successes) * w).sum() for basis, w in pairs))
        return linear - self._sum(lambda bases: LogPartition(self.offset, bases, trials))

    def _sum(self, rows: Callable[[list[Matrix]], RowSum], parameters: Sequence[TensorVariable] = ()) -> TensorVariable:
        pairs = sorted(zip(self.bases, self.weights, strict=True), key=lambda pair: sp.issparse(pair[0]))
        vectors = [*(weights for _, weights in pairs), *(pt.atleast_1d(value) for value in parameters)]
        return KernelSum(rows([basis for basis, _ in pairs]))(pt.concatenate([pt.zeros(0), *vectors]))


class Kernel(Protocol):
    """NumPy code for a sum over rows and its gradient, at each row of `vectors`."""

    cost: float

    def evaluate(self, vectors: np.ndarray, gradient: bool) -> np.ndarray: ...


class KernelSum(BatchedOp):
    """A `Kernel` as an operation on one symbolic vector."""

    def __init__(self, kernel: Kernel, gradient: bool = False) -> None:
        self.kernel, self.gradient, self.cost = kernel, gradient, kernel.cost

    def make_node(self, vector: TensorVariable) -> Apply:
        return Apply(self, [vector], [vector.type() if self.gradient else pt.dscalar()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        return self.kernel.evaluate(arrays[0], self.gradient)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        if self.gradient:
            raise TypeError("A sum over rows has first derivatives only")
        return [cotangents[0] * KernelSum(self.kernel, gradient=True)(inputs[0])]


def in_single_precision(total: TensorVariable) -> TensorVariable | None:
    """The same graph with each `RowSum` in single precision, or None if it has none."""
    sums = {
        node.outputs[0]: KernelSum(node.op.kernel.in_single_precision(), node.op.gradient)(*node.inputs)
        for node in toposort([total])
        if isinstance(node.op, KernelSum) and isinstance(node.op.kernel, RowSum)
    }
    return graph_replace(total, sums) if sums else None
