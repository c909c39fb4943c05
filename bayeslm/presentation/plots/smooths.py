"""Each smooth term alone."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayeslm.figures import INK, MOST_CURVES, Figure, color, draw_band, draw_rug, entitle, legend, panels, plain
from bayeslm.intervals import Table, interval_name
from bayeslm.presentation.plots.canvas import chosen, limited
from bayeslm.presentation.replicates import shown_rows
from bayeslm.terms.smooths.base import Layout, Smooth


def layouts(fit: Any) -> dict[str, Layout]:
    return {term.site.prefix + term.layout.name: term.layout for term in fit.spec.terms if isinstance(term, Smooth)}


def smooth(fit: Any, name: str | None = None, prob: float = 0.95) -> Figure:
    """A curve in its band, or for two inputs a surface. By default, the model's first smooth."""
    name = chosen(None, layouts(fit), "smooth")[0] if name is None else name
    table = fit.smooth(name, prob=prob)
    layout, inputs, by = layouts(fit)[table.attrs["name"]], table.attrs["inputs"], table.attrs["by"]
    parts = {"": table} if by is None else {level: table[table[by] == level] for level in layout.labels}
    points = layout.points.take(shown_rows(fit))
    shared = len(inputs) == 1 and len(parts) <= MOST_CURVES
    levels, more = limited(list(parts), None)
    figure, grid = panels(1 if shared else len(levels), height=None if len(inputs) == 1 else 2.8)
    handles = []
    for code, level in enumerate(levels):
        axes, part, x = grid[0 if shared else code], parts[level], points.x[points.level == code]
        if len(inputs) == 1:
            handles.append(draw_band(axes, part[inputs[0]].to_numpy(), part, color(code)))
            draw_rug(axes, x[:, 0])
        else:
            surface = _draw_surface(axes, part, inputs, x, reach=table["mean"].abs().max())
        axes.set(xlabel=plain(inputs[0]), ylabel=plain(inputs[1] if len(inputs) > 1 else table.attrs["name"]))
        entitle(axes, "" if shared else level)
    if shared and by is not None:
        legend(figure, list(zip(handles, levels, strict=True)), by)
    if len(inputs) > 1:
        figure.colorbar(surface, ax=grid, label=plain(table.attrs["name"]))
    shown = f"with its pointwise {interval_name(prob)}" if len(inputs) == 1 else "as its posterior mean"
    figure.caption = (
        f"{table.attrs['name']} alone, on the scale of eta, {shown}. "
        f"It has {table.attrs['edf']:.1f} effective degrees of freedom. Marks show where the data lie.{more}"
    )
    return figure


def _draw_surface(axes: Axes, part: Table, inputs: list[str], x: np.ndarray, reach: float) -> Any:
    mean = part.pivot(index=inputs[1], columns=inputs[0], values="mean")
    steps = MaxNLocator(14, symmetric=True).tick_values(-reach, reach)
    surface = axes.contourf(mean.columns, mean.index, mean, levels=steps, cmap="RdBu_r")
    axes.plot(*x.T, ".", color=INK, markersize=2, alpha=0.4, markeredgewidth=0, rasterized=True)
    return surface
