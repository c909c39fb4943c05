"""Cutting a formula's text apart at its brackets, commas and operators."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import Token, error_at, evaluate, names_in, quote_name, tokenize

_FACTOR_FUNCTIONS = ("C", "factor", "as.factor", "relevel")


@dataclass(frozen=True)
class Span:
    """A run of tokens with balanced brackets, and the text that they were cut from."""

    source: str
    tokens: tuple[Token, ...]

    @classmethod
    def of(cls, text: str) -> "Span":
        return cls(text, tuple(tokenize(text, limits.MAX_FORMULA_LENGTH)))

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, positions: slice) -> "Span":
        return Span(self.source, self.tokens[positions])

    @property
    def text(self) -> str:
        """The tokens as they were written, with each gap as one space."""
        if len(self) == 1 and self.tokens[0].kind in ("name", "quoted"):
            return quote_name(self.tokens[0].text.strip("`"))
        pairs = zip(self.tokens[:1] + self.tokens, self.tokens, strict=False)
        return "".join(" " * (token.start > before.end) + token.text for before, token in pairs)

    def error(self, problem: str) -> BayesLMError:
        return error_at(self.source, Token("span", self.text, self.tokens[0].start), problem)

    def outermost(self) -> Iterator[int]:
        """The positions of the tokens outside all brackets, opening brackets included."""
        depth = 0
        for position, token in enumerate(self.tokens):
            if depth == 0:
                yield position
            depth += (token.text in ("(", "[")) - (token.text in (")", "]"))

    def split(self, symbols: Collection[str], signs: bool = False) -> list[tuple[str, "Span"]]:
        """The parts between outermost ``symbols``, each with the symbol before it.

        With ``signs``, the first part may be empty, as in ``-1 + x``, and is left out.
        """
        cuts = [position for position in self.outermost() if self.tokens[position].text in symbols]
        parts = []
        for before, after in zip([-1, *cuts], [*cuts, len(self)], strict=True):
            if after > before + 1:
                parts.append((self.tokens[before].text if before >= 0 else "", self[before + 1 : after]))
            elif cuts and not (signs and before < 0):
                side = "after" if before >= 0 else "before"
                raise error_at(self.source, self.tokens[max(before, 0)], f"Something is missing {side} it")
        return parts

    def parts(self, *symbols: str) -> list["Span"]:
        return [part for _, part in self.split(symbols)]

    @property
    def is_bracketed(self) -> bool:
        return len(self) > 1 and self.tokens[0].text == "(" and list(self.outermost()) == [0]

    @property
    def function(self) -> str | None:
        """The function's name, if the whole span is one call."""
        is_call = len(self) > 2 and self.tokens[0].kind == "name" and self[1:].is_bracketed
        return self.tokens[0].text if is_call else None

    def arguments(self) -> tuple[list["Span"], dict[str, "Span"]]:
        """The unnamed and the named arguments of a call."""
        unnamed: list[Span] = []
        named: dict[str, Span] = {}
        for part in self[2:-1].parts(","):
            if len(part) > 2 and part.tokens[0].kind == "name" and part.tokens[1].text == "=":
                if part.tokens[0].text in named:
                    raise part.error("This argument is given twice")
                named[part.tokens[0].text] = part[2:]
            elif named:
                raise part.error("Unnamed arguments come before named ones")
            else:
                unnamed.append(part)
        return unnamed, named

    @property
    def written(self) -> str:
        """The exact source text."""
        return self.source[self.tokens[0].start : self.tokens[-1].end]


def display(expression: str) -> str:
    """An expression as it appears in a parameter's name: without backticks."""
    return expression.replace("`", "")


def bare_name(expression: str) -> str | None:
    """The column, if the expression is nothing else."""
    names = names_in(expression)
    return names[0] if len(names) == 1 and expression in (names[0], f"`{names[0]}`") else None


def factor_call(expression: str) -> tuple[str, dict[str, Any]] | None:
    """The inner expression and the options of ``C(x, ref=..., levels=...)``; None for anything else."""
    span = Span.of(expression)
    if span.function not in _FACTOR_FUNCTIONS:
        return None
    unnamed, named = span.arguments()
    if len(unnamed) == 2 and span.function == "relevel":
        named.setdefault("ref", unnamed.pop())
    if "reference" in named and "ref" not in named:
        named["ref"] = named.pop("reference")
    if len(unnamed) != 1 or named.keys() - {"ref", "levels"} or any(names_in(v.written) for v in named.values()):
        raise span.error("Write C(x), C(x, ref='level') or C(x, levels=['first', 'second']), with text in quotes")
    return unnamed[0].text, {key: evaluate(value.written, str) for key, value in named.items()}
