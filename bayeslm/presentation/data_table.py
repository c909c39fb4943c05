"""The columns that a model uses, in a few words each."""

import numpy as np

from bayeslm.expressions import names_in, shorten
from bayeslm.factory.spec import Spec
from bayeslm.formula.factors import level_label, observed
from bayeslm.formula.values import as_kind, kind_of
from bayeslm.intervals import to_width
from bayeslm.priors.scale import moments

LISTED_LEVELS = 8


def data_columns(spec: Spec) -> dict[str, list]:
    """Each column's values over the rows used, and the number that it lacks in all the rows."""
    names = list(spec.frame.table.columns)
    return {
        "column": names,
        "values in the rows used": [_values(spec, name) for name in names],
        "missing": [int(spec.frame.source[name].isna().sum()) for name in names],
    }


def _values(spec: Spec, name: str) -> str:
    frame = spec.frame
    present = frame.table[name].notna().to_numpy()
    column, weights = frame.table[name][present], frame.weights[present]
    kind = kind_of(column)
    if name == spec.weights:
        return f"frequency weights, from {weights.min():,.0f} to {weights.max():,.0f}"
    if kind in ("date", "duration"):
        values = as_kind(column, kind)
        return f"from {level_label(values.min())} to {level_label(values.max())}"
    if kind == "number" and name not in _categorical(spec) and column.nunique() > 2:
        numbers = column.to_numpy(float)
        mean, sd = (to_width(float(figure), np.ptp(numbers) / 3) for figure in moments(numbers, weights))
        return f"mean {mean}, sd {sd}, from {numbers.min():.6g} to {numbers.max():.6g}"
    factor = observed(name, column)
    counts = np.bincount(factor.codes, weights)
    if len(counts) > LISTED_LEVELS:
        sizes = " to ".join(f"{size:,.0f}" for size in dict.fromkeys([counts.min(), counts.max()]))
        return f"{len(counts):,} levels, with {sizes} rows each"
    return ", ".join(f"{shorten(level, 40)} ({count:,.0f})" for level, count in zip(factor.levels, counts, strict=True))


def _categorical(spec: Spec) -> set[str]:
    """The columns that the formula reads as labels, even if they hold numbers."""
    formula = spec.formula
    labels = [text for group in formula.groups for text in group.factors]
    for special in formula.specials:
        labels += special.arguments if special.name in ("strata", "cluster") else special.given
    return {*spec.frame.factors_in(formula.fixed), *(name for text in labels for name in names_in(text))}
