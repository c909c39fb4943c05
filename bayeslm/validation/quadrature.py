"""The integral of a group's likelihood over its own effects: log of the mean of exp f(b) for b ~ Normal(0, L L').

A quadratic f, as under a Gaussian response, has a closed form. For any other, nodes are placed about the mode of
each group in each draw (adaptive quadrature; Pinheiro and Bates, 1995).
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bayeslm.numerics import linalg

# Nodes are added until more of them change no group's log density by this much.
TOLERANCE = 1e-3
MOST_NODES = 1100
# Past three effects the nodes are quasi-random, from a normal this much wider than the one at the mode.
WIDENING = 1.1


class Expansion(NamedTuple):
    value: np.ndarray  # (groups, draws)
    gradient: np.ndarray  # (groups, draws, q)
    curvature: np.ndarray  # (groups, draws, q, q), the negative Hessian


class Integrand(Protocol):
    """f of each group in each draw, at effects (groups, draws, q). `factor` is L, (draws, q, q)."""

    factor: np.ndarray
    shape: tuple[int, int, int]

    def value(self, effects: np.ndarray) -> np.ndarray: ...

    def expand(self, effects: np.ndarray) -> Expansion: ...


class Rule(NamedTuple):
    """The integral of g is about the sum of exp(log_weights) g(nodes), times (2 pi)^(q / 2)."""

    nodes: np.ndarray
    log_weights: np.ndarray


def differences(function: Callable[[np.ndarray], np.ndarray], steps: Sequence[float] | np.ndarray) -> Expansion:
    """The expansion at 0 of an array-valued function of a vector. It is exact for a quadratic, with any steps."""
    moves, value = np.diag(steps), function(np.zeros(len(steps)))
    gradient, curvature = np.empty((*value.shape, len(steps))), np.empty((*value.shape, *moves.shape))
    ups = [function(move) for move in moves]
    for a, (up, step) in enumerate(zip(ups, steps, strict=True)):
        down = function(-moves[a])
        gradient[..., a], curvature[..., a, a] = (up - down) / (2 * step), (2 * value - up - down) / step**2
    for a, b in combinations(range(len(steps)), 2):
        mixed = (ups[a] + ups[b] - value - function(moves[a] + moves[b])) / (steps[a] * steps[b])
        curvature[..., a, b] = curvature[..., b, a] = mixed
    return Expansion(value, gradient, curvature)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...ab,...b->...a", matrices, vectors)


class Integral:
    """The integrand with its prior, and the Cholesky factor `root` of their curvature at the last expansion."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, self.whiten = integrand, linalg.inverse(integrand.factor)

    def _log_prior(self, effects: np.ndarray) -> np.ndarray:
        return -np.square(_times(self.whiten, effects)).sum(axis=-1) / 2

    def _height(self, effects: np.ndarray) -> np.ndarray:
        return np.fmax(self.integrand.value(effects) + self._log_prior(effects), -np.inf)  # fmax drops NaN

    def _newton(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The height at these effects, and the step to the mode in units of `root`."""
        expansion, precision = self.integrand.expand(effects), self.whiten.mT @ self.whiten
        self.root = linalg.cholesky(expansion.curvature + precision)
        gradient = expansion.gradient - _times(precision, effects)
        step = linalg.solve_triangular(self.root, gradient[..., None], lower=True)[..., 0]
        return expansion.value + self._log_prior(effects), step

    def _log_volume(self) -> np.ndarray:
        whiten, root = (np.log(np.diagonal(m, axis1=-2, axis2=-1)).sum(axis=-1) for m in (self.whiten, self.root))
        return whiten - root

    def closed_form(self) -> np.ndarray:
        height, step = self._newton(np.zeros(self.integrand.shape))
        return height + np.square(step).sum(axis=-1) / 2 + self._log_volume()

    def find_mode(self, start: np.ndarray | float) -> np.ndarray:
        """Damped Newton steps, to within a tenth of a standard deviation."""
        effects = start + np.zeros(self.integrand.shape)
        for _ in range(50):
            height, step = self._newton(effects)
            move = linalg.solve_triangular(self.root.mT, step[..., None], lower=False)[..., 0]
            far = np.square(step).sum(axis=-1) > 0.01
            if not far.any():
                effects = effects + move
                break
            for _ in range(30):
                if not (worse := far & (self._height(effects + move) < height)).any():
                    break
                move[worse] /= 2
            effects = effects + move
        self.mode = effects
        return effects

    def by_rule(self, rule: Rule) -> np.ndarray:
        """The integral by quadrature, once the mode has been found."""
        spread = linalg.solve_triangular(self.root.mT, np.eye(self.root.shape[-1]), lower=False)
        peak, total = self._height(self.mode), 0.0
        for node, log_weight in zip(*rule, strict=True):
            total = total + np.exp(self._height(self.mode + _times(spread, node)) - peak + log_weight)
        return peak + np.log(total) + self._log_volume()

    def choose_rule(self) -> tuple[Rule, float]:
        """The smallest rule that agrees with the next, or else the largest, and the difference between the two."""
        candidates = _rules(self.integrand.shape[2])
        rule = next(candidates)
        result, error = self.by_rule(rule), np.inf
        for larger in candidates:
            better = self.by_rule(larger)
            error = float(np.sqrt(np.square(better - result).mean(axis=1)).max())
            if error < TOLERANCE:
                break
            rule, result = larger, better
        return rule, error


def _rules(size: int) -> Iterator[Rule]:
    if size > 3:
        for count in (64, 256, 1024):
            half = ndtri(qmc.Sobol(size, seed=0).random(count // 2))
            standard = np.vstack([half, -half])
            yield Rule(WIDENING * standard, np.square(standard).sum(axis=1) / 2 + np.log(WIDENING**size / count))
        return
    for count in (count for count in (3, 5, 7, 10, 15, 22, 33, 60, 120) if count**size <= MOST_NODES):
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        grid = np.array(list(product(range(count), repeat=size)))
        yield Rule(nodes[grid], (np.log(weights / weights.sum()) + nodes**2 / 2)[grid].sum(axis=1))
