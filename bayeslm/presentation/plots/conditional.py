"""What the model predicts as one predictor changes and the others are held still."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in, quote_name, shorten
from bayeslm.factory.spec import Spec
from bayeslm.figures import GREY, Figure, color, draw_band, entitle, legend, panels, plain
from bayeslm.formula import Special
from bayeslm.formula.factors import level_label
from bayeslm.formula.values import as_kind, kind_of
from bayeslm.intervals import Table, interval_name
from bayeslm.presentation.plots.canvas import chosen, limited
from bayeslm.presentation.replicates import shown_rows
from bayeslm.terms.smooths import SMOOTHS

POINTS, MOST_CURVES = 100, 8
# Families whose prediction is not on the scale of the response as it was observed.
MEANS = {"multinomial": "Probability", "cox": "Relative hazard", "hinge": "Score", "huberized_hinge": "Score"}
NOT_ON_THE_CURVE = (*MEANS, "bernoulli", "binomial")


def predictors(spec: Spec) -> list[str]:
    """The columns of the fixed effects and the smooths."""
    names = [*spec.formula.fixed.variables]
    for smooth in (special for special in spec.formula.specials if special.name in SMOOTHS):
        names += smooth_columns(smooth)
    return list(dict.fromkeys(names))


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


def levels_of(spec: Spec, name: str) -> pd.Series | None:
    """The values of a column that the model treats as categories, or that has only two. Otherwise None."""
    frame, column = spec.frame, spec.frame.table[name]
    terms = [spec.formula.fixed, *(group.terms for group in spec.formula.groups)]
    orders = [order for part in terms if (order := frame.factors_in(part).get(name))]
    if not orders and frame.is_numeric(quote_name(name)) and column.nunique() > 2:
        return None
    distinct = column.drop_duplicates()
    by_label = {level_label(value): position for position, value in enumerate(distinct.tolist())}
    labels = map(level_label, orders[0]) if orders else frame.factor(quote_name(name)).levels
    return distinct.iloc[[by_label[label] for label in labels if label in by_label]]


def quantile_values(spec: Spec, name: str, shares: list[float]) -> pd.Series:
    """Values that occur in a numeric column, at these quantiles."""
    values = spec.frame.numeric(quote_name(name))
    found = np.quantile(values, shares, weights=spec.frame.weights, method="inverted_cdf")
    return spec.frame.table[name].iloc[[np.argmax(values == value) for value in np.unique(found)]]


def typical_rows(spec: Spec, varied: dict[str, pd.Series]) -> pd.DataFrame:
    """Every combination of the varied values, the last fastest. Other columns are at their median or commonest value."""
    frame = spec.frame
    rows = pd.DataFrame(index=[0])
    for name in frame.table.columns.difference(list(varied)):
        if levels_of(spec, name) is None:
            rows[name] = quantile_values(spec, name, [0.5]).array
        else:
            codes = pd.factorize(frame.table[name])[0]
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
    offsets = [name for offset in spec.formula.offsets for name in names_in(offset)]
    others = [name for name in dict.fromkeys([*predictors(spec), *offsets]) if name not in varied]
    held = [f"{name} = {shorten(value_label(rows[name].iloc[0]), 30)}" for name in others[:12]]
    held += ["the rest at their medians or commonest levels"] * (len(others) > 12)
    held += ["group effects at zero"] * bool(spec.formula.groups)
    return f" Held fixed: {', '.join(held)}." * bool(held)


def effect(fit: Any, predictor: str | None = None, by: str | None = None, prob: float = 0.95) -> Figure:
    """The expected response along a predictor, with a curve for each level of `by`."""
    spec, known = fit.spec, predictors(fit.spec)
    name = chosen(predictor, known, "predictor")[0]
    varied = {} if by is None else {by: curve_values(spec, *chosen(by, [n for n in known if n != name], "predictor"))}
    levels, column = levels_of(spec, name), spec.frame.table[name]
    x = _grid(column) if levels is None else levels
    rows = typical_rows(spec, varied | {name: x})
    table = fit.predict(rows, groups="zero", prob=prob)
    outcomes, more = limited(list(spec.likelihood.outcomes), None)
    figure, grid = panels(len(outcomes))
    curves = len(rows) // len(x)
    for position, (axes, outcome) in enumerate(zip(grid, outcomes, strict=True)):
        part = table.xs(outcome, axis=1, level=1) if outcome else table
        parts = [part.iloc[curve * len(x) : (curve + 1) * len(x)] for curve in range(curves)]
        if levels is None:
            handles = [draw_band(axes, x.to_numpy(), rows, color(curve)) for curve, rows in enumerate(parts)]
            _draw_data(axes, fit, name, column, position, alone=len(known) == 1 + len(varied))
        else:
            handles = draw_levels(axes, [value_label(level) for level in levels.tolist()], parts)
        axes.set(xlabel=plain(name), ylabel=plain(mean_label(spec), 40 if len(outcomes) == 1 else 24))
        entitle(axes, outcome)
    if by is not None:
        legend(figure, list(zip(handles, map(value_label, varied[by].tolist()), strict=True)), by)
    figure.caption = f"What the model predicts by {name}, with {interval_name(prob)}s."
    figure.caption += held_note(spec, rows, [name, *varied]) + more
    return figure


def _grid(column: pd.Series) -> pd.Series:
    """Even steps over a column of numbers, dates or durations."""
    values = as_kind(column, kind_of(column))
    steps = pd.Series(values.min() + (values.max() - values.min()) * share for share in np.linspace(0, 1, POINTS))
    return steps.clip(values.min(), values.max())


def mean_label(spec: Spec) -> str:
    """What `predict` gives, in a few words."""
    response = spec.formula.response
    if spec.family.name in ("bernoulli", "binomial"):
        return f"Probability of {response.arguments[0]}"
    return MEANS.get(spec.family.name, "Response" if response.function else response.text)


def draw_levels(axes: Axes, labels: list[str], tables: list[Table], joined: bool = False) -> list[Any]:
    """Each table's estimates and intervals over the same levels, side by side. Returns an artist for each table."""
    handles, positions = [], np.arange(len(labels))
    for number, table in enumerate(tables):
        x = positions + (number - (len(tables) - 1) / 2) * min(0.1, 0.6 / len(tables))
        axes.vlines(x, table["lower"], table["upper"], color=color(number), linewidth=1.8, alpha=0.75)
        handles += axes.plot(x, table["mean"].to_numpy(), "o-" if joined else "o", color=color(number), ms=5, lw=1)
    step = 1 + len(labels) // 30
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 60 / axes.get_gridspec().ncols else {}
    axes.set_xticks(positions[::step], [plain(label, 24) for label in labels[::step]], **slant)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    return handles


def _draw_data(axes: Axes, fit: Any, name: str, column: pd.Series, outcome: int, alone: bool) -> None:
    """The observations where they are comparable with the curve, and otherwise only where they lie along x."""
    spec, rows = fit.spec, shown_rows(fit)
    x = as_kind(column, kind_of(column)).to_numpy()[rows]
    observed = spec.likelihood.observed
    if alone and observed is not None and not spec.formula.offsets and spec.family.name not in NOT_ON_THE_CURVE:
        y = observed[outcome % len(observed), rows]
        axes.plot(x, y, ".", color=GREY, markersize=4, alpha=0.6, mew=0, zorder=0, rasterized=len(rows) > 500)
    else:
        x = np.unique(x)
        axes.plot(x, np.full(len(x), 0.015), "|", color=GREY, ms=6, alpha=0.5, transform=axes.get_xaxis_transform())
    if x.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
