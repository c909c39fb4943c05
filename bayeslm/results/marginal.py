"""Marginal means and contrasts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import scipy.sparse as sp

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.intervals import Table, check_interval
from bayeslm.priors.parameters import Values
from bayeslm.results.estimates import Estimates
from bayeslm.results.grid import Combinations, Grid
from bayeslm.results.prediction import Prediction

SCALES = {"response": "mean", "linear": "linear"}

type By = str | Sequence[str] | None


class Averaging(TypedDict, total=False):
    """How means are averaged. The first choice of each is the default.

    weights : over the other factors, "equal", or "proportional" to how often their combinations occur.
    at : values for some columns. Other numeric columns are held at their means.
    scale : "response" averages and compares expected responses, and "linear" the linear predictor.
    groups : "zero" sets group effects to zero, and "average" averages over their population.
    """

    weights: Literal["equal", "proportional"]
    at: Mapping[str, Any]
    scale: Literal["response", "linear"]
    groups: Literal["zero", "average"]


def averaging_grid(spec: Spec, factor: str, by: By, averaging: Averaging) -> Grid:
    for option in averaging.keys() - Averaging.__annotations__.keys():
        raise BayesLMError(f"Unknown option {option!r}. Averaging takes {', '.join(Averaging.__annotations__)}.")
    if averaging.get("scale", "response") not in tuple(SCALES):
        raise BayesLMError(f"scale must be 'response' or 'linear', not {averaging['scale']!r}.")
    if averaging.get("groups", "zero") not in ("zero", "average"):
        raise BayesLMError(f"groups must be 'zero' or 'average', not {averaging['groups']!r}.")
    return Grid(spec, factor, by, averaging.get("weights", "equal"), averaging.get("at"))


def grid_prediction(spec: Spec, values: Values, grid: Grid, averaging: Averaging, seed: int) -> Prediction:
    kind, groups = SCALES[averaging.get("scale", "response")], averaging.get("groups", "zero")
    return Prediction(spec, values, grid.table, kind, groups, seed)


def combined(prediction: Prediction, wanted: Combinations) -> dict[Any, np.ndarray]:
    """The draws of each combination of a grid's predictions, by label."""
    matrix, beta = wanted.matrix.tocsc(), prediction.values["coef"]
    if prediction.is_design_times_coefficients and 0 < beta.shape[1] < len(beta):
        # The predictions for one unit of each coefficient are the design, which is smaller to average than the draws.
        design = Prediction(
            prediction.spec, {"coef": np.eye(beta.shape[1])}, prediction.frame.table, "linear", "zero", 0
        )
        totals = _weighted_sums(design, matrix) @ beta.T
    else:
        totals = _weighted_sums(prediction, matrix)
    several = len(prediction.outcomes) > 1
    labels = [(outcome,) * several + label for outcome in prediction.outcomes for label in wanted.labels]
    keys = [label if len(label) > 1 else label[0] for label in labels]
    return dict(zip(keys, totals.reshape(len(keys), -1), strict=True))


def _weighted_sums(prediction: Prediction, matrix: sp.csc_array) -> np.ndarray:
    totals = np.zeros((len(prediction.outcomes), matrix.shape[0], prediction.size))
    for rows in prediction.spans():
        for total, draws in zip(totals, prediction.at(rows), strict=True):
            total += matrix[:, rows] @ draws
    return totals


def averaging_notes(spec: Spec, averaging: Averaging) -> list[str]:
    notes = []
    if not spec.likelihood.is_linear:
        linear = averaging.get("scale") == "linear"
        scale = "the linear predictor" if linear else "predict(kind='mean'); scale='linear' gives the link's"
        notes.append(f"Averaged and compared on the scale of {scale}.")
    if spec.formula.groups:
        averaged = averaging.get("groups") == "average"
        notes.append(f"Group effects are {'averaged over their population' if averaged else 'set to zero'}.")
    return notes


class MarginalMethods(Estimates):
    """Marginal means and contrasts. Rows are labelled by the outcome if there are several, `by`, then the factor."""

    def means(
        self, factor: str, by: By = None, prob: float = 0.95, interval: str = "eti", **averaging: Unpack[Averaging]
    ) -> Table:
        """The mean at each level of `factor` within each level of `by`.

        Other factors get equal weights and covariates are at their means, unless `weights`, `at`, `scale` or
        `groups` say otherwise. The table's notes state the averaging.
        """
        check_interval(prob, interval)
        grid = averaging_grid(self.spec, factor, by, averaging)
        return self._marginal_table(grid, grid.means, averaging, prob, interval)

    def contrast(
        self,
        factor: str,
        by: By = None,
        reference: Any = None,
        benefit: Literal["higher", "lower"] | None = None,
        prob: float = 0.95,
        interval: str = "eti",
        **averaging: Unpack[Averaging],
    ) -> Table:
        """Differences of `means` from the reference level, by default the factor's first.

        `p_positive` is the probability that a difference is above zero. `benefit` says which direction is good,
        and adds `p_benefit`.
        """
        check_interval(prob, interval)
        if benefit not in (None, "higher", "lower"):
            raise BayesLMError(f"benefit must be 'higher' or 'lower', not {benefit!r}.")
        grid = averaging_grid(self.spec, factor, by, averaging)
        return self._marginal_table(grid, grid.differences(reference), averaging, prob, interval, benefit)

    def means_draws(self, factor: str, by: By = None, **averaging: Unpack[Averaging]) -> dict[Any, np.ndarray]:
        """The draws behind `means`, by the labels of its rows, with the chains end to end."""
        grid = averaging_grid(self.spec, factor, by, averaging)
        return self._marginal_draws(grid, grid.means, averaging)

    def contrast_draws(
        self, factor: str, by: By = None, reference: Any = None, **averaging: Unpack[Averaging]
    ) -> dict[Any, np.ndarray]:
        """The draws behind `contrast`, by the labels of its rows, with the chains end to end."""
        grid = averaging_grid(self.spec, factor, by, averaging)
        return self._marginal_draws(grid, grid.differences(reference), averaging)

    def _marginal_draws(self, grid: Grid, wanted: Combinations, averaging: Averaging) -> dict[Any, np.ndarray]:
        return combined(grid_prediction(self.spec, self.sample.values, grid, averaging, self.seed), wanted)

    def _marginal_table(
        self,
        grid: Grid,
        wanted: Combinations,
        averaging: Averaging,
        prob: float,
        interval: str,
        benefit: str | None = None,
    ) -> Table:
        draws = self._marginal_draws(grid, wanted, averaging)
        table = self.signed_table(draws, prob, interval)
        table.index.names = ["outcome"] * (table.index.nlevels - len(grid.names)) + grid.names
        notes = list(wanted.notes)
        if benefit is not None:
            sign = 1 if benefit == "higher" else -1
            table.add_probability("p_benefit", [np.mean(sign * each > 0) for each in draws.values()])
            notes.append(f"p_benefit: the probability of a {benefit} mean than the reference level's.")
        return table.noted(*notes, *averaging_notes(self.spec, averaging))

    def signed_table(self, draws: Mapping[Any, np.ndarray], prob: float = 0.95, interval: str = "eti") -> Table:
        """`table`, with each quantity's probability of being above zero."""
        table = self.table(draws, prob, interval)
        table.add_probability("p_positive", [np.mean(each > 0) for each in draws.values()])
        return table
