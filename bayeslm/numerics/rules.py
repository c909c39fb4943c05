"""The NumPy call for each PyTensor operation, on arrays whose first axis is the draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce, singledispatch
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pytensor.scalar as ps
import scipy.sparse
import scipy.special
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import basic, elemwise, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg import Cholesky, MatrixInverse, SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayeslm.numerics import linalg


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A variable of the graph, with its value at one example draw."""

    slot: int
    example: np.ndarray
    constant: bool
    reshaped_from: "Value | None" = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape[1:]

    def is_always(self, number: float) -> bool:
        return self.constant and bool((self.example == number).all())


@dataclass(frozen=True, slots=True)
class Step:
    """A call of `function` on `operands`. `cost` is its work per draw, where that is not the result's size."""

    function: Callable[..., np.ndarray]
    operands: Sequence[Value]
    cost: float | None = None
    reshapes: bool = False


class BatchedOp(Op):
    """An operation with one result that is written for a batch of draws."""

    cost: float | None = None

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        raise TypeError(f"{type(self).__name__} must define `batched`")

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.asarray(self.batched(*(np.asarray(value)[None] for value in inputs))[0])


@singledispatch
def step_for(op: Op, node: Apply, operands: list[Value], output: int) -> Step | Value:
    """The step that gives one output of a node, or an existing value that equals it.

    An operation with no rule of its own is run draw by draw.
    """

    def one_by_one(*arrays: np.ndarray) -> np.ndarray:
        results = []
        for draw in range(max(map(len, arrays), default=1)):
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            op.perform(node, [np.asarray(array[draw % len(array)]) for array in arrays], storage)
            results.append(storage[output][0])
        return np.stack(results)

    return Step(one_by_one, operands, cost=10_000)


def has_rule(op: Op) -> bool:
    return step_for.dispatch(type(op)) is not step_for.dispatch(Op)


@step_for.register
def _own(op: BatchedOp, node: Apply, operands: list[Value], output: int) -> Step:
    return Step(op.batched, operands, op.cost)


def _softplus(x: np.ndarray) -> np.ndarray:
    result = np.abs(x)
    np.exp(np.negative(result, out=result), out=result)
    return np.add(np.log1p(result, out=result), np.maximum(x, 0), out=result)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


# The first two are several times faster than SciPy's, whose loops are not vectorised.
_SCALAR_FUNCTIONS: dict[type, Callable[..., np.ndarray]] = {
    ps.Softplus: _softplus,
    ps.Sigmoid: _sigmoid,
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.Switch: np.where,
    ps.Psi: scipy.special.psi,
    ps.Clip: np.clip,
}


# NumPy's log1p is not vectorised on every processor, and small terms need no relative accuracy in a rounded sum.
_ROUGHER_FUNCTIONS: dict[Callable[..., np.ndarray], Callable[..., np.ndarray]] = {
    np.log1p: lambda x: np.log(1 + x),
    _softplus: lambda x: np.log(1 + np.exp(x)),
}


def in_single_precision(step: Step) -> Step:
    function = _ROUGHER_FUNCTIONS.get(step.function, step.function)
    return Step(lambda *arrays: function(*(x.astype(np.float32) if x.dtype == float else x for x in arrays)), ())


def _scalar_function(op: ps.ScalarOp) -> Callable[..., np.ndarray]:
    if type(op) in _SCALAR_FUNCTIONS:
        return _SCALAR_FUNCTIONS[type(op)]
    if getattr(op, "nfunc_spec", None) is None:
        return np.vectorize(op.impl, otypes=[float])
    name = op.nfunc_spec[0]
    return attrgetter(name.removeprefix("scipy."))(scipy) if name.startswith("scipy.") else getattr(np, name)


def _broadcast(value: Value, to: tuple[int, ...]) -> Step | Value:
    if value.shape == to:
        return value
    padded = (*[1] * (len(to) - len(value.shape)), *value.shape)
    if np.prod(to) > 64:
        return Step(lambda x: np.broadcast_to(x.reshape(len(x), *padded), (len(x), *to)), [value], cost=0)
    zeros = np.zeros(to, value.example.dtype)  # cheaper than a broadcast view at this size
    return Step(lambda x: x.reshape(len(x), *padded) + zeros, [value])


