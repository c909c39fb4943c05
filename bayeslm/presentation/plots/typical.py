"""The values that a plot of predictions varies, and the typical ones at which it holds the rest."""

from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in, quote_name, shorten
from bayeslm.factory.spec import Spec
from bayeslm.figures import (
    MOST_CURVES,
)
from bayeslm.formula.factors import level_label
from bayeslm.results.grid import grid_variables


def predictors(spec: Spec) -> list[str]:
    """The columns on which the population's mean depends, other than through an offset alone."""
    offsets = {name for text in spec.formula.offsets for name in names_in(text)} - {*spec.formula.fixed.variables}
    return [name for name in grid_variables(spec)[0] if name not in offsets]


def strata_columns(spec: Spec) -> list[str]:
    specials = [special for special in spec.formula.specials if special.name == "strata"]
    return [name for special in specials for argument in special.arguments for name in names_in(argument)]


def levels_of(spec: Spec, name: str) -> pd.Series | None:
    """The values of a column that the model treats as categories, or that has only two. Otherwise None."""
    frame = spec.frame
    if (levels := grid_variables(spec)[1].get(name)) is not None:
        return pd.Series(levels)
    if name not in strata_columns(spec) and frame.is_numeric(quote_name(name)) and frame.table[name].nunique() > 2:
        return None
    return frame.values_of(name).drop_duplicates().sort_values()


def quantile_values(spec: Spec, name: str, shares: list[float]) -> pd.Series:
    """Values that occur in a numeric column, at these quantiles."""
    values = spec.frame.numeric(quote_name(name))
    found = np.quantile(values, shares, weights=spec.frame.weights, method="inverted_cdf")
    return spec.frame.table[name].iloc[[np.argmax(values == value) for value in np.unique(found)]]


def typical_rows(spec: Spec, varied: dict[str, pd.Series]) -> pd.DataFrame:
    """Each combination of the varied values, the last fastest, with the rest at their medians or commonest values."""
    frame = spec.frame
    rows = frame.table.iloc[:1].drop(columns=list(varied))
    for name in {*grid_variables(spec)[0], *strata_columns(spec)} - varied.keys():
        if levels_of(spec, name) is None:
            rows[name] = quantile_values(spec, name, [0.5]).array
        else:
            codes = frame.factor(quote_name(name)).codes
            rows[name] = frame.table[name].iloc[[np.argmax(codes == np.bincount(codes, frame.weights).argmax())]].array
    for name, values in varied.items():
        rows = rows.merge(values.to_frame(name), how="cross")
    return rows


def curve_values(spec: Spec, by: str) -> pd.Series:
    """The values of a column that each get a curve."""
    values = levels_of(spec, by)
    if values is not None and len(values) > MOST_CURVES:
        raise BayesLMError(f"'{by}' has {len(values)} levels, but one plot takes {MOST_CURVES} curves. Leave out `by`.")
    return quantile_values(spec, by, [0.1, 0.5, 0.9]) if values is None else values


def value_label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else level_label(value)


def held_note(spec: Spec, rows: pd.DataFrame, varied: list[str]) -> str:
    """A sentence on what does not change along the curves."""
    others = [name for name in dict.fromkeys([*grid_variables(spec)[0], *strata_columns(spec)]) if name not in varied]
    held = [f"{name} = {shorten(value_label(rows[name].iloc[0]), 30)}" for name in others[:12]]
    held += ["the rest at their medians or commonest levels"] * (len(others) > 12)
    held += ["group effects at zero"] * bool(spec.formula.groups)
    return f" Held fixed: {', '.join(held)}." * bool(held)
