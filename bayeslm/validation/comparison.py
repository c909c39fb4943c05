"""Rank models by cross-validation, and refuse those whose scores mean different things."""

from collections.abc import Mapping
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np
from arviz_stats import compare as compare_scores

from bayeslm.errors import BayesLMError
from bayeslm.intervals import Table
from bayeslm.results.estimates import Estimates
from bayeslm.validation.kfold import kfold
from bayeslm.validation.leave_one_out import leave_one_out
from bayeslm.validation.methods import FOLDS, warned
from bayeslm.validation.response import DENSITY, MASS
from bayeslm.validation.scores import KFold, Score, statement
from bayeslm.validation.units import Units, find_units, groupings

LEGEND = [
    "elpd, se: the units' total score, and its standard error.",
    "elpd_diff, dse: the difference from the best model, and its standard error.",
    "p_worse: the probability of predicting worse than the best; rough under 100 units or within 4 of the best.",
    "weight: the model's share in the best-predicting mixture (stacking).",
    "p: the effective number of parameters.",
]


def compare(
    fits: Mapping[str, Estimates | Score],
    unit: Any = None,
    k: int | None = None,
    refits: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Table:
    """The models, best first, with ArviZ's differences and stacking weights.

    Parameters
    ----------
    fits : by name, fits or the results of their `loo` or `kfold`.
    unit, refits, executor : as in `Posterior.loo`. One model's column serves for those that do not use it.
    k : the number of folds, for K-fold in place of leave-one-out. Losses and Cox models always use K-fold.
    """
    if not (
        isinstance(fits, Mapping) and len(fits) > 1 and all(isinstance(f, Estimates | Score) for f in fits.values())
    ):
        raise BayesLMError("compare takes two or more fits by name, as in compare({'linear': a, 'curved': b}).")
    unscored = {name: fit for name, fit in fits.items() if isinstance(fit, Estimates)}
    known = {name: groupings(fit.spec) for name, fit in unscored.items()}
    borrowed = [own[unit] for own in known.values() if isinstance(unit, str) and unit != "row" and unit in own]
    if borrowed:  # labels can be lent only between fits of the same rows
        _check_rows({name: find_units(fit.spec) for name, fit in unscored.items()})
    units = {
        name: find_units(fit.spec, borrowed[0] if borrowed and unit not in known[name] else unit)
        for name, fit in unscored.items()
    }
    _check(units)  # before any refit
    scores: dict[str, Score] = {}
    for name, fit in fits.items():
        if isinstance(fit, Score):
            scores[name] = fit
        elif k is None and units[name].response.is_likelihood:
            scores[name] = warned(leave_one_out(fit.sample, units[name], refits, executor, progress))
        else:
            scores[name] = warned(kfold(fit.sample, units[name], FOLDS if k is None else k, 0, executor, progress))
    _check({name: score.units for name, score in scores.items()})
    return _table(scores)


def _pairs(units: Mapping[str, Units]) -> list[tuple[str, Units, str, Units]]:
    return [(*first, *second) for first, second in pairwise(units.items())]


def _check_rows(units: Mapping[str, Units]) -> None:
    for a, ours, b, theirs in _pairs(units):
        measures = ours.response.measure, theirs.response.measure
        if measures[0] != measures[1]:
            reason = (
                "A density depends on the response's units and a probability does not"
                if {*measures} == {DENSITY, MASS}
                else "These are on different scales"
            )
            raise BayesLMError(
                f"{a!r} is scored by a {measures[0]} and {b!r} by a {measures[1]}. {reason}, so they cannot be "
                "compared. Compare families of one kind, or the errors of their predictions."
            )
        if ours.keys[ours.copies].sum() != theirs.keys[theirs.copies].sum():
            cause = (
                f"{a!r} uses {_rows(ours):,} rows and {b!r} uses {_rows(theirs):,}. Drop incomplete rows first"
                if _rows(ours) != _rows(theirs) and ours.name != "fold"
                else f"{a!r} and {b!r} differ in their rows' index or responses. Fit both to one table, and write a "
                "transformation in the formula, as in log(y), so that its Jacobian is known"
            )
            notes = [note for note in (*ours.response.notes, *theirs.response.notes) if "no Jacobian" in note]
            raise BayesLMError(" ".join([f"Only fits to the same rows can be compared: {cause}.", *notes]))


def _rows(units: Units) -> int:
    return int(units.within @ units.counts[units.codes])


def _check(units: Mapping[str, Units]) -> None:
    _check_rows(units)
    for a, ours, b, theirs in _pairs(units):
        if not np.array_equal(np.sort(ours.keys[ours.copies]), np.sort(theirs.keys[theirs.copies])):
            larger = min(ours, theirs, key=lambda each: len(each.counts)).name
            advice = "Use one k, unit and seed" if larger == "fold" else f"Pass unit={larger!r}"
            raise BayesLMError(
                f"{a!r} and {b!r} leave out different units ({ours.counts.sum():,} by {ours.name} and "
                f"{theirs.counts.sum():,} by {theirs.name}), so their scores answer different questions. {advice}."
            )


def _for_loss(text: str) -> str:
    """Without a likelihood, a score is no log predictive density."""
    return text.replace("elpd", "score")


def _table(scores: Mapping[str, Score]) -> Table:
    for name, score in scores.items():
        if not np.isfinite(score.elpd):
            raise BayesLMError(" ".join([f"{name!r} has no score for some units.", *score.problems]))
    aligned = {
        name: score.elpd_i[np.argsort(score.units.keys[score.units.copies], kind="stable")]
        for name, score in scores.items()
    }
    # Stacking exponentiates each unit's scores, which for a large group would all be 0. Differences are unchanged.
    best = np.max([pointwise.values for pointwise in aligned.values()], axis=0)
    shifted = {name: copy(score) for name, score in scores.items()}
    for name, score in shifted.items():
        score.elpd_i = aligned[name] - best
    table = Table(compare_scores(shifted, round_to="none"))
    first = next(iter(scores.values()))
    if first.units.response.is_likelihood:
        table, legend = table[["rank", "elpd_diff", "dse", "p_worse", "weight", "elpd", "se", "p"]], LEGEND
    else:
        table = table[["rank", "elpd_diff", "dse", "elpd", "se"]].rename(columns=_for_loss)
        legend = list(map(_for_loss, LEGEND[:2]))
    methods = (f"{score.n_folds}-fold" if isinstance(score, KFold) else "leave-one-out" for score in scores.values())
    return table.noted(
        f"By {' and '.join(dict.fromkeys(methods))} cross-validation; higher is better.",
        statement(first.units),
        *legend,
        *(f"{name}: {note}" for name, score in scores.items() for note in (*score.notes, *score.problems)),
        unit=first.unit,
    )
