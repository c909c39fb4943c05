"""What the plots share: choosing what to draw, and letting ArviZ draw it on a figure of ours."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.results.estimates import Estimates

type Names = str | Sequence[str] | None

# By default a figure has at most this many panels, or labelled rows.
PANELS, MOST_LABELS = 8, 40
MOST_NAMED = 100


def chosen(given: Names, known: Collection[str], what: str) -> list[str]:
    """The names that were asked for, or else all that are known."""
    if not known:
        raise BayesLMError(f"The model has no {what}s to plot.")
    if given is None:
        return list(known)
    names = list(given) if isinstance(given, list | tuple) and given else [given]
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise BayesLMError(f"The model has no {what} '{shorten(name)}'. {suggest(name, known)}")
    return list(dict.fromkeys(map(str, names)))


def varying(fit: Estimates) -> list[str]:
    return [name for name, draws in fit.parameters.items() if np.ptp(draws) > 0]


def limited(
    names: list[str], given: Names, which: str = "that come first", most: int = PANELS
) -> tuple[list[str], str]:
    """As many names as make a readable figure, and a sentence for the caption if some are left out."""
    if given is not None and len(names) > MOST_NAMED:
        raise BayesLMError(f"One figure takes at most {MOST_NAMED} names, not {len(names)}. Name fewer.")
    if given is not None or len(names) <= most:
        return names, ""
    return names[:most], f" Of {len(names)}, the {most} {which} are shown."


def draw_with_arviz(
    plot: Callable[..., Any], groups: dict[str, xr.Dataset], grid: Sequence[Axes], layout: dict, **options: Any
) -> None:
    """Draw each variable of the first group on its panel. Left alone, ArviZ would open a figure through pyplot."""
    data = layout.pop("data", next(iter(groups.values())))
    targets = xr.Dataset({name: np.array(axes, dtype=object) for name, axes in zip(data, grid, strict=True)})
    canvas = xr.DataTree.from_dict({"/": xr.Dataset({"figure": np.array(grid[0].figure, object)}), "plot": targets})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")  # about its own use of xarray
        collection = PlotCollection(data, canvas, backend="matplotlib", **layout)
        plot(xr.DataTree.from_dict(groups), plot_collection=collection, **options)
