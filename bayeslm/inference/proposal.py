"""A mixture of multivariate t distributions, adapted to a posterior by importance-weighted moments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, softmax

from bayeslm.inference.laplace import Approximation

# A share of the proposals is defensive: each leading coordinate is an independent wide t, since a scale's
# posterior often has one long tail, and the weights must stay bounded there.
DEFENSIVE_FREEDOM, DEFENSIVE_WIDTH = 3.0, 2.0
# Up to this many dimensions there are enough draws to give a skewed or curved posterior several components.
SPLIT_SIZE = 12
_FREEDOMS, _WIDTHS = (axis.ravel() for axis in np.meshgrid([4.0, 7.0, 12.0, 25.0, 60.0, 200.0], [0.85, 1.0, 1.15]))


def _log_t(squares: np.ndarray, size: int, freedom: np.ndarray | float) -> np.ndarray:
    normaliser = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size / 2 * np.log(freedom * np.pi)
    return normaliser - (freedom + size) / 2 * np.log1p(squares / freedom)


@dataclass(frozen=True)
class _Component:
    """A multivariate t with location `mean` and scale matrix `factor @ factor.T`; the factor is lower triangular."""

    mean: np.ndarray
    factor: np.ndarray
    freedom: float

    def sample(self, count: int, wide: int, defensive: float, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, len(self.mean))) * np.sqrt(
            self.freedom / rng.chisquare(self.freedom, (count, 1))
        )
        chosen = rng.random(count) < defensive
        z[chosen, :wide] = DEFENSIVE_WIDTH * rng.standard_t(DEFENSIVE_FREEDOM, (chosen.sum(), wide))
        rest = rng.standard_normal((chosen.sum(), len(self.mean) - wide))
        z[chosen, wide:] = rest * np.sqrt(DEFENSIVE_FREEDOM / rng.chisquare(DEFENSIVE_FREEDOM, (len(rest), 1)))
        return self.mean + z @ self.factor.T

    def squares(self, points: np.ndarray) -> np.ndarray:
        """Each whitened coordinate, squared: (size, points)."""
        return np.square(solve_triangular(self.factor, (points - self.mean).T, lower=True, check_finite=False))

    def log_density(self, points: np.ndarray, wide: int, defensive: float) -> np.ndarray:
        squares, size = self.squares(points), len(self.mean)
        main = _log_t(squares.sum(axis=0), size, self.freedom)
        guard = (_log_t(squares[:wide] / DEFENSIVE_WIDTH**2, 1, DEFENSIVE_FREEDOM) - np.log(DEFENSIVE_WIDTH)).sum(
            axis=0
        )
        guard += _log_t(squares[wide:].sum(axis=0), size - wide, DEFENSIVE_FREEDOM)
        return (
            np.logaddexp(np.log1p(-defensive) + main, np.log(defensive) + guard) - np.log(self.factor.diagonal()).sum()
        )

    def refitted(self, points: np.ndarray, weights: np.ndarray, choose_tails: bool) -> "_Component":
        """Move towards the weighted moments, as far as the weights' effective size supports."""
        size, effective = len(self.mean), 1 / np.square(weights).sum()
        mean = self.mean + effective / (effective + 5) * (weights @ points - self.mean)
        deviations = points - mean
        old, trust = self.factor @ self.factor.T, effective / (effective + size * (2 + size / 4))
        covariance = old + trust * ((deviations.T * weights) @ deviations - old)
        moved = _Component(mean, np.linalg.cholesky(covariance + 1e-12 * np.diag(covariance.diagonal())), self.freedom)
        if not choose_tails:
            return moved
        widths = ((1 - 1 / _FREEDOMS) * _WIDTHS)[:, None]
        logs = _log_t(moved.squares(points).sum(axis=0) / widths, size, _FREEDOMS[:, None]) - size / 2 * np.log(widths)
        best = np.argmax(logs @ weights)
        # Lighter tails fit better but leave less room for error, so they are kept a little heavy.
        return _Component(mean, moved.factor * np.sqrt(widths[best]), min(_FREEDOMS[best], _lightest_tails(size)))


def _lightest_tails(size: int) -> float:
    return 6.0 + 4 * size


@dataclass(frozen=True)
class Proposal:
    """`wide` coordinates get the defensive tails, in a share `defensive` of the draws.

    `efficiency` is the effective share of its importance weights, as measured in a trial.
    """

    components: list[_Component]
    shares: np.ndarray
    wide: int
    defensive: float
    efficiency: float = 0.0

    @classmethod
    def at(cls, modes: list[Approximation], leading: int) -> "Proposal":
        size, components = len(modes[0].mean), []
        for mode in modes:
            upper = np.linalg.qr(mode.spread(np.eye(size)), mode="r")
            components.append(_Component(mode.mean, upper.T * np.sign(upper.diagonal()), _lightest_tails(size)))
        wide = leading if leading <= SPLIT_SIZE else 0  # more would hardly ever land near the posterior
        return cls(components, _floored(softmax([mode.log_mass for mode in modes])), wide, 0.12 if wide else 0.05)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = zip(self.components, rng.multinomial(count, self.shares), strict=True)
        points = np.vstack([component.sample(n, self.wide, self.defensive, rng) for component, n in counts])
        return rng.permutation(points) if len(self.components) > 1 else points

    def _logs(self, points: np.ndarray) -> np.ndarray:
        logs = [component.log_density(points, self.wide, self.defensive) for component in self.components]
        return np.log(self.shares)[:, None] + logs

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._logs(points), axis=0)

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> "Proposal":
        """Steps of weighted expectation-maximisation."""
        weights = np.minimum(weights, len(weights) ** -0.5)  # truncated (Ionides, 2008), so that no one point rules
        weights /= weights.sum()
        proposal = self._split(points, weights) if points.shape[1] <= SPLIT_SIZE and len(self.components) < 3 else self
        alone = len(proposal.components) == 1
        for _ in range(1 if alone else 3):
            owned = softmax(proposal._logs(points), axis=0) * weights + 1e-100
            parts = zip(proposal.components, owned, strict=True)
            components = [component.refitted(points, own / own.sum(), alone) for component, own in parts]
            proposal = replace(proposal, components=components, shares=_floored(owned.sum(axis=1)))
        return proposal

    def lightened(self) -> "Proposal":
        """With nearly normal tails, but for a small defensive share."""
        components = [replace(part, freedom=6 * part.freedom) for part in self.components]
        return replace(self, components=components, defensive=0.02)

    def _split(self, points: np.ndarray, weights: np.ndarray) -> "Proposal":
        """Add a component in the long tail of each of the most skewed coordinates."""
        deviations = points - weights @ points
        standard = np.clip(deviations / np.sqrt(weights @ deviations**2 + 1e-100), -1e6, 1e6)
        skews, components = weights @ standard**3, list(self.components)
        for coordinate in np.argsort(-np.abs(skews))[:3]:
            tail = weights * (np.sign(skews[coordinate]) * standard[:, coordinate] > 1)
            if abs(skews[coordinate]) > 0.3 and tail.sum() > 0.01:
                components.append(self.components[0].refitted(points, tail / tail.sum(), False))
        shares = np.append(self.shares, np.full(len(components) - len(self.shares), 0.2))
        return replace(self, components=components, shares=shares / shares.sum())


def _floored(shares: np.ndarray) -> np.ndarray:
    return (shares + 0.05) / (shares + 0.05).sum()
