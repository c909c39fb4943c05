"""The log likelihood of each unit in each draw, a block of units at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import first_of_each, map_blocks, spans, take_draws, tiles
from bayeslm.terms.base import Population
from bayeslm.terms.groups import GroupTerm
from bayeslm.validation.integrand import Block, BlockDensity
from bayeslm.validation.quadrature import TOLERANCE, Integral
from bayeslm.validation.units import Units

BLOCK_ELEMENTS = 2**20
# Each draw factorises a matrix whose order is the number of effects within a unit.
MOST_EFFECTS = 300
PILOT_DRAWS = 8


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
        self._first_rows = self._order[self._ends - self._sizes]
        self._subjects = spec.likelihood if isinstance(spec.likelihood, RepeatedLikelihood) else None
        self._is_rowwise = not (self.local or self._subjects) and self._sizes.max() == units.within.max() == 1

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
        members, places = self._arranged(np.arange(len(self._sizes)) if chosen is None else chosen)
        integrated = {term.key for term in self.local}
        rest = replace(fitted, terms=[term for term in fitted.terms if term.key not in integrated])
        log_jacobian = self.units.log_jacobian[:, None]

        def one(positions: np.ndarray) -> np.ndarray:
            results = []
            for units, log_likelihood in self._tiles(rest, values, members[positions]):
                log_likelihood += log_jacobian[units]
                results.append(function(log_likelihood))
            return np.concatenate(results)

        blocks = list(self._partition(members, len(values["coef"])))
        return np.concatenate(map_blocks(one, blocks))[np.argsort(np.concatenate(blocks))[places]]

    def _arranged(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct units among these, ordered so that neighbours share work, and each chosen one's place."""
        places, shared = np.arange(len(chosen)), [term for term in self.groups if term not in self.local]
        if self._is_rowwise:
            table = self.spec.frame.table
            firsts, places = first_of_each(table.iloc[self._first_rows[chosen]], table.columns)
            chosen = chosen[firsts]
        rows = self._first_rows[chosen]
        if self._subjects:  # subjects with the same visits share a Cholesky factor
            layout = self._subjects.layout
            keys = [np.bincount(self.units.codes, 2.0**layout.visit)[chosen], layout.arm[rows]]
        else:  # rows of one level share its effects, and equal responses a normalising constant
            keys = [np.asarray(self.spec.likelihood.observed)[0, rows]]
            keys += [term.codes[rows] for term in sorted(shared, key=lambda term: term.levels)]
        order = np.lexsort(keys)
        return chosen[order], np.argsort(order)[places]

    def _cost(self, members: np.ndarray) -> np.ndarray:
        return self._sizes[members] * len(self.spec.likelihood.predictors) + self._effects[members] ** 2

    def _partition(self, chosen: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Positions in `chosen`, in blocks of bounded size whose units have the same numbers of effects."""
        kinds = np.unique(self._levels[chosen], axis=0, return_inverse=True)[1] if self.local else 0 * chosen
        for kind in range(kinds.max() + 1):
            alike = np.flatnonzero(kinds == kind)
            block = np.cumsum(self._cost(chosen[alike])) * size // BLOCK_ELEMENTS
            yield from np.split(alike, np.flatnonzero(np.diff(block)) + 1)

    def _tiles(self, rest: Spec, values: Values, members: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A few of these units at a time, with their log likelihood."""
        if not self._is_rowwise:
            whole = self._log_likelihood(rest, values, members)
            return ((members[tile], whole[tile]) for tile in tiles(whole))
        rows, likelihood = self._first_rows[members], self.spec.likelihood
        eta = rest.linear(self.spec.frame.take(rows), values, Population("fitted", 0))
        return ((members[tile], likelihood.pointwise(eta[:, tile], values, rows[tile])) for tile in tiles(eta))

    def _log_likelihood(self, rest: Spec, values: Values, members: np.ndarray) -> np.ndarray:
        sizes, size = self._sizes[members], len(values["coef"])
        member = np.repeat(np.arange(len(members)), sizes)
        rows = self._order[np.arange(len(member)) + (self._ends[members] - np.cumsum(sizes))[member]]
        block = Block(self.spec, self.units, self.local, rows, member)
        runs = spans(size, self._cost(members).sum(), 2 * BLOCK_ELEMENTS)
        pieces = (BlockDensity(block, rest, take_draws(values, run)) for run in runs)
        if not self.local:
            return np.hstack([piece.value() for piece in pieces])
        if self.spec.likelihood.is_gaussian:
            return np.hstack([Integral(piece).closed_form() for piece in pieces])
        results = []
        with np.errstate(all="ignore"):  # a step or a node may overflow, and then counts for nothing
            few = take_draws(values, np.linspace(0, size - 1, PILOT_DRAWS).astype(int))
            pilot = Integral(BlockDensity(block, rest, few))
            start = np.median(pilot.find_mode(0.0), axis=1, keepdims=True)
            rule, error = pilot.choose_rule()
            for integral in map(Integral, pieces):
                integral.find_mode(start)
                results.append(integral.by_rule(rule))
        self._errors.append(error)
        return np.hstack(results)


def _names(terms: Sequence[GroupTerm]) -> str:
    return " and ".join(dict.fromkeys(term.spec.name for term in terms))
