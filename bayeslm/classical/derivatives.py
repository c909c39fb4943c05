"""A log likelihood as a function of eta, with the exact derivatives that Newton's method needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytensor
import scipy.sparse as sp
from scipy.special import log_softmax

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.newton import Batched
from bayeslm.families.base import Likelihood
from bayeslm.families.cox import CoxLikelihood
from bayeslm.families.multinomial import MultinomialLikelihood
from bayeslm.families.risk_sets import RiskSets
from bayeslm.families.rows import RowFamily, RowLikelihood
from bayeslm.numerics.matrices import Matrix, dense, gram
from bayeslm.numerics.program import Program
from bayeslm.numerics.row_sums import BLOCK_ELEMENTS, RowFunction
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import spans


@dataclass(frozen=True)
class Expansion:
    """A value up to a constant, its score in eta, and its curvature W = diag(`diagonal`) - C.

    `coupling` gives left' C right, and is None where the elements of eta are independent.
    """

    value: float
    score: np.ndarray
    diagonal: np.ndarray
    coupling: Callable[[Matrix, Matrix], Matrix] | None = None

    def gram(self, left: Matrix, right: Matrix) -> Matrix:
        """left' W right."""
        products = gram(left, right, self.diagonal)
        if self.coupling is None:
            return products
        shared = self.coupling(left, right)
        return products - shared if sp.issparse(products) and sp.issparse(shared) else dense(products) - dense(shared)


class Surface(ABC):
    """Methods take `values`, the likelihood's own parameters as one draw.

    `by_row` says whether the log likelihood is a sum over rows.
    """

    by_row = True

    def __init__(self, likelihood: Likelihood, counts: np.ndarray) -> None:
        self.likelihood, self.counts = likelihood, counts

    @abstractmethod
    def expand(self, eta: np.ndarray, values: Values, expected: bool = False) -> Expansion:
        """With the observed curvature, or with its mean over responses."""

    def rows(self, eta: np.ndarray, values: Values) -> np.ndarray:
        """Each row's whole log likelihood, times its weight: (rows, draws), from eta or its draws."""
        by_predictor = eta.reshape(len(self.likelihood.predictors), len(self.counts), -1)
        return self.counts[:, None] * self.likelihood.pointwise(by_predictor, values, np.arange(len(self.counts)))

    def given(self, eta: np.ndarray, chart: Chart) -> Batched:
        """The log likelihood at this eta, as a function of the coordinates of the family's own parameters."""
        return lambda x: self.rows(eta, chart.values(x)).sum(axis=0)

    def log_likelihood(self, eta: np.ndarray, values: Values) -> float:
        return float(self.rows(eta, values).sum())

    def scores(self, design: np.ndarray, eta: np.ndarray, values: Values) -> np.ndarray:
        """Each row's part of the score in the design's coefficients: (rows, columns)."""
        return by_rows(design, self.expand(eta, values).score, len(self.counts))


def by_rows(design: np.ndarray, score: np.ndarray, rows: int) -> np.ndarray:
    """design' score, as one term for each row of the data."""
    return (design * score[:, None]).reshape(-1, rows, design.shape[1]).sum(axis=0)


@cache
def _derivatives(family: RowFamily, function: RowFunction, expected: bool) -> Program:
    score = function.slopes[0]
    curvature = family.expected_information(*function.inputs) if expected else -pytensor.grad(score, function.inputs[0])
    return Program(function.inputs, [function.output, score, curvature])


class RowSurface(Surface):
    likelihood: RowLikelihood

    def thinned(self, step: int) -> "RowSurface":
        """For expansions in every `step`-th row."""
        likelihood = copy(self.likelihood)
        likelihood.columns = [column[::step] for column in likelihood.columns]
        return RowSurface(likelihood, self.counts[::step])

    def expand(self, eta: np.ndarray, values: Values, expected: bool = False) -> Expansion:
        likelihood, counts = self.likelihood, self.counts
        program = _derivatives(likelihood.family, likelihood.function, expected)
        value, score, curvature, own = 0.0, np.empty(len(eta)), np.empty(len(eta)), likelihood.own(values)
        for rows in spans(len(eta), 1, BLOCK_ELEMENTS):
            parts = program.run(eta[rows], *(column[rows] for column in likelihood.columns), *own)
            value += counts[rows] @ parts[0]
            score[rows], curvature[rows] = counts[rows] * parts[1], counts[rows] * parts[2]
        return Expansion(value, score, curvature)


class MultinomialSurface(Surface):
    """In each row, W = trials * (diag(p) - p p')."""

    likelihood: MultinomialLikelihood

    def expand(self, eta: np.ndarray, values: Values, expected: bool = False) -> Expansion:
        rows, trials = len(self.counts), self.counts * self.likelihood.trials
        observed, by_class = self.counts * self.likelihood.counts, eta.reshape(-1, rows)
        logs = log_softmax(np.vstack([np.zeros(rows), by_class]), axis=0)
        p = np.exp(logs[1:])
        shared = sp.csc_array(((np.sqrt(trials) * p).ravel(), np.arange(p.size) % rows, np.arange(p.size + 1))).tocsr()

        def coupling(left: Matrix, right: Matrix) -> Matrix:
            return (shared @ left).T @ (shared @ right)

        return Expansion((observed * logs).sum(), (observed[1:] - trials * p).ravel(), (trials * p).ravel(), coupling)


class CoxSurface(Surface):
    """The risk sets couple all the rows."""

    likelihood: CoxLikelihood
    by_row = False

    def __init__(self, likelihood: CoxLikelihood, counts: np.ndarray) -> None:
        super().__init__(likelihood, counts)
        self.risk_sets, spells = likelihood.risk_sets, likelihood.spells
        if counts is not spells.weights:
            spells = replace(spells, weights=counts, event=spells.event & (counts > 0))
            self.risk_sets = RiskSets(spells, likelihood.family.ties == "efron")

    @np.errstate(all="ignore")
    def expand(self, eta: np.ndarray, values: Values, expected: bool = False) -> Expansion:
        sets, events = self.risk_sets, self.risk_sets.expected(eta)

        @np.errstate(all="ignore")
        def coupling(left: Matrix, right: Matrix) -> Matrix:
            return left.T @ (events[:, None] * dense(right) - sets.curvature(eta, dense(right)))

        return Expansion(self.log_likelihood(eta, values), sets.events - events, events, coupling)

    def log_likelihood(self, eta: np.ndarray, values: Values) -> float:
        value = self.risk_sets.log_likelihood(eta)
        return value if np.isfinite(value) else -np.inf

    def scores(self, design: np.ndarray, eta: np.ndarray, values: Values) -> np.ndarray:
        return self.counts[:, None] * self.risk_sets.score_residuals(eta, design)


def surface_of(likelihood: Likelihood, counts: np.ndarray) -> Surface:
    if isinstance(likelihood, MultinomialLikelihood):
        return MultinomialSurface(likelihood, counts)
    if isinstance(likelihood, CoxLikelihood):
        return CoxSurface(likelihood, counts)
    return RowSurface(likelihood, counts)
