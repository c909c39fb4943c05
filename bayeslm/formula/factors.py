"""Categorical values as integer codes and text labels."""

import datetime
import operator
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest


@dataclass(frozen=True, eq=False)
class Factor:
    """Row i has the level ``levels[codes[i]]``. The first ``known`` levels were seen in training."""

    name: str
    codes: np.ndarray
    levels: tuple[str, ...]
    known: int


def level_label(value: Any) -> str:
    """The text that names a level: 308, 308.0 and "308" all give "308"."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)  # an accent can be stored in two ways
    if isinstance(value, float | np.floating | Decimal) and abs(float(value)) < 1e38 and value == int(value):
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(float(value) if isinstance(value, Decimal) else value)


def observed(name: str, values: pd.Series) -> Factor:
    """The levels that occur, in declared order for a categorical and else sorted."""
    codes, uniques = pd.factorize(values, sort=values.dtype != object)
    distinct = list(uniques.to_numpy() if uniques.dtype == np.float32 else uniques.tolist())
    labels = [*map(str if uniques.dtype.kind in "iu" else level_label, distinct)]
    order: Sequence[int] = range(len(labels))
    if values.dtype == object:  # may mix numbers with text
        keys = [
            (0, v) if isinstance(v, int | float | Decimal | np.number) else (1, s)
            for v, s in zip(distinct, labels, strict=True)
        ]
        order = sorted(order, key=keys.__getitem__)
    levels = tuple(dict.fromkeys(labels[position] for position in order))
    return Factor(name, _positions(labels, levels)[codes], levels, len(levels))


def aligned(factor: Factor, known: Sequence[str]) -> Factor:
    """``factor`` recoded to the ``known`` levels, followed by any others that it has."""
    levels = tuple(dict.fromkeys((*known, *factor.levels)))
    codes = factor.codes if levels == factor.levels else _positions(factor.levels, levels)[factor.codes]
    return Factor(factor.name, codes, levels, len(known))


def crossed(factors: Sequence[Factor]) -> Factor:
    """The combinations of levels that occur, with the first factor varying slowest."""
    result = factors[0]
    for factor in factors[1:]:
        size = len(factor.levels)
        codes, cells = pd.factorize(result.codes * size + factor.codes, sort=True)
        levels = tuple(f"{result.levels[cell // size]}:{factor.levels[cell % size]}" for cell in cells.tolist())
        result = Factor(f"{result.name}:{factor.name}", codes, levels, len(levels))
        if len(set(levels)) < len(levels):
            raise BayesLMError(f"Two levels of {result.name} get the same label. Take ':' out of the levels' names.")
    return result


def reordered(factor: Factor, levels: Any, reference: Any) -> Factor:
    """``factor`` with its known levels in the order of ``levels``, then with ``reference`` moved first."""
    order = known = factor.levels[: factor.known]
    if levels is not None:
        listed = dict.fromkeys(map(level_label, levels if isinstance(levels, list) else [levels]))
        if left_out := [level for level in known if level not in listed]:
            raise BayesLMError(f"The levels of {factor.name} leave out '{shorten(left_out[0])}', which is in the data.")
        order = tuple(filter(set(known).__contains__, listed))
    if reference is not None:
        order = tuple(dict.fromkeys((known[known_position(factor, reference)], *order)))
    return aligned(factor, order)


def known_position(factor: Factor, value: Any) -> int:
    """Where a level that the formula names stands among the training levels."""
    label, known = level_label(value), factor.levels[: factor.known]
    if label not in known:
        raise BayesLMError(f"{factor.name} has no level '{shorten(label)}'. {suggest(label, known)}")
    return known.index(label)


def _positions(labels: Sequence[str], levels: Sequence[str]) -> np.ndarray:
    position = {level: code for code, level in enumerate(levels)}
    return np.array([position[label] for label in labels], dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Labels:
    """A categorical column inside an expression, where it can be compared with its levels."""

    factor: Factor
    ordered: bool

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.factor.levels, dtype=object)[self.factor.codes]

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Labels | np.ndarray):
            return np.asarray(self) == np.asarray(other)
        return self.factor.codes == known_position(self.factor, other)

    def _rank(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if not self.ordered or len(self.factor.levels) > self.factor.known:
            raise TypeError(f"the levels of {self.factor.name} are not all in a declared order")
        return compare(self.factor.codes, known_position(self.factor, other))

    def __lt__(self, other: Any) -> Any:
        return self._rank(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._rank(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._rank(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._rank(operator.ge, other)
