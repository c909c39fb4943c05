"""Exact summaries of one-dimensional distributions that have SciPy's methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import hyp2f1


def bounds(quantile: Callable[[np.ndarray], np.ndarray], prob: float, interval: str) -> tuple[float, float]:
    """The equal-tailed interval, or the shortest, which is the highest-density one if there is a single mode."""

    def width(below: Any) -> Any:
        return quantile(np.minimum(below + prob, 1)) - quantile(below)

    below = (1 - prob) / 2
    if interval == "hdi":
        grid = np.linspace(0, 1 - prob, 33)
        best = int(np.argmin(width(grid)))
        bracket = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        inside = minimize_scalar(width, bounds=bracket, method="bounded", options={"xatol": 1e-12}).x
        below = min(grid[best], inside, key=width)
    lower, upper = quantile(np.array([below, min(below + prob, 1)]))
    return float(lower), float(upper)


def describe(distribution: Any, prob: float, interval: str) -> dict[str, float]:
    kind = distribution.dist.name if hasattr(distribution, "dist") else None
    with np.errstate(all="ignore"):
        mean, variance = map(float, distribution.stats())
    if kind == "gengamma":  # SciPy continues the formulas past the last moment that exists
        mean, variance = (
            value if distribution.args[0] > least else np.inf for value, least in ((mean, 0.5), (variance, 1))
        )
    if kind == "t" and distribution.args[0] <= 1:
        mean, variance = np.nan, np.inf
    lower, upper = bounds(distribution.ppf, prob, "eti" if kind in ("norm", "t") else interval)
    return {"mean": mean, "sd": np.sqrt(variance), "median": distribution.median(), "lower": lower, "upper": upper}


def root_inverse_gamma(shape: float, scale: float) -> Any:
    """The distribution of sigma where sigma^2 ~ InverseGamma(shape, scale)."""
    return stats.gengamma(shape, -2, scale=np.sqrt(scale))


def wishart_correlation(df: float, rho: float) -> Any:
    """The correlation in a 2 x 2 Wishart or inverse-Wishart matrix whose scale matrix has correlation rho.

    It is that of a sample correlation from df + 1 pairs. Hotelling's density has no closed integral, so it is
    tabulated in Fisher's z.
    """
    reach = min(12 / np.sqrt(df) + 20 / df, 16)
    z = np.arctanh(rho) + np.linspace(-reach, reach, 8001)
    edges = np.unique(np.tanh(z))
    r = (edges[1:] + edges[:-1]) / 2
    r = np.clip(r, -1 + 1e-16, 1 - 1e-16)
    logs = (df - 3) / 2 * np.log1p(-r * r) - (df - 0.5) * np.log1p(-rho * r)
    mass = np.exp(logs - logs.max()) * hyp2f1(0.5, 0.5, df + 0.5, (1 + rho * r) / 2) * np.diff(edges)
    return stats.rv_histogram((mass, edges), density=False)
