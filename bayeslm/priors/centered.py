"""The covariance of an intercept and its slopes, with its priors at the columns' means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.priors.correlation import Correlation
from bayeslm.priors.covariance import report_covariance
from bayeslm.priors.parameters import Parameter, Scalars, variable_name


@dataclass(frozen=True, eq=False)
class CenteredFactor(Parameter):
    """G = T diag(sd) L, where `sd` and L L' are those of the effects at the columns' means, and T moves them to 0.

    At a distant 0 an intercept is nearly a multiple of the slope. A prior that doubts so perfect a correlation would
    force the slopes' variance to nothing. What is reported, as `sd_names` and `correlation_names`, is G G'.
    """

    key: str
    sd: Scalars
    correlation: Correlation
    means: np.ndarray  # of the columns, with 0 for the intercept
    sd_names: Sequence[str]
    correlation_names: Sequence[str]

    @property
    def size(self) -> int:
        return self.sd.size + self.correlation.size

    @property
    def _to_origin(self) -> np.ndarray:
        identity = np.eye(len(self.means))
        return identity - np.outer(identity[0], self.means)

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        sd, *of_sd = self.sd.constrain(x[: self.sd.size])
        lower, *of_lower = self.correlation.constrain(x[self.sd.size :])
        return self._to_origin @ (sd[:, None] * lower), of_sd[0] + of_lower[0], of_sd[1] + of_lower[1]

    def declare(self) -> TensorVariable:
        factor = self._to_origin @ (self.sd.declare()[:, None] * self.correlation.declare())
        sd = pt.sqrt(pt.square(factor).sum(axis=1))
        correlations = (factor[1:] @ factor[0]) / (sd[1:] * sd[0])
        pm.Deterministic(variable_name(self.sd_names[0]), sd[0])
        for position, name in enumerate(self.correlation_names[: len(self.means) - 1]):  # the others do not move
            pm.Deterministic(variable_name(name), correlations[position])
        return factor

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return report_covariance(draws @ draws.mT, self.sd_names, self.correlation_names)

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        centered = np.linalg.inv(self._to_origin) @ draws
        sd = np.linalg.norm(centered, axis=2)
        return self.sd.log_prior(sd) | self.correlation.log_prior(centered / sd[:, :, None])

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        sd, lower = self.sd.sample_prior(size, rng), self.correlation.sample_prior(size, rng)
        return self._to_origin @ (sd[:, :, None] * lower)
