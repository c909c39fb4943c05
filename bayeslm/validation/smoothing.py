"""Pareto smoothed importance sampling (Vehtari and others, 2024), for many units at once.

The results are those of ArviZ's `psislw`, which takes one unit at a time and sorts all its draws.
"""

import numpy as np

# The prior of the shape is as strong as this many draws, at 1/2.
PRIOR_DRAWS = 10


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    peak = values.max(axis=-1)
    return peak + np.log(np.exp(values - peak[..., None]).mean(axis=-1))


def smoothed_scores(log_likelihood: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's log predictive density when left out, and its Pareto k, from (units, draws).

    `efficiency` is the effective share of the draws. A tail with no Pareto shape is left as it is, with k infinite.
    """
    draws = log_likelihood.shape[1]
    length = int(3 * (draws / efficiency) ** 0.5) if draws * efficiency > 225 else draws // 5
    # A weight is 1 / likelihood, and the largest is scaled to 1.
    parted = np.partition(log_likelihood, length, axis=1)
    least = parted[:, :length].min(axis=1, keepdims=True)
    log_tail, body = np.sort(least - parted[:, :length]), np.exp(least - parted[:, length:])
    cutoff = body[:, :1]
    k, scale = _fit_pareto(np.exp(log_tail) - cutoff)
    levels = np.arange(0.5, length) / length
    quantiles = cutoff + scale[:, None] * np.expm1(-k[:, None] * np.log1p(-levels)) / k[:, None]
    log_smoothed = np.where(np.isfinite(k)[:, None], np.minimum(np.log(quantiles), 0), log_tail)
    # Weight times likelihood is exp(least) in the body, and in the tail that times what smoothing did to the weight.
    log_products = np.logaddexp(np.log(draws - length), np.log(length) + log_mean_exp(log_smoothed - log_tail))
    return least[:, 0] + log_products - np.log(body.sum(axis=1) + np.exp(log_smoothed).sum(axis=1)), k


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape k and scale of each ascending row, from the mean of theta = -k / scale (Zhang and Stephens, 2009)."""
    length = excess.shape[1]
    points, quartile = 30 + int(length**0.5), excess[:, int(length / 4 - 0.5), None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    logs = -grid[:, :, None] * excess[:, None]
    shapes = np.log1p(logs, out=logs).mean(axis=2)
    profile = length * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta = np.vecdot(grid, weights) / weights.sum(axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    k = (length * shape + PRIOR_DRAWS / 2) / (length + PRIOR_DRAWS)
    return np.where((quartile[:, 0] > excess[:, 0]) & ~np.isnan(k), k, np.inf), -shape / theta
