"""Posterior predictive checks: the data beside data simulated from the fit."""

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.lines import Line2D

from bayeslm.figures import BLUE, GREY, INK, Figure, entitle, legend, panels, plain
from bayeslm.intervals import describe
from bayeslm.presentation.plots.canvas import draw_with_arviz, limited
from bayeslm.presentation.replicates import Replicates

CURVES = 30
LARGEST_ROOTOGRAM = 100


def against_replicates(replicates: Replicates, prob: float) -> Figure:
    if replicates.kind == "shares":
        return _calibration(replicates, prob)
    if replicates.kind == "counts" and max(replicates.observed.max(), replicates.simulated.max()) <= LARGEST_ROOTOGRAM:
        return _rootogram(replicates, prob)
    return _distributions(replicates)


def _groups(replicates: Replicates, count: int, draws: int | None = None) -> dict[str, xr.Dataset]:
    """The first `count` outcomes as ArviZ reads them, each at the rows where it was observed."""
    simulated, observed = xr.Dataset(), xr.Dataset()
    dtype = int if replicates.kind == "counts" and replicates.simulated.max() < 2**62 else float
    for position in range(count):
        name, rows, seen = f"panel{position}", f"row{position}", np.isfinite(replicates.observed[position])
        values = replicates.simulated[position, seen].T
        step = len(values) // min(draws or len(values), len(values))
        simulated[name] = ("chain", "draw", rows), values[None, ::step][:, :draws].astype(dtype)
        observed[name] = rows, replicates.observed[position, seen].astype(dtype)
    coords = {"chain": [0], "draw": np.arange(simulated.sizes["draw"])}
    return {"posterior_predictive": simulated.assign_coords(coords), "observed_data": observed}


def _distributions(replicates: Replicates) -> Figure:
    labels, more = limited(replicates.labels, None)
    groups = _groups(replicates, len(labels), CURVES)
    predictive = groups["posterior_predictive"]
    # A density estimate suits neither counts, nor a few distinct values, nor a tail that dwarfs the rest.
    smooth = replicates.kind == "amounts" and all(
        len(np.unique(seen)) > 15 and np.ptp(predictive[name].values) < 25 * np.ptp(np.quantile(seen, [0.25, 0.75]))
        for name, seen in groups["observed_data"].items()
    )
    figure, grid = panels(len(labels))
    layout = {"data": predictive.stack(sample=["chain", "draw"]), "aes": {"overlay_ppc": ["sample"]}}
    visuals = {
        "predictive_dist": {"color": BLUE, "alpha": 0.25, "width": 0.8},
        "observed_dist": {"color": INK, "width": 2},
        "title": False,
        "remove_axis": False,
    }
    options = {"kind": "kde" if smooth else "ecdf", "num_samples": predictive.sizes["draw"], "visuals": visuals}
    draw_with_arviz(arviz_plots.plot_ppc_dist, groups, grid, layout, sample_dims=["chain", "draw"], **options)
    for axes, label, seen in zip(grid, labels, groups["observed_data"].values(), strict=True):
        axes.set(xlabel=plain(label), ylabel="Density" if smooth else "Cumulative share")
        low, high, margin = seen.min().item(), seen.max().item(), np.ptp(seen.values) / 2 or 1
        axes.set_xlim(max(axes.get_xlim()[0], low - margin), min(axes.get_xlim()[1], high + margin))
        if smooth:
            axes.set_yticks([])
    legend(figure, [(Line2D([], [], color=INK, lw=2), "Observed"), (Line2D([], [], color=BLUE, lw=0.8), "Simulated")])
    figure.caption = (
        f"The distribution of the response beside {options['num_samples']} data sets simulated from the fit. "
        f"If the model describes the data, the dark curve looks like one of the others.{more}"
    )
    return figure


def _rootogram(replicates: Replicates, prob: float) -> Figure:
    figure, [axes] = panels()
    visuals = {
        "predictive_markers": {"color": BLUE, "marker": "_"},
        "credible_interval": {"color": BLUE, "width": 4},
        "observed_markers": {"color": INK, "marker": "o", "size": 14},
    } | dict.fromkeys(("title", "xlabel", "ylabel", "grid"), False)
    options = {"sample_dims": ["chain", "draw"], "ci_prob": prob, "point_estimate": "mean", "visuals": visuals}
    draw_with_arviz(arviz_plots.plot_ppc_rootogram, _groups(replicates, 1), [axes], {}, **options)
    absent = np.setdiff1d(np.arange(replicates.observed.max()), replicates.observed)  # ArviZ leaves these unmarked
    axes.scatter(absent, 0 * absent, color=INK, s=14, clip_on=False, zorder=3)
    axes.set(xlabel=plain(replicates.labels[0]), ylabel="Rows (square-root scale)")
    _key(figure, prob)
    figure.caption = "How often each count occurs in the data, and in data sets simulated from the fit."
    return figure


def _calibration(replicates: Replicates, prob: float) -> Figure:
    """Rows are binned by fitted probability, which serves one trial a row, many trials and many classes alike."""
    labels, more = limited(replicates.labels, None)
    figure, grid = panels(len(labels))
    used = replicates.trials > 0
    trials = replicates.trials[used]
    for position, (axes, label) in enumerate(zip(grid, labels, strict=True)):
        fitted = replicates.expected[position, used]
        cuts = np.quantile(fitted, np.linspace(0, 1, int(np.clip(trials.sum() // 25, 2, 10)) + 1)[1:-1])
        bins = np.searchsorted(cuts, fitted)
        pooling = np.unique(bins)[:, None] == bins
        pooling = pooling / (pooling @ trials)[:, None]
        x, spread = pooling @ (fitted * trials), describe(pooling @ replicates.simulated[position, used], prob)
        axes.vlines(x, spread["lower"], spread["upper"], color=BLUE, alpha=0.3, linewidth=4)
        axes.plot(x, pooling @ replicates.observed[position, used], "o", color=INK, markersize=4)
        axes.axline((x[0], x[0]), slope=1, color=GREY, linewidth=0.8)
        axes.set(xlabel="Fitted probability", ylabel="Observed share")
        if len(x) == 1:
            axes.set_xlim(axes.get_ylim())
        entitle(axes, label)
    _key(figure, prob)
    figure.caption = (
        "Rows are grouped by their fitted probability. If the model describes the data, each group's observed "
        f"share lies within the range of the shares simulated from the fit.{more}"
    )
    return figure


def _key(figure: Figure, prob: float) -> None:
    observed, simulated = (
        Line2D([], [], color=INK, marker="o", ms=4, ls=""),
        Line2D([], [], color=BLUE, lw=4, alpha=0.3),
    )
    legend(figure, [(observed, "Observed"), (simulated, f"{100 * prob:g}% of simulations")])
