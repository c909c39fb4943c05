"""A process under any kernel, interpolated from its values at some of the training inputs.

The inputs are picked one by one, each where the others predict worst under a pilot kernel, and the basis is the
pilot's interpolation from them. The values there keep their exact prior under the sampled parameters.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpstrf

from bayeslm.priors.parameters import Symbols, Values
from bayeslm.terms.smooths.base import MOST_CELLS, Points, spaced
from bayeslm.terms.smooths.checks import GROWTH, Approximation
from bayeslm.terms.smooths.covariance import JITTER, Covariance
from bayeslm.terms.smooths.process import AtNodes

MOST_INDUCING = 400
CANDIDATES = 1000
BLOCK_ROWS = 4096


class _Interpolation:
    """The conditional mean given the nodes, under the covariance at the one draw `pilot`."""

    def __init__(self, covariance: Covariance, pilot: Values, nodes: Points) -> None:
        self.covariance, self.pilot, self.nodes = covariance, pilot, nodes
        matrix = covariance.at_one_draw(pilot, nodes)
        self.factor = np.linalg.cholesky(matrix + JITTER * matrix.diagonal().mean() * np.eye(len(matrix)))

    def __call__(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The weights, (points, nodes), and the variance that is left at each point."""
        left = self.covariance.evaluate(lambda s: [self.covariance.diagonal(s, points)], self.pilot)[0][0].copy()
        weights = np.empty((len(points.x), len(self.nodes.x)))
        for first in range(0, len(weights), BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            between = self.covariance.at_one_draw(self.pilot, self.nodes, points.take(rows))
            weights[rows] = cho_solve((self.factor, True), between).T
            left[rows] -= np.einsum("ij,ji->i", weights[rows], between)
        return weights, left


def _pick(covariance: Covariance, pilot: Values, candidates: Points, most: int, share: float) -> Points:
    """Nodes that leave no more than `share` of the pilot's variance, by a pivoted Cholesky factorisation."""
    matrix = covariance.at_one_draw(pilot, candidates)
    total = matrix.trace()
    factor, order, rank, _ = dpstrf(matrix, lower=1, tol=10 * JITTER * total / len(matrix))
    left = total - np.cumsum(np.square(np.tril(factor[:, :rank])).sum(axis=0))
    return candidates.take(order[: min(most, rank, 1 + int((left > share * total).sum()))] - 1)


class Inducing(Approximation, AtNodes):
    """The nodes are `count` of the training inputs."""

    def __init__(self, covariance: Covariance, plan: Mapping[str, Any]) -> None:
        layout, site = covariance.layout, covariance.layout.site
        chosen, rows = layout.size_option(2, MOST_INDUCING), len(layout.points.x) * site.count
        self.most = chosen or max(min(MOST_INDUCING, MOST_CELLS // rows), 8)
        layout.check_size(-(-self.most // len(layout.labels)), 2 * MOST_INDUCING)
        self._chosen = chosen
        if "nodes" not in plan:
            first = chosen or min((100 if site.is_gaussian else 50), self.most)
            plan = site.frame.recall(
                f"{layout.memory_key}:first", lambda: self._plan(covariance, covariance.start, first, 1e-6)
            )
        pilot = {key: np.array([value]) for key, value in plan["pilot"].items()}
        self.nodes = Points(np.array(plan["nodes"]), np.array(plan["levels"]))
        self.width = self.count = len(self.nodes.x)
        super().__init__(covariance, f"approximate: interpolated from {self.count} inducing inputs")
        self._interpolation = _Interpolation(covariance, pilot, self.nodes)
        weights, left = self._interpolation(layout.points)
        self.basis = site.place(weights)
        # Interpolation is trusted wherever it is as good as at the worst training input.
        self._trusted = 1.01 * left.max() + 10 * JITTER * np.square(self._interpolation.factor).sum() / self.count

    def _plan(self, covariance: Covariance, pilot: Values, most: int, share: float) -> dict[str, Any]:
        points, share = covariance.layout.points.distinct()[0], 0.0 if self._chosen else share
        rows = spaced(len(points.x), CANDIDATES)
        nodes = _pick(covariance, pilot, points.take(rows), most, share)
        if len(rows) < len(points.x):  # outlying inputs, which an even sample misses
            worst = np.argsort(_Interpolation(covariance, pilot, nodes)(points)[1])[-CANDIDATES // 4 :]
            nodes = _pick(covariance, pilot, points.take(np.union1d(rows, worst)), most, share)
        stored = {key: value[0].tolist() for key, value in pilot.items()}
        return {"count": len(nodes.x), "nodes": nodes.x.tolist(), "levels": nodes.level.tolist(), "pilot": stored}

    def from_weights(self, points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns, left = self._interpolation(points)
        inside = ((points.x >= self.layout.low) & (points.x <= self.layout.high)).all(axis=1)
        trusted = np.flatnonzero(inside & (left <= self._trusted))
        return trusted, columns[trusted] @ weights

    def omitted(self, values: Values) -> float:
        covariance, points = self.covariance, self.layout.points.take(spaced(len(self.layout.points.x), 300))
        columns = self._interpolation(points)[0]

        def error(symbols: Symbols) -> list[TensorVariable]:
            """The variance of f(x) - c' f(nodes) is k(x, x) - 2 c' k(nodes, x) + c' K c."""
            among, between = covariance.matrix(symbols, self.nodes), covariance.matrix(symbols, self.nodes, points)
            rest = (columns.T * (among @ columns.T - 2 * between)).sum(axis=0)
            return [(covariance.diagonal(symbols, points) + rest).mean()]

        draws = spaced(len(values[self.key]), 64)
        few = {each.key: values[each.key][draws] for each in self.parameters}
        return float(covariance.evaluate(error, few)[0].mean())

    def _pilot(self, values: Values, shrink: float) -> dict[str, np.ndarray]:
        """The posterior's medians, with short length scales: a basis for those also serves longer ones."""
        pilot = {key: np.array([value]) for key, value in self.medians(values).items()}
        for each in self.covariance.parameters:
            if each.key.startswith("lengthscale") and each.size:
                pilot[each.key] = shrink * np.quantile(values[each.key], [0.05], axis=0)
        return pilot

    def redesigned(self, values: Values, omitted: float) -> dict[str, Any]:
        pilot, covariance = self._pilot(values, 0.9), self.covariance
        variance = covariance.evaluate(lambda symbols: [covariance.diagonal(symbols, self.nodes)], pilot)[0].mean()
        return self._plan(covariance, pilot, min(GROWTH * self.count, self.most), omitted / variance)

    def finer(self, values: Values) -> dict[str, Any]:
        pilot, start = self._pilot(values, 1.0), self._interpolation.pilot
        for each in self.covariance.lengths:
            pilot[each.key] = np.minimum(pilot[each.key], start[each.key]) / GROWTH ** (1 / len(self.layout.inputs))
        plan = self._plan(self.covariance, pilot, min(GROWTH * self.count, self.most), 1e-6)
        return plan | {"starts": plan["pilot"]}
