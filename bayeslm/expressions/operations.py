"""The functions and operators that an expression may use, on NumPy, xarray or PyTensor values."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import special

type Functions = Mapping[str, Callable[..., Any]]


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Any, digits: int = 0) -> Any:
    return np.rint(x * 10.0**digits) / 10.0**digits


def _where(condition: Any, yes: Any, no: Any) -> Any:
    chosen = np.where(condition, yes, no)
    # np.where drops an xarray's labels; adding labelled zeros puts them back.
    labelled = [value for value in (condition, yes, no) if hasattr(value, "dims")]
    return sum((value > np.inf for value in labelled), chosen)


_NUMPY_NAMES = (
    "log2 log10 log1p exp exp2 expm1 sqrt square abs sign floor ceil "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh minimum maximum"
)
_TABLE: dict[str, Any] = {name: getattr(np, name) for name in _NUMPY_NAMES.split()}
_TABLE |= {"log": _log, "round": _round, "where": _where, "logit": special.logit, "expit": special.expit}
_TABLE |= {"probit": special.ndtri, "invprobit": special.ndtr}
_ALIASES = {"invlogit": "expit", "plogis": "expit", "qlogis": "logit", "pnorm": "invprobit", "qnorm": "probit"}
_ALIASES |= {"ifelse": "where", "ceiling": "ceil", "pmin": "minimum", "pmax": "maximum"}
_ALIASES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "tanh")}
FUNCTIONS: Functions = MappingProxyType(_TABLE | {alias: _TABLE[name] for alias, name in _ALIASES.items()})


def call(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Apply the function that the text calls `name`."""
    # A ufunc would take one argument more as the array to overwrite.
    if isinstance(function, np.ufunc) and (kwargs or len(args) != function.nin):
        raise TypeError(f"{name}() takes {function.nin} unnamed argument(s)")
    if isinstance(function, np.ufunc) or function in (_log, _round):
        args = tuple(map(_number, args))
    return function(*args, **kwargs)


def _kind(value: Any) -> str:
    """NumPy's letter for the type of a value: b, i, u or f for numbers."""
    if isinstance(value, bool | int | float):
        return "b" if isinstance(value, bool) else "f"
    dtype = getattr(value, "dtype", object)
    return str(dtype.kind if hasattr(dtype, "kind") else np.dtype(dtype).kind)


def _number(value: Any) -> Any:
    """An operand of arithmetic. Truth values count as 0 and 1, where NumPy's + would mean or."""
    if _kind(value) not in "biuf":
        raise TypeError("arithmetic needs numbers, not text, categories or lists")
    return value * 1.0 if _kind(value) == "b" else value


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        result = function(*map(_number, operands))
        return float(result) if isinstance(result, int) and abs(result) > 2**53 else result

    return apply


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int | float) and isinstance(exponent, int | float):
        result = math.pow(base, exponent)  # overflows at once, where an integer power would hang
        whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
        return int(result) if whole else result
    return (base if _kind(base) == "f" else base * 1.0) ** exponent


def _equal(left: Any, right: Any) -> Any:
    for text, other in ((left, right), (right, left)):
        if isinstance(text, str) and _kind(other) in "biuf":
            raise TypeError(f"a number is compared with the text '{text}'")
    if _kind(left) in "biuf" and _kind(right) in "biuf":
        return (left <= right) & (left >= right)  # PyTensor's == is not elementwise
    return left == right


def _member(value: Any, options: Any) -> Any:
    options = options if isinstance(options, list) else [options]
    return reduce(operator.or_, [_equal(value, option) for option in options])


def _truth(value: Any) -> Any:
    return value if _kind(value) == "b" else _equal(_number(value), 0) ^ np.True_


def chained(comparisons: list[type]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        steps = zip(comparisons, operands, operands[1:], strict=False)
        return reduce(operator.and_, [OPERATIONS[op](left, right) for op, left, right in steps])

    return apply


OPERATIONS: dict[type, Any] = {
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.FloorDiv: _arithmetic(operator.floordiv),
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(_power),
    ast.USub: _arithmetic(operator.neg),
    ast.UAdd: _number,
    ast.Not: lambda value: _truth(value) ^ np.True_,
    ast.Invert: lambda value: _truth(value) ^ np.True_,
    ast.And: lambda *values: reduce(operator.and_, map(_truth, values)),
    ast.Or: lambda *values: reduce(operator.or_, map(_truth, values)),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: _equal(left, right) ^ np.True_,
    ast.In: _member,
    ast.NotIn: lambda value, options: _member(value, options) ^ np.True_,
}
