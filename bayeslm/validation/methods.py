"""Cross-validation of a fit."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from bayeslm.errors import BayesLMWarning
from bayeslm.factory.textbook import response_name
from bayeslm.results.estimates import Estimates
from bayeslm.validation.kfold import kfold
from bayeslm.validation.leave_one_out import leave_one_out, require_likelihood
from bayeslm.validation.pointwise import Pointwise
from bayeslm.validation.scores import KFold, LeaveOneOut, Score, by_copy
from bayeslm.validation.units import find_units

FOLDS = 10


def warned[Result: Score](score: Result) -> Result:
    for problem in score.problems:
        warnings.warn(problem, BayesLMWarning, stacklevel=3)
    return score


class ValidationMethods(Estimates):
    """How well a fit predicts what it has not seen."""

    def loo(
        self, unit: Any = None, refits: int | None = None, executor: Any = None, progress: bool | None = None
    ) -> LeaveOneOut:
        """Leave-one-out cross-validation, as ArviZ's result with the unit stated.

        Parameters
        ----------
        unit : what is left out: "row", a grouping column of the model, or a label for each row of the data. The
            effects of a group that is left out are integrated out. By default a row, or under a residual
            covariance a subject.
        refits : the most units with a high Pareto k to score by fitting again without them, the worst first.
            By default 20, and fewer past 2,500 rows.
        executor : for the refits; see `bayeslm.parallel.run_many`.
        """
        return warned(leave_one_out(self.sample, find_units(self.spec, unit), refits, executor, progress))

    def kfold(
        self, k: int = FOLDS, unit: Any = None, seed: int = 0, executor: Any = None, progress: bool | None = None
    ) -> KFold:
        """K-fold cross-validation, with whole units in each fold. The arguments are those of `loo`.

        A loss is scored by its negative, and a Cox model by the partial likelihood. One `seed` gives the same folds
        for every model of the same rows.
        """
        return warned(kfold(self.sample, find_units(self.spec, unit), k, seed, executor, progress))

    def log_likelihood(self, unit: Any = None) -> xr.DataArray:
        """What `loo` weighs: (chain, draw, unit), with a unit repeated as often as its frequency weight says."""
        units = find_units(self.spec, unit)
        require_likelihood(units)
        draws = Pointwise(self.spec, units).blocks(np.asarray, self.spec, self.sample.values)
        if units.counts.max() > 1:
            draws = draws[units.copies]
        return by_copy(units, self.sample.by_chain(draws.T), response_name(self.spec))
