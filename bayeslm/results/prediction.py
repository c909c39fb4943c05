"""Predictions, in blocks of rows, so that no array of all rows by all draws exists unless it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import Frame
from bayeslm.intervals import mean_and_interval
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import first_of_each, map_blocks, spans, tiles
from bayeslm.results.subjects import SubjectResiduals
from bayeslm.terms.base import Population
from bayeslm.terms.groups import GroupTerm

KINDS = ("linear", "mean", "response")
GROUPS = ("fitted", "zero", "average")
BLOCK_ELEMENTS = 2**21


class Prediction:
    """One kind of prediction at some rows, for each draw in `values`."""

    def __init__(self, spec: Spec, values: Values, data: Any, kind: str, groups: Any, seed: int) -> None:
        for name, value, allowed in (("kind", kind, KINDS), ("groups", groups, GROUPS)):
            if not (isinstance(value, str) and value in allowed):
                choices = ", ".join(map(repr, allowed))
                raise BayesLMError(f"{name} must be one of {choices}, not {shorten(repr(value))}.")
        self.spec, self.values, self.kind = spec, values, kind
        self.frame = spec.frame if data is None else spec.frame.new(data)
        if groups == "fitted":
            _require_groups(spec, self.frame)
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
        return np.concatenate(list(self._tiles(np.arange(rows.start, rows.stop))), axis=1)

    def _tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The draws at these rows, a few rows at a time."""
        frame, likelihood = self.frame.take(rows), self.spec.likelihood
        eta = self.spec.linear(frame, self.values, self.population)
        averaged = self.population.groups == "average"
        if self.residuals is not None:
            eta += self.residuals.at(rows, draw=self.kind == "response")
        if self.kind == "response":
            rng = self.population.generator("response", str(rows[0]))
            if averaged:  # each row is from a new group
                eta += self._group_spread(frame, eta.shape) * rng.standard_normal(eta.shape)
            if self.residuals is None:
                eta = likelihood.simulate(eta, self.values, frame, rng)
        if self.kind != "mean" or likelihood.is_linear:
            return (eta[:, tile] for tile in tiles(eta))
        if not averaged:
            return (likelihood.mean(eta[:, tile], self.values) for tile in tiles(eta))
        spread = self._group_spread(frame, eta.shape)
        if likelihood.scales[0].kind == "log":  # the mean of a log-normal
            return (likelihood.mean(eta[:, tile] + spread[:, tile] ** 2 / 2, self.values) for tile in tiles(eta))
        nodes = _normal_nodes(len(eta), spread.max())
        return (self._averaged(eta[:, tile], spread[:, tile], *nodes) for tile in tiles(eta))

    def _averaged(self, eta: np.ndarray, spread: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        means = (self.spec.likelihood.mean(eta + spread * node[:, None, None], self.values) for node in nodes)
        return np.asarray(sum(weight * mean for weight, mean in zip(weights, means, strict=True)))

    def _group_spread(self, frame: Frame, shape: tuple[int, ...]) -> np.ndarray:
        variance = np.zeros(shape)
        for term in self.spec.terms:
            variance[term.site.index] += term.variance(frame, self.values)
        return np.sqrt(np.maximum(variance, 0))

    @property
    def is_design_times_coefficients(self) -> bool:
        """Whether these predictions are X beta and nothing more."""
        spec, ignores_groups = self.spec, self.population.groups != "fitted"
        is_eta = self.kind == "linear" or (self.kind == "mean" and spec.likelihood.is_linear and self.residuals is None)
        has_terms = any(not (ignores_groups and isinstance(term, GroupTerm)) for term in spec.terms)
        return is_eta and not (has_terms or spec.formula.offsets)

    def spans(self, rows: int | None = None) -> list[slice]:
        """The blocks of this many rows, by default all."""
        return spans(rows or len(self.frame), self.size * len(self.outcomes), BLOCK_ELEMENTS)

    def blocks[Result](self, function: Callable[[slice, np.ndarray], Result]) -> list[Result]:
        """`function(rows, draws at those rows)` for each block of rows."""
        return map_blocks(lambda rows: function(rows, self.at(rows)), self.spans())

    def draws(self) -> np.ndarray:
        result = np.empty((len(self.outcomes), len(self.frame), self.size))
        self.blocks(lambda rows, draws: result.__setitem__((slice(None), rows), draws))
        return result

    def table(self, prob: float) -> pd.DataFrame:
        """Mean, sd and interval by row. With several outcomes, each is a group of columns, one for each outcome."""
        rows, places = self._distinct()
        tied = self.kind == "response" and self.spec.family.is_discrete

        def described(block: slice) -> np.ndarray:
            return np.concatenate([mean_and_interval(draws, prob, tied) for draws in self._tiles(rows[block])], axis=2)

        found = np.concatenate(map_blocks(described, self.spans(len(rows))), axis=2)[:, :, places]
        columns = {
            name if self.outcomes == ("",) else (name, outcome): column
            for name, by_outcome in zip(("mean", "sd", "lower", "upper"), found, strict=True)
            for outcome, column in zip(self.outcomes, by_outcome, strict=True)
        }
        return pd.DataFrame(columns, index=self.frame.index)

    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows whose predictions stand for all, and each row's place among them."""
        if self.kind == "response" or self.residuals is not None:
            return np.arange(len(self.frame)), np.arange(len(self.frame))
        formula, groups = self.spec.formula, [term for term in self.spec.terms if isinstance(term, GroupTerm)]
        if self.population.groups != "fitted":  # the level no longer matters
            formula = replace(formula, groups=tuple(replace(group, factors=()) for group in formula.groups))
        rows, places = first_of_each(self.frame.table, formula.predictors)
        if not groups or self.population.groups != "fitted":
            return rows, places
        # A block is quickest when it needs the effects of few levels.
        factors = max(groups, key=lambda term: term.levels).spec.factors
        order = np.argsort(self.frame.factor(*factors, unseen="extend").codes[rows], kind="stable")
        return rows[order], np.argsort(order)[places]


def _require_groups(spec: Spec, frame: Frame) -> None:
    for group in spec.formula.groups:
        if not all(map(frame.has, group.factors)):
            raise BayesLMError(
                f"The new data do not say which level of {group.name} each row is from. Add that, or predict with "
                "groups='zero' for a typical level or groups='average' for the mean over levels."
            )


def _normal_nodes(dimensions: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, (count, dimensions), and weights for the mean of a smooth function of `spread` times a standard normal."""
    if dimensions > 1:
        half = ndtri(qmc.Sobol(dimensions, seed=0).random(256))
        return np.vstack([half, -half]), np.full(512, 1 / 512)
    nodes, weights = np.polynomial.hermite_e.hermegauss(int(np.clip(4 * spread**2, 12, 120)) if spread else 1)
    return nodes[:, None], weights / weights.sum()
