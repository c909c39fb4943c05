"""Completed data sets, and how far a conclusion rests on missing at random."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import display, level_label
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.intervals import Table, check_interval
from bayeslm.results.attendance import AttendanceMethods
from bayeslm.results.blocks import take_draws
from bayeslm.results.completion import Completion
from bayeslm.results.grid import Grid, grid_variables
from bayeslm.results.marginal import MarginalMethods
from bayeslm.results.tipping import (
    Reanalysis,
    as_deltas,
    check_arm,
    default_deltas,
    dropouts,
    ordered_likelihood,
    shifts,
    side_of_zero,
)
from bayeslm.terms.groups import GroupTerm

type Deltas = Sequence[float] | Mapping[Any, float | Sequence[float]]


class ImputationMethods(MarginalMethods, AttendanceMethods):
    """Completed data sets, and how far a conclusion rests on missing at random."""

    def impute(
        self, m: int = 20, delta: float | Mapping[Any, float] = 0.0, arm: str | None = None, seed: int | None = None
    ) -> list[pd.DataFrame]:
        """`m` completed data sets, each from its own posterior draw, given each subject's observed visits.

        Each has the model's columns, a row for every subject at every visit, and the flag `imputed`.

        Parameters
        ----------
        delta : added to the imputed responses after a subject's last observed visit: one number, or one for each
            arm, as in {"drug": 2}. Gaps between observed visits are not shifted.
        arm : the column that has delta's keys as levels, if several have.
        seed : by default, the fit's.
        """
        m, seed = whole_number("m", m, 1), self.seed if seed is None else as_seed(seed)
        if m > self.sample.size:
            raise BayesLMError(f"m is {m:,}, but the fit has {self.sample.size:,} draws. Fit with more draws.")
        completion = Completion(self.spec, m)
        shift = shifts(completion, delta, arm)
        chosen = np.random.default_rng(seed).choice(self.sample.size, m, replace=False)
        y = np.empty((len(completion.y), m))
        for block in completion.draw(take_draws(self.sample.values, chosen), seed):
            y[block.positions] = block.eta + block.residuals
        missing, table = np.isnan(completion.y), completion.table
        y = np.where(missing[:, None], y + shift[:, None], completion.y[:, None])

        names = [*map(display, self.spec.formula.response.arguments)]
        flags = np.zeros(len(table), dtype=bool)
        flags[completion.rows] = missing.reshape(len(names), -1).any(axis=0)
        extra = {"imputed": flags} | ({} if self.spec.weights is None else {"copy": completion.copies})
        extra = {name + "_" * (name in table.columns): column for name, column in extra.items()}
        whole = self.spec.frame.new(table)
        given = np.array([whole.partly_numeric(response) for response in self.spec.formula.response.arguments])
        sets = []
        for responses in y.T.reshape(m, len(names), -1):
            given[:, completion.rows] = responses
            sets.append(table.assign(**dict(zip(names, given.copy(), strict=True)), **extra))
        return sets

    def tipping_point(
        self,
        factor: str,
        deltas: Deltas | None = None,
        visit: Any = None,
        reference: Any = None,
        weights: Literal["equal", "proportional"] = "equal",
        prob: float = 0.95,
    ) -> Table:
        """The contrast of the arms at one visit, as those who dropped out do better or worse than was imputed.

        Parameters
        ----------
        factor : the column of the arms.
        deltas : shifts for every arm but the reference; or a list for each arm, of which every combination is
            tried. By default they run from zero to past the point at which the conclusion changes.
        visit : by default, the last.

        `tipped` marks an interval that differs from the original one in whether, or on which side, it excludes zero.
        """
        check_interval(prob)
        completion = Completion(self.spec)
        likelihood = ordered_likelihood(completion)
        if self.spec.coefficients.latents or not all(isinstance(term, GroupTerm) for term in self.spec.terms):
            raise BayesLMError(
                "tipping_point() cannot shift a smooth or a shrunken coefficient. "
                "Refit the model to each data set from impute(m, delta) and pool the draws."
            )
        label, at = self._visit_values(likelihood, visit)
        grid = Grid(self.spec, factor, None, weights, at)
        (factor,) = grid.names
        check_arm(completion, factor)
        wanted = grid.differences(reference)
        rows = wanted.matrix @ self.spec.coefficients.columns_at(self.spec.frame.new(grid.table)).matrix
        levels = [level for (level,) in grid.means.labels]
        treated = [level for level in levels if level != (levels[0] if reference is None else level_label(reference))]
        arms = [*map(level_label, deltas)] if isinstance(deltas, Mapping) else treated
        analysis = Reanalysis(completion, self.sample.values, rows, dropouts(completion, factor, arms), self.seed)

        if isinstance(deltas, Mapping):
            settings = list(product(*map(as_deltas, deltas.values())))
        else:
            steps = default_deltas(analysis, prob) if deltas is None else as_deltas(deltas)
            settings = [(step,) * len(arms) for step in steps]
        if not (arms and 0 < len(settings) <= limits.MAX_DELTAS):
            raise BayesLMError(f"deltas must give 1 to {limits.MAX_DELTAS:,} combinations.")
        shifted = np.stack([analysis.at(np.array(setting)) for setting in settings], axis=1)
        shifted = shifted.reshape(-1, self.sample.size)
        draws = dict(zip((name + setting for name in wanted.labels for setting in settings), shifted, strict=True))
        table = self.signed_table(draws, prob)
        table.index.names = [factor, *(f"delta[{arm}]" for arm in arms)]
        original = np.repeat(side_of_zero(analysis.draws, prob), len(settings))
        table["tipped"] = side_of_zero(shifted, prob) != original
        return table.drop(columns=["ess_bulk", "ess_tail", "r_hat"]).noted(
            f"At {likelihood.visit_name} {label}. delta is added to the responses after a subject's last observed "
            "visit, and the uncertainty of imputing them is pooled.",
            "tipped: whether the interval excludes zero, or on which side, has changed from delta 0.",
            *wanted.notes,
        )

    def _visit_values(self, likelihood: RepeatedLikelihood, visit: Any) -> tuple[str, dict[str, Any]]:
        """A visit's label, and its value of each column that the visit determines."""
        frame, times = self.spec.frame, likelihood.layout.visit
        if visit is not None and likelihood.kind.is_continuous:
            return level_label(visit), {
                name: visit for name in grid_variables(self.spec)[0] if name == likelihood.visit_name
            }
        attended = {likelihood.label(time): time for time in np.unique(times)}
        label = [*attended][-1] if visit is None else level_label(visit)
        if label not in attended:
            raise BayesLMError(
                f"Nobody was seen at {likelihood.visit_name} {label!r}. Choose from {', '.join(attended)}."
            )
        row, variables = np.argmax(times == attended[label]), grid_variables(self.spec)[0]
        by_visit, by_subject = (frame.table[variables].groupby(by).nunique().max() for by in (times, likelihood.units))
        return label, {
            name: frame.values_of(name).iloc[row] for name in variables if by_visit[name] == 1 < by_subject[name]
        }
