"""Cox's proportional hazards model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.adjustable import Adjustable, Quadratic, Reference, Sandwich, special_factor
from bayeslm.families.base import Family, Likelihood, Observed, Working
from bayeslm.families.risk_sets import RiskSets, Spells
from bayeslm.families.rows import checked
from bayeslm.formula import Formula, Frame
from bayeslm.intervals import Table
from bayeslm.numerics.predictor import KernelSum, Predictor
from bayeslm.priors.parameters import Symbols, Values
from bayeslm.priors.scale import Scale

# Rows times draws in one call of the kernel.
BLOCK_ELEMENTS = 2**16
# Times that differ by less than this share are tied: 0.1 + 0.2 and 0.3.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Cox(Family):
    """hazard(t) = baseline(t) exp(eta), with the baseline left out by the partial likelihood.

    The partial likelihood has the right width only if hazards are proportional. So by default it is widened to the
    sandwich variance wherever that is clearly the wider. `robust=True` matches the sandwich in every direction, as
    `cluster()` does by cluster, and `robust=False` leaves the partial likelihood as it stands.
    """

    name: ClassVar[str] = "cox"
    specials: ClassVar[frozenset[str]] = frozenset({"strata", "cluster"})

    ties: str = "efron"
    robust: bool | str = "auto"

    def __post_init__(self) -> None:
        self._choose("ties", ["efron", "breslow"])
        self._choose("robust", ["auto", False, True])

    def observe(self, data: Observed) -> Likelihood:
        return CoxLikelihood(self, data)


def read_spells(formula: Formula, frame: Frame) -> Spells:
    """The checked response and strata of these rows."""
    response = formula.response
    if response.function != "Surv":
        raise BayesLMError(
            f"The cox family needs Surv(time, event) or Surv(start, stop, event) as its response, not {response.text}."
        )
    *clocks, status = response.arguments
    times = _tied(np.array([frame.numeric(clock) for clock in clocks]))
    start = times[0] if len(clocks) == 2 else np.full(len(frame), -np.inf)
    checked(frame, clocks[-1], lambda _: times[-1] > start, f"it must come after {clocks[0]!r}. Drop the row.")
    strata = special_factor(formula, frame, "strata")
    codes = np.zeros(len(frame), np.int64) if strata is None else strata.codes.astype(np.int64)
    return Spells(start, times[-1], _read_events(frame, status), codes, frame.weights)


def _tied(times: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(times, return_inverse=True)
    apart = np.append(True, np.diff(distinct) > ROUNDING * np.abs(distinct[1:]))
    return distinct[apart][np.cumsum(apart) - 1][codes]


def _event_code(frame: Frame, status: str) -> int:
    """1, or as in R 2 where the column holds 1 for censoring and 2 for an event."""
    return frame.recall(f"event:{status}", lambda: 2 if {*frame.numeric(status)} in ({1, 2}, {2}) else 1)


def _read_events(frame: Frame, status: str) -> np.ndarray:
    if not frame.is_numeric(status) and not {*(labels := frame.factor(status).levels)} <= {"False", "True"}:
        raise BayesLMError(
            f"The event {status!r} holds labels such as {labels[0]!r}. Say which is the event, "
            f"as in Surv(time, {status} == {labels[-1]!r})."
        )
    code = _event_code(frame, status)
    need = (
        "an event is coded 0/1, False/True or 1/2, with the larger for the event. "
        f"For one of several outcomes write Surv(time, {status} == 2)."
    )
    return checked(frame, status, lambda values: (values == code) | (values == code - 1), need) == code


class CoxLikelihood(Adjustable):
    """The partial likelihood. `risk_sets` has it, its derivatives and its residuals as NumPy functions of eta."""

    family: Cox
    has_intercept = False
    unit = "risk set"

    def __init__(self, family: Cox, data: Observed) -> None:
        self.family, self.spells = family, read_spells(data.formula, data.frame)
        super().__init__(data)
        if not self.spells.event.any():
            raise BayesLMError(
                f"{data.formula.response.text} has no events: every row is censored, so nothing can be estimated."
            )
        self.strata = special_factor(data.formula, data.frame, "strata")
        self.risk_sets = RiskSets(self.spells, family.ties == "efron")
        self.scales = [Scale(0.0, 1.0, "odds")]
        self.needs_calibration = family.robust not in ("auto", False) or self.clusters is not None
        self.may_widen = family.robust == "auto" and self.clusters is None

    def unadjusted(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        pairs = sorted(zip(predictor.bases, predictor.weights, strict=True), key=lambda pair: sp.issparse(pair[0]))
        kernel = _Kernel(self.risk_sets.spells, self.family.ties == "efron", predictor.offset, [b for b, _ in pairs])
        return KernelSum(kernel)(pt.concatenate([np.ones(1), *(weights for _, weights in pairs)]))

    def textbook(self, eta: TensorVariable, symbols: Symbols) -> TensorVariable:
        return self.risk_sets.symbolic_log_likelihood(eta)

    def expansion(self, eta: np.ndarray) -> Quadratic:
        expected = self.risk_sets.expected(eta)
        return Quadratic(eta, self.risk_sets.events - expected, np.maximum(expected, 0))

    def working(self, eta: np.ndarray) -> Working:
        if self.quadratic is not None:
            return self.quadratic.at(eta)
        with np.errstate(all="ignore"):
            value = self.risk_sets.log_likelihood(eta)
            return Working(value if np.isfinite(value) else -np.inf, *self.expansion(eta)[1:])

    def curved(self, eta: np.ndarray, information: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.risk_sets.curvature(eta, columns)

    def sandwich(self, fit: Reference) -> Sandwich:
        scores = self.risk_sets.score_residuals(fit.eta, fit.directions)
        curved = self.risk_sets.curvature(fit.eta, fit.directions)
        # Where a few events decide a direction their scores vanish at the fit, so the model's variance fills in.
        leverage = np.clip((fit.directions * curved).sum(axis=1) / self.weights, 0, 1)
        filled = (fit.directions.T * leverage) @ curved
        by_unit = np.sqrt(self.weights)[:, None] * scores
        if self.may_widen and np.isfinite(self.spells.start).any():  # splitting a row in time must change nothing
            by_unit = (
                sp.csr_array((np.ones(len(scores)), (self.spells.subjects(fit.eta), range(len(scores))))) @ by_unit
            )
        return Sandwich(curved, scores, by_unit.T @ by_unit + (filled + filled.T) / 2)

    def compared(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        events, others = self.risk_sets.comparisons()
        # Two events at one time each lie in the other's risk set, so neither can gain on the other.
        tied = self.spells.event[others] & (self.risk_sets.high[others] == self.risk_sets.high[events])
        return design[events] - design[others], 1 - tied.astype(int)

    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        return np.exp(eta)

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        raise BayesLMError("A partial likelihood cannot draw survival times. Use fit.survival(data) for their curves.")

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        raise BayesLMError(
            "Rows of a Cox model share risk sets, so one row has no likelihood to leave out. "
            "Compare models by fit.kfold(), or by fit.concordance(data) on rows that were held out."
        )

    def annotated(self, prediction: Table, kind: str) -> Table:
        what = "log hazard ratios" if kind == "linear" else "hazard ratios"
        return prediction.noted(f"These are {what} against a row at the predictors' means, in the same stratum.")

    def describe(self) -> list[str]:
        status, events = self.formula.response.arguments[-1], self.risk_sets.events.sum()
        coding = f"{status} = {_event_code(self.frame, status)}" if self.frame.is_numeric(status) else status
        lines = [
            f"{self.formula.response.text}: hazard(t) = baseline(t) exp(eta), by Cox's partial likelihood",
            f"{events:,.0f} events ({coding}), with ties by {self.family.ties.title()}'s method",
        ]
        if self.strata is not None:
            lines.append(f"One baseline for each of the {len(self.strata.levels):,} strata of {self.strata.name}")
        return [*lines, *self.notes()]


class _Kernel:
    """The partial likelihood as a function of one vector: 1 for the offset, dense weights, then sparse weights."""

    def __init__(self, spells: Spells, efron: bool, offset: np.ndarray, bases: Sequence) -> None:
        order = np.lexsort((-spells.stop, spells.strata))  # so that the sums read memory in order
        self.risk_sets = RiskSets(replace(spells, **{k: v[order] for k, v in vars(spells).items()}), efron)
        dense = [basis for basis in bases if isinstance(basis, np.ndarray)]
        self.dense = np.asfortranarray(np.column_stack([offset, *dense])[order])
        self.sparse = sp.hstack(bases[len(dense) :], format="csr")[order] if len(dense) < len(bases) else None
        self.cost = self.risk_sets.cost + self.dense.size / 8 + (0 if self.sparse is None else 2 * self.sparse.nnz)

    def evaluate(self, vectors: np.ndarray, gradient: bool) -> np.ndarray:
        step = max(BLOCK_ELEMENTS // len(self.dense), 4)
        parts = [self._block(vectors[first : first + step].T, gradient) for first in range(0, len(vectors), step)]
        return np.concatenate(parts)

    def _block(self, vectors: np.ndarray, gradient: bool) -> np.ndarray:
        width = self.dense.shape[1]
        eta = self.dense @ vectors[:width]
        if self.sparse is not None:
            eta += self.sparse @ vectors[width:]
        if not gradient:
            return self.risk_sets.log_likelihood(eta)
        score = self.risk_sets.events[:, None] - self.risk_sets.expected(eta)
        return np.hstack([score.T @ self.dense, *([] if self.sparse is None else [(self.sparse.T @ score).T])])
