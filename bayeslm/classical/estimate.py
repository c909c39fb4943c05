"""A classical fit, as users see it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bayeslm.classical.coordinates.variances import LEAST_AMPLITUDE
from bayeslm.classical.likelihood_ratio import LikelihoodRatio, likelihood_ratio
from bayeslm.classical.optimum import Optimum
from bayeslm.classical.options import Options
from bayeslm.classical.prediction import at_means, curve, predictions
from bayeslm.classical.solvers import solve
from bayeslm.classical.standard_errors import Resampling, Spread, StandardErrors
from bayeslm.classical.units import declared_clusters
from bayeslm.errors import BayesLMError
from bayeslm.expressions import listed, suggest
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.intervals import Table
from bayeslm.numerics.threads import use_cores
from bayeslm.priors.parameters import Values
from bayeslm.results.estimates import named_draws
from bayeslm.results.grid import Combinations, Grid
from bayeslm.results.marginal import Averaging, By, averaging_grid, averaging_notes, combined, grid_prediction
from bayeslm.terms.smooths.base import Smooth

INTERVAL = ["estimate", "se", "lower", "upper"]


class Marginals(Averaging, Resampling, total=False):
    """The options of marginal means."""


class Estimate:
    """The model's optimum without its priors, with confidence intervals.

    Every method that gives an interval takes `se`: "model" (an exact pivot, or the expected information),
    "observed", "sandwich" or "bootstrap". The last two also take the options in `Resampling`.
    """

    def __init__(self, spec: Spec, table: pd.DataFrame, options: Options) -> None:
        self.options, self._mean = options, spec.coefficients.mean
        with use_cores():
            self.optimum: Optimum = solve(spec, options)
        self.spec = self.optimum.problem.spec
        self._errors = StandardErrors(self.optimum, options, table)

    @property
    def nobs(self) -> int:
        return self.spec.nobs

    @property
    def method(self) -> str:
        return self.optimum.method

    @property
    def loglik(self) -> float:
        """The maximised log likelihood, with all its constants: restricted under REML, and partial for Cox.

        It is NaN for a loss or a penalised fit, which has an `objective`.
        """
        return np.nan if self.optimum.loglik is None else float(self.optimum.loglik)

    @property
    def objective(self) -> float:
        """What was minimised: the loss and its penalties, or minus `loglik`."""
        return -self.loglik if self.optimum.objective is None else float(self.optimum.objective)

    @property
    def path(self) -> np.ndarray:
        """The log likelihood at the start and after each step. It never falls."""
        return np.array(self.optimum.path)

    @property
    def boundary(self) -> list[str]:
        """The parameters on the edge of their range, such as a standard deviation of 0."""
        return list(self.optimum.boundary)

    @property
    def singular(self) -> bool:
        return bool(self.optimum.boundary)

    @property
    def free_parameters(self) -> int:
        """The number of estimated parameters, with the coefficients counted under REML too."""
        return len(self.optimum.point)

    @property
    def aic(self) -> float:
        return 2 * self.free_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return np.log(self.nobs) * self.free_parameters - 2 * self.loglik

    @property
    def lambdas(self) -> dict[str, float]:
        """The penalty's strength under its name, and each smooth's lambda under the smooth's."""
        return dict(self.optimum.lambdas)

    @property
    def edf(self) -> float:
        """The effective number of coefficients, with those of smooths and groups."""
        return self.optimum.edf

    def residual_covariance(self, arm: str | None = None) -> pd.DataFrame:
        """Sigma, between visits or responses. `arm` chooses one where each arm has its own."""
        likelihood = self.spec.likelihood
        if not (isinstance(likelihood, SubjectLikelihood) and likelihood.visits):
            raise BayesLMError("Only a model with cbind() or a term such as us(visit | id) has a covariance matrix.")
        if (label := "" if arm is None else str(arm)) not in likelihood.arms:
            choice = f"one of {listed(likelihood.arms)}" if len(likelihood.arms) > 1 else "left out"
            raise BayesLMError(f"arm must be {choice}, not {arm!r}.")
        matrix = likelihood.matrices(self._values)[list(likelihood.arms).index(label)][0]
        return pd.DataFrame(matrix, index=likelihood.visits, columns=likelihood.visits)

    def likelihood_ratio(self, other: "Estimate") -> LikelihoodRatio:
        """Test the smaller of two nested fits of the same rows against the larger."""
        if not isinstance(other, Estimate):
            raise BayesLMError(f"Compare with another result of model.mle(), not {type(other).__name__}.")
        return likelihood_ratio(self.optimum, other.optimum)

    @cached_property
    def _values(self) -> Values:
        return self.optimum.values(self.optimum.point[None])

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The estimates, by the summary's names."""
        return {name: float(draws[0]) for name, draws in self._report(self._values).items()}

    def _report(self, values: Values) -> dict[str, np.ndarray]:
        if self._mean is None:
            reported = self.spec.report(values)
            return {name: np.where(draws == LEAST_AMPLITUDE, 0.0, draws) for name, draws in reported.items()}
        means = self.spec.likelihood.mean(values["coef"].T[:, None], values)[:, 0]
        return dict(zip(self._mean.parameter.report(means.T), means, strict=True))

    def notes(self) -> list[str]:
        """What a reader of any table from this fit must know."""
        notes = list(self.optimum.notes)
        if self.singular:
            notes.append(f"Boundary fit: {listed(self.boundary)} at the edge of the range, with no Wald interval.")
        return notes

    def summary(
        self, prob: float = 0.95, se: str = "model", effects: bool = False, **resampling: Unpack[Resampling]
    ) -> Table:
        """One row for each parameter, and with `effects` the conditional mode of each level of each group term."""
        spread = self._errors.spread(prob, se, False, resampling)
        table = self._parameter_table(spread, prob, se)[INTERVAL]
        if effects and self.optimum.problem.groups:
            conditional = self._errors.spread(prob, "model", True, {})
            modes = {
                f"{name}[{level}]": draws
                for name, term in self.spec.effects(conditional.values).items()
                for level, draws in zip(term.levels, term.draws.T, strict=True)
            }
            table = pd.concat([table, conditional.table(modes, prob)[INTERVAL]])
        return self._marked(spread, table, prob, se).noted(*self._scale_notes(table, se))

    def _scale_notes(self, table: pd.DataFrame, se: str) -> list[str]:
        exact = self.optimum.pivots(0.5) if se == "model" else {}
        given = [name for name in self.parameters if name not in exact and table.loc[name, "se"] > 0]
        bent = se != "bootstrap" and any(self._scale(name) != "identity" for name in given)
        return ["A bounded parameter has a Wald interval on the log, logit or Fisher z scale."] * bent

    def _parameter_table(self, spread: Spread, prob: float, se: str) -> pd.DataFrame:
        reported = self._report(spread.values)
        table = spread.table(reported, prob, [self._scale(name) for name in reported])
        for name, bounds in self.optimum.pivots(prob).items() if se == "model" else ():
            table.loc[name, ["lower", "upper"]] = bounds
        unknown = (table["se"] == 0) | table.index.isin(self.boundary)
        if se != "bootstrap":
            table.loc[unknown, ["se", "lower", "upper", "df"]] = np.nan
        for term in self.optimum.problem.groups:  # a correlation with an effect that never varies has no value
            if term.correlation is not None:
                sds = self._values[term.sd.key][0]
                absent = np.outer(sds, sds)[np.triu_indices(term.width, 1)] == 0
                table.loc[np.array(term.correlation.names)[absent]] = np.nan
        return table

    def _scale(self, name: str) -> str:
        """Where a parameter's Wald interval is symmetric."""
        if self._mean is not None:
            return self.spec.likelihood.scales[0].kind
        if name in self.spec.coefficients.names:
            return "identity"
        prior = self.spec.book.in_force.get(name)
        if prior is None or prior.support[1] == 1:  # a correlation matrix has one prior for all its entries
            return "correlation"
        return "log" if prior.support[0] == 0 else "identity"

    def tests(self, prob: float = 0.95, se: str = "model", **resampling: Unpack[Resampling]) -> Table:
        """The coefficients, with the degrees of freedom, statistic and two-sided p of a test against 0."""
        spread = self._errors.spread(prob, se, False, resampling)
        table = spread.table(self.spec.coefficients.report(spread.values), prob)
        return self._marked(spread, _tested(table), prob, se)

    def derive(
        self, *expressions: str, prob: float = 0.95, se: str = "model", **resampling: Unpack[Resampling]
    ) -> Table:
        """Functions of the parameters, such as "exp(Days)", with delta-method or bootstrap intervals."""
        if not expressions:
            raise BayesLMError("Give one or more functions of the parameters, as in derive('exp(x)').")
        effects = any(f"{name}[" in str(text) for name in self.spec.effects(self._values) for text in expressions)
        spread = self._errors.spread(prob, se, effects, resampling)
        quantities = {text: named_draws(self.spec, spread.values, text) for text in expressions}
        for text, draws in quantities.items():
            if draws.dtype.kind != "f" or draws.shape != spread.values["coef"].shape[:1]:
                raise BayesLMError(f"{text!r} is not a quantity that depends on the parameters.")
        table = spread.table(quantities, prob)
        table.loc[table["se"] == 0, ["se", "lower", "upper", "df"]] = np.nan  # fixed, or on a boundary
        return self._marked(spread, table, prob, se)

    def predict(
        self,
        data: Any = None,
        kind: str = "mean",
        groups: str = "fitted",
        prob: float = 0.95,
        se: str = "model",
        **resampling: Unpack[Resampling],
    ) -> Table:
        """Predictions as `mean, se, lower, upper`, with `kind` and `groups` as for a posterior.

        A level that was not fitted has the effect 0. `kind="response"` is the prediction interval of a Gaussian row.
        """
        problem = self.optimum.problem
        spread = self._errors.spread(
            prob, se, bool(problem.smooths or (problem.groups and groups == "fitted")), resampling
        )
        table = self._marked(spread, predictions(self.spec, spread, data, kind, groups, prob), prob, se)
        return self.spec.likelihood.annotated(table, kind)

    def smooth(self, name: str, data: Any = None, prob: float = 0.95) -> Table:
        """One smooth alone, such as "s(x)", on the scale of eta, at the rows of `data` or at the fitted ones."""
        names = {term: term.site.prefix + term.layout.name for term in self.spec.terms if isinstance(term, Smooth)}
        if name not in names.values():
            raise BayesLMError(f"The model has no smooth {name!r}. {suggest(name, [*dict.fromkeys(names.values())])}")
        spread, frame = self._errors.spread(prob, "model", True, {}), self.spec.frame
        parts = [term for term in names if names[term] == name]
        table = curve(parts, spread, frame if data is None else frame.new(data), prob)
        return self._marked(spread, table, prob, "model")

    def means(
        self, factor: str, by: By = None, prob: float = 0.95, se: str = "model", **options: Unpack[Marginals]
    ) -> Table:
        """Marginal means, averaged as a posterior's are, with their degrees of freedom."""
        return self._marginal(factor, by, prob, se, options, lambda grid: grid.means).drop(columns=["statistic", "p"])

    def contrast(
        self,
        factor: str,
        by: By = None,
        reference: Any = None,
        prob: float = 0.95,
        se: str = "model",
        **options: Unpack[Marginals],
    ) -> Table:
        """Differences of `means` from the reference level, with two-sided p values that allow for no multiplicity."""
        return self._marginal(factor, by, prob, se, options, lambda grid: grid.differences(reference))

    def _marginal(
        self,
        factor: str,
        by: By,
        prob: float,
        se: str,
        options: Mapping[str, Any],
        choose: Callable[[Grid], Combinations],
    ) -> Table:
        resampling = {key: value for key, value in options.items() if key in Resampling.__annotations__}
        averaging: Any = {key: value for key, value in options.items() if key not in resampling}
        grid = averaging_grid(self.spec, factor, by, averaging)
        spread, wanted = self._errors.spread(prob, se, bool(self.optimum.problem.smooths), resampling), choose(grid)
        prediction = at_means(grid_prediction(self.spec, spread.values, grid, averaging, 0))
        table = _tested(spread.table(combined(prediction, wanted), prob))
        table.index.names = ["outcome"] * (table.index.nlevels - len(grid.names)) + grid.names
        return self._marked(spread, table, prob, se).noted(*wanted.notes, *averaging_notes(self.spec, averaging))

    def _marked(self, spread: Spread, table: pd.DataFrame, prob: float, se: str) -> Table:
        ignored = ["These errors leave out cluster(); se='sandwich' allows for it."]
        clustered = bool(declared_clusters(self.spec)) and se in ("model", "observed")
        return spread.marked(table, prob, [*self.notes(), *ignored * clustered])

    def __repr__(self) -> str:
        title = f"{self.spec.formula.text}  [{self.spec.family}, {self.nobs:,} rows; {self.method}]"
        if self.optimum.loglik is None:
            return f"{title}\n{self.summary()}\nObjective {self.objective:.6g}"
        return f"{title}\n{self.summary()}\nLog likelihood {self.loglik:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}"


def _tested(table: pd.DataFrame) -> pd.DataFrame:
    statistic = table["estimate"] / table["se"].where(table["se"] > 0)
    return table.assign(statistic=statistic, p=2 * stdtr(table["df"], -statistic.abs()))
