"""The inverse-Wishart prior of a covariance matrix, which is conjugate, and the prior of its correlations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.stats import invwishart

from bayeslm.errors import BayesLMError
from bayeslm.numerics.program import on_draws
from bayeslm.priors.covariance import Bartlett, Lkj, report_covariance, separate
from bayeslm.priors.parameters import Parameter, variable_name
from bayeslm.priors.prior import Prior


def scale_matrix(prior: Prior, order: int) -> np.ndarray:
    """The checked scale of `InverseWishart(nu, scale)`. A number stands for that multiple of the identity."""
    scale = np.asarray(prior["scale"])
    matrix = scale * np.eye(order) if scale.ndim == 0 else scale
    if np.ndim(prior["nu"]) or prior["nu"] <= order - 1:
        raise BayesLMError(f"In {prior}, nu must be one number above {order - 1} for a {order} by {order} covariance.")
    if matrix.shape != (order, order) or not np.allclose(matrix, matrix.T, atol=0) or not _is_definite(matrix):
        raise BayesLMError(
            f"In {prior}, scale must be a number or a symmetric, positive definite {order} by {order} matrix."
        )
    return matrix


def _is_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _declare(key: str, nu: float, scale: np.ndarray, names: Sequence[str]) -> tuple[TensorVariable, TensorVariable]:
    """Add an inverse-Wishart matrix to the current PyMC model by Bartlett's decomposition, and its correlations
    under `names`. Returns its Cholesky factor and its standard deviations.
    """
    order = len(scale)
    diagonal = pt.sqrt(pm.ChiSquared(variable_name(f"{key}_chi_squared"), nu - np.arange(order)[::-1]))
    upper = pt.diag(diagonal)[*np.triu_indices(order, 1)].set(
        pm.Normal(variable_name(f"{key}_standard"), shape=len(names))
    )
    factor = pt.linalg.solve_triangular(upper, np.linalg.cholesky(scale).T, lower=False).T
    sd = pt.sqrt(pt.square(factor).sum(axis=1))
    pairs = (factor @ factor.T / (sd[:, None] * sd))[*np.triu_indices(order, 1)]
    for position, name in enumerate(names):
        pm.Deterministic(variable_name(name), pairs[position])
    return factor, sd


@dataclass(frozen=True, eq=False)
class InverseWishart(Parameter):
    """p(Sigma) proportional to det(Sigma)^(-(nu + order + 1) / 2) exp(-tr(scale Sigma^-1) / 2)."""

    key: str
    sd_names: Sequence[str]
    correlation_names: Sequence[str]
    nu: float
    scale: np.ndarray
    bartlett: Bartlett

    @property
    def size(self) -> int:
        return self.bartlett.size

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        factor, logs, jacobian = self.bartlett.factor(x)
        trace = pt.square(pt.linalg.solve_triangular(factor, np.linalg.cholesky(self.scale), lower=True)).sum()
        return factor @ factor.T, -(self.nu + len(self.scale) + 1) * logs.sum() - trace / 2, jacobian

    def declare(self) -> TensorVariable:
        factor, sd = _declare(self.key, self.nu, self.scale, self.correlation_names)
        for position, name in enumerate(self.sd_names):
            pm.Deterministic(variable_name(name), sd[position])
        return pm.Deterministic(variable_name(self.key), factor @ factor.T)

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return report_covariance(draws, self.sd_names, self.correlation_names)

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        trace = (np.linalg.inv(draws) * self.scale).sum(axis=(1, 2))
        return {self.key: -((self.nu + len(self.scale) + 1) * np.linalg.slogdet(draws)[1] + trace) / 2}

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return invwishart.rvs(self.nu, self.scale, size, rng).reshape(size, *self.scale.shape)


@dataclass(frozen=True, eq=False)
class UniformMarginals(Lkj):
    """The correlations of an InverseWishart(order + 1, I) matrix, each of which is uniform on (-1, 1).

    p(R) is proportional to det(R)^-(order + 1) prod_i (R^-1)_ii^(-(order + 1) / 2) (Barnard, McCulloch and Meng,
    2000). Unlike an LKJ prior, it does not object to many correlations being high together. `prior` is LKJ(1),
    the flat density that this one multiplies.
    """

    def log_density(self, factor: TensorVariable) -> TensorVariable:
        precisions = pt.square(pt.linalg.solve_triangular(factor, np.eye(self.order), lower=True)).sum(axis=0)
        return -(self.order + 1) * (2 * pt.log(pt.diagonal(factor)) + pt.log(precisions) / 2).sum()

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        factor, _, jacobian = super().constrain(x)
        return factor, self.log_density(factor), jacobian

    def declare(self) -> TensorVariable:
        factor, sd = _declare(self.key, self.order + 1, np.eye(self.order), self.names)
        return factor / sd[:, None]

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return {self.key: on_draws(lambda symbols: [self.log_density(symbols[self.key])], {self.key: draws})[0]}

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        draws = invwishart.rvs(self.order + 1, np.eye(self.order), size, rng).reshape(size, self.order, self.order)
        return np.linalg.cholesky(separate(draws)[1])
