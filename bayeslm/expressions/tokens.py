"""Cutting text into numbers, names, strings and symbols."""

import math
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions.messages import shorten

CONSTANTS: Mapping[str, Any] = MappingProxyType(
    {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "NULL": None}
    | {"Inf": math.inf, "np.inf": math.inf, "np.pi": math.pi, "np.e": math.e}
)

WORD_OPERATORS = ("and", "or", "not", "in")

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>(?:[\w.]|[^\x00-\x7f\s])+)
      | (?P<quoted>`[^`]+`)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|[-+*/%^<>=!&|~:,()\[\]])
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A piece of text, and the position of its first character."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise BayesLMError(f"Expected text, not {type(text).__name__}: {shorten(text)}.")
    return text


def quote_name(name: str) -> str:
    """The expression that stands for the column or parameter ``name``."""
    match = _TOKEN.match(name)
    plain = match and match.lastgroup == "name" and match.end() == len(name)
    return name if plain and name not in (*CONSTANTS, *WORD_OPERATORS) else f"`{name}`"


def tokenize(text: str, limit: int = limits.MAX_EXPRESSION_LENGTH) -> list[Token]:
    """Cut text into numbers, names, quoted names, strings and symbols, with brackets balanced."""
    if len(checked_text(text)) > limit:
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
