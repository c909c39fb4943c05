"""A loss that a penalty can be added to, on the scale where least squares is sum(r^2) / 2."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayeslm.classical.derivatives import Expansion, by_rows
from bayeslm.classical.losses.penalty import Penalty
from bayeslm.classical.problem import NoEstimateError
from bayeslm.numerics.matrices import Matrix, dense, gram
from bayeslm.priors.parameters import Values

MOST_STEPS = 2000


@dataclass(frozen=True)
class Task:
    """Minimise the loss at eta = offset + design @ v, plus the penalty of v.

    v holds the coefficients, then the latent terms' weights, standardised by their `factors`.
    """

    design: Matrix
    offset: np.ndarray
    penalty: Penalty
    factors: Sequence[np.ndarray]

    def eta(self, v: np.ndarray) -> np.ndarray:
        return self.offset + self.design @ v


class Criterion(ABC):
    """A loss over rows with the frequency weights `counts`, of which some may be 0.

    `own` holds the family's parameters as one draw.
    """

    def __init__(self, likelihood: Any, counts: np.ndarray) -> None:
        self.likelihood, self.family, self.counts = likelihood, likelihood.family, counts
        self.repeated = np.tile(counts, len(likelihood.predictors))

    def with_counts(self, counts: np.ndarray) -> Self:
        return type(self)(self.likelihood, counts)

    @abstractmethod
    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]: ...

    @abstractmethod
    def expand(self, eta: np.ndarray, own: Values) -> Expansion:
        """Of minus the loss, with a curvature that is never negative."""

    def refit(self, eta: np.ndarray, own: Values | None) -> Values:
        """The family's parameters at this eta. `own` is None at a first guess."""
        return {}

    def loss(self, eta: np.ndarray, own: Values) -> float:
        return -self.expand(eta, own).value

    def error(self, eta: np.ndarray, own: Values) -> float:
        """What cross-validation compares."""
        return self.loss(eta, own)

    def scores(self, design: np.ndarray, eta: np.ndarray, own: Values) -> np.ndarray:
        return by_rows(design, self.expand(eta, own).score, len(self.counts))

    def curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray:
        """The loss's expected curvature in v."""
        return dense(self.expand(task.eta(v), own).gram(task.design, task.design))

    def observed_curvature(self, task: Task, v: np.ndarray, own: Values) -> np.ndarray | None:
        """None where the expected one serves for it."""
        return None

    def variance(self, task: Task, v: np.ndarray, own: Values, curvature: np.ndarray, left: float) -> np.ndarray:
        """The variance of the score under the model, with `left` residual degrees of freedom."""
        return curvature

    def reported(self, eta: np.ndarray, own: Values, left: float) -> Values:
        return own


class Differentiable(Criterion):
    """Minimised by proximal Newton steps, with the family's parameters updated before each."""

    def minimise(self, task: Task, start: np.ndarray) -> tuple[np.ndarray, Values]:
        v, own, spread = start, None, self.likelihood.scales[0].spread
        for _ in range(MOST_STEPS):
            eta = task.eta(v)
            own = self.refit(eta, own)
            expansion = self.expand(eta, own)
            curvature, slope = dense(expansion.gram(task.design, task.design)), task.design.T @ expansion.score
            step = task.penalty.minimise(curvature, curvature @ v + slope, v) - v
            change, height = task.design @ step, task.penalty(v) - expansion.value
            unit = own.get("sigma", [spread])[0]
            if np.abs(change * (self.repeated > 0)).max() < 1e-9 * unit + 1e-13 * np.abs(eta).max():
                return v + step, own
            for length in 0.5 ** np.arange(40):
                trial = task.penalty(v + length * step) - self.expand(eta + length * change, own).value
                if trial <= height + 1e-12 * abs(height):
                    break
            v = v + length * step
        raise NoEstimateError.because("the search found no minimum, as when unpenalised terms separate the response")


def score_variance(design: Matrix, covariance: np.ndarray, counts: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The variance of design' s, where the K elements of s in each row have this covariance."""
    rows = len(counts)
    blocks = [design[first : first + rows] for first in range(0, design.shape[0], rows)]
    pairs = np.ndindex(covariance.shape)
    return np.asarray(
        sum(covariance[a, b] * dense(gram(blocks[a], blocks[b], counts * seen[a] * seen[b])) for a, b in pairs)
    )
