"""Run a PyTensor graph on NumPy for a batch of draws.

Compiling a graph takes seconds, which is most of a small fit. Here the graph is walked once: whatever
does not depend on the inputs is computed then, and the rest becomes a list of NumPy calls on arrays
whose first axis is the draw. Python's cost per call is shared by the whole batch.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape

from bayeslm.numerics.rules import Step, Value, has_rule, step_for
from bayeslm.numerics.threads import map_threads

# Draws are taken in chunks whose largest array has about this many numbers, so that it stays in cache.
CHUNK_ELEMENTS = 2**17
# What one NumPy call costs before it does any work, in array elements.
CALL_COST = 1500


@dataclass(frozen=True, slots=True)
class _Instruction:
    step: Step
    arguments: tuple[int, ...]
    target: int
    expired: tuple[int, ...] = ()


class Program:
    """The function from `inputs`, which need static shapes, to `outputs`.

    Arguments and results have one more axis in front, the draw. A failed factorisation gives NaN.

    Attributes
    ----------
    cost : float
        Rough work for one draw, in array elements. It is a count, not a timing, so that choices made
        from it are the same on every machine.
    overhead : float
        Work for one call whatever its number of draws, in the same unit.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        trace = _Trace()
        with np.errstate(all="ignore"):
            arguments = [trace.add(np.zeros((1, *variable.type.shape)), constant=False) for variable in inputs]
            results = trace.walk(inputs, outputs, arguments)
        self._inputs = len(arguments)
        self._outputs = [result.slot for result in results]
        self._instructions = _live(trace.instructions, self._outputs)
        read = {slot for instruction in self._instructions for slot in instruction.arguments} | {*self._outputs}
        self._memory = [value.example if value.constant and value.slot in read else None for value in trace.values]
        sizes = [trace.values[instruction.target].example.size for instruction in self._instructions]
        steps = [instruction.step for instruction in self._instructions]
        self.cost = float(
            sum(size if step.cost is None else step.cost for step, size in zip(steps, sizes, strict=True))
        )
        self.overhead = float(CALL_COST * len(sizes))
        self._chunk = int(np.clip(CHUNK_ELEMENTS // max(sizes, default=1), 8, 1024))
        if self.cost > 1e6:
            self._chunk = min(self._chunk, 32)

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        count = len(arguments[0]) if arguments else 1
        if count <= self._chunk:
            parts = self.run(*arguments)
            return [part if len(part) == count else np.repeat(part, count, axis=0) for part in parts]
        results = [np.empty((count, *part.shape[1:])) for part in self.run(*(values[:1] for values in arguments))]

        def fill(first: int) -> None:
            draws = slice(first, first + self._chunk)
            for result, part in zip(results, self.run(*(values[draws] for values in arguments)), strict=True):
                result[draws] = part

        map_threads(fill, range(0, count, self._chunk), worthwhile=self.cost * self._chunk > 20 * self.overhead)
        return results

    def run(self, *arguments: Any) -> list[np.ndarray]:
        """Evaluate in one piece. A graph of scalars takes any arrays that broadcast together."""
        memory: list[Any] = self._memory.copy()
        memory[: self._inputs] = arguments
        with np.errstate(all="ignore"):
            for instruction in self._instructions:
                memory[instruction.target] = instruction.step.function(*[memory[i] for i in instruction.arguments])
                for slot in instruction.expired:
                    memory[slot] = None
        return [memory[slot] for slot in self._outputs]

    def with_steps_after(self, argument: int, change: Callable[[Step], Step]) -> Self:
        """A copy in which each step that depends on this argument is changed."""
        changed, dependent = copy(self), {argument}
        changed._instructions = []
        for instruction in self._instructions:
            if depends := not dependent.isdisjoint(instruction.arguments):
                dependent.add(instruction.target)
            changed._instructions.append(
                replace(instruction, step=change(instruction.step)) if depends else instruction
            )
        return changed


def on_draws(
    function: Callable[[Mapping[str, Variable]], Sequence[Variable]], values: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Evaluate mathematics that was written for one symbolic draw on `values`, whose first axis is the draw."""
    symbols = {key: pt.tensor(dtype="float64", shape=draws.shape[1:]) for key, draws in values.items()}
    outputs = [pt.as_tensor(output) for output in function(symbols)]
    return Program(list(symbols.values()), outputs)(*values.values())


class _Trace:
    """One pass over a graph with an example draw, which folds constants and merges repeated work."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.instructions: list[_Instruction] = []
        self._known: dict[Hashable, Any] = {}

    def add(self, example: np.ndarray, constant: bool, reshaped_from: Value | None = None) -> Value:
        value = Value(len(self.values), example, constant, reshaped_from)
        self.values.append(value)
        return value

    def constant(self, example: np.ndarray) -> Value:
        if example.dtype.kind in "fi":  # PyTensor narrows literals to float32 and int8
            example = example.astype(np.float64 if example.dtype.kind == "f" else np.int64, copy=False)
        if example.size > 16:
            return self.add(example, constant=True)
        key = (example.dtype.kind, example.shape, example.tobytes())
        if key not in self._known:
            self._known[key] = self.add(example, constant=True)
        return self._known[key]

    def walk(self, inputs: Sequence[Variable], outputs: Sequence[Variable], arguments: Sequence[Value]) -> list[Value]:
        seen = dict(zip(inputs, arguments, strict=True))

        def value_of(variable: Variable) -> Value:
            if variable not in seen:
                seen[variable] = self.constant(np.asarray(variable.data)[None])
            return seen[variable]

        for node in toposort(outputs, blockers=inputs):
            operands = [value_of(variable) for variable in node.inputs]
            key = (node.op, tuple(operand.slot for operand in operands))
            if key not in self._known:
                self._known[key] = self._apply(node, operands)
            seen.update(zip(node.outputs, self._known[key], strict=True))
        return [value_of(variable) for variable in outputs]

    def _apply(self, node: Apply, operands: list[Value]) -> list[Value]:
        op = node.op
        if isinstance(op, Shape):
            return [self.constant(np.array([operands[0].shape], dtype=np.int64))]
        if isinstance(op, CheckAndRaise):
            # A check on a varying value is dropped: the density is then NaN, which samplers reject.
            if any(condition.constant and not condition.example.all() for condition in operands[1:]):
                raise op.exc_type(op.msg)
            return operands[:1]
        if isinstance(op, OpFromGraph) and not has_rule(op):
            return self.walk(op.inner_inputs, op.inner_outputs, operands)
        if isinstance(op, Blockwise) and isinstance(op.core_op, OpFromGraph) and not has_rule(op.core_op):
            inputs = [variable.type() for variable in node.inputs]
            replacements = dict(zip(op.core_op.inner_inputs, inputs, strict=True))
            return self.walk(inputs, vectorize_graph(op.core_op.inner_outputs, replacements), operands)
        return [self._emit(step_for(op, node, operands, output)) for output in range(len(node.outputs))]

    def _emit(self, step: Step | Value) -> Value:
        if isinstance(step, Value):
            return step
        example = np.asarray(step.function(*[operand.example for operand in step.operands]))
        if all(operand.constant for operand in step.operands):
            return self.constant(example)
        slots = tuple(operand.slot for operand in step.operands)
        key = (example.shape if step.reshapes else step.function, *slots)
        if key not in self._known:
            self._known[key] = self.add(example, False, step.operands[0] if step.reshapes else None)
            self.instructions.append(_Instruction(Step(step.function, (), step.cost), slots, self._known[key].slot))
        return self._known[key]


def _live(instructions: list[_Instruction], outputs: list[int]) -> list[_Instruction]:
    """The instructions that the outputs need, each marked with the arrays that it is the last to read."""
    needed = set(outputs)
    kept = []
    for instruction in reversed(instructions):
        if instruction.target in needed:
            expired = tuple(set(instruction.arguments) - needed)
            needed.update(expired)
            kept.append(_Instruction(instruction.step, instruction.arguments, instruction.target, expired))
    return kept[::-1]
