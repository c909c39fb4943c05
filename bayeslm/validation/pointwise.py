"""The log likelihood of each unit in each draw, a block of units at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.numerics.threads import map_threads, use_cores
from bayeslm.priors.parameters import Values
from bayeslm.terms.base import Population
from bayeslm.terms.groups import GroupTerm
from bayeslm.validation.quadrature import TOLERANCE, Expansion, Integral, differences
from bayeslm.validation.units import Units

BLOCK_ELEMENTS = 2**20
# Each draw factorises a matrix whose order is the number of effects within a unit.
MOST_EFFECTS = 300
PILOT_DRAWS = 8


def take_draws(values: Values, chosen: slice | np.ndarray) -> Values:
    return {key: draws[chosen] for key, draws in values.items()}


class Pointwise:
    """The density of one copy of a unit, given all but the effects that belong to it alone.

    Attributes
    ----------
    local : the group terms whose levels each lie within one unit. Their effects are integrated out.
    """

    def __init__(self, spec: Spec, units: Units) -> None:
        self.spec, self.units = spec, units
        self.groups = [term for term in spec.terms if isinstance(term, GroupTerm)]
        self.local = [term for term in self.groups if units.counts.max() == 1 and units.holds(term.codes)]
        self._order, self._sizes = np.argsort(units.codes, kind="stable"), np.bincount(units.codes)
        self._ends = np.cumsum(self._sizes)
        # For each unit, the number of levels of each local term in it.
        self._levels = np.zeros((len(self._sizes), len(self.local)), int)
        for position, term in enumerate(self.local):
            self._levels[:, position] = pd.Series(term.codes).groupby(units.codes).nunique()
        self._effects = self._levels @ np.array([term.width for term in self.local], int)
        if self._effects.max() > MOST_EFFECTS:
            raise BayesLMError(
                f"One {units.name} holds {self._effects.max():,} group effects, but at most {MOST_EFFECTS} can be "
                "integrated out together. Leave out a smaller unit."
            )
        self._errors = [0.0]

    @property
    def passes(self) -> int:
        """Roughly how often each row's density is computed in each draw."""
        return 1 if not self.local else 5 if self.spec.likelihood.is_gaussian else 30

    def notes(self) -> list[str]:
        notes = list(self.units.response.notes)
        how = "exactly" if self.spec.likelihood.is_gaussian else "by adaptive quadrature"
        if self.local:
            notes.append(f"The effects of {_names(self.local)} are integrated out {how}.")
        if given := [term for term in self.groups if term not in self.local]:
            notes.append(f"The effects of {_names(given)} are learnt from the other rows of the same level.")
        if max(self._errors) > 10 * TOLERANCE:
            notes.append(f"The quadrature may be out by {max(self._errors):.2g} in the score of one {self.units.name}.")
        return notes

    def blocks(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        fitted: Spec,
        values: Values,
        chosen: np.ndarray | None = None,
    ) -> np.ndarray:
        """`function` of the log likelihood, (units, draws), of the chosen units, joined along its first axis.

        `values` are draws of `fitted`, which is this model on any of its rows.
        """
        chosen = np.arange(len(self._sizes)) if chosen is None else chosen
        integrated = {term.key for term in self.local}
        rest = replace(fitted, terms=[term for term in fitted.terms if term.key not in integrated])
        log_jacobian, size = self.units.log_jacobian, len(values["coef"])

        def one(positions: np.ndarray) -> np.ndarray:
            return function(
                self._log_likelihood(rest, values, chosen[positions]) + log_jacobian[chosen[positions], None]
            )

        first, *others = parts = list(self._partition(chosen, size))
        with use_cores():  # the first block alone, since it fills the frame's caches
            results = [one(first), *map_threads(one, others)]
        return np.concatenate(results)[np.argsort(np.concatenate(parts))]

    def _cost(self, members: np.ndarray) -> np.ndarray:
        return self._sizes[members] * len(self.spec.likelihood.predictors) + self._effects[members] ** 2

    def _partition(self, chosen: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Positions in `chosen`, in blocks of bounded size whose units have the same numbers of effects."""
        kinds = np.unique(self._levels[chosen], axis=0, return_inverse=True)[1] if self.local else 0 * chosen
        for kind in range(kinds.max() + 1):
            alike = np.flatnonzero(kinds == kind)
            block = np.cumsum(self._cost(chosen[alike])) * size // BLOCK_ELEMENTS
            yield from np.split(alike, np.flatnonzero(np.diff(block)) + 1)

    def _log_likelihood(self, rest: Spec, values: Values, members: np.ndarray) -> np.ndarray:
        sizes, size = self._sizes[members], len(values["coef"])
        member = np.repeat(np.arange(len(members)), sizes)
        rows = self._order[np.arange(len(member)) + (self._ends[members] - np.cumsum(sizes))[member]]
        block = _Block(self, rest, rows, member)
        step = max(2 * BLOCK_ELEMENTS // self._cost(members).sum(), 1)
        spans = (_Draws(block, take_draws(values, slice(first, first + step))) for first in range(0, size, step))
        if not self.local:
            return np.hstack([span.value() for span in spans])
        if self.spec.likelihood.is_gaussian:
            return np.hstack([Integral(span).closed_form() for span in spans])
        results = []
        with np.errstate(all="ignore"):  # a step or a node may overflow, and then counts for nothing
            pilot = Integral(_Draws(block, take_draws(values, np.linspace(0, size - 1, PILOT_DRAWS).astype(int))))
            start = np.median(pilot.find_mode(0.0), axis=1, keepdims=True)
            rule, error = pilot.choose_rule()
            for integral in map(Integral, spans):
                integral.find_mode(start)
                results.append(integral.by_rule(rule))
        self._errors.append(error)
        return np.hstack(results)


def _names(terms: Sequence[GroupTerm]) -> str:
    return " and ".join(dict.fromkeys(term.spec.name for term in terms))


class _Block:
    """The rows of some units, and the sparse maps between those rows, the units and their q effects each."""

    def __init__(self, pointwise: Pointwise, rest: Spec, rows: np.ndarray, member: np.ndarray) -> None:
        self.likelihood, self.rest, self.rows, self.member = pointwise.spec.likelihood, rest, rows, member
        self.frame, self.count = pointwise.spec.frame.take(rows), member[-1] + 1
        self.weights = pointwise.units.within[rows].astype(float)
        self.subjects = self.likelihood if isinstance(self.likelihood, RepeatedLikelihood) else None
        # What has a density of its own: a row, or a subject, for which its first row stands.
        own = np.unique(self.subjects.units[rows], return_index=True)[1] if self.subjects else np.arange(len(rows))
        self.total = sp.csr_array((self.weights[own], (member[own], np.arange(len(own)))))
        # For each nonzero in a row of the effects' design: its values, its place among the q, and its predictor.
        self.entries: list[tuple[np.ndarray, np.ndarray, int]] = []
        self.terms: list[GroupTerm] = []  # once for each of its levels in a unit
        self.size = 0
        for term in pointwise.local:
            level = pd.Series(term.codes[rows]).groupby(member).rank(method="dense").to_numpy(int) - 1
            for k, column in enumerate(term.columns[rows].T):
                self.entries.append((column, self.size + level * term.width + k, term.site.index))
            self.terms += [term] * (level.max() + 1)
            self.size += term.width * (level.max() + 1)

    def _by_predictor(self, entries: list[tuple[np.ndarray, np.ndarray, int]], places: int, kinds: int) -> sp.csr_array:
        """A matrix from (rows, kinds) to (units, places)."""
        values, place, kind = (np.array(part) for part in zip(*entries, strict=True))
        columns = np.arange(len(self.rows)) * kinds + kind[:, None]
        positions = (self.member * places + place).ravel(), columns.ravel()
        return sp.csr_array((values.ravel(), positions), shape=(self.count * places, len(self.rows) * kinds))

    @cached_property
    def design(self) -> sp.csr_array:
        """Z'."""
        return self._by_predictor(self.entries, self.size, len(self.likelihood.predictors))

    @cached_property
    def pairs(self) -> sp.csr_array:
        """What takes each row's curvature H in its predictors to each unit's Z' H Z."""
        count = len(self.likelihood.predictors)
        entries = [(x * y, a * self.size + b, k * count + m) for x, a, k in self.entries for y, b, m in self.entries]
        return self._by_predictor(entries, self.size**2, count**2)


class _Draws:
    """A block in some draws, as a function of its units' effects."""

    def __init__(self, block: _Block, values: Values) -> None:
        self.block, self.values = block, values
        self.eta = block.rest.linear(block.frame, values, Population("fitted", 0))
        self.shape = (block.count, self.eta.shape[2], block.size)
        self.factor, first = np.zeros((self.shape[1], block.size, block.size)), 0
        for term in block.terms:
            self.factor[:, first : first + term.width, first : first + term.width] = term.factors(values)
            first += term.width

    def _shifted(self, effects: np.ndarray) -> np.ndarray:
        shift = self.block.design.T @ effects.mT.reshape(-1, self.shape[1])
        return self.eta + shift.reshape(len(self.block.rows), len(self.eta), -1).swapaxes(0, 1)

    def _densities(self, eta: np.ndarray) -> np.ndarray:
        block = self.block
        density = block.subjects.unit_log_density if block.subjects else block.likelihood.pointwise
        return density(eta, self.values, block.rows)

    def value(self, effects: np.ndarray | None = None) -> np.ndarray:
        return self.block.total @ self._densities(self.eta if effects is None else self._shifted(effects))

    def expand(self, effects: np.ndarray) -> Expansion:
        block, (count, draws, size) = self.block, self.shape
        steps = [scale.spread * (1.0 if block.likelihood.is_gaussian else 1e-4) for scale in block.likelihood.scales]
        if block.subjects:
            reach = abs(block.design).max(axis=1).toarray().reshape(count, size).max(axis=0)
            return differences(lambda move: self.value(effects + move), steps[0] / np.where(reach > 0, reach, 1))
        eta = self._shifted(effects)
        value, gradient, curvature = differences(lambda move: self._densities(eta + move[:, None, None]), steps)
        if len(steps) == 1:  # under Student's t a distant row has negative curvature
            curvature = np.maximum(curvature, 0)

        def summed(matrix: sp.csr_array, by_row: np.ndarray) -> np.ndarray:
            weighted = by_row.reshape(len(by_row), draws, -1).mT * block.weights[:, None, None]
            return (matrix @ weighted.reshape(-1, draws)).reshape(count, -1, draws).mT

        curvature = summed(block.pairs, curvature).reshape(count, draws, size, size)
        return Expansion(block.total @ value, summed(block.design, gradient), curvature)