@step_for.register(elemwise.Elemwise)
@step_for.register(ps.ScalarOp)
def _elementwise(op: Op, node: Apply, operands: list[Value], output: int) -> Step | Value:
    scalar = getattr(op, "scalar_op", op)
    full = np.broadcast_shapes(*(operand.shape for operand in operands))
    if isinstance(scalar, ps.Second | ps.Identity):
        return _broadcast(operands[-1], full)
    if isinstance(scalar, ps.Cast):
        dtype = np.dtype(node.outputs[0].type.dtype)
        same = dtype.kind == operands[0].example.dtype.kind
        return operands[0] if same else Step(lambda x: x.astype(dtype), operands)
    if isinstance(scalar, ps.Switch) and (operands[0].is_always(0) or operands[0].is_always(1)):
        return _broadcast(operands[1 if operands[0].is_always(1) else 2], full)
    if isinstance(scalar, ps.Add | ps.Mul):
        combine = np.add if isinstance(scalar, ps.Add) else np.multiply
        kept = [operand for operand in operands if not operand.is_always(combine.identity)] or operands[:1]
        if len(kept) == 1 and kept[0].example.dtype.kind == "f":
            return _broadcast(kept[0], full)
        return Step(combine if len(operands) == 2 else lambda *arrays: reduce(combine, arrays), operands)
    if isinstance(scalar, ps.Sub | ps.TrueDiv | ps.Pow) and operands[0].shape == full:
        if operands[1].is_always(0 if isinstance(scalar, ps.Sub) else 1):
            return operands[0]
        if isinstance(scalar, ps.Pow) and operands[1].is_always(2):
            return Step(np.square, operands[:1])
    return Step(_scalar_function(scalar), operands)


@step_for.register(SpecifyShape)
@step_for.register(TypeCastingOp)
@step_for.register(basic.ScalarFromTensor)
@step_for.register(basic.TensorFromScalar)
def _unchanged(op: Op, node: Apply, operands: list[Value], output: int) -> Value:
    return operands[0]


def _reshape(value: Value, to: tuple[int, ...]) -> Step | Value:
    if value.shape == to:
        return value
    if value.reshaped_from is not None:
        return _reshape(value.reshaped_from, to)
    function = methodcaller("reshape", (-1, *to)) if value.example.size else lambda x: x.reshape(len(x), *to)
    return Step(function, [value], cost=0, reshapes=True)


@step_for.register
def _shuffle(op: elemwise.DimShuffle, node: Apply, operands: list[Value], output: int) -> Step | Value:
    (value,) = operands
    to = tuple(1 if axis == "x" else value.shape[axis] for axis in op.new_order)
    moved = [axis for axis in op.shuffle if value.shape[axis] != 1]
    if moved == sorted(moved):
        return _reshape(value, to)
    order = (0, *(axis + 1 for axis in (*op.shuffle, *op.drop)))
    return Step(lambda x: x.transpose(order).reshape(len(x), *to), operands, cost=0)


@step_for.register
def _reshaped(op: Reshape, node: Apply, operands: list[Value], output: int) -> Step | Value:
    return _reshape(operands[0], operands[0].example[0].reshape(operands[1].example[0]).shape)


@step_for.register
def _allocate(op: basic.Alloc, node: Apply, operands: list[Value], output: int) -> Step | Value:
    return _broadcast(operands[0], tuple(int(length.example[0]) for length in operands[1:]))


@step_for.register
def _reduce(op: elemwise.CAReduce, node: Apply, operands: list[Value], output: int) -> Step | Value:
    (value,) = operands
    axes = range(len(value.shape)) if op.axis is None else op.axis
    if all(value.shape[axis] == 1 for axis in axes) and value.example.dtype.kind == "f":
        return _reshape(value, tuple(length for axis, length in enumerate(value.shape) if axis not in axes))
    function = {ps.AND: np.all, ps.OR: np.any}.get(type(op.scalar_op)) or getattr(np, op.scalar_op.nfunc_spec[0]).reduce
    shifted = tuple(axis + 1 for axis in axes)
    return Step(lambda x: function(x, axis=shifted), operands, cost=value.example.size)


