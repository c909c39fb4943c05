"""Families that are a sum of losses rho(u), one for each row's residual u."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import Adjustable, Quadratic, Reference, Sandwich
from bayeslm.families.base import Family, Observed, Working
from bayeslm.families.kinks import RoundedKink, rounding_widths
from bayeslm.formula import Formula, Frame
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.row_sums import RowFunction
from bayeslm.priors.parameters import Symbols, Values


@dataclass(frozen=True)
class Tuning:
    """What the residuals say of a loss. Arrays broadcast to (K, rows).

    Attributes
    ----------
    rate : the learning rate, E psi' / E psi^2, at which the loss has the right width if all rows are alike.
    typical : a steady estimate of each row's E psi'.
    blur : the uncertainty of a fitted value, over which a kink is smoothed for the reference fit.
    bandwidth : over which a kink is smoothed to measure its curvature.
    caution : how many rows' worth of weight the steady estimates get against a row's own residual.
    center : the residual at which the curvature is measured.
    """

    rate: np.ndarray
    typical: np.ndarray
    blur: Any = 0.0
    bandwidth: Any = 0.0
    caution: Any = 4.0
    center: Any = 0.0


@dataclass(frozen=True)
class Loss(Family):
    """A loss of a residual u. Its functions take arrays, with the K linear predictors on the first axis if several."""

    specials: ClassVar[frozenset[str]] = frozenset({"cluster"})
    equation: ClassVar[str]
    has_kink: ClassVar[bool] = False

    @abstractmethod
    def rho(self, u: Any) -> Any:
        """The loss, of an array or of a tensor."""

    @abstractmethod
    def psi(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        """Its derivative. A jump is smoothed by normal noise with standard deviation `blur`."""

    @abstractmethod
    def psi_slope(self, u: np.ndarray, blur: Any = 0.0) -> np.ndarray:
        """Its second derivative, smoothed likewise. A loss with a kink needs a positive `blur`."""

    @abstractmethod
    def tune(self, u: np.ndarray, counts: np.ndarray, fit: Reference) -> Tuning: ...

    @abstractmethod
    def moments(
        self, u: np.ndarray, counts: np.ndarray, tuning: Tuning, leverage: np.ndarray, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's E psi', (K, rows), and E psi psi', (K, K, rows), with a share `doubt` from the other rows."""

    def step_curvature(self, u: np.ndarray, tuning: Tuning) -> np.ndarray:
        return 0.9 * self.psi_slope(u, tuning.blur) + 0.1 * tuning.typical

    @property
    def parts(self) -> Sequence[Self]:
        """The loss of each linear predictor."""
        return (self,)

    def response(self, formula: Formula) -> str:
        if formula.response.function is not None:
            advice = "Use family='cox'." if formula.response.function == "Surv" else "Name one column."
            raise BayesLMError(
                f"The {self.name} family takes one column as its response, not {formula.response.text}. {advice}"
            )
        return formula.response.arguments[0]

    def _positive(self, option: str) -> None:
        value = getattr(self, option)
        if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise BayesLMError(f"{option} of the {self.name} family must be a positive number, not {value!r}.")


def normal_density(u: np.ndarray, sd: Any) -> np.ndarray:
    return np.exp(-np.square(u / sd) / 2) / (np.sqrt(2 * np.pi) * sd)


@cache
def _row_function(loss: Loss, rounded: bool) -> RowFunction:
    return RoundedKink(loss.rho) if rounded else RowFunction(loss.rho, 0, 0)


