"""Checks of the families that cannot simulate."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayeslm.figures import BLUE, GREY, INK, ORANGE, Figure, color, entitle, legend, panels
from bayeslm.presentation.plots.canvas import limited


def against_expected(parts: Mapping[str, pd.DataFrame], across: str, what: str, prob: float) -> Figure:
    """For groups of rows in order, `observed` over the `mean`, `lower` and `upper` that the fit expects."""
    titles, more = limited(list(parts), None)
    figure, grid = panels(len(titles))
    for axes, title in zip(grid, titles, strict=True):
        part, x = parts[title], np.arange(len(parts[title]))
        expected = axes.vlines(x, part["lower"], part["upper"], color=BLUE, alpha=0.3, linewidth=5)
        axes.plot(x, part["mean"], "_", color=BLUE, markersize=10)
        (observed,) = axes.plot(x, part["observed"], "o", color=INK, markersize=4)
        axes.set_xticks(x, ["lowest", *[""] * (len(x) - 2), "highest"] if len(x) > 1 else ["all rows"])
        axes.set(xlabel=across, ylabel=what, xlim=(-0.5, len(x) - 0.5))
        entitle(axes, title)
    legend(figure, [(observed, "Observed"), (expected, f"Expected, with its {100 * prob:g}% range")])
    figure.caption = more
    return figure


def residuals(rows: pd.DataFrame) -> Figure:
    figure, [axes] = panels()
    axes.axhline(0, color=GREY, linewidth=0.8)
    entries = []
    for label, shade, part in (("Rows", BLUE, rows[~rows["outlier"]]), ("Outliers", ORANGE, rows[rows["outlier"]])):
        style = {"color": shade, "markersize": 4, "alpha": 0.7, "markeredgewidth": 0, "rasterized": len(part) > 500}
        entries.append((axes.plot(part["fitted"], part["residual"], "o", **style)[0], label))
    axes.set(xlabel="Fitted value", ylabel="Residual")
    legend(figure, entries)
    figure.caption = "Residuals at the posterior mean. A curve or a funnel in them is something that the model misses."
    return figure


def scores_by_class(scores: np.ndarray, actual: np.ndarray, weights: np.ndarray, labels: Sequence[str]) -> Figure:
    figure, [axes] = panels()
    edges, entries = np.histogram_bin_edges(scores, 30), []
    for code, label in enumerate(labels):
        counts = np.histogram(scores, edges, weights=weights * (actual == code))[0]
        entries.append((axes.stairs(counts, edges, fill=True, color=color(code), alpha=0.45), label))
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(xlabel="Score", ylabel="Rows")
    legend(figure, entries, "Observed class")
    figure.caption = f"The posterior mean score of each row. Right of the line, a row is classed as {labels[1]}."
    return figure
