"""What every classical solver returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import numpy as np

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.problem import Problem
from bayeslm.classical.units import Units
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Values


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of (w, x), and how an interval is made from it.

    `degrees` are the degrees of freedom of t, or a function that gives them from the slopes of some quantities
    in (w, x), a row for each. `unbiasing` multiplies the reported residual variance in a prediction interval.
    """

    covariance: np.ndarray
    label: str
    degrees: float | Callable[[np.ndarray], np.ndarray] = np.inf
    unbiasing: float = 1.0


def sandwich(bread: np.ndarray, scores: np.ndarray, units: Units) -> Uncertainty:
    """bread (sum over units of s s') bread, from the rows' scores, with no small-sample factor (HC0)."""
    totals = units.totals(scores) @ bread
    covariance = (totals.T / units.copies) @ totals
    if units.name is None:
        return Uncertainty(covariance, "Wald, from the sandwich by row")
    count = int(units.copies.sum())
    return Uncertainty(covariance, f"t, from the sandwich over the {count:,} levels of {units.name}", count - 1)


def wald_label(se: str) -> str:
    return f"Wald, from the {'expected' if se == 'model' else 'observed'} information"


def likelihood_label(reml: bool) -> str:
    return "REML" if reml else "maximum likelihood"


class Optimum(ABC):
    """The coefficients `weights` (w), the coordinates x of the chart, and the modes of the latent terms.

    Attributes
    ----------
    method : what was optimised, in words.
    loglik : None for a loss or a penalised fit, which has an `objective` instead.
    path : the log likelihood after each step.
    boundary : the parameters that lie on the edge of their range, or that the data leave open there.
    lambdas : those of the penalty and of the smooths, by name.
    restricted : whether `loglik` has the coefficients integrated out.
    """

    problem: Problem
    chart: Chart
    weights: np.ndarray
    x: np.ndarray
    method: str
    latents: Values = MappingProxyType({})
    loglik: float | None = None
    objective: float | None = None
    path: Sequence[float] = ()
    boundary: Sequence[str] = ()
    notes: Sequence[str] = ()
    lambdas: Mapping[str, float] = MappingProxyType({})
    restricted = False

    @abstractmethod
    def uncertainty(self, se: str) -> Uncertainty:
        """Under the model: `se` is "model" or "observed"."""

    @abstractmethod
    def sandwich(self, units: Units) -> Uncertainty: ...

    def deviations(self) -> Values:
        """For a model with latent terms, changes of w (as "coef") and of the latent weights whose squared effects
        on a row's eta add up to its prediction variance, with the variance parameters held at their estimates.
        """
        return {}

    def pivots(self, prob: float) -> dict[str, tuple[float, float]]:
        """Exact intervals that are not an estimate plus or minus a multiple of its standard error."""
        return {}

    @cached_property
    def edf(self) -> float:
        """The effective number of coefficients: each latent weight counts by the share of its variance that is lost."""
        total, latents = float(self.problem.size), self.problem.latents
        if latents:
            parameters = self.chart.values(self.x[None])
            factors = on_draws(lambda symbols: [each.factor(symbols) for each in latents], parameters)
            deviations = self.deviations()
            for latent, factor in zip(latents, factors, strict=True):
                by_level = np.broadcast_to(factor[0].transpose(2, 0, 1), (latent.levels, latent.width, latent.width))
                inverse = np.linalg.pinv(by_level, 1e-10)
                total += (inverse * by_level.mT).sum() - np.square(inverse @ deviations[latent.key].T).sum()
        return total

    @property
    def point(self) -> np.ndarray:
        return np.concatenate([self.weights, self.x])

    @property
    def estimates(self) -> dict[str, np.ndarray]:
        """The model's values at the optimum, as one draw."""
        return self.values(self.point[None])

    @property
    def eta(self) -> np.ndarray:
        parts = (latent.basis @ self.latents[latent.key].ravel() for latent in self.problem.latents)
        return sum(parts, self.problem.offset + self.problem.design @ self.weights)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The model's values at these points (w, x), as draws. The latent weights stay at their modes."""
        weights, x = np.split(points, [self.problem.size], axis=1)
        values = {key: np.broadcast_to(modes, (len(points), *modes.shape)) for key, modes in self.latents.items()}
        return values | self.problem.values(weights) | self.chart.values(x)
