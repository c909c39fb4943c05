"""Results of Cox fits."""

from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import special_factor
from bayeslm.families.cox import CoxLikelihood, read_spells
from bayeslm.inference.arguments import as_seed
from bayeslm.intervals import Table, check_interval, credible, describe
from bayeslm.priors.parameters import Values
from bayeslm.priors.scale import moments
from bayeslm.results.blocks import take_draws
from bayeslm.results.concordance import harrell
from bayeslm.results.estimates import Estimates
from bayeslm.results.hazards import TRANSFORMS, cumulative_hazards, drift_tests, time_scale
from bayeslm.results.point import mean_linear, scored_rows
from bayeslm.results.prediction import Prediction

DEFAULT_TIMES = 200
MOST_POINTS = 1_000_000
# Each draw of the baseline passes over all the rows, so on large data only some of the draws are used.
BASELINE_WORK, FEWEST_DRAWS = 4 * 10**7, 1000
MOST_HELD = 5 * 10**7


class SurvivalMethods(Estimates):
    """Results of Cox fits."""

    def _cox(self, method: str) -> CoxLikelihood:
        if not isinstance(self.spec.likelihood, CoxLikelihood):
            raise BayesLMError(f"{method}() needs a model with family='cox', not {self.spec.family.name!r}.")
        return self.spec.likelihood

    def hazard_ratios(self, prob: float = 0.95, interval: str = "eti") -> Table:
        """exp(coefficient) for each coefficient, with the probability that it exceeds 1."""
        self._cox("hazard_ratios")
        ratios = {name: np.exp(self.parameters[name]) for name in self.spec.coefficients.names}
        if not ratios:
            raise BayesLMError("The model has no coefficients. For the hazard ratios of its terms use predict().")
        table = self.table(ratios, prob, interval)
        table.add_probability("p_above_one", [(draws > 1).mean() for draws in ratios.values()])
        return table.noted("Hazard ratios for one unit of each predictor.")

    def baseline_hazard(self, times: Any = None, prob: float = 0.95, seed: int | None = None) -> Table:
        """The cumulative hazard at eta = 0, which is at the predictors' means: one row for each stratum and time.

        By default the times are each stratum's event times, at most 200 of them, and its last time at risk.
        """
        self._cox("baseline_hazard")
        table = self._curves(None, times, prob, "zero", seed, survival=False)
        return table.noted("The cumulative hazard at the predictors' means.")

    def survival(
        self, data: Any = None, times: Any = None, prob: float = 0.95, groups: str = "fitted", seed: int | None = None
    ) -> Table:
        """The probability of outlasting each time, with a band that includes the baseline's uncertainty.

        There is one curve for each row of `data`, labelled in the column `row`; without `data`, one for each
        stratum at the predictors' means. `times` is as in `baseline_hazard`, and `groups` as in `predict`.
        """
        self._cox("survival")
        table = self._curves(data, times, prob, groups, seed, survival=True)
        return table.noted("Survival at the predictors' means.") if data is None else table

    def _curves(self, data: Any, times: Any, prob: float, groups: str, seed: int | None, survival: bool) -> Table:
        check_interval(prob)
        spec, likelihood, seed = self.spec, self._cox("survival"), self.seed if seed is None else as_seed(seed)
        prediction = Prediction(spec, self._spaced_draws(), data, "linear", groups, seed)
        factor = likelihood.strata if data is None else special_factor(spec.formula, prediction.frame, "strata")
        if data is None:
            strata = np.arange(1 if factor is None else len(factor.levels))
        else:
            strata = np.zeros(len(prediction.frame), int) if factor is None else factor.codes

        last = pd.Series(likelihood.spells.stop).groupby(likelihood.spells.strata).max()
        used, curve_grid = np.unique(strata, return_inverse=True)
        grids = [_grid(likelihood, stratum, last.get(stratum, -np.inf), times) for stratum in used]
        lengths = np.array(list(map(len, grids)))
        if lengths[curve_grid].sum() > MOST_POINTS or lengths.sum() * prediction.size > MOST_HELD:
            raise BayesLMError(
                f"{len(strata):,} curves with {lengths[curve_grid].sum():,} points are too many to draw at once. "
                "Ask for fewer rows, or fewer times, as in times=[100, 365]."
            )
        grid_strata, grid_times = np.repeat(used, lengths), np.concatenate(grids)
        hazards = cumulative_hazards(spec, prediction.values, grid_strata, grid_times, np.random.default_rng([seed, 1]))
        hazards[grid_times > last.reindex(grid_strata).fillna(-np.inf).to_numpy()] = np.nan
        by_grid = np.split(hazards, np.cumsum(lengths)[:-1])

        def summarised(rows: slice, eta: np.ndarray) -> list[dict[str, np.ndarray]]:
            spreads = np.zeros(eta.shape[1:])
            if data is not None and groups == "average":
                frame = prediction.frame.take(rows)
                spreads = np.sqrt(spreads + sum(term.variance(frame, prediction.values) for term in spec.terms))
            parts = zip(curve_grid[rows], eta[0], spreads, strict=True)
            return [describe(_surviving(by_grid[k], e, s) if survival else by_grid[k], prob) for k, e, s in parts]

        if data is None:
            curves = summarised(slice(None), np.zeros((1, len(strata), 1)))
        else:
            curves = [curve for block in prediction.blocks(summarised) for curve in block]
        owner = np.repeat(np.arange(len(strata)), lengths[curve_grid])
        columns: dict[str, Any] = {} if data is None else {"row": prediction.frame.index.to_flat_index()[owner]}
        if factor is not None:
            columns["stratum"] = np.array(factor.levels)[strata[owner]]
        columns["time"] = np.concatenate([grids[k] for k in curve_grid])
        columns |= {name: np.concatenate([c[name] for c in curves]) for name in ("mean", "sd", "lower", "upper")}
        blank = ["Times after the last one observed are blank."] * bool(np.isnan(columns["mean"]).any())
        return credible(pd.DataFrame(columns), prob, notes=[*self.notes(), *blank])

    def _spaced_draws(self) -> Values:
        step = max(self.sample.size // max(BASELINE_WORK // len(self.spec.frame), FEWEST_DRAWS), 1)
        return take_draws(self.sample.values, slice(None, None, step))

    def concordance(self, data: Any = None) -> float:
        """Harrell's C of the posterior mean of eta, within strata, on the fitted rows or on new ones."""
        self._cox("concordance")
        frame = scored_rows(self, data)
        return harrell(read_spells(self.spec.formula, frame), mean_linear(self, frame)[0])

    def proportional_hazards(self, transform: str = "km") -> Table:
        """For each term and for all, a score test that its effect drifts with time, made at the posterior mean.

        `transform` is the scale of time: "km" (1 - the Kaplan-Meier curve), "rank", "identity" or "log".
        """
        sets = self._cox("proportional_hazards").risk_sets
        if transform not in TRANSFORMS or (transform == "log" and sets.times.min() <= 0):
            raise BayesLMError(
                f"transform must be one of {', '.join(TRANSFORMS)} (log needs positive times), not {transform!r}."
            )
        columns, _, terms = self._tested_columns()
        mean, spread = moments(columns, self.spec.frame.weights)
        standard, eta = (columns - mean) / np.where(spread > 0, spread, 1), mean_linear(self, self.spec.frame)[0]
        table = Table(drift_tests(sets, eta, standard, terms, time_scale(sets, transform)))
        return table.noted("A small p suggests that the term's hazard ratio changes with time. See schoenfeld().")

    def schoenfeld(self) -> Table:
        """Scaled Schoenfeld residuals: at each event, a noisy estimate of each coefficient at that time.

        A smooth appears as the multiple of its fitted curve, which is 1 if hazards are proportional.
        """
        sets = self._cox("schoenfeld").risk_sets
        (columns, names, _), eta = self._tested_columns(), mean_linear(self, self.spec.frame)[0]
        mean, spread = moments(columns, self.spec.frame.weights)
        spread[spread == 0] = 1
        standard, died = (columns - mean) / spread, np.flatnonzero(sets.spells.event)
        died = died[np.argsort(sets.spells.stop[died], kind="stable")]
        variance = np.linalg.pinv(standard.T @ sets.curvature(eta, standard), 1e-10, hermitian=True)
        scaled = sets.schoenfeld(eta, standard)[died] @ variance * sets.events.sum() / spread
        fitted = self.sample.values["coef"].mean(axis=0)
        scaled += np.append(fitted, np.ones(len(names) - len(fitted)))
        times = np.tile(sets.spells.stop[died], len(names))
        return Table({"parameter": np.repeat(names, len(died)), "time": times, "residual": scaled.T.ravel()})

    def notes(self) -> list[str]:
        if not (isinstance(self.spec.likelihood, CoxLikelihood) and self.spec.likelihood.may_widen):
            return super().notes()
        sampled = self.sample.likelihood
        assert isinstance(sampled, CoxLikelihood)
        if sampled.adjustment is None:
            return [*super().notes(), "Here it is nowhere clearly wider, so the partial likelihood stands as it is."]
        growth = sampled.adjustment.widths.max() - 1
        return [*super().notes(), f"Here that widens intervals by up to {growth:.0%}. See proportional_hazards()."]

    def _tested_columns(self) -> tuple[np.ndarray, list[str], list[str]]:
        """The design and each fitted smooth as one more column, with their names and their terms."""
        spec = self.spec
        curves: dict[str, np.ndarray] = {}
        for term in spec.terms:
            if term.grouping is None:
                name, fitted = term.describe()[0], term.basis @ self.sample.values[term.key].mean(axis=0).ravel()
                curves[name] = curves.get(name, 0) + fitted
        own = spec.coefficients.columns
        if not (own.names or curves):
            raise BayesLMError("The model has no coefficients or smooths whose hazards could be checked.")
        return np.column_stack([own.matrix, *curves.values()]), [*own.names, *curves], [*own.terms, *curves]


def _grid(likelihood: CoxLikelihood, stratum: int, last: float, times: Any) -> np.ndarray:
    if times is None:
        sets = likelihood.risk_sets
        own = sets.times[slice(*np.searchsorted(sets.time_strata, [stratum, stratum + 1]))]
        spaced = np.linspace(0, len(own) - 1, min(len(own), DEFAULT_TIMES)).round().astype(int)
        return np.union1d(own[spaced], [last])
    grid = np.atleast_1d(np.asarray(times))
    if grid.dtype.kind not in "iuf" or grid.ndim > 1 or not len(grid) or np.isnan(grid).any():
        raise BayesLMError(f"times must be one number or a list of numbers, as in times=[100, 365], not {times!r}.")
    return grid.astype(float)


def _surviving(hazard: np.ndarray, eta: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """exp(-hazard exp(eta)), averaged over a normal frailty with this standard deviation."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40 if spread.any() else 1)
    risks = np.exp(np.minimum(eta + spread * nodes[:, None], 700))
    parts = (weight * np.exp(-hazard * risk) for risk, weight in zip(risks, weights / weights.sum(), strict=True))
    return sum(parts, np.zeros(hazard.shape))
