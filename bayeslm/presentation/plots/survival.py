"""Survival curves."""

from typing import Any

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.figures import MOST_CURVES, Figure, color, draw_band, legend, panels, plain
from bayeslm.intervals import interval_name
from bayeslm.presentation.plots.canvas import chosen, limited
from bayeslm.presentation.plots.typical import (
    curve_values,
    held_note,
    levels_of,
    predictors,
    strata_columns,
    typical_rows,
    value_label,
)
from bayeslm.tables import read_table


def survival(fit: Any, by: str | None = None, data: Any = None, prob: float = 0.95) -> Figure:
    """A curve for each level of `by`, or each row of `data`, or else each stratum at the predictors' means."""
    spec, more, title = fit.spec, "", by
    if by is not None and data is not None:
        raise BayesLMError("Give either by, for a curve at each of a column's levels, or data, for one at each row.")
    if by is not None:
        values = curve_values(spec, chosen(by, [*predictors(spec), *strata_columns(spec)], "predictor")[0])
        rows = typical_rows(spec, {by: values})
        table, labels = fit.survival(rows, prob=prob, groups="zero"), [value_label(v) for v in values.tolist()]
        curves, where = [curve for _, curve in table.groupby("row")], held_note(spec, rows, [by])
    elif data is not None:
        rows = read_table(data)
        if len(rows) > MOST_CURVES:
            raise BayesLMError(f"One plot takes {MOST_CURVES} curves, but the data have {len(rows):,} rows.")
        table, labels = fit.survival(rows.reset_index(drop=True), prob=prob), list(map(str, rows.index))
        curves, where = [curve for _, curve in table.groupby("row")], ""
    else:
        table = fit.survival(prob=prob)
        strata = dict(list(table.groupby("stratum", sort=False))) if "stratum" in table else {"": table}
        labels, more = limited(list(strata), None)
        title = ", ".join(strata_columns(spec))
        curves, where = [strata[label] for label in labels], " The predictors are at their means."

    figure, [axes] = panels(height=3.0)
    start, handles = min(table["time"].min(), 0), []
    for position, curve in enumerate(curves):
        steps = curve.iloc[[0, *range(len(curve))]][["time", "mean", "lower", "upper"]].copy()
        steps.iloc[0] = [start, 1, 1, 1]
        handles.append(draw_band(axes, steps["time"].to_numpy(), steps, color(position), step=True))
    axes.set(xlabel=plain(spec.formula.response.arguments[-2]), ylabel="Survival", ylim=(0, 1.02), xlim=(start, None))
    if any(labels):
        legend(figure, list(zip(handles, labels, strict=True)), title)
    figure.caption = f"The probability of outlasting each time, with pointwise {interval_name(prob)}s.{where}{more}"
    return figure


def first_split(spec: Spec) -> str | None:
    """The first predictor that has few enough levels for a curve each."""
    levels = {name: levels_of(spec, name) for name in predictors(spec)}
    return next((name for name, values in levels.items() if values is None or len(values) <= MOST_CURVES), None)
