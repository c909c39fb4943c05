"""Estimates with their intervals, drawn from the same tables that are printed."""

from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.figures import INK, Figure, draw_intervals, entitle, panels, plain, ratio_axis
from bayeslm.intervals import describe, interval_name
from bayeslm.presentation.columns import ratio_name, slopes
from bayeslm.presentation.plots.canvas import MOST_LABELS, Names, chosen, limited
from bayeslm.presentation.replicates import spaced_draws
from bayeslm.terms.groups import GroupTerm
from bayeslm.terms.smooths.base import spaced

# Rows share an axis while the longest reaches no further from zero than this many times the shortest.
SHARED_RANGE = 12.0
ROW_HEIGHT = 0.24
MOST_LEVELS, MOST_VISITS = 1000, 50
# Numbers in all the draws of a covariance matrix that are averaged.
MOST_ELEMENTS = 4_000_000


def forest(
    fit: Any, parameters: Names = None, prob: float = 0.95, interval: str = "eti", ratios: bool = False
) -> Figure:
    """The slopes, or the named parameters. Rows of very different sizes get axes of their own."""
    table = fit.summary(prob, interval, ratios=ratios)
    names = chosen(parameters or slopes(fit.spec) or None, table.index.tolist(), "parameter")
    names, more = limited(names, parameters, most=MOST_LABELS)
    table = table.loc[names]
    ends = table[["lower", "upper"]]
    parts = [table[rows] for rows in _by_size(np.abs(np.log(ends) if ratios else ends).max(axis=1).to_numpy())]
    heights = [ROW_HEIGHT * len(part) + 0.1 for part in parts]
    figure, grid = panels(len(parts), columns=1, height=np.mean(heights) + 0.35, height_ratios=heights)
    for axes, part in zip(grid, parts, strict=True):
        has_null = part.index.isin(slopes(fit.spec)).any()
        draw_intervals(axes, part, float(ratios) if has_null else None, "median" if ratios else "mean")
        if ratios:
            ratio_axis(axes, "x")
    grid[-1].set_xlabel(ratio_name(fit.spec) if ratios else "Estimate")
    figure.caption = f"Posterior {'medians' if ratios else 'means'} with {interval_name(prob, interval)}s."
    figure.caption += " Each panel has its own scale." * (len(parts) > 1) + more
    return figure


def _by_size(sizes: np.ndarray) -> list[np.ndarray]:
    """Masks of rows of like size, in the order of their first rows."""
    left, masks = np.ones(len(sizes), dtype=bool), []
    while left.any():
        masks.append(left & ~(sizes < sizes[left].max() / SHARED_RANGE))
        left &= ~masks[-1]
    return sorted(masks, key=np.argmax)


def groups(fit: Any, terms: Names = None, prob: float = 0.95) -> Figure:
    """Each level's effect. The levels of a factor are sorted by their first effect."""
    effects = fit.spec.effects(fit.sample.values)
    names, more = limited(chosen(terms, effects, "group effect"), terms)
    most = max(len(effects[name].levels) for name in names)
    figure, grid = panels(len(names), height=0.6 + 0.18 * most if most <= MOST_LABELS else 3.2)
    orders: dict[str, np.ndarray] = {}
    for axes, name in zip(grid, names, strict=True):
        term = effects[name]
        order = orders.setdefault(term.dimension, np.argsort(-term.draws.mean(axis=0)))
        order = order[spaced(len(order), MOST_LEVELS)]
        table = pd.DataFrame(describe(term.draws.T[order], prob), index=np.array(term.levels)[order])
        draw_intervals(axes, table, 0.0, labelled=len(table) <= MOST_LABELS)
        entitle(axes, name)
    figure.caption = (
        f"How far each level departs from the typical one on the scale of eta, with {interval_name(prob)}s.{more}"
        + f" Of more than {MOST_LEVELS:,} levels, that many are shown, evenly spaced by rank." * (most > MOST_LEVELS)
    )
    return figure


def correlation_matrices(fit: Any) -> dict[str, pd.DataFrame]:
    """The posterior mean of each correlation matrix, by what it belongs to."""
    matrices, likelihood = {}, fit.spec.likelihood
    if isinstance(likelihood, SubjectLikelihood) and likelihood.visits:
        visits = list(likelihood.visits[:MOST_VISITS])
        by_arm = likelihood.matrices(spaced_draws(fit, MOST_ELEMENTS // len(visits) ** 2), np.arange(len(visits)))
        for arm, covariance in zip(likelihood.arms, by_arm, strict=True):
            sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
            mean = (covariance / sd[:, None] / sd[:, :, None]).mean(axis=0)
            name = "Residuals" + f", {arm}" * bool(arm) + " (first visits)" * (len(likelihood.visits) > MOST_VISITS)
            matrices[name] = pd.DataFrame(mean, visits, visits)
    for term in fit.spec.terms:
        if isinstance(term, GroupTerm) and term.correlation is not None:
            mean = term.correlations(fit.sample.values).mean(axis=0)
            matrices[term.site.prefix + term.text] = pd.DataFrame(mean, term.names, term.names)
    return matrices


def correlation(fit: Any) -> Figure:
    """Heat maps of the correlations between visits, responses or group effects."""
    matrices = correlation_matrices(fit)
    if not matrices:
        raise BayesLMError("The model has no correlations. They come from terms such as us(visit | id) or (x | g).")
    names, more = limited(list(matrices), None)
    figure, grid = panels(len(names), height=2.8)
    figure.set_layout_engine("compressed")
    for axes, name in zip(grid, names, strict=True):
        matrix = matrices[name]
        image = axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1)
        ticks = np.arange(0, len(matrix), 1 + len(matrix) // 16)
        labels = [plain(label, 20) for label in matrix.index[ticks]]
        slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 24 else {}
        axes.set_xticks(ticks, labels, **slant)
        axes.set_yticks(ticks, labels)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        entitle(axes, name)
        for (row, column), value in np.ndenumerate(matrix) if len(matrix) <= 6 else ():
            shade = "white" if abs(value) > 0.5 else INK
            axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=shade, fontsize=9)
    figure.colorbar(image, ax=grid, shrink=0.8, ticks=[-1, 0, 1]).outline.set_visible(False)
    figure.caption = f"The posterior mean of each correlation.{more}"
    return figure
