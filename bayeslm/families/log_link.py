"""Counts and positive amounts, whose mean is exp(eta)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln, logsumexp, polygamma

from bayeslm.families.base import MeanParameter, Observed
from bayeslm.families.rows import RowFamily, RowLikelihood, checked, counts
from bayeslm.formula import Formula, Frame
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Scalars, scalar
from bayeslm.priors.prior import Prior
from bayeslm.priors.scale import Scale, moments

SHAPE_PRIOR = Prior("LogNormal", 1, 3)


@dataclass(frozen=True)
class LogLink(RowFamily):
    # What is added to a response before taking its logarithm, for default priors only.
    padding: ClassVar[float] = 0.0

    link: str = "log"

    def __post_init__(self) -> None:
        self._choose("link", ["log"])

    def mean(self, eta: TensorVariable) -> TensorVariable:
        return pt.exp(eta)

    def scale(self, data: Observed, *columns: np.ndarray) -> Scale:
        y, weights = columns[0], data.frame.weights
        center = np.log(weights @ y + self.padding) - logsumexp(data.offset, b=weights)
        return Scale(float(center), max(1.0, float(moments(np.log(y + self.padding) - data.offset, weights)[1])), "log")


@dataclass(frozen=True)
class Count(LogLink):
    padding: ClassVar[float] = 0.5
    is_discrete: ClassVar[bool] = True

    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        return [counts(frame, self.single_response(formula))]

    def constant(self, *columns: np.ndarray) -> Any:
        return -gammaln(columns[0] + 1)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        # NumPy refuses larger means, where the Poisson noise is below a part in a billion.
        return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)

    def residual_variance(self, likelihood: RowLikelihood, *parameters: np.ndarray) -> Any:
        return np.log1p(1 / likelihood.mean_response + sum(1 / theta for theta in parameters))

    def escapes(self, *columns: np.ndarray) -> np.ndarray:
        return -(columns[0] == 0).astype(int)

    def is_constant(self, data: Observed, *columns: np.ndarray) -> bool:
        return not columns[0].any() or (data.frame.weights.sum() > 1 and super().is_constant(data, *columns))


@dataclass(frozen=True)
class Poisson(Count):
    """y ~ Poisson(exp(eta))."""

    name: ClassVar[str] = "poisson"
    equation: ClassVar[str] = "Poisson(mu), log(mu) = eta"

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return arguments[0] * eta - pt.exp(eta)

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pt.exp(eta)}

    def mean_parameter(self, likelihood: RowLikelihood, book: PriorBook) -> MeanParameter | None:
        if book.find("rate") is None:
            return None
        rate = scalar(book, "rate", Prior("HalfFlat"), np.exp(likelihood.scales[0].center))
        return MeanParameter(rate, lambda value: pt.atleast_1d(pt.log(value)))


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """Counts with mean mu = exp(eta) and variance mu + mu^2 / theta."""

    name: ClassVar[str] = "negative_binomial"
    equation: ClassVar[str] = "NegativeBinomial(mu, theta), log(mu) = eta, variance mu + mu^2 / theta"

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        return [scalar(data.book, "theta", Prior("LogNormal", 1, 2), 2.0)]

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        y, theta = arguments
        odds = eta - pt.log(theta)
        return y * odds - (y + theta) * pt.softplus(odds)

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return arguments[1] * pt.sigmoid(eta - pt.log(arguments[1]))

    def normaliser(self, *arguments: TensorVariable) -> TensorVariable:
        y, theta = arguments
        return pt.gammaln(y + theta) - pt.gammaln(theta)

    def precision(self, likelihood: RowLikelihood, *parameters: Any) -> Any:
        return 1 / (1 + likelihood.mean_response / parameters[0])

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": arguments[0]}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return super().draw(rng, rng.gamma(arguments[0], mean / arguments[0]))


@dataclass(frozen=True)
class Gamma(LogLink):
    """Positive amounts with mean mu = exp(eta) and variance mu^2 / shape."""

    name: ClassVar[str] = "gamma"
    equation: ClassVar[str] = "Gamma(shape, shape / mu), log(mu) = eta"

    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        need = "the gamma family needs positive values. Leave such rows out, or choose another family."
        return [checked(frame, self.single_response(formula), lambda y: y > 0, need)]

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        spread = float(moments(np.log(columns[0]) - data.offset, data.frame.weights)[1])
        return [scalar(data.book, "shape", SHAPE_PRIOR, max(spread or 1.0, 1e-3) ** -2 + 0.5)]

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        y, shape = arguments
        log_ratio = pt.log(y) - eta
        return shape * (log_ratio - pt.exp(log_ratio)) + (shape * pt.log(shape) - pt.gammaln(shape))

    def constant(self, *columns: np.ndarray) -> Any:
        return -np.log(columns[0])

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return arguments[1]

    def precision(self, likelihood: RowLikelihood, *parameters: Any) -> Any:
        return parameters[0]

    def residual_variance(self, likelihood: RowLikelihood, *parameters: np.ndarray) -> Any:
        return polygamma(1, parameters[0])

    def noiseless(self, likelihood: RowLikelihood) -> np.ndarray | None:
        (shape,) = likelihood.parameters
        return np.log(likelihood.columns[0]) if shape.priors[0].text() == SHAPE_PRIOR.text() else None

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Gamma, {"alpha": arguments[0], "beta": arguments[0] * pt.exp(-eta)}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return rng.gamma(arguments[0], mean / arguments[0])
