"""Likelihoods whose width is not given by a model of the response, but set from the data before sampling."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Likelihood, Observed, Working
from bayeslm.formula import Factor, Formula, Frame
from bayeslm.numerics.matrices import multiply
from bayeslm.numerics.predictor import Predictor
from bayeslm.priors.parameters import Symbols

FEW_CLUSTERS = 20


def special_factor(formula: Formula, frame: Frame, name: str) -> Factor | None:
    """The combinations of every column inside `strata(...)`, or inside `cluster(...)`."""
    specials = [special for special in formula.specials if special.name == name]
    for special in specials:
        if special.options:
            raise BayesLMError(f"{name}() takes only columns, not the options in {special.text}.")
    if name == "cluster" and len(specials) > 1:
        raise BayesLMError("A formula takes one cluster(). Name the largest unit, or write cluster(a, b) for pairs.")
    expressions = [expression for special in specials for expression in special.arguments]
    return frame.factor(*dict.fromkeys(expressions)) if expressions else None


@dataclass(frozen=True)
class Reference:
    """A point fit that does not depend on the user's priors.

    Attributes
    ----------
    directions : (elements of eta, r), the moves of eta that the data determine, each of unit information.
    freedom : the effective number of weights; `term_freedom` is that of the penalised ones.
    """

    eta: np.ndarray
    directions: np.ndarray
    freedom: float = 0.0
    term_freedom: float = 0.0


class Sandwich(NamedTuple):
    """The parts of a sandwich for some directions U of eta.

    `curved` is H U for the expected negative Hessian H, `scores` has the score of one copy of each row, and `meat`
    is the score's variance if the rows are independent.
    """

    curved: np.ndarray
    scores: np.ndarray
    meat: np.ndarray


@dataclass(frozen=True)
class Adjustment:
    """The loss is evaluated at eta + moves @ (readings' eta - anchor), which stretches it about its minimum.

    `widths` has the factor by which each direction's intervals grow.
    """

    moves: np.ndarray
    readings: np.ndarray
    anchor: np.ndarray
    widths: np.ndarray

    def of_eta(self, eta: Any) -> Any:
        return eta + self.moves @ (eta @ self.readings - self.anchor)

    def of_predictor(self, predictor: Predictor) -> Predictor:
        pairs = zip(predictor.bases, predictor.weights, strict=True)
        parts = (multiply((basis.T @ self.readings).T, weights) for basis, weights in pairs)
        extra = pt.add(predictor.offset @ self.readings - self.anchor, *parts)
        return Predictor(predictor.offset, [*predictor.bases, self.moves], [*predictor.weights, extra])


class Quadratic(NamedTuple):
    """A log likelihood's score and diagonal curvature at `eta`."""

    eta: np.ndarray
    score: np.ndarray
    information: np.ndarray

    def at(self, eta: np.ndarray) -> Working:
        move = eta - self.eta
        pull = self.information * move
        return Working(move @ (self.score - pull / 2), self.score - pull, self.information)


class Adjustable(Likelihood):
    """A loss or a partial likelihood. `inference/calibration.py` makes the copy of it that is sampled.

    Attributes
    ----------
    clusters : the factor in `cluster(...)`, if there is one.
    needs_calibration : whether its width is matched to the sandwich's in every direction.
    may_widen : whether it keeps its own width, except where the sandwich's is clearly greater.
    quadratic : an expansion about the reference fit, which gives samplers a robust start.
    """

    needs_calibration: bool = True
    may_widen: bool = False
    adjustment: Adjustment | None = None
    quadratic: Quadratic | None = None

    def __init__(self, data: Observed) -> None:
        self.formula, self.frame, self.weights = data.formula, data.frame, data.frame.weights
        self.clusters = special_factor(data.formula, data.frame, "cluster")
        if self.clusters is not None:
            self.unit = "cluster"
            if len(self.clusters.levels) < 2:
                raise BayesLMError(f"cluster({self.clusters.name}) has one level, but it needs several. Remove it.")

    @abstractmethod
    def unadjusted(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        """`log_density` before the adjustment."""

    @abstractmethod
    def textbook(self, eta: TensorVariable, symbols: Symbols) -> TensorVariable:
        """The same from PyTensor's own operations."""

    @abstractmethod
    def expansion(self, eta: np.ndarray) -> Quadratic:
        """The score, and the curvature that is expected at eta."""

    @abstractmethod
    def sandwich(self, fit: Reference) -> Sandwich: ...

    def step_information(self, expansion: Quadratic) -> np.ndarray:
        """The curvature for a Newton step."""
        return expansion.information

    def curved(self, eta: np.ndarray, information: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """H @ columns, where `information` is H's diagonal or bounds H."""
        return information[:, None] * columns

    def tuned(self, fit: Reference) -> Self:
        """A copy whose scale and learning rate suit the residuals of this fit."""
        return self

    def changed(self, **attributes: Any) -> Self:
        other = copy(self)
        vars(other).update(attributes)
        return other

    def log_density(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        adjusted = predictor if self.adjustment is None else self.adjustment.of_predictor(predictor)
        return self.unadjusted(adjusted, symbols)

    def declare(self, eta: TensorVariable, symbols: Symbols, name: str) -> None:
        pm.Potential(name, self.textbook(eta if self.adjustment is None else self.adjustment.of_eta(eta), symbols))

    def log_determinant(self, symbols: Symbols) -> TensorVariable:
        """A constant, for when `quadratic` stands in as a Gaussian likelihood."""
        return pt.as_tensor(np.float64(0))

    def notes(self) -> list[str]:
        if self.may_widen:
            return ["Calibrated: the likelihood is widened wherever a sandwich variance over rows is clearly wider."]
        if not self.needs_calibration:
            return []
        count = 0 if self.clusters is None else len(self.clusters.levels)
        units = "rows" if self.clusters is None else f"the {count:,} clusters of {self.clusters.name}"
        lines = [
            f"Calibrated: the curvature of the loss, not of the prior, is matched to a sandwich variance over {units}."
        ]
        if 0 < count < FEW_CLUSTERS:
            lines.append(f"With only {count} clusters the calibration is rough, and intervals may be too short.")
        return lines
