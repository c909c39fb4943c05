"""Figures that leave pyplot and matplotlib's settings alone. Import this module only where a plot is drawn."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import figure as mpl_figure
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bayeslm.expressions import shorten

WIDTH = 6.6  # inches: the text of a page
# Okabe and Ito's palette, which survives colour blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31")
MOST_CURVES = len(COLORS)
BLUE, ORANGE, INK, GREY = COLORS[0], COLORS[1], "#1c2530", "#8a94a0"


class Figure(mpl_figure.Figure):
    """A matplotlib figure that pyplot does not hold on to. It shows itself in a notebook.

    `caption` says in words what it shows.
    """

    caption = ""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open it in a window."""
        from matplotlib import pyplot

        pyplot.figure(FigureClass=lambda **_: self)
        pyplot.show()
        pyplot.close(self)


def plain(label: object, width: int = 48) -> str:
    """A user's label, which matplotlib will not read as mathematics."""
    return shorten(label, width).replace("$", r"\$")


def panels(count: int = 1, columns: int = 2, height: float | None = None, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each `height` inches high. The `options` are those of `Figure.subplots`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, 0.4 + rows * (height or (2.6 if count == 1 else 2.1))), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.07, w_pad=0.08)
    grid = figure.subplots(rows, columns, squeeze=False, **options).ravel().tolist()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.locator_params(nbins=6 if columns == 1 else 4)
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count]


def entitle(axes: Axes, title: object) -> None:
    axes.set_title(plain(title, max(round(70 / axes.get_gridspec().ncols), 24)), fontsize=10, loc="left")


def color(position: int) -> str:
    return COLORS[position % len(COLORS)]


def legend(figure: Figure, entries: Sequence[tuple[Any, object]], title: object = None) -> None:
    """A key above the panels, from pairs of an artist and its label."""
    handles, labels = [entry[0] for entry in entries], [plain(entry[1], 36) for entry in entries]
    columns = max(80 // (max(map(len, labels)) + 7), 1)
    options = {"frameon": False, "fontsize": 9, "title_fontsize": 9, "title": title and plain(title)}
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, **options)


def draw_intervals(
    axes: Axes, table: pd.DataFrame, reference: float | None = None, center: str = "mean", labelled: bool = True
) -> None:
    """Each row's estimate and interval, from the top down, labelled by the table's index."""
    rows = np.arange(len(table))
    crowded = not labelled
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=0.8)
    axes.hlines(rows, table["lower"], table["upper"], color=BLUE, linewidth=0.6 if crowded else 1.8, alpha=0.75)
    axes.plot(table[center], rows, "o", color=INK if crowded else BLUE, markersize=1 if crowded else 5)
    labels = [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in table.index]
    axes.set_yticks(*(([],) if crowded else (rows, [plain(label, 36) for label in labels])))
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def draw_band(axes: Axes, x: Any, table: pd.DataFrame, shade: str = BLUE, step: bool = False) -> Any:
    """The mean along x, within its interval. Returns the line."""
    bounds = table["lower"].to_numpy(), table["upper"].to_numpy()
    axes.fill_between(x, *bounds, color=shade, alpha=0.2, linewidth=0, step="post" if step else None)
    return axes.plot(x, table["mean"].to_numpy(), color=shade, drawstyle="steps-post" if step else "default")[0]


def draw_levels(axes: Axes, labels: list[str], tables: list[pd.DataFrame], joined: bool = False) -> list[Any]:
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


def draw_rug(axes: Axes, x: np.ndarray) -> None:
    """Mark where the data lie along the horizontal axis."""
    x = np.unique(x)
    style = {"color": GREY, "markersize": 6, "alpha": 0.5, "rasterized": len(x) > 500}
    axes.plot(x, np.full(len(x), 0.015), "|", transform=axes.get_xaxis_transform(), **style)


def ratio_axis(axes: Axes, name: str) -> None:
    """Make the "x" or "y" axis logarithmic, with plain numbers on it."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = (1, 2, 5) if decades < 3 else (1,)
    axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]) if decades < 0.8 else LogLocator(subs=steps, numticks=9))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
