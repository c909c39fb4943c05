"""The Gaussian family, with an unknown or a known residual standard deviation."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Likelihood, Observed
from bayeslm.families.covariance.multivariate import MultivariateLikelihood, multivariate_frame
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.families.covariance.structures import STRUCTURES
from bayeslm.families.location import LocationScale
from bayeslm.families.rows import RowLikelihood, checked
from bayeslm.formula import Formula, Frame
from bayeslm.priors.parameters import Scalars, Symbols
from bayeslm.priors.scale import Scale


@dataclass(frozen=True)
class Gaussian(LocationScale):
    """y ~ Normal(eta, sigma). `se` names a column of known standard errors that take the place of sigma."""

    name: ClassVar[str] = "gaussian"
    equation: ClassVar[str] = "Normal(eta, sigma)"
    is_gaussian: ClassVar[bool] = True
    specials: ClassVar[frozenset[str]] = frozenset(STRUCTURES)

    se: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.se, str | None):
            raise BayesLMError(
                "se names a column, as in gaussian(se='error'). For one known value: priors={'sigma': 2}."
            )

    def frame(
        self, formula: Formula, table: pd.DataFrame, weights: str | None, memory: dict[str, Any] | None = None
    ) -> Frame:
        if formula.response.function == "cbind":
            return multivariate_frame(formula, table, weights, memory)
        return Frame.training(table, [*formula.variables, *filter(None, [self.se])], weights, memory)

    def observe(self, data: Observed) -> Likelihood:
        response = data.formula.response
        terms = [special for special in data.formula.specials if special.name in STRUCTURES]
        asked = [response.text] * (response.function == "cbind") + [term.text for term in terms]
        if not asked:
            return GaussianLikelihood(self, data)
        asked += [f"se={self.se!r}"] * (self.se is not None)
        if len(asked) > 1:
            raise BayesLMError(f"{asked[0]} and {asked[1]} each set the residual covariance. Keep one.")
        if not terms:
            return MultivariateLikelihood(self, data)
        self.single_response(data.formula)
        return RepeatedLikelihood(self, data, terms[0])

    def known(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        if self.se is None:
            return []
        return [checked(frame, f"`{self.se}`", lambda se: se > 0, "a standard error must be positive.")]

    def scale(self, data: Observed, *columns: np.ndarray) -> Scale:
        scale = super().scale(data, *columns)
        if self.se is None:
            return scale
        error = np.sqrt(np.average(columns[1] ** 2, weights=data.frame.weights))
        return Scale(scale.center, max(scale.spread, error))

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        return super().parameters(data, scale, *columns) if self.se is None else []

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        y, sd = arguments
        return pt.square(y - eta) * (-0.5 / pt.square(sd)) - pt.log(sd)

    def constant(self, *columns: np.ndarray) -> Any:
        return -np.log(2 * np.pi) / 2

    def information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return 1 / pt.square(arguments[1])

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Normal, {"mu": eta, "sigma": arguments[0]}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return mean + arguments[0] * rng.standard_normal(mean.shape)

    def residual_variance(self, likelihood: RowLikelihood, *parameters: np.ndarray) -> Any:
        if self.se is None:
            return parameters[0] ** 2
        # The typical sampling variance of Higgins and Thompson (2002), which makes the share their I^2.
        counts, precision = likelihood.weights, likelihood.columns[1] ** -2
        return (counts.sum() - 1) * (counts @ precision) / ((counts @ precision) ** 2 - counts @ precision**2)

    def is_constant(self, data: Observed, *columns: np.ndarray) -> bool:
        return self.se is None and super().is_constant(data, *columns)

    def describe(self, formula: Formula, frame: Frame) -> list[str]:
        if self.se is None:
            return super().describe(formula, frame)
        return [f"{formula.response.text} ~ Normal(eta, {self.se}), with {self.se} known"]


class GaussianLikelihood(RowLikelihood):
    """Independent Gaussian rows."""

    def log_determinant(self, symbols: Symbols) -> TensorVariable:
        total = self.weights.sum()
        if not self.parameters:
            return pt.as_tensor(self.weights @ np.log(2 * np.pi * self.columns[1] ** 2))
        return total * np.log(2 * np.pi) + 2 * total * pt.log(symbols["sigma"])

    def covariance(self, symbols: Symbols) -> TensorVariable:
        return pt.square(symbols["sigma"])[None, None] if self.parameters else super().covariance(symbols)
