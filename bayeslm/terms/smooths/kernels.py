"""The covariance functions of `gp()`, each without its amplitude. PyMC's are used where it has them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import lgamma
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType
from scipy import stats

from bayeslm.errors import BayesLMError
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Symbols

MOST_CYCLES = 250


@dataclass(frozen=True)
class Inputs:
    """The training values, (rows, inputs), of the inputs that a kernel reads, and what it may ask of the model.

    `parameter(kind, low, high, trials)` adds a positive parameter that plausibly lies between those values, with one
    element for each of theirs, and returns its key. Modes are sought from its `trials`.
    `constant(name, default)` reads an option.
    """

    x: np.ndarray
    weights: np.ndarray
    isotropic: bool
    parameter: Callable[[str, Any, Any, np.ndarray | None], str]
    constant: Callable[[str, np.ndarray], np.ndarray]

    @property
    def span(self) -> np.ndarray:
        """The range of each input, or the diagonal of their box if they share a length scale."""
        ranges = np.ptp(self.x, axis=0)
        return np.linalg.norm(ranges, keepdims=True) if self.isotropic else ranges

    @cached_property
    def gap(self) -> np.ndarray:
        """The usual distance between neighbouring inputs."""
        shares = np.array([np.median(np.diff(np.unique(column))) / np.ptp(column) for column in self.x.T])
        filled = len(np.unique(self.x, axis=0)) ** (-1 / len(shares)) / 2 if len(shares) > 1 else 0
        return self.span * np.maximum(shares.min() if self.isotropic else shares, filled)

    @property
    def resolution(self) -> np.ndarray:
        """The shortest plausible length scale: two gaps, kept between a fortieth and a quarter of the span."""
        return np.clip(2 * self.gap, self.span / 40, self.span / 4)


class Kernel(ABC):
    """k(s, t). Inputs are arrays of shape (points, inputs).

    Attributes
    ----------
    options : what its call in the formula may state.
    size : its typical standard deviation over the data.
    is_rough : whether its paths have no slope, so that a basis converges slowly.
    length : the key of its length scale, if that is in the inputs' units.
    """

    options: ClassVar[tuple[str, ...]] = ()
    size: float = 1.0
    is_rough: bool = False
    length: str | None = None
    note: str = ""

    @abstractmethod
    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        """k between each of `s` and each of `t`, or without `t`, of `s`."""

    def diagonal(self, symbols: Symbols, s: np.ndarray) -> Any:
        return np.ones(len(s))

    def check(self, s: np.ndarray) -> None:
        """Refuse inputs at which it is not defined."""
        return


def _differences(s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
    """s - t for every pair: (inputs, len(s), len(t))."""
    return s.T[:, :, None] - (s if t is None else t).T[:, None, :]


class Stationary(Kernel):
    """A function of the distance r, in length scales."""

    options: ClassVar[tuple[str, ...]] = ("lengthscale",)
    length: str

    def __init__(self, inputs: Inputs) -> None:
        low, high = inputs.resolution, inputs.span
        self.length = inputs.parameter("lengthscale", low, high, np.geomspace(low / 2, high / 2, 4))
        self.shared = len(inputs.span) == 1

    @abstractmethod
    def covariance(self, symbols: Symbols) -> pm.gp.cov.Stationary:
        """PyMC's kernel with a unit length scale."""

    def of_squares(self, symbols: Symbols, squares: TensorVariable) -> Any:
        """k at these squared distances."""
        return self.covariance(symbols).full_from_distance(squares, squared=True)

    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        # Differences come first: expanding the square, as PyMC does, loses digits for inputs such as dates.
        differences, length = _differences(s, t), symbols[self.length]
        if not self.shared:
            return self.of_squares(symbols, ((length**-2)[:, None, None] * np.square(differences)).sum(axis=0))
        distances, at = np.linalg.norm(differences, axis=0), self.covariance(symbols).full_from_distance
        if t is not None:
            return at(distances / length[0])
        # Exponentials are the cost, and each distance occurs at least twice.
        distinct, positions = np.unique(distances, return_inverse=True)
        return at(distinct / length[0])[positions]


