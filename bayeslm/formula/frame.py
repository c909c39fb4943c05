"""The rows that a model uses, and the memory of what was learnt from the training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import evaluate, names_in, quote_name, shorten, suggest
from bayeslm.formula import factors, values
from bayeslm.formula.algebra import Terms
from bayeslm.formula.coding import Columns, Value, build_columns, find_empty_cells
from bayeslm.formula.factors import Factor, Labels
from bayeslm.formula.rows import find_column, row_name, usable_rows
from bayeslm.formula.syntax import bare_name, display, factor_call
from bayeslm.formula.transforms import Basis, NotFinite, Transforms, check_design_size, require_finite
from bayeslm.tables import read_table


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """Rows of data, from which expressions, factors and design matrices are computed.

    Attributes
    ----------
    table
        The rows in use.
    source
        All of the caller's rows; ``kept`` holds the positions in it of the rows in use.
    weights
        Frequency weights of the rows in use.
    missing
        The number of missing values in each column that has any.
    memory
        Levels, knots and centring from the training rows, as plain JSON values.
    """

    table: pd.DataFrame
    source: pd.DataFrame
    kept: np.ndarray
    weights: np.ndarray
    missing: dict[str, int]
    memory: dict[str, Any]
    _training: "Frame | None" = None
    _subset_of: "tuple[Frame, np.ndarray] | None" = None
    _factors: dict[tuple[str, ...], Factor] = field(default_factory=dict, init=False)

    @classmethod
    def training(
        cls,
        table: pd.DataFrame,
        variables: Sequence[str],
        weights: str | None = None,
        memory: dict[str, Any] | None = None,
        any_of: Sequence[Sequence[str]] = (),
    ) -> "Frame":
        """The rows of ``table`` that have every variable, a positive weight, and all of one set in ``any_of``."""
        if weights is not None and not isinstance(weights, str):
            raise BayesLMError(f"weights must be the name of a column, not {type(weights).__name__}.")
        needed = list(dict.fromkeys([*variables, *([] if weights is None else [weights])]))
        source, kept, counts, missing = usable_rows(table, needed, weights, any_of)
        rows = source if len(kept) == len(source) else source.iloc[kept]
        frame = cls(rows, source, kept, counts, missing, {} if memory is None else memory)
        for name in needed:
            if frame._kind(name) == "number":
                frame.values_of(name)
        return frame

    def new(self, data: Any) -> "Frame":
        """Other rows, coded as the training rows were. A column is checked when it is first needed."""
        table = read_table(data)
        if not len(table):
            raise BayesLMError("The new data have no rows.")
        return Frame(table, table, np.arange(len(table)), np.ones(len(table)), {}, self.memory, self._origin)

    def take(self, positions: Any) -> "Frame":
        """Some of the rows. Their factors keep this frame's levels, unseen ones included."""
        rows = np.arange(*positions.indices(len(self))) if isinstance(positions, slice) else np.asarray(positions)
        return replace(
            self,
            table=self.table.iloc[rows],
            kept=self.kept[rows],
            weights=self.weights[rows],
            _training=self._origin,
            _subset_of=(self, rows),
        )

    def __len__(self) -> int:
        return len(self.kept)

    @property
    def index(self) -> pd.Index:
        return self.table.index

    @property
    def is_training(self) -> bool:
        """Whether these are the training rows, all of them."""
        return self._training is None

    def recall[T](self, key: str, compute: Callable[[], T]) -> T:
        """``memory[key]``, computed the first time that it is asked for."""
        if key not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]

    def is_numeric(self, expression: str) -> bool:
        """False for text, categorical and true-or-false values and for ``C(...)``."""
        expression = self._as_expression(expression)
        if (name := bare_name(expression)) is not None:
            return self._kind(name) in values.NUMERIC_KINDS
        if factor_call(expression):
            return False

        def decide() -> bool:
            value = self._origin._evaluate(expression)
            return isinstance(value, Basis) or value.dtype.kind in "iuf"

        return self.recall(f"numeric:{expression}", decide)

    def numeric(self, expression: str) -> np.ndarray:
        """One finite float a row, with true and false as 1 and 0 and dates as days."""
        expression = self._as_expression(expression)
        value = None if factor_call(expression) else self._evaluate(expression)
        if isinstance(value, Basis):
            raise BayesLMError(f"{expression} gives several columns, where one is needed.")
        if value is None or value.dtype.kind not in "biuf":
            self._check_text(expression)
            example = shorten(self._factor((expression,)).levels[0])
            raise BayesLMError(f"{display(expression)} must hold numbers, but holds categories such as '{example}'.")
        return np.require(value, float, "W")  # a bare column is a read-only view of the table

    def partly_numeric(self, expression: str) -> np.ndarray:
        """``numeric``, with NaN in the rows that lack one of the expression's columns."""
        columns = [find_column(self.table, name) for name in names_in(self._as_expression(expression))]
        rows = np.flatnonzero(~np.any([values.is_missing(column) for column in columns], axis=0))
        result = np.full(len(self), np.nan)
        if len(rows):
            present = replace(self, table=self.table.iloc[rows], kept=self.kept[rows], weights=self.weights[rows])
            result[rows] = present.numeric(expression)
        return result

    def values_of(self, name: str, as_labels: bool = False) -> pd.Series:
        """A data column, checked and in a plain type."""
        column = find_column(self.table, name)
        for position in np.flatnonzero(values.is_missing(column))[:1]:
            raise BayesLMError(
                f"Column '{name}' is missing in {row_name(self.index, position)}. Fill it in or drop the row."
            )
        if as_labels and self._kind(name) == "number" and column.dtype.kind in "OU":
            return column  # "308" names the level 308, and no float could hold the longest identifiers
        column = values.as_kind(column, self._kind(name))
        if column.dtype.kind == "f":
            for position in np.flatnonzero(np.isinf(column.to_numpy()))[:1]:
                raise BayesLMError(
                    f"Column '{name}' is infinite in {row_name(self.index, position)}. Correct it or drop the row."
                )
        return column

    def has(self, expression: str) -> bool:
        """Whether these rows have the columns that an expression needs."""
        return all(name in self.table.columns for name in names_in(self._as_expression(expression)))

    def all_levels(self, expression: str) -> tuple[list[str], Literal["stated", "categories", "text"]]:
        """A factor's levels, with those that are only declared or only in dropped rows, and what orders them.

        The order is "stated" by numbers, dates, an ordered categorical or ``C(x, levels=...)``.
        """
        expression = self._as_expression(expression)
        if call := factor_call(expression):
            if isinstance(levels := call[1].get("levels"), list):
                return list(dict.fromkeys(map(factors.level_label, levels))), "stated"
            return self.all_levels(call[0])
        if (name := bare_name(expression)) is None:
            return list(self.factor(expression).levels), "stated" if self.is_numeric(expression) else "text"
        column, kind = self._origin.source[name], self._kind(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            declared = column.cat.categories
            stated = kind == "ordered" or declared.dtype.kind in "iufMm"
            return list(map(factors.level_label, declared)), "stated" if stated else "categories"
        distinct = column[~values.is_missing(column)].drop_duplicates()
        levels = factors.observed(name, values.as_kind(distinct, kind)).levels
        return list(levels), "text" if kind == "text" else "stated"

    def factor(self, *expressions: str, unseen: Literal["error", "extend"] = "error") -> Factor:
        """An expression as a factor, or the observed combinations of several.

        A level that the training rows lack is an error, or with ``"extend"`` follows the known ones.
        """
        factor = self._factor(tuple(map(self._as_expression, expressions)))
        if unseen == "extend" or len(factor.levels) == factor.known:
            return factor
        known = factor.levels[: factor.known]
        for position in np.flatnonzero(factor.codes >= factor.known)[:1]:
            level = factor.levels[factor.codes[position]]
            raise BayesLMError(
                f"{factor.name} is '{shorten(level)}' in {row_name(self.index, position)}, "
                f"a level that the model was not fitted to. {suggest(level, known)}"
            )
        return replace(factor, levels=known)

    def columns(self, terms: Terms, intercept: bool | None = None) -> Columns:
        """The design matrix. ``intercept`` overrides whether the terms have one, column and coding alike."""
        if intercept is not None:
            terms = replace(terms, intercept=intercept)
        return build_columns(terms, self._values_in(terms), len(self))

    def _values_in(self, terms: Terms) -> dict[str, Value]:
        evaluated: dict[str, Value] = {}
        held = 0
        for expression in terms.expressions:
            if self.is_numeric(expression):
                value = evaluated[expression] = self._evaluate(expression)
                held += value.matrix.shape[1] if isinstance(value, Basis) else 1
                check_design_size(len(self), held, expression)
            else:
                if self.is_training:
                    self._check_text(expression)
                evaluated[expression] = self.factor(expression)
        return evaluated

    def factors_in(self, terms: Terms) -> dict[str, tuple[Any, ...]]:
        """The data columns that ``terms`` treat as categorical, each with its values in level order."""
        coded_as: dict[str, str] = {}
        for expression in terms.expressions:
            call = factor_call(expression)
            for name in names_in(expression):
                if call and bare_name(call[0]) == name:
                    coded_as[name] = expression
                elif self._kind(name) not in values.NUMERIC_KINDS:
                    coded_as.setdefault(name, quote_name(name))
        return {name: self._origin._level_values(name, expression) for name, expression in coded_as.items()}

    def empty_cells(self, terms: Terms) -> list[dict[str, str]]:
        """The combinations of interacting factors that no row has, as factor name to level."""
        coded = {
            expression: self.factor(expression) for expression in terms.expressions if not self.is_numeric(expression)
        }
        return find_empty_cells(terms, coded)

    @property
    def _origin(self) -> "Frame":
        return self if self._training is None else self._training

    def _as_expression(self, text: str) -> str:
        """Let a column's own name stand for it, unless it reads as an expression of other columns."""
        columns = self._origin.table.columns
        if text not in columns:
            return text
        try:
            names = names_in(text)
        except BayesLMError:
            names = []
        return text if names and all(name in columns for name in names) else quote_name(text)

    def _kind(self, name: str) -> values.Kind:
        home = self._origin if name in self._origin.table.columns else self
        return self.recall(f"kind:{name}", lambda: values.kind_of(find_column(home.table, name)))

    def _lookup(self, name: str) -> np.ndarray | Labels:
        kind = self._kind(name)
        if kind in values.NUMERIC_KINDS:
            return values.as_numbers(self.values_of(name))
        if kind == "bool":
            return self.values_of(name).to_numpy()
        return Labels(self._factor((quote_name(name),)), ordered=kind == "ordered")

    def _evaluate(self, expression: str) -> np.ndarray | Basis:
        def recall(key: str, compute: Callable[[], Any]) -> Any:
            if key not in self.memory and not self.is_training:
                self._origin._evaluate(expression)
            return self.recall(key, compute)

        try:
            value = evaluate(expression, self._lookup, Transforms(expression, self.weights, recall).functions())
            if isinstance(value, Basis):
                return Basis(require_finite(value.matrix))
            if isinstance(value, int | float | np.number | np.bool_):
                value = np.full(len(self), value)
            if not isinstance(value, np.ndarray | Labels) or np.shape(value) != (len(self),):
                raise BayesLMError(f"{shorten(expression)} does not give one value a row.")
            array = np.asarray(value)
            if array.dtype.kind == "f":
                top = max(require_finite(array).max(initial=0), -array.min(initial=0))
                if self.is_training and top and not 1 / limits.MAX_MAGNITUDE <= top <= limits.MAX_MAGNITUDE:
                    raise BayesLMError(
                        f"The largest value of {shorten(display(expression))} is {top:.0e} in size, but the limits are "
                        f"{1 / limits.MAX_MAGNITUDE:.0e} and {limits.MAX_MAGNITUDE:.0e}. Rescale it."
                    )
            return array
        except NotFinite as fault:
            inputs = ", ".join(f"{name} = {self.table[name].iloc[fault.position]}" for name in names_in(expression))
            raise BayesLMError(
                f"{shorten(display(expression))} is not finite in {row_name(self.index, fault.position)} "
                f"({shorten(inputs)}). Change the expression or drop the row."
            ) from None

    def _factor(self, expressions: tuple[str, ...]) -> Factor:
        if self._subset_of is not None:
            whole, rows = self._subset_of
            factor = whole._factor(expressions)
            return replace(factor, codes=factor.codes[rows])
        if expressions not in self._factors:
            found = self._observed(expressions)
            known = self.recall(
                f"levels:{' : '.join(expressions)}",
                lambda: list((found if self.is_training else self._origin._factor(expressions)).levels),
            )
            self._factors[expressions] = factors.aligned(found, known)
        return self._factors[expressions]

    def _observed(self, expressions: tuple[str, ...]) -> Factor:
        if len(expressions) > 1:
            return factors.crossed([self._factor((expression,)) for expression in expressions])
        (expression,) = expressions
        if (name := bare_name(expression)) is not None:
            return factors.observed(name, self.values_of(name, as_labels=True))
        if call := factor_call(expression):
            inner = replace(self._factor((call[0],)), name=display(expression))
            return factors.reordered(inner, call[1].get("levels"), call[1].get("ref"))
        value = self._evaluate(expression)
        if isinstance(value, Basis):
            raise BayesLMError(f"{expression} gives several columns, so it cannot be a factor.")
        return factors.observed(display(expression), pd.Series(value))

    def _level_values(self, name: str, expression: str) -> tuple[Any, ...]:
        factor = self.factor(expression)
        codes, first = np.unique(factor.codes, return_index=True)
        found = dict(zip(codes.tolist(), self.values_of(name, as_labels=True).iloc[first].array, strict=True))
        raw = [found.get(code, level) for code, level in enumerate(factor.levels)]
        return tuple(value.item() if isinstance(value, np.integer | np.float64 | np.bool_) else value for value in raw)

    def _check_text(self, expression: str) -> None:
        name = bare_name(expression)
        if name is not None and self._kind(name) == "text":
            # The cell that made the column text may be in a dropped row.
            rows = self._origin.source if name in self._origin.source.columns else self.source
            values.refuse_numbers_as_text(name, factors.observed(name, rows[name].dropna()).levels)
            values.warn_of_lookalikes(name, self._factor((expression,)).levels)
