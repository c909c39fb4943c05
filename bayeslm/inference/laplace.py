"""The modes of a posterior, and a normal approximation at each. Samplers start from these and correct them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.optimize import minimize

from bayeslm.errors import BayesLMError
from bayeslm.factory.target import Target

# Up to this many dimensions the whole curvature is measured; above it, only its extreme directions.
# A posterior with no latent weights is nearly normal far more often, and is worth the measuring for longer.
FULL_CURVATURE_SIZE, FULL_CURVATURE_PARAMETERS = 128, 600
STARTS = 4
# Building a gradient graph takes as long as this many calls, so small models use differences instead.
GRADIENT_GRAPH_CALLS = 700

type Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Approximation:
    """x = mean + scale * (z + z @ directions @ change), for standard normal rows z. `height` is log p at the mean."""

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    change: np.ndarray
    height: float

    def spread(self, z: np.ndarray) -> np.ndarray:
        return self.scale * (z + (z @ self.directions) @ self.change)

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in x as a gradient in z."""
        scaled = self.scale * gradient
        return scaled + (scaled @ self.change.T) @ self.directions.T

    @property
    def variances(self) -> np.ndarray:
        cross = np.einsum("ik,ki->i", self.directions, self.change)
        return self.scale**2 * (1 + 2 * cross + np.square(self.change).sum(axis=0))

    @property
    def log_mass(self) -> float:
        inner = np.eye(len(self.change)) + self.change @ self.directions
        return self.height + np.log(self.scale).sum() + np.linalg.slogdet(inner)[1]


def has_full_curvature(target: Target) -> bool:
    return target.size <= (FULL_CURVATURE_PARAMETERS if target.leading == target.size else FULL_CURVATURE_SIZE)


def approximate(target: Target, rng: np.random.Generator) -> list[Approximation]:
    """An approximation at each distinct mode that holds a share of the mass, the largest first."""
    slopes = _slopes(target)
    origin = np.zeros(target.size)
    starts = np.zeros((STARTS if target.leading else 1, target.size))
    # Opposite starts in pairs, so that every parameter is approached from both sides.
    for row in range(1, len(starts)):
        starts[row, : target.leading] = (
            -starts[row - 1, : target.leading] if row == 2 else 1.5 * rng.standard_normal(target.leading)
        )
    starts = starts[np.isfinite(target.log_density(starts))]
    if not len(starts):
        raise BayesLMError(
            "The posterior density is zero or undefined at every starting point. "
            "Check that the priors allow values that suit the data, and look for extreme values in the data."
        )
    scale = np.minimum(_scales(target, origin if not starts[0].any() else starts[0]), 1.0)
    modes: list[Approximation] = []
    for start in chain(starts, _alternative_starts(target, slopes, scale, modes)):
        point, height = _climb(slopes, start, scale, modes)
        if _is_new(point, height, modes):
            scale = _scales(target, point)
            point, height = _climb(slopes, point, scale, modes)
            if _is_new(point, height, modes):
                modes.append(_curvature(target, slopes, point, height, rng))
    modes = sorted((mode for mode in modes if abs(mode.log_mass) < 1e15), key=lambda mode: -mode.log_mass)
    if not modes:
        raise BayesLMError(
            "The posterior has no peak. If the predictors fit the response exactly, there is no noise to estimate: "
            "check that the response is not among them, or fix the noise, as in priors={'sigma': 0.1}."
        )
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - 12]


def _alternative_starts(
    target: Target, slopes: Slopes, scale: np.ndarray, modes: list[Approximation]
) -> Iterator[np.ndarray]:
    """Starts with one parameter moved along its trials: all of a few, and of a fine scan the highest peaks."""
    for first, trials in target.alternatives:
        scan, own = len(trials) > STARTS, first + np.arange(trials.shape[1])
        points = np.tile(max(modes, key=lambda mode: mode.log_mass).mean * scan, (len(trials), 1))
        points[:, own] = trials
        heights = np.pad(target.log_density(points), 1, constant_values=-np.inf)
        peaks = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]) if scan else np.isfinite(heights[1:-1])
        # The others adjust first: while sigma is still large, a short length scale would slide back to a long one.
        held = np.where(np.isin(np.arange(target.size), own), 0, scale)
        for point in points[peaks][np.argsort(-heights[1:-1][peaks])[: 2 * STARTS]]:
            yield _climb(slopes, point, held, [])[0]