class Spectral(Stationary):
    """A kernel whose frequencies, times the length scale, have a Student t distribution in one dimension.

    Attributes
    ----------
    degrees : of freedom of that distribution.
    reach : the distance, in length scales, at which the correlation is 0.001.
    """

    degrees: float
    reach: float

    def log_spectral_density(self, symbols: Symbols, frequencies: np.ndarray) -> TensorVariable:
        length = symbols[self.length][0]
        return pt.log(2 * np.pi * length) + self._log_density(pt.square(length) * np.square(frequencies))

    def _log_density(self, squares: TensorVariable) -> TensorVariable:
        nu = self.degrees
        constant = lgamma((nu + 1) / 2) - lgamma(nu / 2) - np.log(nu * np.pi) / 2
        return constant - (nu + 1) / 2 * pt.log1p(squares / nu)

    def share_above(self, frequency: np.ndarray) -> np.ndarray:
        """The share of the variance at frequencies above this one, which is in units of 1 / length scale."""
        return 2 * stats.t.sf(frequency, self.degrees)


class RBF(Spectral):
    """exp(-r^2 / 2)."""

    degrees, reach = np.inf, 3.72

    def covariance(self, symbols: Symbols) -> pm.gp.cov.Stationary:
        return pm.gp.cov.ExpQuad(1, ls=1.0)

    def _log_density(self, squares: TensorVariable) -> TensorVariable:
        return -(squares + np.log(2 * np.pi)) / 2


class Matern(Spectral):
    """The Matern kernel of smoothness `degrees` / 2."""

    kind: type[pm.gp.cov.Stationary]

    def covariance(self, symbols: Symbols) -> pm.gp.cov.Stationary:
        return self.kind(1, ls=1.0)

    def of_squares(self, symbols: Symbols, squares: TensorVariable) -> Any:
        return self.covariance(symbols).full_from_distance(pt.sqrt(squares + 1e-30))  # the root has no slope at zero


class Matern12(Matern):
    kind, degrees, reach, is_rough = pm.gp.cov.Matern12, 1, 6.91, True

    def step(self, symbols: Symbols, distances: np.ndarray) -> tuple[Any, Any]:
        """The slope and the variance of a value given the one this far before it."""
        scaled = distances / symbols[self.length][0]
        return pt.exp(-scaled), -pt.expm1(-2 * scaled)


class Matern32(Matern):
    kind, degrees, reach = pm.gp.cov.Matern32, 3, 5.33


class Matern52(Matern):
    kind, degrees, reach = pm.gp.cov.Matern52, 5, 4.85


class RationalQuadratic(Stationary):
    """(1 + r^2 / (2 alpha))^-alpha: a mixture of RBF kernels over length scales."""

    options = ("lengthscale", "alpha")

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.alpha = inputs.parameter("alpha", 0.4, 10.0, None)

    def covariance(self, symbols: Symbols) -> pm.gp.cov.Stationary:
        return pm.gp.cov.RatQuad(1, alpha=symbols[self.alpha][0], ls=1.0)


class Periodic(Kernel):
    """exp(-sin^2(pi (s - t) / period) / (2 lengthscale^2)), as in PyMC. Its length scale has no unit."""

    options = ("lengthscale", "period")

    def __init__(self, inputs: Inputs) -> None:
        self.smoothness = inputs.parameter("lengthscale", np.full(len(inputs.span), 0.15), 2.0, None)
        # A peak in the likelihood is about one cycle over the span wide. Periods near two gaps have aliases.
        cycles = np.arange(1, np.clip((inputs.span / inputs.gap).min() / 2, 2, MOST_CYCLES), 0.2)
        self.period = inputs.parameter("period", inputs.resolution, inputs.span, inputs.span / cycles[:, None])

    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        # sin(a - b) from the sines and cosines of a and b, which saves a sine for every pair.
        origin, period = s[0], symbols[self.period][:, None]
        a, b = (np.pi * (x - origin).T / period for x in (s, s if t is None else t))
        left = pt.stack([pt.sin(a), -pt.cos(a)], axis=2) / symbols[self.smoothness][:, None, None]
        squares = pt.square(left @ pt.stack([pt.cos(b), pt.sin(b)], axis=1)).sum(axis=0)
        return pm.gp.cov.Periodic(1, period=1.0, ls=1.0).full_from_distance(squares, squared=True)