def _aligned(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    count = max(map(len, arrays))
    return [array if len(array) == count else array.repeat(count, axis=0) for array in arrays]


@step_for.register
def _join(op: basic.Join, node: Apply, operands: list[Value], output: int) -> Step | Value:
    kept = [operand for operand in operands if operand.example.size] or operands
    return kept[0] if len(kept) == 1 else Step(lambda *arrays: np.concatenate(_aligned(arrays), op.axis + 1), kept)


@step_for.register
def _vector(op: basic.MakeVector, node: Apply, operands: list[Value], output: int) -> Step:
    if not operands:
        return Step(lambda: np.empty((1, 0), op.dtype), [])
    return Step(lambda *arrays: np.array(_aligned(arrays)).T, operands)


@step_for.register
def _split(op: basic.Split, node: Apply, operands: list[Value], output: int) -> Step:
    edges = np.cumsum([0, *operands[1].example[0]])
    index = (*[slice(None)] * (op.axis + 1), slice(edges[output], edges[output + 1]))
    return Step(lambda x: x[index], operands[:1], cost=0)


@step_for.register
def _diagonal(op: basic.ExtractDiag, node: Apply, operands: list[Value], output: int) -> Step:
    return Step(lambda x: x.diagonal(op.offset, op.axis1 + 1, op.axis2 + 1), operands, cost=0)


@step_for.register
def _from_diagonal(op: basic.AllocDiag, node: Apply, operands: list[Value], output: int) -> Step:
    size = operands[0].shape[-1] + abs(op.offset)

    def allocate(x: np.ndarray) -> np.ndarray:
        result = np.zeros((*x.shape[:-1], size, size))
        result[..., *np.nonzero(np.eye(size, k=op.offset))] = x
        return np.moveaxis(result, (-2, -1), (op.axis1 + 1, op.axis2 + 1))

    return Step(allocate, operands)


@step_for.register
def _accumulate(op: extra_ops.CumOp, node: Apply, operands: list[Value], output: int) -> Step:
    function = np.cumsum if op.mode == "add" else np.cumprod
    return Step(lambda x: function(x, axis=op.axis + 1), operands, cost=4 * operands[0].example.size)


def _index(op: Op, operands: list[Value]) -> tuple[Any, ...]:
    if not all(operand.constant for operand in operands):
        raise TypeError("An index that varies from draw to draw cannot be batched")
    return tuple(subtensor.unflatten_index_variables([operand.example[0] for operand in operands], op.idx_list))


def _positions(value: Value, index: tuple[Any, ...]) -> np.ndarray:
    return np.arange(value.example.size).reshape(value.shape)[index]


@step_for.register(subtensor.Subtensor)
@step_for.register(subtensor.AdvancedSubtensor)
def _select(op: Op, node: Apply, operands: list[Value], output: int) -> Step | Value:
    value, index = operands[0], _index(op, operands[1:])
    if isinstance(op, subtensor.Subtensor):
        batched = (slice(None), *index)
        return Step(lambda x: x[batched], [value], cost=0)
    positions = _positions(value, index)
    if np.array_equal(positions.ravel(), np.arange(value.example.size)):
        return _reshape(value, positions.shape)
    return Step(lambda x: x.reshape(len(x), -1).take(positions, axis=1), [value], cost=2 * positions.size)


@step_for.register(subtensor.IncSubtensor)
@step_for.register(subtensor.AdvancedIncSubtensor)
def _update(op: Op, node: Apply, operands: list[Value], output: int) -> Step | Value:
    target, source, index = operands[0], operands[1], _index(op, operands[2:])
    positions = _positions(target, index)
    padded = (*[1] * (positions.ndim - len(source.shape)), *source.shape)
    flat = positions.ravel()
    replaces = op.set_instead_of_inc or target.is_always(0)
    if replaces and source.example.size == flat.size and np.array_equal(flat, np.arange(target.example.size)):
        return _reshape(source, target.shape)
    sliced = isinstance(op, subtensor.IncSubtensor)
    if not sliced and not op.set_instead_of_inc and not (replaces and len(np.unique(flat)) == flat.size):
        scatter = scipy.sparse.csr_array(
            (np.ones(flat.size), (flat, np.arange(flat.size))), shape=(target.example.size, flat.size)
        )

        def accumulate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            spread = np.broadcast_to(y.reshape(len(y), *padded), (len(y), *positions.shape)).reshape(len(y), -1)
            return x + (scatter @ spread.T).T.reshape(len(y), *target.shape)

        return Step(accumulate, [target, source], cost=4 * flat.size + target.example.size)

    def write(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        result = x.repeat(max(len(y) // len(x), 1), axis=0)
        y = y.reshape(len(y), *padded)
        if not sliced:
            result.reshape(len(result), -1)[:, positions] = y
        elif replaces:
            result[:, *index] = y
        else:
            result[:, *index] += y
        return result

    return Step(write, [target, source])


@step_for.register
def _blockwise(op: Blockwise, node: Apply, operands: list[Value], output: int) -> Step | Value:
    if isinstance(op.core_op, Dot | Cholesky | SolveTriangular | MatrixInverse) or not op.batch_ndim(
        node
    ):  # these rules take any stack
        return step_for(op.core_op, node, operands, output)
    core, depth = op._create_dummy_core_node(node.inputs), op.batch_ndim(node)
    stack = np.broadcast_shapes(*(operand.shape[:depth] for operand in operands))
    # The stack joins the axis of draws, and the core operation's own rule does the rest.
    shared = [operand.constant and np.prod(operand.shape[:depth]) == 1 for operand in operands]
    members = [
        Value(position, operand.example.reshape(np.prod(operand.shape[:depth]), *operand.shape[depth:])[:1], constant)
        for position, (operand, constant) in enumerate(zip(operands, shared, strict=True))
    ]
    found = step_for(op.core_op, core, members, output)
    step = Step(lambda x: x, [found], cost=0) if isinstance(found, Value) else found
    used = [member.slot for member in step.operands]

    def unstacked(*arrays: np.ndarray) -> np.ndarray:
        leading = (max(map(len, arrays)), *stack)
        spread = [
            array if shared[position] else np.broadcast_to(array, (*leading, *array.shape[depth + 1 :]))
            for position, array in zip(used, arrays, strict=True)
        ]
        result = step.function(*(array.reshape(-1, *array.shape[depth + 1 :]) for array in spread))
        whole = len(result) == np.prod(leading)
        return result.reshape(*(leading if whole else [1] * (depth + 1)), *result.shape[1:])

    return Step(unstacked, [operands[position] for position in used], step.cost and step.cost * np.prod(stack))


@step_for.register
def _dot(op: Dot, node: Apply, operands: list[Value], output: int) -> Step:
    left, right = operands
    return Step(linalg.matmul, operands, cost=left.example.size * (1 + right.shape[-1] / 8))


def _factor_cost(matrix: Value) -> float:
    return matrix.example.size * (8 + matrix.shape[-1] / 16)


@step_for.register
def _cholesky(op: Cholesky, node: Apply, operands: list[Value], output: int) -> Step:
    function = linalg.cholesky if op.lower else lambda x: linalg.cholesky(x).mT
    return Step(function, operands, cost=_factor_cost(operands[0]))


@step_for.register
def _solve(op: SolveTriangular, node: Apply, operands: list[Value], output: int) -> Step:
    cost = operands[1].example.size * (4 + operands[0].shape[-1] / 2)
    if op.b_ndim == 1:
        return Step(lambda a, b: linalg.solve_triangular(a, b[..., None], op.lower)[..., 0], operands, cost)
    return Step(lambda a, b: linalg.solve_triangular(a, b, op.lower), operands, cost)


@step_for.register
def _inverse(op: MatrixInverse, node: Apply, operands: list[Value], output: int) -> Step:
    return Step(linalg.inverse, operands, cost=3 * _factor_cost(operands[0]))
