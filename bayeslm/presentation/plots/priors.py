"""What the priors contribute."""

from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.lines import Line2D

from bayeslm.figures import BLUE, GREY, INK, ORANGE, Figure, entitle, legend, panels, plain
from bayeslm.intervals import Table
from bayeslm.presentation.plots.canvas import MOST_LABELS, Names, chosen, limited, varying


def prior(fit: Any, parameters: Names = None) -> Figure:
    """Each parameter's prior under its posterior, over the range where the posterior lies."""
    contraction = fit.contraction()["contraction"]
    names = chosen(parameters, varying(fit), "varying parameter")
    shown, more = limited(contraction[names].sort_values().index.tolist(), parameters, "that contracted least")
    figure, grid = panels(len(shown), height=1.35 if len(shown) > 1 else None)
    for axes, name in zip(grid, [name for name in names if name in shown], strict=True):
        draws, before = fit.parameters[name], fit.prior_parameters.get(name)
        low, high = np.quantile(draws, [0.002, 0.998])
        x, density = _density(draws, low, high)
        axes.fill_between(x, density, color=BLUE, alpha=0.3, linewidth=0)
        axes.plot(x, density, color=BLUE, linewidth=1)
        if before is not None:
            reach = 1.5 * (high - low)
            window = max(low - reach, min(before.min(), low)), min(high + reach, max(before.max(), high))
            axes.plot(*_density(before, *window), color=ORANGE, linewidth=1.5)
        entitle(axes, name)
        remark = "improper prior" if before is None else f"{contraction[name]:z.2f}"
        axes.text(1, 1, remark, ha="right", va="top", fontsize=9, color=INK, transform=axes.transAxes)
        axes.set(yticks=[], ylim=(0, 1.15 * axes.get_ylim()[1]))
        axes.spines["left"].set_visible(False)
    legend(figure, [(Line2D([], [], color=ORANGE), "Prior"), (Line2D([], [], color=BLUE), "Posterior")])
    figure.caption = (
        "Priors and posteriors, near the posterior. The number is the contraction, 1 - posterior variance / prior "
        f"variance: near 1 the data decide, and near 0 the prior does.{more}"
    )
    return figure


def _density(draws: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """The density of all the draws, from those in a window, so that a far tail does not set the bandwidth."""
    inside = draws[(draws >= low) & (draws <= high)]
    share = len(inside) / len(draws)
    if len(np.unique(inside)) < 30:
        return np.array([low, high]), np.full(2, share / (high - low))
    x, density, _ = array_stats.kde(inside, bw="scott", bw_fct=1.2)
    return x, share * density


def sensitivity(fit: Any, quantities: Any = None) -> Figure:
    """Each quantity's sensitivity to the priors and to the likelihood."""
    return draw_sensitivity(fit.sensitivity(quantities))


def draw_sensitivity(table: Table) -> Figure:
    by_sensitivity = table["prior"].sort_values(ascending=False).index.tolist()
    names, more = limited(by_sensitivity, None, "most sensitive to the priors", MOST_LABELS)
    shown = table[table.index.isin(names)]
    figure, [axes] = panels(height=0.7 + 0.24 * len(shown))
    rows, threshold = np.arange(len(shown)), table.attrs["threshold"]
    axes.hlines(rows, shown["prior"], shown["likelihood"], color=GREY, linewidth=0.6)
    entries = [
        (axes.plot(shown[name], rows, marker, color=shade, markersize=5, clip_on=False)[0], name.capitalize())
        for name, marker, shade in (("prior", "D", ORANGE), ("likelihood", "o", BLUE))
    ]
    axes.axvline(threshold, color=GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(rows, [plain(name, 36) for name in shown.index])
    axes.set(xlabel="Power-scaling sensitivity", xlim=(0, None), ylim=(len(shown) - 0.4, -0.6))
    legend(figure, entries)
    figure.caption = (
        "How far each posterior moves when the priors, or the likelihood, are given a little more or less weight. "
        f"A prior matters where its mark is right of the line at {threshold:g}.{more}"
    )
    return figure
