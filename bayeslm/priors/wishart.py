"""The inverse-Wishart prior of a covariance matrix, which is conjugate to a multivariate normal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.stats import invwishart

from bayeslm.errors import BayesLMError
from bayeslm.priors.covariance import Bartlett, report_covariance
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
        """By Bartlett's decomposition of the precision matrix, whose parts a gradient sampler can move."""
        order, name = len(self.scale), variable_name(self.key)
        diagonal = pt.sqrt(pm.ChiSquared(f"{name}_chi_squared", self.nu - np.arange(order)))
        below = pm.Normal(f"{name}_standard", shape=len(self.correlation_names))
        triangle = pt.diag(diagonal)[*np.tril_indices(order, -1)].set(below)
        root = pt.linalg.solve_triangular(triangle, np.linalg.cholesky(self.scale).T, lower=True)
        matrix = pm.Deterministic(name, root.T @ root)
        sd = pt.sqrt(pt.diagonal(matrix))
        pairs = (matrix / (sd[:, None] * sd))[*np.triu_indices(order, 1)]
        for names, vector in ((self.sd_names, sd), (self.correlation_names, pairs)):
            for position, label in enumerate(names):
                pm.Deterministic(variable_name(label), vector[position])
        return matrix

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return report_covariance(draws, self.sd_names, self.correlation_names)

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        trace = (np.linalg.inv(draws) * self.scale).sum(axis=(1, 2))
        return {self.key: -((self.nu + len(self.scale) + 1) * np.linalg.slogdet(draws)[1] + trace) / 2}

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return invwishart.rvs(self.nu, self.scale, size, rng).reshape(size, *self.scale.shape)
