"""Importance weights on posterior draws."""

from typing import NamedTuple, Self

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import softmax

from bayeslm.inference.diagnostics import HARMLESS_WEIGHT

# The fewest draws whose tail can be fitted.
FEWEST_DRAWS = 100


class Weights(NamedTuple):
    """Pareto-smoothed weights that sum to one (Vehtari and others, 2024), and the shape k of their tail."""

    values: np.ndarray
    pareto_k: float

    @classmethod
    def of(cls, logs: np.ndarray) -> Self:
        raw = softmax(logs)
        # A tail of equal weights, as under a uniform prior, has nothing to smooth.
        tail = np.sort(logs)[-int(min(len(logs) / 5, 3 * np.sqrt(len(logs)))) - 1 :]
        if len(logs) < FEWEST_DRAWS or not tail[len(tail) // 3] - tail[0] > 1e-12:
            return cls(raw, np.nan)
        with np.errstate(all="ignore"):
            smoothed, k = array_stats.psislw(-np.maximum(logs - logs.max(), -700))
        return cls(np.where(raw > 0, softmax(smoothed), 0) if np.isfinite(smoothed).all() else raw, float(k))

    @property
    def efficiency(self) -> float:
        """The share of the draws that they leave effective."""
        return float(1 / (len(self.values) * (self.values @ self.values)))

    def are_stable(self, k_limit: float) -> bool:
        return bool(self.pareto_k <= k_limit or self.values.max() * len(self.values) < HARMLESS_WEIGHT)
