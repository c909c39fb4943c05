"""Coordinates in which a scale's one long tail is no longer than its peak is wide.

Where a standard deviation may be near zero, its logarithm x has a steep side, which limits a sampler's steps, and an
exponential tail, which takes many steps to cross. The map from u,

    exp(x - mode) = SHIFT * ((1 + exp(u))^k - 1),

keeps that tail as it is and widens the peak. A tail to the right is treated as its mirror image.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from bayeslm.factory.target import Target
from bayeslm.inference.laplace import Approximation

SHIFT = 1.5
# A tail is long if, this many widths from the mode, the log density has fallen less than half as far as opposite.
PROBE = 3.0


def shorten_tails(target: Target, modes: list[Approximation]) -> tuple[Target, list[Approximation]]:
    """The same posterior and its modes, with each leading coordinate that has one long tail mapped."""
    if not target.leading:
        return target, modes
    mode = modes[0]
    steps = PROBE * np.eye(target.leading, target.size) * mode.scale
    left, right = mode.height - target.log_density(mode.mean + np.vstack([-steps, steps])).reshape(2, -1)
    chosen = np.flatnonzero(np.minimum(left, right) < np.maximum(left, right) / 2)
    if not len(chosen):
        return target, modes
    shortened = _Shortened(target, mode, chosen, np.where(left < right, 1.0, -1.0)[chosen])
    return shortened, [shortened.moved(mode) for mode in modes]


class _Shortened(Target):
    """`target` as a density of u. `sign` is -1 where the long tail is to the right."""

    def __init__(self, target: Target, mode: Approximation, chosen: np.ndarray, sign: np.ndarray) -> None:
        vars(self).update(vars(target))  # its programs are shared
        self._chosen, self._sign, self._mode = chosen, sign, mode.mean[chosen]
        self._power = np.minimum(mode.scale[chosen] / (1 + SHIFT), 1.0)

    @np.errstate(all="ignore")
    def _map(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, and for the chosen coordinates dx/du and the derivative of its logarithm."""
        u, x = self._sign * points[..., self._chosen], points.copy()
        rate, exponent = self._power * expit(u), self._power * np.logaddexp(0, u)
        share = -np.expm1(-exponent)
        x[..., self._chosen] = self._mode + self._sign * (exponent + np.log(SHIFT * share))
        return x, rate / share, self._sign * (expit(-u) - rate * (1 - share) / share)

    def moved(self, mode: Approximation) -> Approximation:
        """An approximation in x as one in u."""
        softplus = np.logaddexp(0, self._sign * (mode.mean[self._chosen] - self._mode) - np.log(SHIFT)) / self._power
        mean, scale = mode.mean.copy(), mode.scale.copy()
        mean[self._chosen] = self._sign * (softplus + np.log(-np.expm1(-softplus)))
        slopes = self._map(mean)[1]
        scale[self._chosen] /= slopes
        return replace(mode, mean=mean, scale=scale, height=mode.height + np.log(slopes).sum())

    def log_density(self, points: np.ndarray) -> np.ndarray:
        x, slopes, _ = self._map(points)
        return _with_jacobian(super().log_density(x), slopes)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        x, slopes, bends = self._map(points)
        return self._chained(super().gradient(x), slopes, bends)

    def log_density_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, slopes, bends = self._map(points)
        values, gradients = super().log_density_and_gradient(x)
        return _with_jacobian(values, slopes), self._chained(gradients, slopes, bends)

    def expand(self, points: np.ndarray, rng: np.random.Generator | None) -> dict[str, np.ndarray]:
        return super().expand(self._map(points)[0], rng)

    def _chained(self, gradients: np.ndarray, slopes: np.ndarray, bends: np.ndarray) -> np.ndarray:
        chained = gradients.copy()
        chained[:, self._chosen] = gradients[:, self._chosen] * slopes + bends
        return chained


@np.errstate(all="ignore")
def _with_jacobian(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    total = values + np.log(slopes).sum(axis=1)
    return np.where(np.isfinite(total), total, -np.inf)
