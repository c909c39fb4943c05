"""The value of an expression, by a walk of its tree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.expressions.messages import shorten, suggest
from bayeslm.expressions.operations import FUNCTIONS, Functions, call
from bayeslm.expressions.tree import Node, parse


@dataclass(frozen=True)
class Call:
    """A name with constant arguments, such as ``Normal(0, 1)``."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


def evaluate(text: str, lookup: Callable[[str], Any], functions: Functions = FUNCTIONS) -> Any:
    """The value of an expression whose variables come from ``lookup``.

    Operators are Python's own, applied elementwise, so NumPy, xarray and PyTensor values all work.
    Invalid arithmetic on arrays gives NaN or infinity without a warning: the caller checks.
    """
    return _evaluate(text, parse(text), lookup, functions)


def parse_call(text: str) -> Call:
    """Read ``name`` or ``name(arguments)``, where every argument is a constant."""

    def constant(name: str) -> float:
        if name == "inf":
            return math.inf
        raise BayesLMError(
            f"The arguments in '{shorten(text)}' must be constants. "
            f"If {shorten(name)} is meant as text, put it in quotes: '{shorten(name)}'."
        )

    node = parse(text)
    if node.kind == "name":
        return Call(node.value)
    if node.kind != "call":
        raise BayesLMError(f"'{shorten(text)}' should be a name or a call, like Normal(0, 1).")
    values = [_evaluate(text, child, constant, FUNCTIONS) for child in node.children]
    args, kwargs = _split_arguments(node, [_plain(value) for value in values])
    return Call(node.value, args, kwargs)


def _plain(value: Any) -> Any:
    """NumPy scalars and arrays, also inside lists, as plain Python values."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _evaluate(text: str, root: Node, lookup: Callable[[str], Any], functions: Functions) -> Any:
    def walk(node: Node) -> Any:
        if node.kind == "constant":
            return node.value
        if node.kind == "name":
            return lookup(node.value)
        function = _find_function(node.value, functions) if node.kind == "call" else node.value
        values = [walk(child) for child in node.children]
        if node.kind == "list":
            return values
        args, kwargs = _split_arguments(node, values)
        return call(node.value, function, args, kwargs) if node.kind == "call" else function(*args)

    try:
        with np.errstate(all="ignore"):
            return walk(root)
    except BayesLMError:
        raise
    except KeyError as error:
        raise BayesLMError(f"'{shorten(text)}' uses the unknown name {shorten(error)}.") from None
    except (ArithmeticError, TypeError, ValueError, IndexError) as error:
        raise BayesLMError(f"Cannot compute '{shorten(text)}': {shorten(error, 200)}.") from None


def _find_function(name: str, functions: Functions) -> Callable[..., Any]:
    plain = name.removeprefix("np.")
    if plain not in functions:
        raise BayesLMError(f"Unknown function '{shorten(name)}'. {suggest(plain, functions)}")
    return functions[plain]


def _split_arguments(node: Node, values: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    count = len(values) - len(node.keywords)
    return tuple(values[:count]), dict(zip(node.keywords, values[count:], strict=True))
