"""Which rows of a table a model can use, and how often each counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.formula import values


class Usable(NamedTuple):
    """A copy of the columns in use, the positions and weights of the usable rows, and the gaps in each column."""

    source: pd.DataFrame
    kept: np.ndarray
    weights: np.ndarray
    missing: dict[str, int]


def usable_rows(
    table: pd.DataFrame, needed: Sequence[str], weights: str | None, any_of: Sequence[Sequence[str]]
) -> Usable:
    """The rows that have every needed column, a positive weight, and all of one set in ``any_of``."""
    used = list(dict.fromkeys([*(name for names in any_of for name in names), *needed]))
    columns = {name: find_column(table, name) for name in used}
    absent = {name: values.is_missing(column) for name, column in columns.items()}
    missing = {name: int(gaps.sum()) for name, gaps in absent.items() if gaps.any()}
    keep = np.ones(len(table), dtype=bool)
    for name in needed:
        keep &= ~absent[name]
    if any_of:
        keep &= ~np.all([np.any([absent[name] for name in names], axis=0) for names in any_of], axis=0)
    kept = np.flatnonzero(keep)
    counts = np.ones(len(kept))
    if weights is not None and len(kept):
        counts = _frequencies(columns[weights][keep])
        kept, counts = kept[counts > 0], counts[counts > 0]
    if not len(kept):
        causes = [f"'{name}' is missing in {count:,}" for name, count in missing.items()]
        causes += ["the weights are 0"] * bool(keep.any())
        raise BayesLMError(f"The data have no usable rows out of {len(table):,}. {'; '.join(causes)}".strip())
    # Column by column, since a frame's own copy would copy again to merge its blocks.
    copies = {name: column.copy() for name, column in columns.items()}
    source = pd.DataFrame(copies, index=table.index, copy=False)
    source.columns = pd.Index(used, dtype=object)
    return Usable(source, kept, counts, missing)


def row_name(index: pd.Index, position: int | np.integer) -> str:
    return f"the row with index {shorten(index[int(position)])}"


def find_column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table.columns:
        hint = " The constant is np.pi." if name == "pi" else ""
        raise BayesLMError(f"The data have no column '{shorten(name)}'.{hint} {suggest(name, table.columns)}")
    column = table[name]
    if isinstance(column, pd.DataFrame):
        raise BayesLMError(f"The data have {column.shape[1]} columns named '{name}'. Rename all but one.")
    return column


def _frequencies(column: pd.Series) -> np.ndarray:
    if values.kind_of(column) not in ("number", "bool"):
        raise BayesLMError(f"The weights in column '{column.name}' must be numbers.")
    counts = values.as_numbers(values.as_kind(column, "number"))
    for position in np.flatnonzero(~np.isfinite(counts) | (counts < 0) | (counts != np.rint(counts)))[:1]:
        raise BayesLMError(
            f"Weights count repeated rows, so they are whole numbers of 0 or more, "
            f"but '{column.name}' is {counts[position]} in {row_name(column.index, position)}."
        )
    if counts.max() > limits.MAX_TOTAL_WEIGHT or counts.sum() > limits.MAX_TOTAL_WEIGHT:
        raise BayesLMError(f"The weights in '{column.name}' add up past the limit of {limits.MAX_TOTAL_WEIGHT:,}.")
    return counts
