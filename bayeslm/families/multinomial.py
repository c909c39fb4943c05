"""Unordered classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln, log_softmax

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Family, Likelihood, MeanParameter, Observed, Working
from bayeslm.families.rows import counts
from bayeslm.formula import Formula, Frame, display
from bayeslm.numerics.predictor import Predictor
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Symbols, Values
from bayeslm.priors.prior import Prior
from bayeslm.priors.scale import Scale
from bayeslm.priors.simplex import Simplex

MOST_CLASSES = 100


@dataclass(frozen=True)
class Multinomial(Family):
    """log(p_k / p_0) = eta_k. The response is a column of labels, or `cbind(...)` of one count for each class."""

    name: ClassVar[str] = "multinomial"
    is_discrete: ClassVar[bool] = True

    def observe(self, data: Observed) -> Likelihood:
        return MultinomialLikelihood(self, data)

    def read(self, formula: Formula, frame: Frame) -> tuple[np.ndarray, Sequence[str]]:
        """The counts, (classes, rows), and the classes."""
        response = formula.response
        if response.function == "cbind":
            return np.array([counts(frame, column) for column in response.arguments]), [
                *map(display, response.arguments)
            ]
        if response.function is not None:
            raise BayesLMError(f"The multinomial family takes labels or cbind(counts), not {response.text}.")
        factor = frame.factor(response.arguments[0])
        if not 2 <= len(factor.levels) <= MOST_CLASSES:
            raise BayesLMError(
                f"{response.text!r} has {len(factor.levels)} class(es), but the multinomial family takes 2 to "
                f"{MOST_CLASSES}. Merge classes, or give one count for each with cbind(...)."
            )
        return (np.arange(len(factor.levels))[:, None] == factor.codes).astype(float), factor.levels


def _with_baseline(eta: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(eta[:1]), eta])


class MultinomialLikelihood(Likelihood):
    family: Multinomial

    def __init__(self, family: Multinomial, data: Observed) -> None:
        self.family, self.formula, self.weights = family, data.formula, data.frame.weights
        self.counts, self.classes = family.read(data.formula, data.frame)
        self.observed = self.counts
        self.trials = self.counts.sum(axis=0)
        self.constants = gammaln(self.trials + 1) - gammaln(self.counts + 1).sum(axis=0)
        self.predictors = self.classes[1:]
        totals = self.counts @ self.weights + 0.5
        shift = np.average(data.offset, weights=self.weights)
        self.scales = [Scale(float(np.log(total / totals[0]) - shift), 1.0, "odds") for total in totals[1:]]

    @property
    def outcomes(self) -> Sequence[str]:
        return self.classes

    def log_density(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        total = predictor.logistic((self.weights * self.counts[1:]).ravel(), self.weights * self.trials)
        return total + self.weights @ self.constants

    def working(self, eta: np.ndarray) -> Working:
        logs = log_softmax(_with_baseline(eta.reshape(self.counts[1:].shape)), axis=0)
        p = np.exp(logs[1:])
        score = self.weights * (self.counts[1:] - self.trials * p)
        information = self.weights * self.trials * p * (1 - p)
        return Working((self.counts * logs).sum(axis=0) @ self.weights, score.ravel(), information.ravel())

    def declare(self, eta: TensorVariable, symbols: Symbols, name: str) -> None:
        logits = pt.concatenate([np.zeros((1, len(self.trials))), eta.reshape(self.counts[1:].shape)])
        observed = self.counts.T.astype(int)
        pm.modelcontext(None).add_coord("class_", self.classes)
        p = pt.special.softmax(logits.T, axis=-1)
        response = pm.Multinomial(name, n=self.trials.astype(int), p=p, observed=observed, dims=("row", "class_"))
        if (self.weights != 1).any():
            pm.Potential("repeated_rows", (self.weights - 1) * pm.logp(response, observed, warn_rvs=False))

    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        odds = _with_baseline(eta)  # in place from here: predictions spend most of their time on this
        odds -= odds.max(axis=0)
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=0)
        return odds

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        p = self.mean(eta, values)
        if self.formula.response.function is None:  # one trial: the class in whose share a uniform falls
            uniform = rng.random(p.shape[1:])
            chosen = sum(edge <= uniform for edge in accumulate(p[:-1]))
            return (np.arange(len(p))[:, None, None] == chosen).astype(float)
        trials = self.family.read(self.formula, frame)[0].sum(axis=0).astype(int)[:, None]
        return np.moveaxis(rng.multinomial(trials, np.moveaxis(p, 0, -1)), -1, 0).astype(float)

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        shift = np.maximum(eta.max(axis=0), 0)
        log_total = shift + np.log(np.exp(-shift) + np.exp(eta - shift).sum(axis=0))
        linear = np.einsum("kn,kns->ns", self.counts[1:, rows], eta)
        return linear - self.trials[rows, None] * log_total + self.constants[rows, None]

    def mean_parameter(self, book: PriorBook) -> MeanParameter | None:
        if book.find("p") is None:
            return None
        concentration = np.asarray(book.choose("p", Prior("Dirichlet", 1), accepts=["Dirichlet"])["a"])
        if concentration.shape not in [(), (len(self.classes),)]:
            raise BayesLMError(f"The Dirichlet prior needs one number, or one for each of {', '.join(self.classes)}.")
        p = Simplex("p", [f"p[{label}]" for label in self.classes], concentration * np.ones(len(self.classes)))
        return MeanParameter(p, lambda value: pt.log(value[1:]) - pt.log(value[0]))

    def escapes(self) -> np.ndarray:
        """Directions in which one class parts from all the others."""
        return ((self.counts[1:] == self.trials).astype(int) - (self.counts[1:] == 0)).ravel()

    def describe(self) -> list[str]:
        return [
            f"{self.formula.response.text} ~ Multinomial(p), log(p[k] / p[{self.classes[0]}]) = eta[k]",
            f"Classes: {self.classes[0]} (baseline), {', '.join(self.predictors)}",
        ]