class Linear(Kernel):
    """(s - center)'(t - center). Inputs that do not share a scale are divided by their standard deviations."""

    options = ("center",)

    def __init__(self, inputs: Inputs) -> None:
        x, weights = inputs.x, inputs.weights
        mean = np.average(x, axis=0, weights=weights)
        self.center = inputs.constant("center", mean)
        variances = np.average(np.square(x - mean), axis=0, weights=weights)
        self.unit = inputs.constant("unit", np.sqrt(variances)) if len(inputs.span) > 1 else np.ones(len(mean))
        self.size = float(np.sqrt((variances / self.unit**2).sum()))
        self.note = f"centred at {', '.join(f'{value:g}' for value in self.center)}"

    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        covariance = pm.gp.cov.Linear(s.shape[1], c=self.center / self.unit)
        return covariance(s / self.unit, None if t is None else t / self.unit)

    def diagonal(self, symbols: Symbols, s: np.ndarray) -> Any:
        return np.square((s - self.center) / self.unit).sum(axis=1)


class Brownian(Kernel):
    """min(s, t), with both measured from the origin; for several inputs, the product."""

    options = ("origin",)
    is_rough = True

    def __init__(self, inputs: Inputs) -> None:
        self.origin = inputs.constant("origin", np.minimum(inputs.x.min(axis=0), 0))
        self.check(inputs.x)
        self.size = float(np.sqrt(np.ptp(inputs.x, axis=0).prod()))
        self.note = f"from the origin {', '.join(f'{value:g}' for value in self.origin)}"

    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        s, t = (np.maximum(x - self.origin, 0) for x in (s, s if t is None else t))
        return np.minimum(s[:, None], t).prod(axis=2)

    def diagonal(self, symbols: Symbols, s: np.ndarray) -> Any:
        return np.maximum(s - self.origin, 0).prod(axis=1)

    def step(self, symbols: Symbols, distances: np.ndarray) -> tuple[Any, Any]:
        """The slope and the variance of a value given the one this far before it."""
        return np.ones(len(distances)), distances

    def check(self, s: np.ndarray) -> None:
        for row, column in np.argwhere(s < self.origin)[:1]:
            raise BayesLMError(
                f"The Brownian motion starts at {self.origin[column]:g}, so it has no value at {s[row, column]:g}. "
                'State an earlier origin, as in kernel="brownian(origin=-10)".'
            )


class Given(Kernel):
    """A `pm.gp.cov` object whose parameters are numbers."""

    def __init__(self, name: str, covariance: Any, inputs: Inputs) -> None:
        self.covariance, self.note = covariance, "as given"
        if not isinstance(covariance, pm.gp.cov.BaseCovariance):
            raise BayesLMError(f"kernels[{name!r}] must be a pm.gp.cov object, not {type(covariance).__name__}.")
        x = np.unique(inputs.x, axis=0)
        x = x[:: -(-len(x) // 200)]
        try:
            graph = covariance(x)
            if any(isinstance(variable.type, RandomType) for variable in ancestors([graph])):
                raise BayesLMError(
                    f"kernels[{name!r}] depends on a random variable. Give it numbers, or name a built-in kernel "
                    "and put the prior in priors=."
                )
            matrix = Program([], [graph])()[0][0]
        except BayesLMError:
            raise
        except (ValueError, TypeError, IndexError, AttributeError) as error:
            raise BayesLMError(f"kernels[{name!r}] cannot be evaluated on {x.shape[1]} input(s): {error}") from error
        self.size = float(np.sqrt(np.abs(matrix.diagonal()).mean()))
        valid = np.isfinite(matrix).all() and self.size > 0 and np.allclose(matrix, matrix.T, atol=1e-8 * self.size**2)
        if not valid or np.linalg.eigvalsh(matrix)[0] < -1e-6 * self.size**2:
            raise BayesLMError(f"kernels[{name!r}] is not a symmetric positive semi-definite kernel on these inputs.")

    def matrix(self, symbols: Symbols, s: np.ndarray, t: np.ndarray | None) -> Any:
        return self.covariance(s, t)

    def diagonal(self, symbols: Symbols, s: np.ndarray) -> Any:
        return self.covariance(s, diag=True)


KERNELS: dict[str, Any] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "rational_quadratic": RationalQuadratic,
    "periodic": Periodic,
    "linear": Linear,
    "brownian": Brownian,
}
