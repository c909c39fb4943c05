"""The coordinates of a Gaussian response's residual covariance."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.classical.coordinates.chart import starting_values
from bayeslm.classical.coordinates.pieces import Factor, Natural, Piece, Symbolic
from bayeslm.classical.problem import NoEstimateError, Problem
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.priors.covariance import Covariance
from bayeslm.priors.parameters import Parameter, Scalars


class Residual(Factor):
    """An unstructured covariance, or one variance. L has a logarithmic diagonal, and x = 0 gives `covariance`."""

    def __init__(self, parameter: Covariance | Scalars, covariance: np.ndarray, copies: float) -> None:
        super().__init__(np.linalg.cholesky(covariance), True, copies)
        self.key, self.on_diagonal = parameter.key, self.cells[0] == self.cells[1]
        self.sd_names = parameter.sd.names if isinstance(parameter, Covariance) else parameter.names
        self.names, self.start = [self.key] * len(self.on_diagonal), np.zeros(len(self.on_diagonal))

    def symbols(self, x: TensorVariable) -> Symbolic:
        if self.order == 1:
            return {self.key: self.unit.item() * pt.exp(x[0])}
        factor = self.factor(pt.exp(x * self.on_diagonal) * self.on_diagonal + x * ~self.on_diagonal)
        return {self.key: factor @ factor.T}

    def expectation_step(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        rates = np.exp(x * self.on_diagonal)
        entries = self.updated(np.where(self.on_diagonal, rates, x), slope / rates)
        return np.log(entries, out=entries, where=self.on_diagonal)


def common_covariance(problem: Problem, covariance: np.ndarray, copies: float) -> Residual:
    """The piece for independent rows with one unknown covariance of their responses, which must not be singular."""
    likelihood: Any = problem.likelihood
    sds = np.sqrt(covariance.diagonal())
    if copies < 1 or not (sds > 1e-14 * np.abs(likelihood.observed).max(axis=1)).all():
        raise NoEstimateError.because("the model fits the response exactly, so sigma would be 0")
    if np.linalg.eigvalsh(covariance / np.outer(sds, sds))[0] < 1e-12:
        raise NoEstimateError.because("the responses' residuals are collinear, so Sigma is singular", "Drop one")
    return Residual(likelihood.parameters[0], covariance, copies)


def is_unstructured(parameter: Parameter) -> TypeGuard[Covariance]:
    return isinstance(parameter, Covariance) and parameter.sd.size == parameter.correlation.order


def residual_pieces(problem: Problem, eta: np.ndarray) -> tuple[Sequence[Piece], float]:
    """The pieces, starting from the residuals at eta, and the mean square of those in units of `working`'s."""
    likelihood: Any = problem.likelihood
    if isinstance(likelihood, SubjectLikelihood):
        if np.abs(likelihood.residuals(eta)).max() <= 1e-13 * np.nanmax(np.abs(likelihood.observed)):
            raise NoEstimateError.because("the model fits the response exactly, so sigma would be 0")
        return [piece for arm in range(len(likelihood.arms)) for piece in _of_arm(likelihood, arm)], 1.0
    if not any(parameter.size for parameter in likelihood.parameters):
        return [Natural(parameter) for parameter in likelihood.parameters], 1.0
    variance = problem.counts @ (likelihood.observed[0] - eta) ** 2 / problem.spec.nobs
    piece = common_covariance(problem, np.array([[variance]]), problem.spec.nobs)
    return [piece], variance / likelihood.parameters[0].start ** 2


def _of_arm(likelihood: SubjectLikelihood, arm: int) -> Sequence[Piece]:
    structure, own = likelihood.structures[arm], likelihood.layout.arm == arm
    for gap, parameter in structure.unsupported(likelihood.layout[own], likelihood.visits):
        where = likelihood.arms[arm] and f" in {likelihood.arms[arm]}"
        cause = f"{gap[0].lower()}{gap[1:]}{where}, so the data do not identify {parameter}"
        raise NoEstimateError.because(cause, "Choose a simpler covariance")
    first = structure.parameters[0]
    if not is_unstructured(first):
        return [Natural(parameter) for parameter in structure.parameters]
    subjects = np.unique(likelihood.layout.subject[own], return_index=True)[1]
    return [Residual(first, starting_values([first])[first.key][0], likelihood.weights[own][subjects].sum())]
