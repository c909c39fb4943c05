"""Predictions, in blocks of rows, so that no array of all rows by all draws exists unless it is asked for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import Frame
from bayeslm.intervals import describe
from bayeslm.numerics.threads import map_threads, use_cores
from bayeslm.priors.parameters import Values
from bayeslm.results.subjects import SubjectResiduals
from bayeslm.terms.base import Population

KINDS = ("linear", "mean", "response")
GROUPS = ("fitted", "zero", "average")
BLOCK_ELEMENTS = 2**21


class Prediction:
    """One kind of prediction at some rows, for each draw in `values`."""

    def __init__(self, spec: Spec, values: Values, data: Any, kind: str, groups: Any, seed: int) -> None:
        for name, value, allowed in (("kind", kind, KINDS), ("groups", groups, GROUPS)):
            if value not in allowed:
                raise BayesLMError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
        self.spec, self.values, self.kind = spec, values, kind
        self.frame = spec.frame if data is None else spec.frame.new(data)
        self.population = Population(groups, seed)
        self.size = len(values["coef"])
        self.outcomes: Sequence[str] = spec.likelihood.predictors if kind == "linear" else spec.likelihood.outcomes
        self.residuals = None
        if isinstance(likelihood := spec.likelihood, RepeatedLikelihood) and (
            kind == "response"
            or (kind == "mean" and groups == "fitted" and SubjectResiduals.can_condition(likelihood, self.frame))
        ):
            self.residuals = SubjectResiduals(spec, likelihood, values, self.frame, self.population)

    def at(self, rows: slice) -> np.ndarray:
        """The draws at some of the rows: (outcomes, rows, draws)."""
        frame, likelihood = self.frame.take(rows), self.spec.likelihood
        eta = self.spec.linear(frame, self.values, self.population)
        averaged = self.population.groups == "average"
        if self.kind == "linear":
            return eta
        if self.kind == "response":
            rng = self.population.generator("response", str(rows.start))
            if averaged:  # each row is from a new group
                eta += self._group_spread(frame, eta.shape) * rng.standard_normal(eta.shape)
            if self.residuals is None:
                return likelihood.simulate(eta, self.values, frame, rng)
        if self.residuals is not None:
            return eta + self.residuals.at(rows, draw=self.kind == "response")
        if not averaged or likelihood.is_linear:
            return likelihood.mean(eta, self.values)
        spread = self._group_spread(frame, eta.shape)
        nodes = zip(*_normal_nodes(len(eta), spread.max()), strict=True)
        terms = (weight * likelihood.mean(eta + spread * node[:, None, None], self.values) for node, weight in nodes)
        return np.asarray(sum(terms))

    def _group_spread(self, frame: Frame, shape: tuple[int, ...]) -> np.ndarray:
        variance = np.zeros(shape)
        for term in self.spec.terms:
            variance[term.site.index] += term.variance(frame, self.values)
        return np.sqrt(np.maximum(variance, 0))

    def spans(self) -> list[slice]:
        step = max(BLOCK_ELEMENTS // (self.size * len(self.outcomes)), 1)
        return [slice(start, min(start + step, len(self.frame))) for start in range(0, len(self.frame), step)]

    def blocks[Result](self, function: Callable[[slice, np.ndarray], Result]) -> list[Result]:
        """`function(rows, draws at those rows)` for each block of rows."""
        first, *rest = self.spans()
        with use_cores():  # the first block alone, since it fills the frame's caches
            return [function(first, self.at(first)), *map_threads(lambda rows: function(rows, self.at(rows)), rest)]

    def draws(self) -> np.ndarray:
        result = np.empty((len(self.outcomes), len(self.frame), self.size))
        self.blocks(lambda rows, draws: result.__setitem__((slice(None), rows), draws))
        return result

    def table(self, prob: float) -> pd.DataFrame:
        """Mean, sd and interval by row. With several outcomes, each is a group of columns, one for each outcome."""
        parts = self.blocks(lambda _, draws: describe(draws, prob))
        columns = {
            name if self.outcomes == ("",) else (name, outcome): np.concatenate(
                [part[name][position] for part in parts]
            )
            for name in ("mean", "sd", "lower", "upper")
            for position, outcome in enumerate(self.outcomes)
        }
        return pd.DataFrame(columns, index=self.frame.index)


def _normal_nodes(dimensions: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, (count, dimensions), and weights for the mean of a smooth function of `spread` times a standard normal."""
    if dimensions > 1:
        half = ndtri(qmc.Sobol(dimensions, seed=0).random(256))
        return np.vstack([half, -half]), np.full(512, 1 / 512)
    nodes, weights = np.polynomial.hermite_e.hermegauss(int(np.clip(4 * spread**2, 12, 120)) if spread else 1)
    return nodes[:, None], weights / weights.sum()
