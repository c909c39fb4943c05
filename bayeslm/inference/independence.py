"""Independence Metropolis from a fitted heavy-tailed proposal. All proposals are evaluated in one batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, logsumexp, softmax

from bayeslm.factory.target import Target
from bayeslm.inference.laplace import Approximation
from bayeslm.inference.run import Effort, Request, Run

# This share of proposals comes from a wider t with few degrees of freedom, which keeps the weights bounded.
DEFENSIVE_SHARE, DEFENSIVE_FREEDOM, DEFENSIVE_WIDTH = 0.05, 3.0, 1.3
FREEDOMS = np.array([4.0, 7.0, 12.0, 25.0, 50.0, 100.0, 300.0])
# Work that is not worth saving: about a twentieth of a second.
SPARE_WORK = 6e7


def _log_t(squares: np.ndarray, size: int, freedom: np.ndarray | float) -> np.ndarray:
    normaliser = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size / 2 * np.log(freedom * np.pi)
    return normaliser - (freedom + size) / 2 * np.log1p(squares / freedom)


@dataclass(frozen=True)
class _Component:
    """A multivariate t with location `mean` and scale matrix `factor @ factor.T`, and its defensive twin."""

    mean: np.ndarray
    factor: np.ndarray
    freedom: float

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        defensive = rng.random(count) < DEFENSIVE_SHARE
        freedom = np.where(defensive, DEFENSIVE_FREEDOM, self.freedom)
        radius = np.where(defensive, DEFENSIVE_WIDTH, 1.0) * np.sqrt(freedom / rng.chisquare(freedom))
        return self.mean + radius[:, None] * rng.standard_normal((count, len(self.mean))) @ self.factor.T

    def squares(self, points: np.ndarray) -> np.ndarray:
        return np.square(solve_triangular(self.factor, (points - self.mean).T, lower=True)).sum(axis=0)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        squares, size = self.squares(points), len(self.mean)
        main = np.log1p(-DEFENSIVE_SHARE) + _log_t(squares, size, self.freedom)
        wide = _log_t(squares / DEFENSIVE_WIDTH**2, size, DEFENSIVE_FREEDOM) - size * np.log(DEFENSIVE_WIDTH)
        return np.logaddexp(main, np.log(DEFENSIVE_SHARE) + wide) - np.log(self.factor.diagonal()).sum()

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> "_Component":
        """Move towards the weighted moments, as far as the weights' effective size supports."""
        size, effective = len(self.mean), 1 / np.square(weights).sum()
        mean = self.mean + effective / (effective + 10) * (weights @ points - self.mean)
        deviations = points - mean
        old, trust = self.factor @ self.factor.T, effective / (effective + size * (2 + size / 4))
        factor = np.linalg.cholesky(old + trust * ((deviations.T * weights) @ deviations - old))
        squares = _Component(mean, factor, self.freedom).squares(points)
        widths = np.outer(1 - 1 / FREEDOMS, [0.8, 0.9, 1.0, 1.1, 1.25]).ravel()
        freedoms = np.repeat(FREEDOMS, 5)
        logs = _log_t(squares / widths[:, None], size, freedoms[:, None]) - size / 2 * np.log(widths)[:, None]
        best = np.argmax(logs @ weights)
        # Lighter tails fit better but leave less room for error, so they are kept a little heavy.
        return _Component(mean, factor * np.sqrt(widths[best]), min(freedoms[best], 6.0 + 4 * size))


@dataclass(frozen=True)
class Proposal:
    """A mixture with a component for each mode. `efficiency` is its weights' effective share in the last trial."""

    components: list[_Component]
    shares: np.ndarray
    efficiency: float = 0.0

    @classmethod
    def fitted(cls, target: Target, modes: list[Approximation], request: Request) -> Self:
        """Start from the approximations at the modes, and adapt by weighted moments while that helps."""
        size, components = target.size, []
        for mode in modes:
            root = mode.spread(np.eye(size))
            upper = np.linalg.qr(root, mode="r")
            components.append(_Component(mode.mean, upper.T * np.sign(upper.diagonal()), 6.0 + 4 * size))
        best = proposal = cls(components, _floored(softmax([mode.log_mass for mode in modes])))
        count = int(np.clip(SPARE_WORK / 4 / target.density.cost, 300, 2000))
        for trial in range(5):
            request.progress.show("Fitting a proposal", trial, 5)
            points, log_weights = proposal.weighted(target, count, request.rng)
            if not np.isfinite(log_weights).any():
                break
            weights = softmax(log_weights)
            measured = cls(proposal.components, proposal.shares, 1 / np.square(weights).sum() / count)
            gained = measured.efficiency > 1.15 * best.efficiency
            # A high efficiency can be luck, and a low one a tail just found, so later fits win close calls.
            best = measured if measured.efficiency > 0.7 * best.efficiency else best
            if measured.efficiency > 0.75 or (trial >= 2 and not gained) or (trial and measured.efficiency < 0.02):
                break
            proposal, count = proposal._refitted(points, weights), max(count, min(25 * size, 1500), 600)
        return best

    def _logs(self, points: np.ndarray) -> np.ndarray:
        return np.log(self.shares)[:, None] + [component.log_density(points) for component in self.components]

    def weighted(self, target: Target, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent proposals and their log importance weights."""
        counts = rng.multinomial(count, self.shares)
        points = np.vstack([part.sample(n, rng) for part, n in zip(self.components, counts, strict=True)])
        points = rng.permutation(points) if len(counts) > 1 else points
        return points, target.log_density(points) - logsumexp(self._logs(points), axis=0)

    def _refitted(self, points: np.ndarray, weights: np.ndarray) -> Self:
        weights = np.minimum(weights, len(weights) ** -0.5)  # truncated (Ionides, 2008), so that no one point rules
        owned = softmax(self._logs(points), axis=0) * weights + 1e-300
        components = [part.refitted(points, own / own.sum()) for part, own in zip(self.components, owned, strict=True)]
        return type(self)(components, _floored(owned.sum(axis=1) / owned.sum()))


def _floored(shares: np.ndarray) -> np.ndarray:
    return (shares + 0.05) / (shares + 0.05).sum()


def sample(target: Target, proposal: Proposal, request: Request, effort: Effort) -> Run:
    """Chains that keep every few steps: as many as a weak proposal needs, and more where they are cheap."""
    efficiency, total = max(proposal.efficiency, 0.05), request.chains * request.draws
    affordable = SPARE_WORK // (total * (target.density.cost + 100 + 20 * target.size))
    thinning = effort.thinning * int(max(1, round(0.55 / efficiency), min(np.ceil(2.2 / efficiency), affordable)))
    burn = 15 * thinning
    steps = burn + request.draws * thinning
    chains, all_weights = [], []
    for chain in range(request.chains):
        request.progress.show("Sampling", chain, request.chains)
        points, log_weights = proposal.weighted(target, steps, request.rng)
        thresholds = (log_weights + request.rng.standard_exponential(steps)).tolist()
        weights, current, visited = log_weights.tolist(), 0, []
        for step, threshold in enumerate(thresholds):
            if threshold > weights[current]:
                current = step
            visited.append(current)
        chains.append(points[visited[burn + thinning - 1 :: thinning]])
        all_weights.append(log_weights)
    return Run("independence Metropolis", np.stack(chains), log_weights=np.concatenate(all_weights))
