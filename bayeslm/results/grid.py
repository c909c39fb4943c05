"""The reference grid of marginal means: the rows at which to predict, and the weights that average them."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_list_like

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in, quote_name, shorten, suggest
from bayeslm.factory.spec import Spec
from bayeslm.formula import Terms, level_label
from bayeslm.terms.smooths import SMOOTHS

WEIGHTS = ("equal", "proportional")


class Combinations(NamedTuple):
    """Quantities that are linear in the predictions at a grid's rows. `matrix` is (labels, rows)."""

    labels: list[tuple[str, ...]]
    matrix: sp.csr_array
    notes: list[str]


class Grid:
    """Every level of `factor` within every level of `by`, crossed with the other factors of the model.

    Attributes
    ----------
    names : the columns of `by`, then `factor`.
    table : the rows at which to predict.
    means : the average for each combination of `names`, the last varying fastest.
    """

    def __init__(
        self,
        spec: Spec,
        factor: str,
        by: str | Sequence[str] | None = None,
        weights: str = "equal",
        at: Mapping[str, Any] | None = None,
    ) -> None:
        if weights not in WEIGHTS:
            raise BayesLMError(f"weights must be 'equal' or 'proportional', not {weights!r}.")
        if not isinstance(at, Mapping | None):
            raise BayesLMError("at must map columns to values, as in at={'age': 40}.")
        self._frame = frame = spec.frame
        self._variables, self._factors = grid_variables(spec)
        named = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        self.names = [self._variable(name) for name in (*named, factor)]
        if len(set(self.names)) < len(self.names):
            raise BayesLMError(f"A column is named twice among {', '.join(self.names)}. Name each once.")
        self._chosen = {self._variable(name): values for name, values in (at or {}).items()}
        others = [name for name in self._variables if name not in self.names]
        values = {name: self._values(name) for name in (*self.names, *others)}
        self._levels = [_labels(values[name]) for name in self.names]
        averaged = [name for name in others if len(values[name]) > 1]
        cells = math.prod(map(len, self._levels))
        codes, shares = (self._equal if weights == "equal" else self._proportional)(averaged, values, cells)

        cell, within = np.divmod(np.arange(cells * len(shares)), len(shares))
        positions = dict(zip(self.names, np.unravel_index(cell, [*map(len, self._levels)]), strict=True))
        positions |= dict(zip(averaged, codes[within].T, strict=True))
        # Columns that no mean depends on, such as the subject, keep the values of a row that was fitted.
        self.table = frame.table.iloc[0 * cell].reset_index(drop=True)
        for name, column in values.items():
            self.table[name] = pd.Series(column).array.take(positions.get(name, 0 * cell))
        matrix = sp.csr_array((shares[within], (cell, np.arange(len(cell)))))

        how = "with equal weights" if weights == "equal" else "in their observed proportions"
        notes = [f"Averaged over the levels of {', '.join(averaged)}, {how}."] if averaged else []
        held = [
            f"{name} = {_label(values[name][0], 5)}" + " (its mean)" * (name not in (*self._chosen, *self._factors))
            for name in others
            if name not in averaged
        ]
        self.means = Combinations(list(product(*self._levels)), matrix, notes + [f"At {', '.join(held)}."] * bool(held))

    def differences(self, reference: Any = None) -> Combinations:
        """Each level of the factor less the reference level, by default the first, within each level of `by`."""
        *outer, levels = self._levels
        name, base = self.names[-1], levels[0] if reference is None else level_label(reference)
        base = base if base in levels else _label(reference)
        if base not in levels:
            raise BayesLMError(f"{name} has no level {base!r}. {suggest(base, levels)}")
        if len(levels) < 2:
            raise BayesLMError(f"A contrast needs two values of {name}, but there is only {base}.")
        identity, position = np.eye(len(levels)), levels.index(base)
        steps = sp.kron(sp.eye_array(math.prod(map(len, outer))), np.delete(identity - identity[position], position, 0))
        labels = list(product(*outer, [f"{level} - {base}" for level in levels if level != base]))
        return Combinations(labels, sp.csr_array(steps @ self.means.matrix), self.means.notes)

    def _variable(self, name: Any) -> str:
        if not isinstance(name, str):
            raise BayesLMError(f"Name a column of the model as text, not {type(name).__name__}.")
        if name in self._variables:
            return name
        if "(" in name and len(inner := names_in(name)) == 1 and inner[0] in self._factors:
            return inner[0]
        raise BayesLMError(
            f"{name!r} is not a column of the model's fixed effects or smooths. {suggest(name, self._variables)}"
        )

    def _values(self, name: str) -> list[Any]:
        if name in self._chosen:
            return self._given(name)
        if name in self._factors:
            return list(self._factors[name])
        column = self._frame.values_of(name)
        if name not in self.names:
            return [column.min() + ((column - column.min()) * (self._frame.weights / self._frame.weights.sum())).sum()]
        distinct = column.drop_duplicates().sort_values().tolist()
        if len(distinct) > limits.MAX_GRID_VALUES:
            raise BayesLMError(
                f"{name} is a number with {len(distinct):,} values. Choose some, as in at={{{name!r}: [1, 2]}}."
            )
        return distinct

    def _given(self, name: str) -> list[Any]:
        given = self._chosen[name]
        values = {level_label(value): value for value in (given if is_list_like(given) else [given])}
        if not values or any(is_list_like(value) or pd.isna(value) for value in values.values()):
            raise BayesLMError(f"at must give {name} a value or a list of values, not {shorten(repr(given))}.")
        if name not in self._factors:
            return list(values.values())
        known = {level_label(value): value for value in self._factors[name]}
        for label in values:
            if label not in known:
                raise BayesLMError(f"{name} has no level {label!r}. {suggest(label, known)}")
        return [known[label] for label in values]

    def _equal(self, names: list[str], values: dict[str, list[Any]], cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Each combination of the averaged columns, as positions in their `values`, and its weight."""
        sizes = [len(values[name]) for name in names]
        count = math.prod(sizes)
        _check_size(cells * count)
        return np.indices(sizes).reshape(len(sizes), count).T, np.full(count, 1 / count)

    def _proportional(
        self, names: list[str], values: dict[str, list[Any]], cells: int
    ) -> tuple[np.ndarray, np.ndarray]:
        for name in set(names) - self._factors.keys():
            raise BayesLMError(f"The values of {name} in at have no observed proportions. Give one, or add it to by.")
        codes = np.zeros((len(self._frame), len(names)), dtype=int)
        for position, name in enumerate(names):
            factor, labels = self._frame.factor(quote_name(name)), pd.Index([*map(level_label, values[name])])
            codes[:, position] = labels.get_indexer(pd.Index(factor.levels))[factor.codes]
        kept = (codes >= 0).all(axis=1)
        if not kept.any():
            raise BayesLMError(f"No row has the chosen values of {', '.join(names)}. Use weights='equal'.")
        combinations, inverse = np.unique(codes[kept], axis=0, return_inverse=True)
        _check_size(cells * len(combinations))
        counts = np.bincount(inverse, self._frame.weights[kept])
        return combinations, counts / counts.sum()


def grid_variables(spec: Spec) -> tuple[list[str], dict[str, tuple[Any, ...]]]:
    """The columns on which a mean over the population depends, and the values of those that are factors."""
    formula = spec.formula
    expressions = [*formula.fixed.expressions, *formula.offsets]
    expressions += [expression for group in formula.groups for expression in group.terms.expressions]
    for smooth in (special for special in formula.specials if special.name in SMOOTHS):
        expressions += [*smooth.arguments, smooth.options.get("by", "None")]
    expressions = [expression for expression in expressions if names_in(expression)]
    variables = list(dict.fromkeys(name for expression in expressions for name in names_in(expression)))
    return variables, spec.frame.factors_in(Terms(False, tuple((expression,) for expression in expressions)))


def _label(value: Any, digits: int = 12) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) and value % 1 else level_label(value)


def _labels(values: Sequence[Any]) -> list[str]:
    """Short labels, unless two values would share one, as 0.3 and 0.1 + 0.2 do."""
    short = list(map(_label, values))
    return short if len(set(short)) == len(short) else list(map(level_label, values))


def _check_size(rows: int) -> None:
    if rows > limits.MAX_GRID_ROWS:
        raise BayesLMError(
            f"The reference grid would have {rows:,} rows, past the limit of {limits.MAX_GRID_ROWS:,}. Use "
            "weights='proportional', which needs only the combinations that occur, or fix some factors with at=."
        )
