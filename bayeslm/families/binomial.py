"""Successes and failures."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Likelihood, MeanParameter, Observed
from bayeslm.families.links import PROBABILITY_LINKS, ProbabilityLink
from bayeslm.families.rows import RowFamily, RowLikelihood, checked, counts
from bayeslm.formula import Formula, Frame
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import scalar
from bayeslm.priors.prior import Prior
from bayeslm.priors.scale import Scale


def read_binary(frame: Frame, expression: str) -> tuple[np.ndarray, tuple[str, str]]:
    """A response as 0 and 1, and its two labels. The event is 1, True, or the second level."""
    if frame.is_numeric(expression):
        need = (
            f"a binary response is 0 or 1. Compare it, as in I({expression} == 2), "
            "or give counts as cbind(successes, failures)."
        )
        return checked(frame, expression, lambda y: (y == 0) | (y == 1), need), ("0", "1")
    factor = frame.factor(expression)
    if {*factor.levels} <= {"False", "True"}:
        return np.array([level == "True" for level in factor.levels], dtype=float)[factor.codes], ("False", "True")
    if len(factor.levels) != 2:
        raise BayesLMError(
            f"{expression!r} has {len(factor.levels)} label(s) ({', '.join(factor.levels[:8])}), but a binary "
            "response needs two. Code it as 0 and 1, or for more classes use family='multinomial'."
        )
    return factor.codes.astype(float), (factor.levels[0], factor.levels[1])


@dataclass(frozen=True)
class Bernoulli(RowFamily):
    """P(y = 1) = p, with link(p) = eta."""

    name: ClassVar[str] = "bernoulli"
    is_discrete: ClassVar[bool] = True

    link: str = "logit"

    def __post_init__(self) -> None:
        self._choose("link", list(PROBABILITY_LINKS))

    @property
    def _link(self) -> ProbabilityLink:
        return PROBABILITY_LINKS[self.link]

    @staticmethod
    def trials(columns: Any) -> np.ndarray:
        return columns[1] if len(columns) > 1 else np.ones(len(columns[0]))

    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        return [read_binary(frame, self.single_response(formula))[0]]

    def _share(self, weights: np.ndarray, columns: Any) -> float:
        return (weights @ columns[0] + 0.5) / (weights @ self.trials(columns) + 1)

    def scale(self, data: Observed, *columns: np.ndarray) -> Scale:
        share = np.array([self._share(data.frame.weights, columns)])
        (center,) = on_draws(lambda symbols: [self._link(symbols["p"])], {"p": share})
        return Scale(center.item() - np.average(data.offset, weights=data.frame.weights), self._link.spread, "odds")

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return self._link.bernoulli(eta, *arguments)

    def summed(self, likelihood: RowLikelihood, predictor: Predictor, *parameters: TensorVariable) -> TensorVariable:
        if self.link != "logit":
            return super().summed(likelihood, predictor)
        weights, columns = likelihood.weights, likelihood.columns
        return predictor.logistic(weights * columns[0], weights * self.trials(columns))

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return self._link.information(eta)

    def mean(self, eta: TensorVariable) -> TensorVariable:
        return self._link.inverse(eta)

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Bernoulli, {"p": self.mean(eta)}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return (rng.random(mean.shape) < mean).astype(float)

    def residual_variance(self, likelihood: RowLikelihood, *parameters: np.ndarray) -> Any:
        return self._link.variance

    def escapes(self, *columns: np.ndarray) -> np.ndarray:
        return (columns[0] == self.trials(columns)).astype(int) - (columns[0] == 0)

    def is_constant(self, data: Observed, *columns: np.ndarray) -> bool:
        return not columns[0].any() or bool((columns[0] == self.trials(columns)).all())

    def mean_parameter(self, likelihood: RowLikelihood, book: PriorBook) -> MeanParameter | None:
        if book.find("p") is None:
            return None
        p = scalar(book, "p", Prior("Beta", 1, 1), self._share(likelihood.weights, likelihood.columns), support=(0, 1))
        return MeanParameter(p, lambda value: pt.atleast_1d(self._link(value)))

    def describe(self, formula: Formula, frame: Frame) -> list[str]:
        response = formula.response.text
        other, event = read_binary(frame, formula.response.arguments[0])[1]
        return [f"{response} ~ Bernoulli(p), {self.link}(p) = eta", f"Event: {response} = {event} (against {other})"]


@dataclass(frozen=True)
class Binomial(Bernoulli):
    """`cbind(successes, failures)`: successes ~ Binomial(successes + failures, p). One column is read as Bernoulli."""

    name: ClassVar[str] = "binomial"

    def observe(self, data: Observed) -> Likelihood:
        return (
            super().observe(data) if data.formula.response.function == "cbind" else Bernoulli(self.link).observe(data)
        )

    def read(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        if len(formula.response.arguments) != 2:
            raise BayesLMError(f"A binomial response is cbind(successes, failures), not {formula.response.text}.")
        return [counts(frame, formula.response.arguments[0]), *self.known(formula, frame)]

    def known(self, formula: Formula, frame: Frame) -> list[np.ndarray]:
        successes, failures = formula.response.arguments
        return [counts(frame, successes) + counts(frame, failures)]

    def kernel(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return self._link.binomial(eta, *arguments)

    def expected_information(self, eta: TensorVariable, *arguments: TensorVariable) -> TensorVariable:
        return arguments[1] * self._link.information(eta)

    def constant(self, *columns: np.ndarray) -> Any:
        successes, trials = columns
        return gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)

    def distribution(self, eta: TensorVariable, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return pm.Binomial, {"n": arguments[0].astype(int), "p": self.mean(eta)}

    def draw(self, rng: np.random.Generator, mean: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        return rng.binomial(arguments[0].astype(int), mean).astype(float)

    def describe(self, formula: Formula, frame: Frame) -> list[str]:
        successes, failures = formula.response.arguments
        return [
            f"{successes} ~ Binomial(n, p), {self.link}(p) = eta",
            f"Event: {successes}; the rest of the n trials: {failures}",
        ]
