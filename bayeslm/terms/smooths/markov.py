"""Brownian motion and the Matern 1/2 process of one input, on many inputs.

Their paths are too rough for a small basis. But each value depends only on its neighbours, so under a Gaussian
response thousands of nodes cost time linear in their number.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.priors.parameters import Symbols, Values
from bayeslm.terms.base import ByChain, Population
from bayeslm.terms.smooths.base import Points, spaced
from bayeslm.terms.smooths.checks import GROWTH, Approximation
from bayeslm.terms.smooths.covariance import JITTER, Covariance
from bayeslm.terms.smooths.kernels import Brownian, Matern12
from bayeslm.terms.smooths.process import AtNodes, keyed_noise

MOST_NODES = 5000
FIRST_NODES = 1250


class Markov(Approximation, AtNodes, ByChain):
    """The nodes are training inputs in order. If some are left out, the path is straight between the others."""

    def __init__(self, covariance: Covariance, plan: Mapping[str, Any], exact: bool) -> None:
        layout = covariance.layout
        self.kernel = cast(Brownian | Matern12, covariance.kernels[0])
        chosen = layout.size_option(2, MOST_NODES)
        self.most = chosen or MOST_NODES
        count = self.most if chosen or exact else plan.get("count", FIRST_NODES)
        self.nodes = layout.recall_points(f"nodes {count}", lambda: self._chosen(layout.points.distinct()[0], count))
        self.width = self.count = len(self.nodes.x)
        self.layout, basis = layout, self._columns(layout.points)
        self.is_exact = basis.nnz == basis.shape[0]
        how = (
            f"exact on {self.count:,} distinct inputs"
            if self.is_exact
            else f"approximate: straight between {self.count:,} inputs"
        )
        super().__init__(covariance, how)
        self.basis = basis

    @staticmethod
    def suits(covariance: Covariance) -> bool:
        site = covariance.layout.site
        processes = sum(special.name == "gp" for special in site.formula.specials)
        alone = processes == len(covariance.kernels) == len(covariance.layout.inputs) == 1
        return site.has_plain_rows and alone and isinstance(covariance.kernels[0], Brownian | Matern12)

    @staticmethod
    def _chosen(points: Points, count: int) -> Points:
        """Each level's ends, and inputs evenly spaced in a blend of rank and distance."""
        if len(points.x) <= count:
            return points
        changes = np.diff(points.level) != 0
        steps = np.where(changes, 0, np.diff(points.x[:, 0]))
        measure = np.cumsum(np.pad(steps / max(steps.sum(), 1e-300) + 1 / len(steps), (1, 0)))
        marks = np.minimum(np.searchsorted(measure, np.linspace(0, measure[-1], count)), len(steps))
        return points.take(np.unique([*marks, *np.flatnonzero(changes), *(np.flatnonzero(changes) + 1)]))

    def _neighbours(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes on either side of each point within its level, and whether it lies between them."""
        before, after = np.zeros((2, len(points.x)), int)
        for level in np.unique(points.level):
            own, rows = np.flatnonzero(self.nodes.level == level), points.level == level
            position = np.searchsorted(self.nodes.x[own, 0], points.x[rows, 0], side="right")
            before[rows], after[rows] = own[np.maximum(position - 1, 0)], own[np.minimum(position, len(own) - 1)]
        return before, after, ((self.nodes.x[before] <= points.x) & (points.x <= self.nodes.x[after]))[:, 0]

    def _columns(self, points: Points) -> sp.csr_array:
        before, after, _ = self._neighbours(points)
        x, rows = self.nodes.x[:, 0], np.arange(len(points.x))
        share = np.divide(points.x[:, 0] - x[before], x[after] - x[before], np.zeros(len(rows)), where=after > before)
        entries = np.concatenate([1 - share, share]), (np.tile(rows, 2), np.concatenate([before, after]))
        columns = sp.csr_array(entries, shape=(len(rows), len(x)))
        columns.eliminate_zeros()
        return columns

    def _step(self, symbols: Symbols, distances: np.ndarray) -> tuple[Any, TensorVariable]:
        slopes, variances = self.kernel.step(symbols, distances)
        return slopes, pt.square(symbols[self.covariance.amplitude][0]) * (variances + JITTER * self.kernel.size**2)

    def transitions(self, symbols: Symbols) -> tuple[TensorVariable, TensorVariable]:
        first = np.diff(self.nodes.level, prepend=-1) != 0
        slopes, variances = self._step(symbols, np.where(first, 0, np.diff(self.nodes.x[:, 0], prepend=0)))
        own = self.covariance.diagonal(symbols, self.nodes.take(first))
        return pt.as_tensor(slopes * (1.0 - first)), variances[np.flatnonzero(first)].inc(own)

    def sample_prior(self, values: Values, size: int, rng: np.random.Generator) -> np.ndarray:
        slopes, variances = self.covariance.evaluate(self.transitions, values)
        path = np.sqrt(variances.T) * rng.standard_normal((self.count, size))
        for node in range(1, self.count):
            path[node] += slopes[:, node] * path[node - 1]
        return path.T[:, :, None]

    def _bridge(self, points: Points, values: Values) -> list[np.ndarray]:
        """Given the nodes around each point, their two coefficients and the variance left: each (draws, points)."""
        before, after, _ = self._neighbours(points)

        def moments(symbols: Symbols) -> list[TensorVariable]:
            (a, u), (b, v) = (self._step(symbols, np.abs(points.x - self.nodes.x[n])[:, 0]) for n in (before, after))
            variance = 1 / (1 / u + b**2 / v)
            return [variance * a / u, variance * b / v, variance]

        return self.covariance.evaluate(moments, values)

    def from_weights(self, points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = np.flatnonzero(self._neighbours(points)[2])
        return inside, self._columns(points.take(inside)) @ weights

    def at(self, points: Points, values: Values, population: Population) -> np.ndarray:
        """As for any process, but an exact one is a bridge, not a line, between its nodes."""
        result = super().at(points, values, population)
        before, after, inside = self._neighbours(points)
        rows = np.flatnonzero(inside & (points.x != self.nodes.x[before])[:, 0] & self.is_exact)
        if len(rows):
            between, weights = points.take(rows), self.weights(values)
            left, right, variance = (part.T for part in self._bridge(between, values))
            noise = keyed_noise(population, self.key, between, weights.shape[1])
            result[rows] = left * weights[before[rows]] + right * weights[after[rows]] + np.sqrt(variance) * noise
        return result

    def relevant_nodes(self, level: int) -> np.ndarray:
        return np.unique(np.flatnonzero(self.nodes.level == level)[[0, -1]])

    def omitted(self, values: Values) -> float:
        points, draws = self.layout.points, spaced(len(values[self.key]), 200)
        few = {each.key: values[each.key][draws] for each in self.parameters}
        return 0.0 if self.is_exact else float(self._bridge(points.take(spaced(len(points.x), 1000)), few)[2].mean())

    def _misses_detail(self, working: Any) -> bool:
        return False  # a rough process that lacks detail shows it in `omitted`

    def redesigned(self, values: Values, omitted: float) -> dict[str, Any]:
        return self.finer(values)

    def finer(self, values: Values) -> dict[str, Any]:
        return {"count": GROWTH * FIRST_NODES}
