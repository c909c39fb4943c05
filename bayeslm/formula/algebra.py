"""Expanding ``+ - * / : ^`` into a list of terms, with formulaic's operators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term

from bayeslm import limits
from bayeslm.expressions import names_in
from bayeslm.formula.syntax import Span

_OPERATORS = {op.symbol: op.to_terms for op in DefaultOperatorResolver().operators if op.arity == 2}
_OPERATORS["%in%"] = _OPERATORS[":"]


@dataclass(frozen=True)
class Terms:
    """An intercept or none, and products of expressions, ordered by degree."""

    intercept: bool
    products: tuple[tuple[str, ...], ...] = ()

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(expression for product in self.products for expression in product))

    @property
    def variables(self) -> tuple[str, ...]:
        """The data columns that the terms use."""
        return tuple(dict.fromkeys(name for expression in self.expressions for name in names_in(expression)))


def summands(span: Span, added: bool = True) -> Iterator[tuple[bool, Span]]:
    """The parts of a sum, each with whether it is added or taken away."""
    for sign, part in span.split(("+", "-"), signs=True):
        positive = added == (sign != "-")
        inner = part[1:-1]
        # Brackets round a plain sum change nothing; a difference keeps its own scope.
        if part.is_bracketed and inner and not _takes_terms_away(inner) and len(inner.parts("|", "||")) == 1:
            yield from summands(inner, positive)
        else:
            yield positive, part


def _takes_terms_away(span: Span) -> bool:
    return any(sign == "-" and part.text != "1" for sign, part in span.split(("+", "-"), signs=True))


class Expander:
    """Expands sums of terms. ``check`` sees each name or call, and may refuse it."""

    def __init__(self, check: Callable[[Span], None]) -> None:
        self._check = check
        self._spellings: dict[tuple[str, ...], str] = {}
        self._products_formed = 0

    def terms(self, parts: list[tuple[bool, Span]]) -> Terms:
        intercept = True
        rest = []
        for added, part in parts:
            if part.text in ("0", "1"):
                intercept = added == (part.text == "1")
            else:
                rest.append((added, part))
        products = [tuple(factor.expr for factor in term.factors) for term in self._sum(rest)]
        return Terms(intercept, tuple(sorted(products, key=len)))

    def _sum(self, parts: list[tuple[bool, Span]]) -> OrderedSet:
        terms: dict[Term, None] = {}
        for added, part in parts:
            for term in self._product(part, ("*", "/")):
                if added:
                    terms.setdefault(term)
                else:
                    terms.pop(term, None)
            _check_size(len(terms), part)
        return OrderedSet(terms)

    def _product(self, span: Span, symbols: tuple[str, ...]) -> OrderedSet:
        result = OrderedSet()
        for symbol, part in span.split(symbols):
            operand = self._power(part) if ":" in symbols else self._product(part, (":", "%in%"))
            result = self._apply(symbol, result, operand, span) if symbol else operand
        return result

    def _apply(self, symbol: str, left: OrderedSet, right: OrderedSet, span: Span) -> OrderedSet:
        self._products_formed += len(left) * len(right)
        # The same product can be formed several times over, as in (a + b + c)^3.
        _check_size(self._products_formed // 4, span)
        result = _OPERATORS[symbol](left, right)
        if any(len(term.factors) > limits.MAX_INTERACTION_ORDER for term in result):
            raise span.error(f"An interaction is limited to {limits.MAX_INTERACTION_ORDER} variables")
        return result

    def _power(self, span: Span) -> OrderedSet:
        base, *exponents = span.parts("^", "**")
        terms = result = self._atom(base)
        if not exponents:
            return terms
        order = exponents[0].text
        if len(exponents) > 1 or not (order.isascii() and order.isdigit() and len(order) < 4 and int(order) > 0):
            raise span.error(f"The order of interactions is a positive whole number. For a power, write I({span.text})")
        if len(terms) == 1 and int(order) > 1:
            raise span.error(f"Here ^ crosses terms, and would change nothing. For a power, write I({span.text})")
        for _ in range(min(int(order), len(terms)) - 1):
            result = self._apply("*", result, terms, span)
        return result

    def _atom(self, span: Span) -> OrderedSet:
        if span.is_bracketed:
            if len(span[1:-1].parts("|", "||")) > 1:
                raise span.error("A group term is added on its own, outside interactions and other group terms")
            terms = self._sum(list(summands(span[1:-1])))
            if not terms:
                raise span.error("These brackets hold no term")
            return terms
        _check_single(span)
        self._check(span)
        if not names_in(span.text):
            raise span.error("This term uses no column")
        # log(x) and log( x ) are one term, under its first spelling.
        key = tuple(token.text.strip("`") for token in span.tokens)
        return OrderedSet([Term([Factor(self._spellings.setdefault(key, span.text), eval_method="lookup")])])


def _check_size(count: int, span: Span) -> None:
    if count > limits.MAX_TERMS:
        raise span.error(f"The formula expands past the limit of {limits.MAX_TERMS:,} terms")


def _check_single(span: Span) -> None:
    """Refuse anything but one name or one call."""
    outermost = [span.tokens[position] for position in span.outermost()]
    if span.text == ".":
        raise span.error("Name each predictor: '.' does not stand for the other columns")
    if span.function or (len(span) == 1 and outermost[0].kind in ("name", "quoted")):
        return
    if any(token.text in ("|", "||") for token in outermost):
        raise span.error("A group term goes in brackets, as in (1 | group)")
    if len(span) == 1 or any(token.kind == "symbol" and token.text != "(" for token in outermost):
        raise span.error("A term is a column or a call. Arithmetic and comparisons go inside I(...)")
    raise span.error("An operator such as + is missing here, or a name with spaces needs `backticks`")