def _slopes(target: Target) -> Slopes:
    size = target.size
    if (200 + 8 * size) * (size - 2) * target.density.cost > GRADIENT_GRAPH_CALLS * target.density.overhead:
        return target.log_density_and_gradient
    step = 1e-5
    stencil = np.vstack([np.zeros(size), step * np.eye(size), -step * np.eye(size)])

    def differences(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = target.log_density((points[:, None] + stencil).reshape(-1, size)).reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return values[:, 0], (values[:, 1 : size + 1] - values[:, size + 1 :]) / (2 * step)

    return differences


def _is_near(point: np.ndarray, mode: Approximation) -> bool:
    return bool(np.all(np.square(point - mode.mean) < mode.variances))


def _is_new(point: np.ndarray, height: float, modes: list[Approximation]) -> bool:
    return not any(_is_near(point, mode) or height < mode.height - 30 for mode in modes)


def _climb(
    slopes: Slopes, start: np.ndarray, scale: np.ndarray, modes: list[Approximation]
) -> tuple[np.ndarray, float]:
    """Go uphill until the gain is negligible, or a known mode is reached."""
    heights: list[float] = []

    def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = slopes((start + scale * u)[None])
        if np.isfinite(values[0]) and np.isfinite(gradients).all():
            heights.append(values[0])
            return heights[0] - values[0], -scale * gradients[0]
        heights.append(heights[-1] if heights else 0.0)
        return abs(heights[0] - heights[-1]) + 1e3, np.zeros(len(u))  # finite, so that the line search backs off

    def stop_at_known_mode(intermediate_result: object) -> None:
        if any(_is_near(start + scale * intermediate_result.x, mode) for mode in modes):  # type: ignore[attr-defined]
            raise StopIteration

    options = {"maxiter": 300, "gtol": 5e-3, "ftol": 1e-10, "maxcor": 20}
    result = minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options, callback=stop_at_known_mode)
    return start + scale * result.x, heights[0] - result.fun


@np.errstate(invalid="ignore")
def _scales(target: Target, point: np.ndarray) -> np.ndarray:
    """For each leading coordinate alone, the step that lowers the log density by about a half."""
    scale, count = np.ones(target.size), target.leading
    height = target.log_density(point[None])[0]
    for _ in range(8 if count else 0):
        steps = np.eye(count, target.size) * scale
        fall = 2 * height - target.log_density(np.vstack([point + steps, point - steps])).reshape(2, count).sum(axis=0)
        change = np.clip(np.maximum(fall, 1e-12) ** -0.5, 0.02, 4)
        scale[:count] = np.minimum(scale[:count] * change, 1e3)
        if np.all(np.abs(np.log(change)) < 0.4):
            break
    return scale


def _curvature(
    target: Target, slopes: Slopes, point: np.ndarray, height: float, rng: np.random.Generator
) -> Approximation:
    """Differences of the gradient over about a standard deviation, which also serves a density with kinks."""
    size = target.size
    current = Approximation(point, _scales(target, point), np.zeros((size, 0)), np.zeros((0, size)), height)

    def times_curvature(z: np.ndarray, step: float) -> np.ndarray:
        moves = step * current.spread(z)
        ahead, behind = np.split(slopes(np.vstack([point + moves, point - moves]))[1], 2)
        products = current.pull_back(behind - ahead) / (2 * step)
        return np.where(np.isfinite(products).all(axis=1, keepdims=True), products, 10 * z)

    def stretches(projected: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh((projected + projected.T) / 2)
        return np.maximum(np.abs(values), floor) ** -0.5, vectors

    if has_full_curvature(target):
        identity = np.eye(size)
        for step, floor in [(0.1, 1e-4), (0.7, 1e-2), (0.7, 1e-2), (0.7, 0.1)]:
            stretch, vectors = stretches(times_curvature(identity, step), floor)
            factor = (vectors * stretch) @ vectors.T @ (identity + current.directions @ current.change)
            current = replace(current, directions=identity, change=factor - identity)
            if np.all(np.abs(np.log(stretch)) < (0.2 if step < 0.5 else 0.5)):
                break
        return current

    # A block Krylov space holds the stiffest and the loosest directions.
    block = np.vstack([np.eye(min(target.leading, 8), size), rng.standard_normal((12, size))])
    basis, images = np.zeros((0, size)), np.zeros((0, size))
    while len(basis) + len(block) <= min(size, 200):
        # An image may lie wholly within the basis, and would leave QR a row of zeros.
        block = block + 1e-8 * np.abs(block).max() * rng.standard_normal(block.shape)
        for _ in range(2):
            block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T
        basis, block = np.vstack([basis, block]), times_curvature(block, 0.3)
        images = np.vstack([images, block])
    stretch, vectors = stretches(basis @ images.T, 1e-3)
    departure = np.abs(np.log(stretch))
    kept = np.argsort(-departure)[: min(48, (departure > 0.25).sum())]
    directions = basis.T @ vectors[:, kept]
    return replace(current, directions=directions, change=(stretch[kept] - 1)[:, None] * directions.T)
