"""What the model predicts as one predictor changes and the others are held still."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from bayeslm.expressions import names_in
from bayeslm.factory.spec import Spec
from bayeslm.figures import (
    GREY,
    MOST_CURVES,
    Figure,
    color,
    draw_band,
    draw_levels,
    draw_rug,
    entitle,
    legend,
    panels,
    plain,
    ratio_axis,
)
from bayeslm.formula import Special, display
from bayeslm.intervals import interval_name
from bayeslm.presentation.plots.canvas import chosen, limited
from bayeslm.presentation.plots.typical import curve_values, held_note, levels_of, predictors, typical_rows, value_label
from bayeslm.presentation.replicates import shown_rows
from bayeslm.terms.smooths import SMOOTHS

POINTS = 100
# Families whose prediction is not on the scale of the response as it was observed.
MEANS = {"multinomial": "Probability", "cox": "Relative hazard", "hinge": "Score", "huberized_hinge": "Score"}
NOT_ON_THE_CURVE = (*MEANS, "bernoulli", "binomial")


def smooth_columns(smooth: Special) -> list[str]:
    return [name for text in (*smooth.arguments, smooth.options.get("by", "None")) for name in names_in(text)]


def views(spec: Spec) -> list[tuple[str, str | None]]:
    """Pairs of a predictor and a `by` that show each predictor once, with a partner that it interacts with."""
    pairs = [[name for text in product for name in names_in(text)] for product in spec.formula.fixed.products]
    pairs += [smooth_columns(special) for special in spec.formula.specials if special.name in SMOOTHS]
    levels = {name: levels_of(spec, name) for name in predictors(spec)}
    sizes = {name: np.inf if values is None else len(values) for name, values in levels.items()}
    found, left = [], list(sizes)
    while left:
        first = left.pop(0)
        partners = [name for pair in pairs if first in pair for name in pair if name in left]
        along, *by = sorted([first, *partners[:1]], key=lambda name: -sizes[name])
        if by and MOST_CURVES < sizes[by[0]] < np.inf:
            along, by = first, []
        found.append((along, by[0] if by else None))
        left = [name for name in left if name not in (along, *by)]
    return found


def effect(fit: Any, predictor: str | None = None, by: str | None = None, prob: float = 0.95) -> Figure:
    """The expected response along a predictor, with a curve for each level of `by`."""
    spec, known = fit.spec, predictors(fit.spec)
    name = chosen(predictor, known, "predictor")[0]
    varied = {} if by is None else {by: curve_values(spec, *chosen(by, [n for n in known if n != name], "predictor"))}
    levels, column = levels_of(spec, name), spec.frame.values_of(name)
    x = _grid(column) if levels is None else levels
    rows = typical_rows(spec, varied | {name: x})
    table = fit.predict(rows, groups="zero", prob=prob)
    outcomes, more = limited(list(spec.likelihood.outcomes), None)
    steps = [slice(first, first + len(x)) for first in range(0, len(rows), len(x))]
    curves = {o: [(table.xs(o, axis=1, level=1) if o else table).iloc[step] for step in steps] for o in outcomes}
    labels = [] if by is None else [value_label(value) for value in varied[by].tolist()]
    if by is None and spec.family.name == "quantile" and len(outcomes) > 1:  # quantiles of one response share a panel
        curves, labels = {"": [curve for (curve,) in curves.values()]}, outcomes
    figure, grid = panels(len(curves))
    for position, (axes, (outcome, parts)) in enumerate(zip(grid, curves.items(), strict=True)):
        if levels is None:
            handles = [draw_band(axes, x.to_numpy(), part, color(number)) for number, part in enumerate(parts)]
            _draw_data(axes, fit, column, position, alone=len(known) == 1 + len(varied))
        else:
            handles = draw_levels(axes, [value_label(level) for level in levels.tolist()], parts)
        axes.set(xlabel=plain(name), ylabel=plain(mean_label(spec), 40 if len(curves) == 1 else 24))
        entitle(axes, outcome)
        if spec.family.name == "cox":
            ratio_axis(axes, "y")
    if labels:
        legend(figure, list(zip(handles, labels, strict=True)), by)
    figure.caption = f"What the model predicts by {name}, with {interval_name(prob)}s."
    figure.caption += held_note(spec, rows, [name, *varied]) + more
    figure.caption += " Hazards are relative to a row at the predictors' means." * (spec.family.name == "cox")
    return figure


def _grid(values: pd.Series) -> pd.Series:
    """Even steps over numbers, dates or durations."""
    low, high = values.min(), values.max()
    return pd.Series([*(low + (high - low) * share for share in np.linspace(0, 1, POINTS)[:-1]), high])


def mean_label(spec: Spec) -> str:
    """What `predict` gives, in a few words."""
    response = spec.formula.response
    if spec.family.name in ("bernoulli", "binomial"):
        return f"Probability of {display(response.arguments[0])}"
    return MEANS.get(spec.family.name, "Response" if response.function else display(response.text))


def _draw_data(axes: Axes, fit: Any, column: pd.Series, outcome: int, alone: bool) -> None:
    """The observations where they are comparable with the curve, and otherwise only where they lie along x."""
    spec, rows = fit.spec, shown_rows(fit)
    x = column.to_numpy()[rows]
    observed = spec.likelihood.observed
    if alone and observed is not None and not spec.formula.offsets and spec.family.name not in NOT_ON_THE_CURVE:
        y = observed[outcome % len(observed), rows]
        axes.plot(x, y, ".", color=GREY, markersize=5, alpha=0.8, mew=0, zorder=0, rasterized=len(rows) > 500)
    else:
        draw_rug(axes, x)
    if x.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
