"""What every family provides.

A `Family` is what a user names: a model of the response and its options. Given data it makes a `Likelihood`,
which is all that the factory, the samplers and the results know of it. Nothing here assumes a distribution
per row: a likelihood may couple rows, and may be a loss that cannot simulate.

With K responses or classes there are K linear predictors, and `eta` is all of them end to end, K * n long.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.formula import Formula, Frame
from bayeslm.intervals import Table
from bayeslm.numerics.predictor import Predictor
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Parameter, Symbols, Values
from bayeslm.priors.scale import Scale


@dataclass(frozen=True)
class Observed:
    """What a family is given to make its likelihood from. `offset` has one value a row."""

    formula: Formula
    frame: Frame
    offset: np.ndarray
    book: PriorBook


class Working(NamedTuple):
    """The log likelihood at some eta, its derivative in eta, and a positive curvature for each element."""

    log_density: float
    score: np.ndarray
    information: np.ndarray


class MeanParameter(NamedTuple):
    """A parameter on the response's scale, such as a probability, and its map to the intercepts."""

    parameter: Parameter
    intercepts: Callable[[TensorVariable], TensorVariable]


@dataclass(frozen=True)
class Family(ABC):
    """A model of the response. Its fields are its options, as in `binomial(link='probit')`."""

    name: ClassVar[str]
    # Whether its density is a mass, which cannot be compared with a density.
    is_discrete: ClassVar[bool] = False
    # The special terms of a formula that it reads, such as `strata`.
    specials: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def observe(self, data: Observed) -> "Likelihood":
        """Read and check the response."""

    def frame(
        self, formula: Formula, table: pd.DataFrame, weights: str | None, memory: dict[str, Any] | None = None
    ) -> Frame:
        """The rows that it can use."""
        return Frame.training(table, formula.variables, weights, memory)

    def __str__(self) -> str:
        chosen = [f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if getattr(self, f.name) != f.default]
        return f"{self.name}({', '.join(chosen)})" if chosen else self.name

    def _choose(self, option: str, allowed: Sequence[Any]) -> None:
        if getattr(self, option) not in allowed:
            choices = ", ".join(map(repr, allowed))
            raise BayesLMError(
                f"The {self.name} family has no {option} {getattr(self, option)!r}. Choose from {choices}."
            )


class Likelihood(ABC):
    """A family with its observed responses.

    Methods for results take eta as (K, rows, draws) and `values` with the draw as their first axis.

    Attributes
    ----------
    predictors : labels of the linear predictors; one empty label where there is one predictor.
    scales : the scale of each, for default priors.
    parameters : those that it has besides eta.
    observed : the responses, (outcomes, rows), on the scale of `simulate`.
    unit : what is independent given eta.
    has_intercept : false where a constant added to eta changes nothing.
    is_gaussian : whether `working` is exact, so that Gaussian weights can be integrated out.
    is_linear : whether the mean is eta.
    is_constant : whether the response never varies.
    """

    family: Family
    predictors: Sequence[str] = ("",)
    scales: Sequence[Scale]
    parameters: Sequence[Parameter] = ()
    observed: np.ndarray | None = None
    unit: str = "row"
    has_intercept: bool = True
    is_gaussian: bool = False
    is_linear: bool = False
    is_constant: bool = False

    @abstractmethod
    def log_density(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        """The log likelihood of all the data, with its constants and frequency weights."""

    @abstractmethod
    def working(self, eta: np.ndarray) -> Working:
        """A quadratic approximation in eta, at the parameters' starting values.

        Unless the likelihood is Gaussian it only shapes the coordinates, so an error in it costs only speed.
        """

    @abstractmethod
    def declare(self, eta: TensorVariable, symbols: Symbols, name: str) -> None:
        """Add the response to the current PyMC model, whose dimension "row" indexes the rows."""

    @abstractmethod
    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        """What `predict(kind="mean")` gives: (outcomes, rows, draws)."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Its equations and what a reader must know of the response's coding, a line each."""

    @property
    def outcomes(self) -> Sequence[str]:
        """Labels of the first axis of `mean` and `simulate`."""
        return self.predictors

    def precision(self, symbols: Symbols) -> Any:
        """The curvature at these parameters, as a multiple of `working`'s."""
        return 1.0

    def restarted(self, values: Values) -> Self:
        """The same likelihood, with `working` and `precision` made at this one draw of its parameters."""
        return self

    def log_determinant(self, symbols: Symbols) -> TensorVariable:
        """log det(2 pi R), for a Gaussian response with residual covariance R."""
        raise BayesLMError(f"The {self.family.name} family has no residual covariance.")

    def covariance(self, symbols: Symbols) -> TensorVariable:
        """The (K, K) residual covariance by which a ScaledNormal prior is scaled."""
        raise BayesLMError("ScaledNormal needs a Gaussian response with one unknown sigma. Use Normal.")

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        """New responses for the rows of `frame`, shaped as `mean`."""
        raise BayesLMError(f"The {self.family.name} family has no distribution to draw from. Use kind='mean'.")

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        """The log density of one copy of each of these training rows: (rows, draws)."""
        raise BayesLMError(f"Under the {self.family.name} family a single row has no log likelihood.")

    def residual_variance(self, values: Values) -> Any:
        """In each draw, the variance of a row about its eta, on the scale of eta."""
        raise BayesLMError(f"The {self.family.name} family has no residual variance to compare a group's with.")

    def unidentified(self) -> list[str]:
        """What the data leave to the priors. It is said before sampling."""
        return []

    def notes(self) -> list[str]:
        """What a reader of any of its results must know."""
        return []

    def annotated(self, prediction: Table, kind: str) -> Table:
        """A table of predictions with whatever a reader needs beside it."""
        return prediction

    def mean_parameter(self, book: PriorBook) -> MeanParameter | None:
        """The parameter that replaces the intercept of `y ~ 1`, if the user gave it a prior."""
        return None

    def noiseless(self) -> np.ndarray | None:
        """The eta that would leave no noise at all, where there is a parameter for the noise that could then vanish."""
        return None

    def escapes(self) -> np.ndarray | None:
        """For each element of eta, the direction (1 or -1) in which the likelihood rises for ever, else 0."""
        return None

    def compared(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The combinations of the design's rows on which the likelihood depends, and `escapes` for them."""
        return design, self.escapes()


class CorrelatedLikelihood(Likelihood):
    """A Gaussian response y ~ Normal(eta, R) whose residual covariance R is not diagonal."""

    is_gaussian = True
    is_linear = True

    @abstractmethod
    def residuals(self, eta: np.ndarray) -> np.ndarray:
        """y - eta, with 0 where y was not observed."""

    @abstractmethod
    def cross_products(self, columns: np.ndarray, symbols: Symbols) -> TensorVariable:
        """columns' R^-1 columns, over the observed elements and with frequency weights."""
