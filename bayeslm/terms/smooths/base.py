"""What splines and Gaussian processes share: their inputs, their name, and one curve for each level of `by`."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bayeslm.errors import BayesLMError
from bayeslm.expressions import evaluate, names_in, suggest
from bayeslm.formula import Frame, Special
from bayeslm.formula.syntax import display
from bayeslm.numerics.matrices import Matrix
from bayeslm.priors.parameters import Values
from bayeslm.terms.base import Population, Site, Term

# Rows times columns of one smooth's basis: 400 MB.
MOST_CELLS = 50_000_000


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class Points(NamedTuple):
    """Where a smooth is evaluated: inputs, (rows, inputs), and each row's level of `by`."""

    x: np.ndarray
    level: np.ndarray

    def take(self, rows: Any) -> "Points":
        return Points(self.x[rows], self.level[rows])

    def joined(self, other: "Points") -> "Points":
        return Points(np.vstack([self.x, other.x]), np.concatenate([self.level, other.level]))

    def distinct(self) -> tuple["Points", np.ndarray]:
        """The distinct points, in order of level and then of the inputs, and each row's position among them."""
        table = np.column_stack([self.level, self.x])
        order = np.lexsort(table.T[::-1])
        first = np.concatenate([[True], (np.diff(table[order], axis=0) != 0).any(axis=1)])
        positions = np.empty(len(order), int)
        positions[order] = np.cumsum(first) - 1
        return self.take(order[first]), positions


class Layout:
    """A smooth's call in the formula, read against the training rows.

    Attributes
    ----------
    name : "s(x)", or the whole call where an earlier smooth has the same inputs.
    labels : the levels of `by`; one empty label without it.
    memory_key : where its state is in the frame's memory.
    """

    def __init__(self, special: Special, site: Site, options: Sequence[str]) -> None:
        self.special, self.site, self.text = special, site, display(special.text)
        for option in special.options.keys() - {"by", *options}:
            raise BayesLMError(f"{self.text} has no option {option!r}. {suggest(option, ['by', *options])}")
        self.inputs = [display(argument) for argument in special.arguments]
        if len({*self.inputs}) < len(self.inputs):
            raise BayesLMError(f"{self.text} names an input twice. Remove one.")
        alike = [s for s in site.formula.specials if (s.name, s.arguments) == (special.name, special.arguments)]
        alike.sort(key=lambda other: bool(other.options))
        self.earlier = alike[: alike.index(special)]
        self.name = self.text if self.earlier else f"{special.name}({', '.join(self.inputs)})"
        self.memory_key = f"smooth:{site.prefix}{special.text}"
        self.by = by_expression(special)
        if self.by is not None and site.frame.is_numeric(self.by):
            raise BayesLMError(
                f"In {self.text}, by= takes a factor, but {self.by} holds numbers. Write by=C({self.by})."
            )
        self.labels = [""] if self.by is None else list(site.frame.factor(self.by).levels)
        self.points = self.read(site.frame)
        self.low, self.high = self.recall("range", lambda: [self.points.x.min(axis=0), self.points.x.max(axis=0)])
        for position in np.flatnonzero(self.low == self.high):
            raise BayesLMError(f"{self.inputs[position]} is constant, so {self.text} has nothing to follow. Remove it.")

    def read(self, frame: Frame) -> Points:
        x = np.column_stack([frame.numeric(argument) for argument in self.special.arguments])
        return Points(x, np.zeros(len(frame), int) if self.by is None else frame.factor(self.by).codes.astype(int))

    def recall(self, what: str, compute: Callable[[], Any]) -> np.ndarray:
        """Numbers learnt from the training rows, which then hold for a saved fit and for a refit to other rows."""
        return np.array(self.site.frame.recall(f"{self.memory_key}:{what}", lambda: np.asarray(compute()).tolist()))

    def recall_points(self, what: str, compute: Callable[[], Points]) -> Points:
        table = self.recall(what, lambda: np.column_stack(compute()))
        return Points(table[:, :-1], table[:, -1].astype(int))

    def option(self, name: str, default: Any) -> Any:
        """The value of an option, which must be a constant."""
        text = self.special.options.get(name)
        if text is not None and names_in(text):
            raise BayesLMError(f"In {self.text}, {name} must be a constant. If {text} is text, put it in quotes.")
        return default if text is None else evaluate(text, str)

    def size_option(self, least: int, most: int) -> int | None:
        """The option `k`, if it was given."""
        k = self.option("k", None)
        if k is not None and not (isinstance(k, Real) and least <= float(k) <= most and k % 1 == 0):
            raise BayesLMError(f"In {self.text}, k must be a whole number from {least} to {most}, not {k!r}.")
        return None if k is None else int(float(k))

    def parameter(self, kind: str) -> str:
        """The name of one of its parameters, such as "sd(s(x))"."""
        return f"{kind}({self.site.prefix}{self.name})"

    def classes(self, kind: str) -> list[str]:
        """The keys under which a prior reaches such a parameter, the narrowest first."""
        return [self.parameter(kind), f"{kind}({self.name})", kind]

    def check_size(self, columns: int, most: int) -> None:
        """Refuse `columns` basis functions for each level if they are too many."""
        total, rows = columns * len(self.labels), len(self.points.x) * self.site.count
        if total > most or rows * columns > MOST_CELLS:
            raise BayesLMError(
                f"{self.text} needs {total:,} basis functions on {rows:,} rows, but the limits are {most:,} functions "
                f"and {MOST_CELLS:,} rows times functions of one level. Lower k, or use fewer levels or rows."
            )

    def by_level(self, columns: np.ndarray, level: np.ndarray) -> Matrix:
        """A copy of the columns for each level, zero on the other levels' rows."""
        if len(self.labels) == 1:
            return columns
        rows, width = columns.shape
        positions = level[:, None] * width + np.arange(width)
        starts = np.arange(rows + 1) * width
        return sp.csr_array((columns.ravel(), positions.ravel(), starts), shape=(rows, width * len(self.labels)))


def by_expression(special: Special) -> str | None:
    text = special.options.get("by")
    if text is not None and text != "None" and not names_in(text):
        raise BayesLMError(f"In {special.text}, by= takes a column without quotes, as in by=group.")
    return None if text == "None" else text


class Smooth(Term):
    """A function of some inputs, or a part of one. The parts of one function share a `layout`.

    Attributes
    ----------
    method : how it is computed, in a few words.
    """

    method: str

    def __init__(self, layout: Layout, part: str = "weights") -> None:
        self.layout, self.site = layout, layout.site
        self.key = f"{self.site.prefix}{layout.name}:{part}"

    @abstractmethod
    def at(self, points: Points, values: Values, population: Population) -> np.ndarray:
        """Its draws at these points: (points, draws)."""

    def predict(self, frame: Frame, values: Values, population: Population) -> np.ndarray:
        return self.at(self.layout.read(frame), values, population)

    def weights(self, values: Values) -> np.ndarray:
        """Its weights in the order of the basis: (size, draws)."""
        return values[self.key].reshape(-1, self.size).T

    def describe(self) -> list[str]:
        layout = self.layout
        each = "" if layout.by is None else f"; one for each of the {len(layout.labels)} levels of {display(layout.by)}"
        return [layout.name, f"{layout.name}: {self.method}{each}"]
