"""The one evaluator for users' text: formulas' calls, families, priors and functions of draws.

Text is cut into tokens, every name and literal is swapped for a placeholder, and Python's
parser arranges what is left. The tree is then walked against a table of functions, so nothing
that a user wrote is ever run.
"""

import ast
import difflib
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from bayeslm import limits
from bayeslm.errors import BayesLMError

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

CONSTANTS: Mapping[str, Any] = MappingProxyType(
    {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "NULL": None}
    | {"Inf": math.inf, "np.inf": math.inf, "np.pi": math.pi, "np.e": math.e}
)

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>(?:[\w.]|[^\x00-\x7f\s])+)
      | (?P<quoted>`[^`]+`)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|[-+*/%^<>=!&|~:,()\[\]])
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)
# & and | become and and or so that, as in R, they bind more loosely than a comparison.
_PYTHON_SPELLING = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
_PYTHON_SPELLING |= {"%%": "%", "%/%": "//", "%in%": "in"}
_WORD_OPERATORS = ("and", "or", "not", "in")


class Token(NamedTuple):
    """A piece of text, and the position of its first character."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Call:
    """A name with constant arguments, such as ``Normal(0, 1)``."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


def shorten(text: object, width: int = 80) -> str:
    """Text cut to fit in a message, with control characters made visible."""
    whole = str(text)
    cut = whole if len(whole) <= width else whole[: width - 3] + "..."
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in cut)


def suggest(name: object, options: Iterable[object]) -> str:
    """Sentences for an error message: the option closest to ``name``, and the first few."""
    known = [str(option) for option in options]
    if not known:
        return "There are none to choose from."
    folded = {option[:80].casefold(): option for option in known[:5000]}
    close = difflib.get_close_matches(str(name)[:80].casefold(), folded, n=1)
    guess = f"Did you mean '{shorten(folded[close[0]])}'? " if close else ""
    listed = ", ".join(shorten(option, 40) for option in known[:20])
    return f"{guess}Known: {listed}{f' and {len(known) - 20:,} more' if len(known) > 20 else ''}."


def quote_name(name: str) -> str:
    """The expression that stands for the column or parameter ``name``."""
    match = _TOKEN.match(name)
    plain = match and match.lastgroup == "name" and match.end() == len(name)
    return name if plain and name not in (*CONSTANTS, *_WORD_OPERATORS) else f"`{name}`"


def tokenize(text: str, limit: int = limits.MAX_EXPRESSION_LENGTH) -> list[Token]:
    """Cut text into numbers, names, quoted names, strings and symbols, with brackets balanced."""
    if len(_checked(text)) > limit:
        raise BayesLMError(f"'{shorten(text)}' is longer than the limit of {limit:,} characters.")
    tokens = [Token(str(m.lastgroup), m.group(), m.start()) for m in _TOKEN.finditer(text)]
    opened: list[Token] = []
    for token in tokens:
        if token.kind == "stray" and token.text in "`'\"":
            raise error_at(text, token, "This quote is never closed")
        if token.kind == "stray":
            raise error_at(text, token, "A name with this character needs `backticks`")
        if token.text in ("(", "["):
            opened.append(token)
            if len(opened) > limits.MAX_NESTING:
                raise error_at(text, token, f"The limit on nesting is {limits.MAX_NESTING}")
        elif token.text in (")", "]") and (not opened or opened.pop().text + token.text not in ("()", "[]")):
            raise error_at(text, token, "This bracket closes nothing")
    if opened:
        raise error_at(text, opened[-1], "This bracket is never closed")
    return tokens


def error_at(text: str, token: Token, problem: str) -> BayesLMError:
    """An error that points at a token of ``text``."""
    return BayesLMError(
        f"Cannot read '{shorten(text)}' at '{shorten(token.text, 30)}' (character {token.start + 1}). {problem}."
    )


def evaluate(text: str, lookup: Callable[[str], Any], functions: Functions = FUNCTIONS) -> Any:
    """The value of an expression whose variables come from ``lookup``.

    Operators are Python's own, applied elementwise, so NumPy, xarray and PyTensor values all work.
    Invalid arithmetic on arrays gives NaN or infinity without a warning: the caller checks.
    """
    return _evaluate(text, _parse(_checked(text)), lookup, functions)


def names_in(text: str) -> list[str]:
    """The variables of an expression, each once, from left to right."""

    def visit(node: _Node) -> list[str]:
        own = [node.value] if node.kind == "name" else []
        return own + [name for child in node.children for name in visit(child)]

    return list(dict.fromkeys(visit(_parse(_checked(text)))))


def parse_call(text: str) -> Call:
    """Read ``name`` or ``name(arguments)``, where every argument is a constant."""

    def constant(name: str) -> float:
        if name == "inf":
            return math.inf
        raise BayesLMError(
            f"The arguments in '{shorten(text)}' must be constants. "
            f"If {shorten(name)} is meant as text, put it in quotes: '{shorten(name)}'."
        )

    node = _parse(_checked(text))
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