class LossLikelihood(Adjustable):
    """exp(-rate * sum of rho(u)), with u = target - gain * eta.

    `rounding`, (K, rows), is the width over which a kink is rounded in gradients, where there are latent weights.
    """

    family: Loss
    target: np.ndarray
    gain: Any
    tuning: Tuning
    quadratic: Quadratic
    rounding: np.ndarray | None = None
    is_linear = True

    def __init__(self, family: Loss, data: Observed) -> None:
        self.family = family
        super().__init__(data)

    def _begin(self, offset: np.ndarray) -> None:
        """Tune the loss to a fit with no predictors."""
        eta = np.concatenate([offset + scale.center for scale in self.scales])
        self._null = Reference(eta, np.zeros((len(eta), 0)), len(self.scales))
        vars(self).update(vars(self.tuned(self._null)))

    def with_family(self, family: Loss) -> Self:
        """The same data under another loss of the same residuals."""
        return self.changed(family=family).tuned(self._null)

    def residuals(self, eta: np.ndarray) -> np.ndarray:
        """u, as (K, rows)."""
        return self.target - self.gain * eta.reshape(-1, len(self.weights))

    @abstractmethod
    def losses(self, frame: Frame, eta: np.ndarray, scale: float | None) -> np.ndarray:
        """The loss of each of these rows in the response's units, (K, rows), at the given scale or at its own."""

    def tuned(self, fit: Reference) -> Self:
        tuned = self.changed(tuning=self.family.tune(self.residuals(fit.eta), self.weights, fit))
        rounding = tuned._rounding(fit.eta) if self.family.has_kink and fit.term_freedom > 1e-6 else None
        return tuned.changed(quadratic=tuned.expansion(fit.eta), rounding=rounding)

    @abstractmethod
    def tied_rows(self, eta: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Of the rows that are `near` the kink, (K, rows), the most that a flat fit could put on it at once."""

    def _rounding(self, eta: np.ndarray) -> np.ndarray:
        u, jumps = self.residuals(eta), self.tuning.rate * self.weights
        blur = np.broadcast_to(self.tuning.blur, u.shape)
        tied = self.tied_rows(eta, np.abs(u) < 3 * blur)
        return rounding_widths(blur, jumps * self.family.psi_slope(u, blur), jumps * tied)

    def _in_eta(self, by_row: np.ndarray, order: int) -> np.ndarray:
        """A derivative of rho in u as one of the whole log likelihood's in eta, without the sign."""
        return (self.tuning.rate * self.gain**order * self.weights * by_row).ravel()

    def expansion(self, eta: np.ndarray) -> Quadratic:
        psi = self.family.psi(self.residuals(eta), self.tuning.blur)
        return Quadratic(eta, self._in_eta(psi, 1), self._in_eta(self.tuning.typical, 2))

    def step_information(self, expansion: Quadratic) -> np.ndarray:
        return self._in_eta(self.family.step_curvature(self.residuals(expansion.eta), self.tuning), 2)

    def working(self, eta: np.ndarray) -> Working:
        return self.quadratic.at(eta)

    def sandwich(self, fit: Reference) -> Sandwich:
        tuning, u = self.tuning, self.residuals(fit.eta)
        directions = fit.directions.reshape(*u.shape, -1)
        own = np.square(directions).sum(axis=2) * tuning.rate * self.gain**2 * tuning.typical
        doubt = 1 - 1 / (1 + tuning.caution * own)
        leverage = own + max(fit.freedom - directions.shape[2], 0) / (len(u) * self.weights.sum())
        slope, variance = self.family.moments(u, self.weights, tuning, np.minimum(leverage, 0.9), doubt)
        scaled = (tuning.rate * self.gain)[..., None] * directions
        meat = np.tensordot(scaled, np.einsum("kln,lnr->knr", variance * self.weights, scaled), ([0, 1], [0, 1]))
        scores = np.einsum("kn,knr->nr", self.family.psi(u, tuning.blur), scaled)
        return Sandwich(self._in_eta(slope, 2)[:, None] * fit.directions, scores, meat)

    def unadjusted(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        count, totals = len(self.weights), []
        scaling = sp.diags_array(-self.gain * np.ones(count), format="csr")
        for k, (part, offset) in enumerate(zip(self.family.parts, self.residuals(predictor.offset), strict=True)):
            bases = [scaling @ basis[k * count : (k + 1) * count] for basis in predictor.bases]
            residuals = Predictor(offset, bases, predictor.weights)
            widths = [] if self.rounding is None else [self.rounding[k]]
            total = residuals.sum_rows(_row_function(part, bool(widths)), self.weights, widths, [])
            totals.append(-self.tuning.rate[k, 0] * total)
        return pt.add(*totals, self.of_parameters(symbols))

    def textbook(self, eta: TensorVariable, symbols: Symbols) -> TensorVariable:
        u = self.target - self.gain * eta.reshape((-1, len(self.weights)))
        return self.of_parameters(symbols) - (self.tuning.rate * self.weights * self.family.rho(u)).sum()

    def of_parameters(self, symbols: Symbols) -> Any:
        """What the data say of the family's own parameters."""
        return np.float64(0)

    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        return eta

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        raise BayesLMError(
            f"The {self.family.name} family is a loss, so a row has no likelihood to leave out. "
            "Compare models by fit.kfold(), or by fit.loss(data) on rows that were held out."
        )

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        raise BayesLMError(
            f"The {self.family.name} family is a loss, with no distribution to draw a response from. Use kind='mean'."
        )
