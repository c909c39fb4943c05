"""Reading a formula into its response, fixed terms, group terms, offsets and special terms."""

from dataclasses import dataclass

from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in, shorten
from bayeslm.formula.algebra import Expander, Terms, summands
from bayeslm.formula.syntax import Span, display

SPECIALS: dict[str, bool] = dict.fromkeys(("s", "gp", "strata", "cluster"), False) | dict.fromkeys(
    ("us", "ar1", "cs", "toep", "ush", "ar1h", "csh", "toeph", "sp_exp"), True
)
"""The special terms, each with whether it takes ``| subject``."""

_SURV_ARGUMENTS = ("time", "time2", "event")


@dataclass(frozen=True)
class Response:
    """The left side: one expression, or the arguments of ``cbind`` or ``Surv``."""

    function: str | None
    arguments: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class GroupSpec:
    """``(terms | factors)``, where several factors mean their interaction."""

    terms: Terms
    factors: tuple[str, ...]
    correlated: bool

    @property
    def name(self) -> str:
        return ":".join(map(display, self.factors))


@dataclass(frozen=True)
class Special:
    """``name(arguments | given, options)``, with every part as unevaluated text."""

    name: str
    arguments: tuple[str, ...]
    options: dict[str, str]
    given: tuple[str, ...]
    text: str

    def __hash__(self) -> int:
        return hash(self.text)


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Nothing in it has been evaluated."""

    text: str
    response: Response
    fixed: Terms
    groups: tuple[GroupSpec, ...]
    offsets: tuple[str, ...]
    specials: tuple[Special, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        """Every data column that the formula names, the response's first."""
        responses = [name for expression in self.response.arguments for name in names_in(expression)]
        return tuple(dict.fromkeys([*responses, *self.predictors]))

    @property
    def predictors(self) -> tuple[str, ...]:
        """Every data column that the right side names."""
        expressions = [*self.fixed.expressions, *self.offsets]
        for group in self.groups:
            expressions += [*group.terms.expressions, *group.factors]
        for special in self.specials:
            given = [part for text in special.given for part in crossed_parts(text)]
            expressions += [*special.arguments, *given, special.options.get("by", "None")]
        return tuple(dict.fromkeys(name for expression in expressions for name in names_in(expression)))


def crossed_parts(text: str) -> list[str]:
    """The factors of ``a:b``."""
    return [_expression(part) for part in Span.of(text).parts(":")]


def parse_formula(text: str) -> Formula:
    """Read ``response ~ terms``. See docs/formulas.md for the language."""
    sides = Span.of(text).parts("~")
    if len(sides) != 2:
        raise BayesLMError(f"A formula has one ~ between the response and the terms, as in y ~ x: '{shorten(text)}'.")
    response = _response(sides[0])
    expander = Expander(_refuse_special)
    fixed: list[tuple[bool, Span]] = []
    groups: list[GroupSpec] = []
    offsets: list[str] = []
    specials: list[Special] = []
    for added, part in summands(sides[1]):
        if part.is_bracketed and len(part[1:-1].parts("|", "||")) > 1:
            groups += _groups(part, expander)
        elif part.function == "offset":
            offsets.append(_offset(part))
        elif part.function in SPECIALS:
            specials.append(_special(part))
        else:
            fixed.append((added, part))
            continue
        if not added:
            raise part.error("Only fixed effects can be taken away with -. A negative offset is offset(-x)")
    terms = expander.terms(fixed)
    for argument in response.arguments:
        if (argument,) in terms.products:
            raise BayesLMError(f"{shorten(argument)} is both the response and a predictor. Take it off one side.")
    return Formula(
        text,
        response,
        terms,
        tuple(dict.fromkeys(groups)),
        tuple(dict.fromkeys(offsets)),
        tuple(dict.fromkeys(specials)),
    )


def _expression(span: Span) -> str:
    """The text of an expression that reads well and uses the data."""
    if not names_in(span.text):
        raise span.error("A column is needed here")
    return span.text


def _refuse_special(span: Span) -> None:
    if span.function in (*SPECIALS, "offset"):
        hint = f" For one curve a level, write {span.function}(x, by=group)" if span.function in ("s", "gp") else ""
        raise span.error(
            f"{span.function}() is added on its own, outside interactions and group terms.{hint}".rstrip(".")
        )


def _response(span: Span) -> Response:
    if len(span.parts("|", "||")) > 1:
        raise span.error("The response takes no |. Counts out of trials are cbind(successes, failures)")
    if span.function not in ("cbind", "Surv"):
        return Response(None, (_expression(span),), span.text)
    arguments, named = span.arguments()
    if span.function == "Surv":
        arguments += [named.pop(name) for name in _SURV_ARGUMENTS[len(arguments) :] if name in named]
        if named or len(arguments) not in (2, 3):
            raise span.error("Write Surv(time, event) or Surv(start, stop, event)")
    elif named or len(arguments) < 2:
        raise span.error("cbind() takes two or more unnamed columns")
    return Response(span.function, tuple(map(_expression, arguments)), span.text)


def _groups(span: Span, expander: Expander) -> list[GroupSpec]:
    (_, left), (bar, right), *more = span[1:-1].split(("|", "||"))
    if more:
        raise span.error("A group term has one bar, as in (x | group)")
    terms = expander.terms(list(summands(left)))
    if not terms.intercept and not terms.products:
        raise span.error("This group term has neither an intercept nor a slope")
    parts = list(summands(right))
    factors = expander.terms(parts).products
    if not factors or any(not added or part.text in ("0", "1") for added, part in parts):
        raise right.error("After the bar comes a grouping column, a:b or a/b")
    return [GroupSpec(terms, product, correlated=bar == "|") for product in factors]


def _offset(span: Span) -> str:
    arguments, named = span.arguments()
    if len(arguments) != 1 or named:
        raise span.error("offset() takes one expression, as in offset(log(time))")
    return _expression(arguments[0])


def _special(span: Span) -> Special:
    name = span.tokens[0].text
    arguments, named = span.arguments()
    if not arguments:
        raise span.error(f"{name}() needs a column")
    arguments[-1], *after = arguments[-1].parts("|", "||")
    if SPECIALS[name] and len(after) != 1:
        raise span.error(f"Write {name}(visit | subject), or {name}(visit | arm / subject) for one per arm")
    if after and not SPECIALS[name]:
        raise span.error(f"{name}() takes no |")
    if "by" in named:
        names_in(named["by"].written)
    return Special(
        name,
        tuple(map(_expression, arguments)),
        {key: value.written for key, value in named.items()},
        tuple(":".join(map(_expression, part.parts(":"))) for subject in after for part in subject.parts("/")),
        span.text,
    )
