"""Products of stacks of small symbolic matrices, (rows, columns, stack). A stack of one is shared by all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from bayeslm.numerics.rules import BatchedOp, Step, Value, step_for


class _Product(BatchedOp):
    __props__ = ()

    def make_node(self, left: TensorVariable, right: TensorVariable) -> Apply:
        stack = right.type.shape[2] if left.type.shape[2] == 1 else left.type.shape[2]
        shape = left.type.shape[0], right.type.shape[1], stack
        return Apply(self, [left, right], [pt.tensor(dtype="float64", shape=shape)])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        left, right = arrays
        if left.shape[2] == 1:
            return left * right
        if left.shape[3] == 1:
            product = left[..., 0] @ right.reshape(*right.shape[:2], -1)
            return product.reshape(*product.shape[:2], *right.shape[2:])
        if right.shape[3] == 1:
            return right[:, None, :, :, 0].mT @ left
        return np.einsum("...abs,...bcs->...acs", left, right)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list[TensorVariable]:
        (left, right), (cotangent,) = inputs, cotangents
        slopes = times(cotangent, transposed(right)), times(transposed(left), cotangent)
        return [
            slope.sum(axis=2, keepdims=True) if factor.type.shape[2] == 1 else slope
            for factor, slope in zip(inputs, slopes, strict=True)
        ]


@step_for.register
def _product(op: _Product, node: Apply, operands: list[Value], output: int) -> Step:
    (rows, inner, first), (_, columns, second) = (operand.shape for operand in operands)
    return Step(op.batched, operands, cost=rows * inner * columns * max(first, second))


def times(left: Any, right: Any) -> TensorVariable:
    """The products of (a, b, stack) and (b, c, stack)."""
    return _Product()(pt.as_tensor(left), pt.as_tensor(right))


def apply(matrices: Any, vectors: Any) -> TensorVariable:
    """The products of matrices (a, b, stack) and vectors (b, stack)."""
    return times(matrices, vectors[:, None, :])[:, 0, :]


def transposed(matrices: TensorVariable) -> TensorVariable:
    return matrices.transpose(1, 0, 2)
