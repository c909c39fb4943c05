"""Families in which rows are independent given one linear predictor."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Family, Likelihood, MeanParameter, Observed, Working
from bayeslm.formula import Formula, Frame
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import Program
from bayeslm.numerics.row_sums import RowFunction
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Scalars, Symbols, Values
from bayeslm.priors.scale import Scale


@dataclass(frozen=True)
class RowFamily(Family):
    """The mathematics of one row. A new family of this kind is one subclass and an entry in `FAMILIES`.

    Methods take the row's `columns` (the response first, then any known quantity such as the number of trials)
    and then the family's parameters, in the order of `read` and `parameters`.
    """

    equation: ClassVar[str]
    is_gaussian: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False

    def observe(self, data: Observed) -> Likelihood:
        return RowLikelihood(self, data)

    @abstractmethod
    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        """The checked response, then the known columns."""

    @abstractmethod
    def scale(self, data: Observed, *columns: np.ndarray) -> Scale: ...

    @abstractmethod
    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        """The log density, less `normaliser` and `constant`."""

    @abstractmethod
    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        """The PyMC distribution and its arguments, given the known columns and the parameters."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        """Responses, given the known columns and the parameters."""

    def summed(self, likelihood: "RowLikelihood", predictor: Predictor, *parameters: TensorVariable) -> TensorVariable:
        """The sum of `kernel` over the rows, with their frequency weights."""
        return predictor.sum_rows(likelihood.function, likelihood.weights, likelihood.columns, parameters)

    def known(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        """The columns after the response, which simulating new rows needs."""
        return []

    def parameters(self, data: Observed, scale: Scale, *columns: np.ndarray) -> list[Scalars]:
        return []

    def constant(self, *columns: np.ndarray) -> Any:
        """The part of the log density that holds no parameter."""
        return 0.0

    def normaliser(self, *arguments: TensorVariable) -> TensorVariable | None:
        """A costly part that holds only the response and the parameters, and is computed once per distinct response."""
        return None

    def mean(self, eta: TensorVariable) -> TensorVariable:
        return eta

    def information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        """A positive curvature in eta; by default the observed one, which suits a log-concave density."""
        return -pytensor.grad(pytensor.grad(self.kernel(eta, *arguments), eta), eta)

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        """The mean of the curvature over responses; by default `information`, which suits a canonical link."""
        return self.information(eta, *arguments)

    def precision(self, likelihood: "RowLikelihood", *parameters: Any) -> Any:
        """What the curvature is proportional to, as a function of the parameters."""
        return 1.0

    def residual_variance(self, likelihood: "RowLikelihood", *parameters: np.ndarray) -> Any:
        """The variance of a row about its eta, on the scale of eta (Nakagawa, Johnson and Schielzeth, 2017)."""
        return Likelihood.residual_variance(likelihood, {})

    def noiseless(self, likelihood: "RowLikelihood") -> np.ndarray | None:
        return None

    def escapes(self, *columns: np.ndarray) -> np.ndarray | None:
        return None

    def is_constant(self, data: Observed, *columns: np.ndarray) -> bool:
        return bool(np.ptp(columns[0]) == 0 and np.ptp(data.offset) == 0)

    def mean_parameter(self, likelihood: "RowLikelihood", book: PriorBook) -> MeanParameter | None:
        return None

    def describe(self, formula: Formula, frame: Frame) -> list[str]:
        return [f"{formula.response.text} ~ {self.equation}"]

    def single_response(self, formula: Formula) -> str:
        if formula.response.function is not None:
            raise BayesLMError(
                f"The {self.name} family takes one column as its response, not {formula.response.text}. "
                + (
                    "Use family='cox'."
                    if formula.response.function == "Surv"
                    else "Name one column, or another family."
                )
            )
        return formula.response.arguments[0]


def checked(frame: Frame, expression: str, valid: Callable[[np.ndarray], np.ndarray], need: str) -> np.ndarray:
    """A numeric column whose values are all `valid`; otherwise an error that shows one and says what is needed."""
    values = frame.numeric(expression)
    wrong = np.flatnonzero(~valid(values))
    if len(wrong):
        raise BayesLMError(f"{expression!r} is {values[wrong[0]]:g} in row {frame.index[wrong[0]]}, but {need}")
    return values


def counts(frame: Frame, expression: str) -> np.ndarray:
    need = "a count must be a whole number, 0 or more. For a rate, model the count with an offset; else try 'gamma'."
    return np.round(checked(frame, expression, lambda y: (y >= 0) & (np.abs(y - np.round(y)) < 1e-8), need))


@cache
def _row_function(family: RowFamily, columns: int, parameters: int) -> RowFunction:
    return RowFunction(family.kernel, columns, parameters)


@cache
def _working(family: RowFamily, function: RowFunction) -> Program:
    return Program(function.inputs, [function.output, function.slopes[0], family.information(*function.inputs)])


@cache
def _normaliser(family: RowFamily, function: RowFunction) -> Program | None:
    normaliser = family.normaliser(*function.inputs[1:])
    return None if normaliser is None else Program(function.inputs[1:], [normaliser])


@cache
def _mean(family: RowFamily) -> Program:
    eta = pt.dscalar()
    return Program([eta], [family.mean(eta)])


class RowLikelihood(Likelihood):
    """The product over rows of a `RowFamily`'s density, each row to the power of its frequency weight."""

    family: RowFamily
    parameters: Sequence[Scalars]

    def __init__(self, family: RowFamily, data: Observed) -> None:
        self.family, self.formula, self.frame = family, data.formula, data.frame
        self.weights = data.frame.weights
        self.columns = family.read(data.formula, data.frame)
        self.observed = self.columns[0][None]
        self.scales = [family.scale(data, *self.columns)]
        self.parameters = family.parameters(data, self.scales[0], *self.columns)
        self.is_gaussian, self.is_linear = family.is_gaussian, family.is_linear
        self.is_constant = family.is_constant(data, *self.columns)
        self.function = _row_function(family, len(self.columns), len(self.parameters))
        self.constants = np.broadcast_to(family.constant(*self.columns), self.weights.shape)
        self.starts = [np.array([parameter.start], dtype=float) for parameter in self.parameters]

    @property
    def mean_response(self) -> float:
        return np.average(self.columns[0], weights=self.weights)

    def own(self, values: Symbols | Values) -> list[Any]:
        return [values[parameter.key] for parameter in self.parameters]

    def log_density(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        total = self.family.summed(self, predictor, *self.own(symbols))
        codes, distinct = pd.factorize(self.columns[0])
        normaliser = self.family.normaliser(pt.as_tensor(distinct), *self.own(symbols))
        if normaliser is not None:
            total += (np.bincount(codes, self.weights) * normaliser).sum()
        return total + self.weights @ self.constants

    def working(self, eta: np.ndarray) -> Working:
        value, score, information = _working(self.family, self.function).run(eta, *self.columns, *self.starts)
        return Working(self.weights @ value, self.weights * score, self.weights * np.maximum(information, 0))

    def precision(self, symbols: Symbols) -> Any:
        starts = [start.item() for start in self.starts]
        return self.family.precision(self, *self.own(symbols)) / self.family.precision(self, *starts)

    def restarted(self, values: Values) -> Self:
        moved = copy(self)
        moved.starts = self.own(values)
        return moved

    def declare(self, eta: TensorVariable, symbols: Symbols, name: str) -> None:
        kind, arguments = self.family.distribution(eta, *self.columns[1:], *self.own(symbols))
        response = kind(name, **arguments, observed=self.columns[0], dims="row")
        if (self.weights != 1).any():
            pm.Potential("repeated_rows", (self.weights - 1) * pm.logp(response, self.columns[0], warn_rvs=False))

    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        return _mean(self.family).run(eta)[0]

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        known = [column[:, None] for column in self.family.known(self.formula, frame)]
        return self.family.draw(rng, self.mean(eta, values), *known, *self.own(values))

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        columns = [column[rows, None] for column in self.columns]
        density = self.function.value.run(eta[0], *columns, *self.own(values))[0] + self.constants[rows, None]
        if (normaliser := _normaliser(self.family, self.function)) is not None:
            distinct, codes = np.unique(self.columns[0][rows], return_inverse=True)
            density += normaliser.run(distinct[:, None], *self.own(values))[0][codes]
        return density

    def residual_variance(self, values: Values) -> Any:
        return self.family.residual_variance(self, *self.own(values))

    def mean_parameter(self, book: PriorBook) -> MeanParameter | None:
        return self.family.mean_parameter(self, book)

    def noiseless(self) -> np.ndarray | None:
        return self.family.noiseless(self)

    def escapes(self) -> np.ndarray | None:
        return self.family.escapes(*self.columns)

    def describe(self) -> list[str]:
        return self.family.describe(self.formula, self.frame)
