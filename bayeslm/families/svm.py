"""Support vector machines: losses of the shortfall u = 1 - t eta, where t is -1 or 1 for the two classes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import Reference, Sandwich
from bayeslm.families.base import Likelihood, Observed
from bayeslm.families.losses import Loss, LossLikelihood, Tuning, normal_density
from bayeslm.formula import Frame, display, weighted_quantiles
from bayeslm.intervals import Table
from bayeslm.priors.scale import Scale

# Where the classes separate no row has a loss, so the learning rate leans towards 1 by this many rows.
STEADYING_ROWS = 2.0
# A constant classifier whose scores are known more closely than this is refused.
PINNED = 0.02


@dataclass(frozen=True)
class Hinge(Loss):
    """max(0, u)."""

    name: ClassVar[str] = "hinge"
    equation: ClassVar[str] = "hinge loss max(0, u)"
    has_kink: ClassVar[bool] = True

    def observe(self, data: Observed) -> Likelihood:
        return MarginLikelihood(self, data)

    def rho(self, u: Any) -> Any:
        return (u + abs(u)) * 0.5

    def psi(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return ndtr(u / blur) if np.any(blur) else 1.0 * (u > 0)

    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return normal_density(u, blur)

    def psi_square(self, u: np.ndarray, blur: float) -> np.ndarray:
        return self.psi(u, blur)

    def tune(self, u: np.ndarray, counts: np.ndarray, fit: Reference) -> Tuning:
        total = counts.sum()
        spread = np.diff(weighted_quantiles(u[0], counts, [0.25, 0.75]))[0] / 1.349
        # Silverman's rule, from the rows near the margin.
        near = (np.abs(u[0]) < 2) @ counts + 1
        bandwidth = blur = 0.9 * np.clip(spread, 0.5, 1.5) * near**-0.2
        for _ in range(2):
            slope = self.psi_slope(u, max(bandwidth, blur))
            curvature = slope[0] @ counts + STEADYING_ROWS
            rate = curvature / (self.psi_square(u, blur)[0] @ counts + STEADYING_ROWS)
            blur = np.clip(np.sqrt(fit.freedom / (rate * curvature)), 0.01, 0.5)
        return Tuning(np.array([[rate]]), 0.98 * slope + 0.02 * curvature / total, blur, max(bandwidth, blur))

    def moments(
        self, u: np.ndarray, counts: np.ndarray, tuning: Tuning, leverage: np.ndarray, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # Rows on the margin give the curvature and rows past it the variance, so all of them share one doubt.
        shared = np.average(doubt[0], weights=counts * tuning.typical[0])
        own = np.maximum(doubt, shared)
        variance = (1 - shared) * self.psi_square(u, tuning.blur) + own * tuning.typical / tuning.rate
        return tuning.typical, variance[None]


@dataclass(frozen=True)
class HuberizedHinge(Hinge):
    """0 below u = 0, u^2 / (2 delta) up to u = delta, and linear beyond (Wang, Zhu and Zou, 2008)."""

    name: ClassVar[str] = "huberized_hinge"
    equation: ClassVar[str] = "Huberised hinge loss"
    has_kink: ClassVar[bool] = False

    delta: float = 2.0

    def __post_init__(self) -> None:
        self._positive("delta")

    def rho(self, u: Any) -> Any:
        inner = u.clip(0.0, self.delta)
        return inner * (u - inner * 0.5) * np.float64(1 / self.delta)

    def psi(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return u.clip(0, self.delta) / self.delta

    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        return (super().psi(u, blur) - super().psi(u - self.delta, blur)) / self.delta

    def psi_square(self, u: np.ndarray, blur: float) -> np.ndarray:
        return self.psi(u) ** 2


class MarginLikelihood(LossLikelihood):
    """`gain` is t, and `classes` holds the two labels as the data have them, the negative one first."""

    family: Hinge

    def __init__(self, family: Hinge, data: Observed) -> None:
        super().__init__(family, data)
        expression, frame = family.response(data.formula), data.frame
        factor = frame.factor(expression)
        if len(factor.levels) != 2:
            raise BayesLMError(
                f"{display(expression)!r} has {len(factor.levels)} label(s) ({', '.join(factor.levels[:8])}), but the "
                f"{family.name} family needs two. For more classes use family='multinomial'."
            )
        self.labels, examples = factor.levels, [np.argmax(factor.codes == code) for code in (0, 1)]
        self.classes = pd.array(factor.levels)
        if display(expression) in frame.table.columns:
            self.classes = frame.table[display(expression)].array[examples]
        elif frame.is_numeric(expression):
            self.classes = frame.numeric(expression)[examples]
        elif tuple(factor.levels) == ("False", "True"):
            self.classes = np.array([False, True])
        self.observed = factor.codes[None].astype(float)
        self.target, self.gain = np.ones(len(frame)), 2.0 * factor.codes - 1
        self.scales = [Scale(0.0 - float(np.average(data.offset, weights=self.weights)), 1.0, "odds")]
        self._begin(data.offset)

    def losses(self, frame: Frame, eta: np.ndarray, scale: float | None) -> np.ndarray:
        return self.family.rho(1 - (2 * frame.factor(self.family.response(self.formula)).codes - 1) * eta)

    @property
    def _is_rare(self) -> np.ndarray:
        """Whether each row is of the smaller class."""
        return self.gain == (1 if self.weights @ self.gain < 0 else -1)

    def _is_constant(self, eta: np.ndarray) -> bool:
        """Whether the minimum is the constant classifier, which puts every row of the commoner class on its margin.

        The hinge is linear along any way out of it, so another minimum has a rare row on its own margin or beyond.
        """
        return self.family.has_kink and bool((self.gain * eta)[self._is_rare].max() < 0)

    def tied_rows(self, eta: np.ndarray, near: np.ndarray) -> np.ndarray:
        return near & self._is_constant(eta)

    def sandwich(self, fit: Reference) -> Sandwich:
        # The constant classifier is a corner, where no sandwich holds. That matters once the rows pin it down.
        if self._is_constant(fit.eta) and self.tuning.blur < PINNED:
            share = np.average(self._is_rare, weights=self.weights)
            rare, common = self.labels if self.gain[self._is_rare][0] < 0 else reversed(self.labels)
            raise BayesLMError(
                f"Only {share:.1%} of {self.formula.response.text} is {rare}, and the hinge loss is "
                f"least when every row is classed as {common}, whatever the predictors say. "
                "Use family='huberized_hinge' or 'bernoulli', which can rank the rows of a rare class."
            )
        return super().sandwich(fit)

    def escapes(self) -> np.ndarray:
        return self.gain.astype(int)

    def annotated(self, prediction: Table, kind: str) -> Table:
        prediction["class"] = self.classes[(prediction["mean"].to_numpy() > 0).astype(int)]
        return prediction.noted(f"These are scores, not probabilities: above 0 the class is {self.labels[1]}.")

    def describe(self) -> list[str]:
        constant = f", with delta = {self.family.delta:g}" if isinstance(self.family, HuberizedHinge) else ""
        return [
            f"{self.formula.response.text}: {self.family.equation} of u = 1 - t eta{constant}",
            f"t is 1 for {self.labels[1]} and -1 for {self.labels[0]}; eta is a score, not a probability",
            *self.notes(),
        ]
