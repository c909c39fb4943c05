"""The scales from which default priors are made, so that they follow the data's units."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# A default prior's standard deviation, in units of the linear predictor's spread.
WIDTH = 2.5


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation along the first axis, as if each row were repeated by its weight."""
    total = weights.sum()
    mean = weights @ values / total
    blocks = (slice(first, first + 2**13) for first in range(0, len(weights), 2**13))  # no copy of a large design
    squares = sum(weights[rows] @ np.square(values[rows] - mean) for rows in blocks)
    return mean, np.sqrt(squares / max(total - 1, 1))


def _is_indicator(column: np.ndarray, low: float, high: float, weights: np.ndarray) -> bool:
    """Whether a column has two values, or like a rare count has nine rows in ten at one end."""
    lowest, highest = column == low, column == high
    return bool((lowest | highest).all() or max(weights[lowest].sum(), weights[highest].sum()) > 0.9 * weights.sum())


@dataclass(frozen=True)
class Scale:
    """Where a linear predictor plausibly lies, how far it plausibly moves, and what it is the scale of."""

    center: float
    spread: float
    kind: Literal["identity", "log", "odds"] = "identity"

    def per_unit(self, columns: np.ndarray, weights: np.ndarray, centered: bool = True) -> np.ndarray:
        """For each column, the coefficient that moves the predictor by `spread` over the column's typical step.

        The step is the standard deviation. That of a rare indicator is so small that its coefficient would be
        absurd once exponentiated: for odds an indicator's step is half its range, and under a log link its
        furthest distance from the mean.
        """
        mean, step = moments(columns, weights)
        low, high = columns.min(axis=0), columns.max(axis=0)
        if not centered:
            mean, step = np.zeros_like(mean), np.hypot(mean, step)
        if self.kind != "identity":
            least = np.maximum(high - mean, mean - low) if self.kind == "log" else (high - low) / 2
            indicators = [_is_indicator(*each, weights) for each in zip(columns.T, low, high, strict=True)]
            step = np.where(indicators, np.maximum(step, least), step)
        step = np.where(high > low, step, np.where(high != 0, np.abs(high), 1.0))
        return (self.spread if centered else np.hypot(self.spread, self.center)) / step