class _Node(NamedTuple):
    kind: Literal["constant", "name", "list", "call", "operation"]
    value: Any
    children: tuple["_Node", ...] = ()
    keywords: tuple[str, ...] = ()  # the names of a call's last children


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise BayesLMError(f"Expected text, not {type(text).__name__}: {shorten(text)}.")
    return text


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Node:
    leaves: dict[str, _Node] = {}
    words = []
    for token in tokenize(text):
        if token.kind == "symbol" or token.text in _WORD_OPERATORS:
            words.append(_PYTHON_SPELLING.get(token.text, token.text))
        else:
            words.append(f"_{token.start}")
            leaves[words[-1]] = _leaf(token)
    unreadable = BayesLMError(
        f"Cannot read '{shorten(text)}'. An expression holds names, numbers, arithmetic, "
        "comparisons and function calls; a name with spaces or symbols goes in `backticks`."
    )
    too_deep = BayesLMError(f"'{shorten(text)}' chains more than the limit of {limits.MAX_OPERATION_DEPTH} operations.")

    def convert(node: ast.expr, depth: int) -> _Node:
        if depth > limits.MAX_OPERATION_DEPTH:
            raise too_deep

        def each(*children: ast.expr) -> tuple[_Node, ...]:
            return tuple([convert(child, depth + 1) for child in children])

        match node:
            case ast.Name(id=placeholder):
                return leaves[placeholder]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return _Node("list", None, each(*items))
            case ast.BinOp(left=left, op=op, right=right):
                return _Node("operation", _OPERATIONS[type(op)], each(left, right))
            case ast.UnaryOp(op=unary, operand=operand):
                return _Node("operation", _OPERATIONS[type(unary)], each(operand))
            case ast.BoolOp(op=connective, values=operands):
                return _Node("operation", _OPERATIONS[type(connective)], each(*operands))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                return _Node("operation", _chain([type(op) for op in ops]), each(left, *rest))
            case ast.Call(func=ast.Name(id=placeholder), args=args, keywords=keywords):
                names = [leaves.get(key or "") for key in (placeholder, *(k.arg for k in keywords))]
                name, *keys = [leaf.value if leaf and leaf.kind == "name" else "" for leaf in names]
                if len(set(keys)) < len(keys):
                    raise BayesLMError(f"'{shorten(text)}' gives an argument twice.")
                children = each(*args, *(keyword.value for keyword in keywords))
                if name == "c" and not keys:
                    return _Node("list", None, children)
                if name and all(keys):
                    return _Node("call", name, children, tuple(keys))
        raise unreadable

    try:
        return convert(ast.parse(" ".join(words), mode="eval").body, 0)
    except SyntaxError:
        raise unreadable from None
    except (RecursionError, MemoryError):  # how Python's parser reports its own depth limit
        raise too_deep from None


def _leaf(token: Token) -> _Node:
    if token.kind == "number":
        whole = token.text.replace("_", "").isdigit() and len(token.text) < 19
        return _Node("constant", int(token.text) if whole else float(token.text))
    if token.kind == "string":
        return _Node("constant", re.sub(r"""\\([\\'"])""", r"\1", token.text[1:-1]))
    if token.text in CONSTANTS:
        return _Node("constant", CONSTANTS[token.text])
    return _Node("name", token.text.strip("`"))


def _evaluate(text: str, root: _Node, lookup: Callable[[str], Any], functions: Functions) -> Any:
    def walk(node: _Node) -> Any:
        if node.kind == "constant":
            return node.value
        if node.kind == "name":
            return lookup(node.value)
        function = _find_function(node.value, functions) if node.kind == "call" else node.value
        values = [walk(child) for child in node.children]
        if node.kind == "list":
            return values
        args, kwargs = _split_arguments(node, values)
        if isinstance(function, np.ufunc):
            # A ufunc would take one argument more as the array to overwrite.
            if kwargs or len(args) != function.nin:
                raise TypeError(f"{node.value}() takes {function.nin} unnamed argument(s)")
            args = tuple(_number(value) for value in args)
        elif function in (_log, _round):
            args = tuple(_number(value) for value in args)
        return function(*args, **kwargs)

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


def _split_arguments(node: _Node, values: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    count = len(values) - len(node.keywords)
    return tuple(values[:count]), dict(zip(node.keywords, values[count:], strict=True))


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


def _chain(comparisons: list[type]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        steps = zip(comparisons, operands, operands[1:], strict=False)
        return reduce(operator.and_, [_OPERATIONS[op](left, right) for op, left, right in steps])

    return apply


_OPERATIONS: dict[type, Any] = {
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
