"""The log likelihood of whole units as a function of their own group effects, for `quadrature.py` to integrate."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.priors.parameters import Values
from bayeslm.terms.base import Population
from bayeslm.terms.groups import GroupTerm
from bayeslm.validation.quadrature import Expansion, differences
from bayeslm.validation.units import Units


class Block:
    """The rows of some units, and the sparse maps between those rows, the units and their q effects each.

    `member` is each row's unit, counted within the block, and `local` the terms whose effects belong to one unit.
    """

    def __init__(
        self, spec: Spec, units: Units, local: Sequence[GroupTerm], rows: np.ndarray, member: np.ndarray
    ) -> None:
        self.likelihood, self.rows, self.member = spec.likelihood, rows, member
        self.frame, self.count = spec.frame.take(rows), member[-1] + 1
        self.weights = units.within[rows].astype(float)
        self.subjects = self.likelihood if isinstance(self.likelihood, RepeatedLikelihood) else None
        # What has a density of its own: a row, or a subject, for which its first row stands.
        own = np.unique(self.subjects.units[rows], return_index=True)[1] if self.subjects else np.arange(len(rows))
        self.total = sp.csr_array((self.weights[own], (member[own], np.arange(len(own)))))
        # For each nonzero in a row of the effects' design: its values, its place among the q, and its predictor.
        self.entries: list[tuple[np.ndarray, np.ndarray, int]] = []
        self.terms: list[GroupTerm] = []  # once for each of its levels in a unit
        self.size = 0
        for term in local:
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


class BlockDensity:
    """A block in some draws, as a function of its units' effects. `rest` is the model without those."""

    def __init__(self, block: Block, rest: Spec, values: Values) -> None:
        self.block, self.values = block, values
        self.eta = rest.linear(block.frame, values, Population("fitted", 0))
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
