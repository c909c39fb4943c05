"""Marginal means, their contrasts, and how a contrast moves as dropouts are shifted."""

from typing import Any

import pandas as pd

from bayeslm.figures import (
    GREY,
    MOST_CURVES,
    Figure,
    color,
    draw_band,
    draw_intervals,
    draw_levels,
    entitle,
    legend,
    panels,
    plain,
)
from bayeslm.intervals import Table, interval_name
from bayeslm.presentation.plots.canvas import MOST_LABELS, limited
from bayeslm.presentation.plots.conditional import mean_label
from bayeslm.presentation.questions import Answer


def means(fit: Any, factor: str, by: Any = None, **options: Any) -> Figure:
    """`fit.means`: a line for each level of the factor, along `by`."""
    return _draw_comparison(fit, fit.means(factor, by, **options), options, differences=False)


def contrast(fit: Any, factor: str, by: Any = None, **options: Any) -> Figure:
    """`fit.contrast`: a line for each difference from the reference level, along `by`."""
    return _draw_comparison(fit, fit.contrast(factor, by, **options), options, differences=True)


def draw_answer(fit: Any, answer: Answer) -> Figure:
    if answer.kind == "tipping_points":
        return _draw_tipping_point(answer.table)
    return _draw_comparison(fit, answer.table, answer.arguments, differences=answer.kind == "contrasts")


def _draw_comparison(fit: Any, table: Table, options: dict[str, Any], differences: bool) -> Figure:
    label = "eta" if options.get("scale") == "linear" else mean_label(fit.spec)
    label = plain(f"Difference: {label}".removesuffix(": Response") if differences else label, 40)
    names = table.index.names
    has_outcomes = len(fit.spec.likelihood.outcomes) > 1 and names[0] == "outcome"
    parts = _split(table, 0) if has_outcomes else {"": table}
    outcomes, more = limited(list(parts), None)
    index = parts[outcomes[0]].index
    as_lines = index.nlevels == 2 and len(index.unique(1)) <= MOST_CURVES
    figure, grid = panels(len(outcomes), height=None if as_lines else 0.6 + 0.26 * min(len(index), MOST_LABELS))
    for axes, outcome in zip(grid, outcomes, strict=True):
        entitle(axes, outcome)
        if not as_lines:
            draw_intervals(axes, parts[outcome], 0.0 if differences else None, labelled=len(index) <= MOST_LABELS)
            axes.set(xlabel=label, ylabel=plain(", ".join(index.names)) if len(index) > 3 else "")
            continue
        lines = _split(parts[outcome], 1)
        handles = draw_levels(axes, list(index.unique(0)), list(lines.values()), joined=True)
        axes.set(xlabel=plain(index.names[0]), ylabel=label)
        if differences:
            axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    if as_lines:
        legend(figure, list(zip(handles, lines, strict=True)), names[-1])
    what = "Differences of marginal means" if differences else "Marginal means"
    figure.caption = f"{what}, with {interval_name(table.attrs['prob'], table.attrs['interval'])}s.{more}"
    return figure


def _split(table: pd.DataFrame, level: int) -> dict[str, pd.DataFrame]:
    return {label: table.xs(label, level=level) for label in table.index.unique(level)}


def _draw_tipping_point(table: Table) -> Figure:
    """The contrast against the last arm's shift, with a panel for each contrast and shift of the other arms."""
    shifts = table.index.to_frame(index=False, name=range(table.index.nlevels))
    together = shifts.iloc[:, 1:].nunique(axis=1).max() == 1
    along = len(shifts.columns) - 1 if together else shifts.iloc[:, 1:].nunique().idxmax()
    titles = shifts[0].astype(str)
    for level in [] if together else shifts.columns[1:].drop(along):
        titles += f", {table.index.names[level]} " + shifts[level].map("{:g}".format)
    shown, more = limited(titles.unique().tolist(), None)
    figure, grid = panels(len(shown), sharey=True)
    for axes, title in zip(grid, shown, strict=True):
        x = shifts.loc[titles == title, along].sort_values()
        draw_band(axes, x.to_numpy(), table.iloc[x.index], color(0))
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        axes.set(xlabel=plain(table.index.names[along]), ylabel="Contrast")
        entitle(axes, title)
    figure.caption = (
        "The contrast as the responses after dropout are shifted from what missing at random implies, "
        f"with {interval_name(table.attrs['prob'])}s.{more}"
    )
    return figure
