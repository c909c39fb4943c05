"""A Gaussian process, exactly: its values at the distinct inputs, and the conditional process elsewhere."""

from abc import abstractmethod

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable
from scipy.stats import qmc

from bayeslm.errors import BayesLMError
from bayeslm.formula import Frame
from bayeslm.priors.parameters import Symbols, Values
from bayeslm.terms.base import ByCovariance, Population
from bayeslm.terms.smooths.base import Points, Smooth
from bayeslm.terms.smooths.covariance import Covariance
from bayeslm.terms.smooths.kernels import Given

# Distinct inputs of an exact process. Each draw factorises a matrix of this order.
MOST_EXACT = 1000
ANCHORS = 32


def keyed_noise(population: Population, key: str, points: Points, draws: int) -> np.ndarray:
    """Standard normals, (points, draws), that belong to each point whatever other points are asked for."""
    labels = map(repr, (np.column_stack(points) + 0.0).tolist())
    return np.array([population.generator(key, label).standard_normal(draws) for label in labels])


class Process(Smooth):
    """f ~ GP(0, k). Its weights give f at some points; at others it is drawn given its values at `nodes`."""

    nodes: Points

    def __init__(self, covariance: Covariance, how: str) -> None:
        super().__init__(covariance.layout)
        self.covariance, self.parameters = covariance, covariance.parameters
        notes = f" ({'; '.join(covariance.notes)})" if covariance.notes else ""
        self.method = f"Gaussian process with kernel {covariance.text}{notes}, {how}"

    @abstractmethod
    def from_weights(self, points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the points at which the weights give f, and f there: (positions, draws)."""

    def at_nodes(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def relevant_nodes(self, level: int) -> np.ndarray:
        """The positions of the nodes that bear on a level's points which the weights do not cover."""
        return np.flatnonzero(self.nodes.level == level)

    def predict(self, frame: Frame, values: Values, population: Population) -> np.ndarray:
        heights = super().predict(frame, values, population)
        if self.site.formula.response.function != "Surv":
            return heights
        # A partial likelihood says nothing of the curve's level, so hazard ratios are against its mean over the rows.
        shares = self.site.frame.weights / self.site.frame.weights.sum()
        return heights - (self.basis.T @ shares) @ self.weights(values)

    def at(self, points: Points, values: Values, population: Population) -> np.ndarray:
        self.covariance.check(points)
        points, rows = points.distinct()
        weights = self.weights(values)
        covered, heights = self.from_weights(points, weights)
        if len(covered) == len(points.x):
            return heights[rows]
        result, others = np.empty((len(points.x), weights.shape[1])), np.ones(len(points.x), bool)
        result[covered], others[covered], given = heights, False, self.at_nodes(weights)
        for level in np.unique(points.level[others]):
            chosen, own = others & (points.level == level), self.relevant_nodes(level)
            result[chosen] = self._conditional(
                self.nodes.take(own), given[own], points.take(chosen), values, population
            )
        return result[rows]

    def _conditional(
        self, nodes: Points, heights: np.ndarray, points: Points, values: Values, population: Population
    ) -> np.ndarray:
        """Draws at points of one level, given the `heights` at its nodes.

        A row's draw must not depend on the other rows asked for. So the path is first drawn at fixed anchors around
        the data, which carries the dependence between new points, and what is left is drawn for each input alone.
        """
        covariance, count, level = self.covariance, len(nodes.x), int(points.level[0])
        anchors = self._anchors()
        known = Points(np.vstack([nodes.x, anchors]), np.full(count + len(anchors), level))

        def moments(symbols: Symbols) -> list[TensorVariable]:
            jitter = covariance.jitter(symbols, self.nodes) * np.eye(len(known.x))
            factor = pt.linalg.cholesky(covariance.matrix(symbols, known) + jitter)
            standard = pt.linalg.solve_triangular(factor[:count, :count], symbols["heights"], lower=True, b_ndim=1)
            loadings = pt.linalg.solve_triangular(factor, covariance.matrix(symbols, known, points), lower=True)
            mean = pt.concatenate([standard, symbols["anchors"]]) @ loadings
            return [mean, covariance.diagonal(symbols, points) - pt.square(loadings).sum(axis=0)]

        draws = heights.shape[1]
        noise = population.generator(self.key, str(level)).standard_normal((draws, len(anchors)))
        mean, variance = covariance.evaluate(moments, values, heights=heights.T, anchors=noise)
        if not np.isfinite(mean).all():
            raise BayesLMError(f"The kernel of {self.layout.name} is not finite at these inputs. Check their range.")
        return mean.T + np.sqrt(np.maximum(variance.T, 0)) * keyed_noise(population, self.key, points, draws)

    def _anchors(self) -> np.ndarray:
        """Points that fill the data's box and half its width again on each side."""
        low, high = self.layout.low, self.layout.high
        # A user's kernel may be undefined beyond the data.
        reach = 1 if any(isinstance(kernel, Given) for kernel in self.covariance.kernels) else 2
        spread = qmc.Halton(len(low), scramble=False).random(ANCHORS) + 0.5 / ANCHORS - 0.5
        return (low + high) / 2 + reach * (high - low) * spread


class AtNodes(Process):
    """A process whose weights are its values at the nodes."""

    levels = 1
    joint = True

    def factor(self, symbols: Symbols) -> TensorVariable:
        return pt.linalg.cholesky(self.covariance.regularised(symbols, self.nodes))[:, :, None]


def _far_apart_first(points: Points) -> list[int]:
    """An order in which the Cholesky factor changes slowly with the length scale, which samplers need."""
    x = np.column_stack([points.x / np.ptp(points.x, axis=0), 10 * points.level])
    distances, order = np.full(len(x), np.inf), [len(x) // 2]
    while len(order) < len(x):
        distances = np.minimum(distances, np.square(x - x[order[-1]]).sum(axis=1))
        distances[order[-1]] = -1
        order.append(int(distances.argmax()))
    return order


class Exact(AtNodes, ByCovariance):
    """The nodes are the distinct training inputs."""

    def __init__(self, covariance: Covariance) -> None:
        layout = covariance.layout
        distinct, rows = layout.points.distinct()[0], len(layout.points.x)
        if len(distinct.x) > MOST_EXACT:
            raise BayesLMError(
                f"{layout.text} has {len(distinct.x):,} distinct inputs, but the limit for an exact process is "
                f"{MOST_EXACT:,}. Leave out method=, or round the inputs."
            )
        # A refit to other rows keeps the nodes, and adds any that it lacks.
        self.nodes = layout.recall_points("nodes", lambda: distinct.take(_far_apart_first(distinct)))
        self.nodes = self.nodes.joined(distinct.take(self._positions(distinct) < 0))
        self.width = len(self.nodes.x)
        super().__init__(covariance, f"exact on {self.width:,} distinct inputs")
        entries = np.ones(rows), self._positions(layout.points), np.arange(rows + 1)
        self.basis = self.site.place(sp.csr_array(entries, (rows, self.width)))

    def _positions(self, points: Points) -> np.ndarray:
        """Each point's position among the nodes, or -1."""
        both, positions = self.nodes.joined(points).distinct()
        node, count = np.full(len(both.x), -1), len(self.nodes.x)
        node[positions[:count]] = np.arange(count)
        return node[positions[count:]]

    def covariance_matrix(self, symbols: Symbols) -> TensorVariable:
        return self.covariance.regularised(symbols, self.nodes)

    def from_weights(self, points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = self._positions(points)
        return np.flatnonzero(found >= 0), weights[found[found >= 0]]
