"""Location-scale families: y = eta + sigma * noise."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.families.base import Observed
from bayeslm.families.rows import RowFamily, RowLikelihood
from bayeslm.formula import Formula, Frame
from bayeslm.priors.parameters import Scalars, scalar, scale_prior
from bayeslm.priors.prior import Prior
from bayeslm.priors.scale import Scale, moments


@dataclass(frozen=True)
class LocationScale(RowFamily):
    """A real response whose first parameter is its scale, sigma."""

    is_linear: ClassVar[bool] = True

    link: str = field(default="identity", kw_only=True)

    def __post_init__(self) -> None:
        self._choose("link", ["identity"])

    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        return [frame.numeric(self.single_response(formula)), *self.known(formula, frame)]

    def scale(self, data: Observed, *columns: np.ndarray) -> Scale:
        center, spread = moments(columns[0] - data.offset, data.frame.weights)
        return Scale(float(center), float(spread or abs(center) or 1.0))

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        return [scalar(data.book, "sigma", scale_prior(scale.spread), self.start(data, scale, columns[0]))]

    def start(self, data: Observed, scale: Scale, y: np.ndarray) -> float:
        """A first guess at sigma: the median absolute deviation, which outliers leave alone."""
        residual = (y - data.offset)[:: len(y) // 50_000 + 1]
        return float(np.median(np.abs(residual - np.median(residual))) / 0.6745) or scale.spread

    def noiseless(self, likelihood: RowLikelihood) -> np.ndarray | None:
        priors = [sigma.priors[0] for sigma in likelihood.parameters[:1] if sigma.size]
        # These two fall faster than any power as sigma goes to 0.
        held = not priors or priors[0].support[0] > 0 or priors[0].name in ("InverseGamma", "LogNormal")
        return None if held else likelihood.columns[0]

    def precision(self, likelihood: RowLikelihood, *parameters: Any) -> Any:
        return parameters[0] ** -2 if parameters else 1.0


@dataclass(frozen=True)
class StudentT(LocationScale):
    """(y - eta) / sigma has Student's t distribution with nu degrees of freedom."""

    name: ClassVar[str] = "student_t"
    equation: ClassVar[str] = "StudentT(nu, eta, sigma)"

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        # Juarez and Steel (2010): a mode at 10, and mass on both heavy and nearly normal tails.
        return [*super().parameters(data, scale, *columns), scalar(data.book, "nu", Prior("Gamma", 2, 0.1), 6.0)]

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        y, sigma, nu = arguments
        normaliser = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - pt.log(np.pi * nu) / 2 - pt.log(sigma)
        return normaliser - (nu + 1) / 2 * pt.log1p(pt.square(y - eta) * (1 / (nu * pt.square(sigma))))

    def information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        y, sigma, nu = arguments
        return (nu + 1) / (nu * pt.square(sigma) + pt.square(y - eta))

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        _, sigma, nu = arguments
        return (nu + 1) / ((nu + 3) * pt.square(sigma))

    def residual_variance(self, likelihood: RowLikelihood, *parameters: np.ndarray) -> Any:
        sigma, nu = parameters
        return np.divide(sigma**2 * nu, nu - 2, out=np.full(len(nu), np.inf), where=nu > 2)

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.StudentT, {"mu": eta, "sigma": arguments[0], "nu": arguments[1]}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return mean + arguments[0] * rng.standard_t(arguments[1], mean.shape)
