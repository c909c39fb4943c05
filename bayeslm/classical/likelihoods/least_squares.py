"""Linear and multivariate regression in closed form: B = (X'X)^-1 X'Y, and Sigma from the residuals."""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.residuals import Residual, common_covariance
from bayeslm.classical.optimum import Optimum, Uncertainty, likelihood_label, sandwich, wald_label
from bayeslm.classical.problem import Problem
from bayeslm.classical.units import Units
from bayeslm.numerics.matrices import gram


def least_squares(problem: Problem) -> np.ndarray:
    """The coefficients under the likelihood's starting covariance, refined once for rounding."""
    weights, design = problem.start(), problem.design
    working = problem.likelihood.working(problem.offset + design @ weights)
    products = gram(design, design, working.information)
    weights = weights + np.linalg.lstsq(products, design.T @ working.score)[0]
    score = problem.likelihood.working(problem.offset + design @ weights).score
    return weights + np.linalg.lstsq(products, design.T @ score)[0]


class LeastSquares(Optimum):
    """Every response has the same columns. Sigma is the residual cross-products over n, or for REML over n - p."""

    def __init__(self, problem: Problem, reml: bool) -> None:
        self.problem, self.restricted = problem, reml
        self.method = f"{likelihood_label(reml)}, in closed form"
        self.weights, count, rows = least_squares(problem), len(problem.likelihood.predictors), problem.spec.nobs
        self._residuals = problem.likelihood.observed - self.eta.reshape(count, -1)
        self._products = (self._residuals * problem.spec.frame.weights) @ self._residuals.T
        self._width = problem.size // count
        self._left = rows - self._width
        self._divisor = self._left if reml else rows
        self._piece: Residual = common_covariance(problem, self._products / max(self._divisor, 1), self._divisor)
        self.chart = Chart([self._piece])
        self.x = self.chart.start
        twice = self._divisor * (np.linalg.slogdet(2 * np.pi * self._products / self._divisor)[1] + count)
        self.loglik = -(twice + reml * (problem.size * np.log(rows) - 2 * problem.log_volume)) / 2
        self.path = [self.loglik]

    def _covariance(self, divisor: int) -> np.ndarray:
        """The whitened columns have X'X = n I. The Bartlett decomposition gives the coordinates' variances."""
        coefficients = np.kron(self._products / divisor, np.eye(self._width)) / self.problem.spec.nobs
        return block_diag(coefficients, np.diag(np.where(self._piece.on_diagonal, 0.5, 1.0)) / divisor)

    def uncertainty(self, se: str) -> Uncertainty:
        if se == "observed":
            return Uncertainty(self._covariance(self._divisor), wald_label(se))
        label = f"exact: t on {self._left:,} degrees of freedom, and chi-squared for sigma"
        return Uncertainty(self._covariance(self._left), label, self._left, self._divisor / self._left)

    def pivots(self, prob: float) -> dict[str, tuple[float, float]]:
        quantiles = chdtri(self._left, [(1 - prob) / 2, (1 + prob) / 2])
        bounds = np.sqrt(self._products.diagonal()[:, None] / quantiles)
        return dict(zip(self._piece.sd_names, map(tuple, bounds), strict=True))

    def sandwich(self, units: Units) -> Uncertainty:
        """Each row's influence on B and on the coordinates of Sigma."""
        problem, residuals = self.problem, self._residuals
        design = problem.design[: residuals.shape[1], : self._width]
        standard, (rows, columns) = np.linalg.solve(self._piece.unit, residuals), self._piece.cells
        second = standard[rows] * standard[columns] - (rows == columns)[:, None] * self._divisor / problem.spec.nobs
        second *= np.where(rows == columns, 0.5, 1.0)[:, None] * problem.spec.nobs / self._divisor
        influence = np.hstack([*(design * residual[:, None] for residual in residuals), second.T])
        bread = np.eye(influence.shape[1]) / problem.spec.nobs
        return sandwich(bread, influence * problem.spec.frame.weights[:, None], units)
