"""How the chains mixed."""

from collections.abc import Callable
from typing import Any

import arviz_plots
import xarray as xr

from bayeslm.errors import BayesLMError
from bayeslm.figures import Figure, color, entitle, panels
from bayeslm.presentation.plots.canvas import Names, chosen, draw_with_arviz, limited, varying
from bayeslm.results.estimates import Estimates


def trace(fit: Estimates, parameters: Names = None) -> Figure:
    """Each chain's draws in order."""
    visuals = {"trace": {"width": 0.5, "alpha": 0.7, "rasterized": True}, "ticklabels": False}
    caption = "The draws of each chain, in order. Chains that mix well overlap in one even band."
    return _by_chain(fit, parameters, arviz_plots.plot_trace, "Draw", caption, visuals)


def rank(fit: Estimates, parameters: Names = None) -> Figure:
    """How far each chain's ranks among all the draws are from uniform."""
    if fit.sample.chains == 1:
        raise BayesLMError("A rank plot compares chains, and this fit has one. Use plot('trace').")
    caption = (
        "For each chain, the distribution function of its ranks among all the draws, less the uniform one. "
        "Chains that agree stay near zero, and a small p, with points, marks where they do not."
    )
    visuals = {"ecdf_lines": {"width": 0.8}}
    return _by_chain(fit, parameters, arviz_plots.plot_rank, "Fractional rank", caption, visuals)


def _by_chain(
    fit: Estimates, parameters: Names, plot: Callable[..., Any], label: str, caption: str, visuals: dict[str, Any]
) -> Figure:
    names = chosen(parameters, varying(fit), "varying parameter")
    shown, more = limited(fit.summary().loc[names, "ess_bulk"].sort_values().index.tolist(), parameters, "slowest")
    draws = {name: fit.draws(name) for name in names if name in shown}
    groups = {
        "posterior": xr.Dataset({f"panel{position}": values for position, values in enumerate(draws.values())}),
        "sample_stats": fit.idata["sample_stats"].to_dataset(),
    }
    figure, grid = panels(len(draws), height=1.3, sharex=True)
    layout = {"aes": {"color": ["chain"], "overlay": ["chain"]}, "color": list(map(color, range(fit.sample.chains)))}
    visuals |= {"title": False, "xlabel": False}
    draw_with_arviz(plot, groups, grid, layout, sample_dims=["chain", "draw"], visuals=visuals)
    for axes, name in zip(grid, draws, strict=True):
        entitle(axes, name)
    for axes in grid[-2:]:
        axes.set_xlabel(label, fontsize=9, visible=True)
        axes.tick_params(labelbottom=True)
    figure.caption = caption + more
    return figure
