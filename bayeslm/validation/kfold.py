"""K-fold cross-validation, for every family."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.families.cox import CoxLikelihood
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.inference.sample import Sample
from bayeslm.parallel import Failure
from bayeslm.validation.leave_one_out import affordable_draws
from bayeslm.validation.pointwise import Pointwise
from bayeslm.validation.refits import refit
from bayeslm.validation.scores import KFold, totals
from bayeslm.validation.smoothing import log_mean_exp
from bayeslm.validation.units import Units


def kfold(sample: Sample, units: Units, k: int, seed: int, executor: Any, progress: bool | None) -> KFold:
    k, seed, copies = whole_number("k", k, 2), as_seed(seed), units.copies
    if k > len(copies):
        raise BayesLMError(
            f"There are {len(copies):,} {units.name} units for {k:,} folds. Use k={len(copies)} or less."
        )
    # Dealt in the order of their keys, the units fall into the same folds for every model of the same rows.
    folds = np.empty(len(copies), int)
    folds[np.argsort(units.keys[copies], kind="stable")] = np.random.default_rng(seed).permutation(len(copies)) % k
    notes, fitted = [], np.nan
    if units.response.is_likelihood:
        pointwise = Pointwise(sample.spec, units)
        fitted = units.counts @ pointwise.blocks(log_mean_exp, sample.spec, affordable_draws(sample, pointwise))
        notes = pointwise.notes()

    outcomes, doubts = refit(sample, units, [copies[folds == fold] for fold in range(k)], seed, executor, progress)
    if not outcomes.results:
        raise BayesLMError(f"No fold could be fitted: {outcomes.failures[0].message}")
    by_fold = isinstance(sample.spec.likelihood, CoxLikelihood)
    scores = np.full(k if by_fold else len(copies), np.nan)
    for fold, outcome in enumerate(outcomes.each):
        if isinstance(outcome, Failure):
            continue
        if by_fold:
            scores[fold] = outcome.scores.item()
        else:
            scores[folds == fold] = outcome.scores[np.unique(copies[folds == fold], return_inverse=True)[1]]
    if by_fold:
        notes.append(f"Folds hold whole {units.name} units. They share risk sets, so only a fold has a score.")
        units = _as_folds(units, folds, k)
    return KFold(
        **totals(units, scores),
        p=float(fitted - scores.sum()),
        n_samples=sample.size,
        warning=bool(doubts),
        good_k=None,
        n_folds=k,
        notes=notes,
        problems=doubts,
    )


def _as_folds(units: Units, folds: np.ndarray, k: int) -> Units:
    """The folds as units, each standing for one row whose key is that of all its members."""
    keys, ones = np.zeros(k, np.uint64), np.ones(k, int)
    np.add.at(keys, folds, units.keys[units.copies])
    response = replace(units.response, keys=keys, log_jacobian=np.zeros(k))
    return Units("fold", pd.RangeIndex(k), np.arange(k), ones, ones, response)
