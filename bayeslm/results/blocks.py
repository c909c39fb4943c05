"""Work on many rows in every draw: a block of rows bounds the memory, and a tile of a block stays in cache."""

from collections.abc import Callable, Collection, Iterable

import numpy as np
import pandas as pd

from bayeslm.families.covariance.layout import distinct_rows
from bayeslm.numerics.threads import map_threads, use_cores
from bayeslm.priors.parameters import Values

TILE_ELEMENTS = 2**16


def spans(rows: int, width: int, elements: int) -> list[slice]:
    """Consecutive runs of rows that hold about `elements` numbers each, at `width` numbers a row."""
    step = max(elements // width, 1)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def tiles(array: np.ndarray) -> list[slice]:
    """Runs of the rows of (..., rows, draws)."""
    return spans(array.shape[-2], array[..., :1, :].size, TILE_ELEMENTS)


def map_blocks[Block, Result](function: Callable[[Block], Result], blocks: Iterable[Block]) -> list[Result]:
    """`map` on all cores. The first block runs alone, since it fills the frame's caches."""
    first, *rest = blocks
    with use_cores():
        return [function(first), *map_threads(function, rest)]


def take_draws(values: Values, chosen: slice | np.ndarray) -> Values:
    return {key: draws[chosen] for key, draws in values.items()}


def first_of_each(table: pd.DataFrame, names: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each combination of the named columns, and every row's position among those."""
    columns = [np.zeros(len(table), int)]
    for name, column in table.items():
        if name in names:
            if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
                column = column.map(repr)  # True equals 1 but is another level, and a list has no hash
            columns.append(pd.factorize(column, use_na_sentinel=False)[0])
    places, firsts = distinct_rows(*columns)
    return firsts, places
