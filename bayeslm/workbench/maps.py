"""A user's expressions as a PyTensor graph, so that their derivatives are automatic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import applys_between

from bayeslm.errors import BayesLMError
from bayeslm.expressions import FUNCTIONS, evaluate, suggest
from bayeslm.numerics.program import Program

_OWN: dict[str, Any] = {
    "log": lambda x, base=None: pt.log(x) if base is None else pt.log(x) / pt.log(base),
    "round": lambda x, digits=0: pt.round(x * 10.0**digits) / 10.0**digits,
    "logit": lambda x: pt.log(x) - pt.log1p(-x),
    "probit": lambda x: -np.sqrt(2) * pt.erfcinv(2 * x),
    "invprobit": lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
}
# Each alias in FUNCTIONS follows the name that it stands for.
_FIRST_NAMES = {function: name for name, function in reversed([*FUNCTIONS.items()])}
SYMBOLIC = {name: _OWN.get(_FIRST_NAMES[f]) or getattr(pt, _FIRST_NAMES[f]) for name, f in FUNCTIONS.items()}
_SMOOTH_EXCEPT = (
    *(ps.LogicalComparison, ps.Switch, ps.Abs, ps.Sign, ps.Floor, ps.Ceil, ps.RoundHalfToEven, ps.Mod, ps.IntDiv),
    *(type(ps.maximum), type(ps.minimum)),
)


class Map:
    """g, from as many named variables as there are expressions.

    Attributes
    ----------
    is_piecewise : whether it can have a flat stretch or a jump. Otherwise a slope of 0 over a stretch is underflow.
    """

    def __init__(self, names: Sequence[str], expressions: Sequence[str]) -> None:
        self.names, self.expressions = list(names), list(expressions)
        self.text = expressions[0] if len(expressions) == 1 else f"({', '.join(expressions)})"
        inputs = {name: pt.dscalar() for name in names}

        def lookup(name: str) -> Any:
            if name not in inputs:
                raise BayesLMError(f"{self.text} uses {name!r}, which is not its variable. {suggest(name, names)}")
            return inputs[name]

        outputs = [evaluate(expression, lookup, SYMBOLIC) for expression in expressions]
        if not all(isinstance(output, pt.TensorVariable) and output.dtype == "float64" for output in outputs):
            raise BayesLMError(f"{self.text} is not one-to-one: it must be a number that varies with {names[0]}.")
        variables = list(inputs.values())
        slopes = [s for output in outputs for s in pytensor.grad(output, variables, disconnected_inputs="ignore")]
        self._values, self._slopes = Program(variables, outputs), Program(variables, slopes)
        operations = (getattr(node.op, "scalar_op", None) for node in applys_between(variables, outputs))
        self.is_piecewise = any(isinstance(operation, _SMOOTH_EXCEPT) for operation in operations)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """g at (..., variables)."""
        return self._run(self._values, points)

    def jacobian(self, points: np.ndarray) -> np.ndarray:
        """dg_i / dtheta_j: (..., variables, variables)."""
        return self._run(self._slopes, points).reshape(*points.shape, points.shape[-1])

    @staticmethod
    def _run(program: Program, points: np.ndarray) -> np.ndarray:
        columns = points.reshape(-1, points.shape[-1]).T
        results = [np.broadcast_to(result, columns.shape[1:]) for result in program.run(*columns)]
        return np.stack(results, axis=-1).reshape(*points.shape[:-1], len(results))


def as_numbers(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise BayesLMError(f"values must be numbers, not {type(values).__name__}.") from None
