"""A covariance matrix, in coordinates that make its posterior nearly a standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.priors.book import POSITIVE
from bayeslm.priors.correlation import Correlation
from bayeslm.priors.parameters import Parameter, Scalars
from bayeslm.priors.prior import joint_log_density


@dataclass(frozen=True, eq=False)
class Bartlett:
    """Sigma = L L' with L = L0 B^-1, where L0 L0' is `start` and B is lower triangular.

    The coordinates are B's logged diagonal and its other entries. Under complete or monotone normal data the
    likelihood makes them independent, and normal but for the diagonal (Bartlett's decomposition). Each row is
    scaled by its standard error, given that `counts` subjects were seen at that visit.
    """

    start: np.ndarray
    counts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.start) * (len(self.start) + 1) // 2

    def factor(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """L, the logs of its diagonal, and the log Jacobian of Sigma up to a constant."""
        order, origin = len(self.start), np.linalg.cholesky(self.start)
        rows, columns = np.hstack([np.diag_indices(order), np.tril_indices(order, -1)])
        x = x / np.sqrt(np.maximum(self.counts, 1)[rows] * np.where(rows == columns, 2, 1))
        upper = pt.as_tensor(np.zeros((order, order)))[columns, rows].set(
            pt.concatenate([pt.exp(x[:order]), x[order:]])
        )
        logs = np.log(origin.diagonal()) - x[:order]
        factor = pt.linalg.solve_triangular(upper, origin.T, lower=False).T
        return factor, logs, (logs * (2 * order - np.arange(order))).sum()


def pair_names(labels: Sequence[str], suffix: str = "") -> list[str]:
    return [f"cor[{first},{second}{suffix}]" for first, second in combinations(labels, 2)]


def separate(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations and the correlation matrices of a stack of covariance matrices."""
    sd = np.sqrt(draws.diagonal(axis1=-2, axis2=-1))
    return sd, draws / (sd[..., :, None] * sd[..., None, :])


def report_covariance(draws: np.ndarray, sd_names: Sequence[str], names: Sequence[str]) -> dict[str, np.ndarray]:
    sd, correlation = separate(draws)
    pairs = correlation[:, *np.triu_indices(len(sd_names), 1)]
    return dict(zip([*sd_names, *names], [*sd.T, *pairs.T], strict=True))


@dataclass(frozen=True, eq=False)
class Lkj(Correlation):
    def log_density(self, factor: TensorVariable) -> TensorVariable:
        """The log prior of the correlation matrix with this Cholesky factor, up to a constant."""
        return 2 * (self.prior["eta"] - 1) * pt.log(pt.diagonal(factor)).sum()


@dataclass(frozen=True, eq=False)
class Covariance(Parameter):
    """Sigma = diag(sd) R diag(sd), with a prior on each standard deviation and one on R.

    Without `bartlett`, or where a standard deviation is fixed or bounded, the coordinates are those of the parts.
    """

    key: str
    sd: Scalars
    correlation: Lkj
    bartlett: Bartlett | None = None

    @property
    def size(self) -> int:
        return self.sd.size + self.correlation.size

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        priors = self.sd.priors
        if self.bartlett is None or any(prior.name == "Fixed" or prior.support != POSITIVE for prior in priors):
            sd, *of_sd = self.sd.constrain(x[: self.sd.size])
            factor, *of_factor = self.correlation.constrain(x[self.sd.size :])
            return _joined(sd, factor), of_sd[0] + of_factor[0], of_sd[1] + of_factor[1]
        factor, _, jacobian = self.bartlett.factor(x)
        log_sd = pt.log(pt.square(factor).sum(axis=1)) / 2
        power = np.array([prior.power for prior in priors], dtype=float)
        log_prior = joint_log_density(priors, pt.exp(power * log_sd))
        log_prior += self.correlation.log_density(factor * pt.exp(-log_sd)[:, None])
        # d Sigma = prod(2 sd^order) d sd d R, and a prior may be on the variance.
        return factor @ factor.T, log_prior, jacobian + ((power - 1 - len(priors)) * log_sd).sum()

    def declare(self) -> TensorVariable:
        return _joined(self.sd.declare(), self.correlation.declare())

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return report_covariance(draws, self.sd.names, self.correlation.names)

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        sd, correlation = separate(draws)
        return self.sd.log_prior(sd) | self.correlation.log_prior(np.linalg.cholesky(correlation))

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        factor = self.sd.sample_prior(size, rng)[:, :, None] * self.correlation.sample_prior(size, rng)
        return factor @ factor.mT


def _joined(sd: TensorVariable, correlation_factor: TensorVariable) -> TensorVariable:
    factor = sd[:, None] * correlation_factor
    return factor @ factor.T
