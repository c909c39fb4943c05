"""The correlations of a stationary series, one for each lag."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.numerics.program import Program
from bayeslm.priors.correlation import log_sech_squared
from bayeslm.priors.parameters import Parameter, variable_name
from bayeslm.priors.prior import Prior


@dataclass(frozen=True, eq=False)
class Autocorrelations(Parameter):
    """The correlations at lags 0, 1, ..., m, which fill a Toeplitz matrix R.

    The coordinates are the inverse hyperbolic tangents of the partial autocorrelations, which keep R positive
    definite. A priori these are independent Beta(b, b) on (-1, 1). Either they are uniform, or `prior` is the LKJ
    density det(R)^(eta - 1) over Toeplitz matrices, which makes b = eta (m + 1 - j) at lag j.
    """

    key: str
    names: Sequence[str]
    prior: Prior

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def _shape(self) -> np.ndarray:
        return self.prior["eta"] * np.arange(self.size, 0, -1) if self.prior.name == "LKJ" else np.ones(self.size)

    @property
    def _exponent(self) -> np.ndarray:
        """The power of each 1 - partial^2 in the prior as it was stated."""
        return (self.prior.get("eta", 1) - 1) * np.arange(self.size, 0, -1.0)

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        x = x + 0.5 * np.eye(1, self.size)[0]
        logs = log_sech_squared(x)
        jacobian = ((self._shape - self._exponent) * logs).sum()
        return self._from_partial(pt.tanh(x)), (self._exponent * logs).sum(), jacobian

    def _from_partial(self, partial: TensorVariable) -> TensorVariable:
        """The Durbin-Levinson recursion. `slopes` regress a value on those before it, the nearest first."""
        correlations = slopes = partial[:1]
        unexplained = 1 - pt.square(slopes)
        for lag in range(1, self.size):
            new = partial[lag : lag + 1]
            correlations = pt.concatenate([correlations, (slopes * correlations[::-1]).sum() + new * unexplained])
            slopes = pt.concatenate([slopes - new * slopes[::-1], new])
            unexplained = unexplained * (1 - pt.square(new))
        return pt.concatenate([np.ones(1), correlations])

    def declare(self) -> TensorVariable:
        shape = self._shape
        correlations = self._from_partial(2 * pm.Beta(variable_name(f"{self.key}_partial"), shape, shape) - 1)
        for lag, name in enumerate(self.names, 1):
            pm.Deterministic(variable_name(name), correlations[lag])
        return correlations

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, draws.T[1:], strict=True))

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        visits = np.arange(self.size + 1)
        return {
            self.key: (self.prior.get("eta", 1) - 1) * np.linalg.slogdet(draws[:, abs(visits[:, None] - visits)])[1]
        }

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        shape, partial = self._shape, pt.vector(shape=(self.size,))
        return Program([partial], [self._from_partial(partial)])(2 * rng.beta(shape, shape, (size, self.size)) - 1)[0]
