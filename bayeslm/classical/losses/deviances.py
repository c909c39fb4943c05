"""What a penalty is added to where the family has a likelihood."""

from typing import Any

import numpy as np

from bayeslm.classical.coordinates.chart import Chart, starting_values
from bayeslm.classical.derivatives import Expansion, surface_of
from bayeslm.classical.losses.criterion import Differentiable, Task, score_variance
from bayeslm.classical.newton import Objective, maximise
from bayeslm.numerics.matrices import dense
from bayeslm.priors.parameters import Values


class Squares(Differentiable):
    """sum(r^2) / 2 over the observed responses, with r in units of its standard error where that is known."""

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        residuals = self.likelihood.observed.ravel() - eta
        weights = self.repeated * ~np.isnan(residuals)
        weights = weights if self.family.se is None else weights / self.likelihood.columns[1] ** 2
        residuals = np.nan_to_num(residuals)
        return Expansion(-weights @ residuals**2 / 2, weights * residuals, weights)

    def _covariance(self, eta: np.ndarray, left: float) -> np.ndarray:
        residuals = self.likelihood.observed - eta.reshape(-1, len(self.counts))
        residuals = np.nan_to_num(residuals) / np.sqrt(~np.isnan(residuals) @ self.counts / self.counts.sum())[:, None]
        return (residuals * self.counts) @ residuals.T / left

    def reported(self, eta: np.ndarray, own: Values, left: float) -> Values:
        if self.family.se is not None:
            return {}
        (parameter,), covariance = self.likelihood.parameters, self._covariance(eta, left)
        if not parameter.size:
            return starting_values([parameter])
        return {parameter.key: np.sqrt(covariance[0]) if len(covariance) == 1 else covariance[None]}

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        if len(self.likelihood.predictors) == 1:
            return curvature * self.reported(task.eta(v), own, left).get("sigma", 1.0) ** 2
        seen = ~np.isnan(self.likelihood.observed)
        return score_variance(task.design, self._covariance(task.eta(v), left), self.counts, seen)


class NegativeLogLikelihood(Differentiable):
    def __init__(self, likelihood: Any, counts: np.ndarray) -> None:
        super().__init__(likelihood, counts)
        self.surface, self.chart = surface_of(likelihood, counts), Chart.natural(likelihood.parameters)
        self._x = self.chart.start

    def refit(self, eta: np.ndarray, own: Values | None) -> Values:
        if own is not None and self.chart.size:
            objective = Objective(self.surface.given(eta, self.chart))
            # Past this a theta or a nu has reached its limit, as far as the coefficients can tell.
            self._x = np.minimum(maximise(objective, self._x).x, 10.0)
        return self.chart.values(self._x[None])

    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        observed = self.surface.expand(eta, own)
        return observed if observed.diagonal.min() >= 0 else self.surface.expand(eta, own, expected=True)

    def loss(self, eta: np.ndarray, own: Values) -> float:
        return -self.surface.log_likelihood(eta, own)

    def scores(self, design: np.ndarray, eta: np.ndarray, own: Values) -> np.ndarray:
        return self.surface.scores(design, eta, own)

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        return dense(self.surface.expand(task.eta(v), own, expected=True).gram(task.design, task.design))
