"""A stationary process of one input as a sum of sines on an interval around the data (Solin and Sarkka, 2020).

The weights are independent, with the spectral density at their frequencies as variances. The sines vanish at the
interval's ends, so those must lie a few length scales from the data.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.numerics.matrices import Matrix, compact
from bayeslm.priors.parameters import Symbols, Values
from bayeslm.terms.smooths.base import MOST_CELLS, Points, spaced
from bayeslm.terms.smooths.checks import GROWTH, Approximation
from bayeslm.terms.smooths.covariance import Covariance
from bayeslm.terms.smooths.kernels import Spectral

# Functions for one level, and for all levels together.
MOST_FUNCTIONS = 500
MOST_WEIGHTS = 2000
MOST_NODES = 150


class Hilbert(Approximation):
    """`count` sines for each level, on the data's range widened by `margin` on each side."""

    width = 1

    def __init__(self, covariance: Covariance, plan: Mapping[str, Any]) -> None:
        layout, site = covariance.layout, covariance.layout.site
        self.kernels = cast(list[Spectral], covariance.kernels)
        self.span, copies = float(layout.high[0] - layout.low[0]), len(layout.labels)
        chosen = layout.size_option(2, MOST_FUNCTIONS)
        room = min(MOST_FUNCTIONS, MOST_WEIGHTS // copies, MOST_CELLS // (len(layout.points.x) * site.count))
        self.most = chosen or max(room, 8)
        self.count = chosen or min(plan.get("count", 64 if site.is_gaussian and copies < 3 else 32), self.most)
        layout.check_size(self.count, MOST_WEIGHTS)
        longest = max(kernel.reach * covariance.start[kernel.length].item() for kernel in self.kernels)
        first = float(layout.recall("margin", lambda: longest * (1.3 if covariance.lengths else 0.6)))
        self.margin: float = plan.get("margin", first)
        self.first, self.interval = layout.low[0] - self.margin, self.span + 2 * self.margin
        self.frequencies = np.pi * np.arange(1, self.count + 1) / self.interval
        boundary = f"({self.first:.6g}, {self.first + self.interval:.6g})"
        super().__init__(covariance, f"approximate: {self.count} Hilbert-space basis functions on {boundary}")
        self.levels = copies * self.count
        self.joint = self.levels <= MOST_FUNCTIONS
        self.basis = site.place(compact(self._columns(layout.points)))
        grid = np.linspace(layout.low, layout.high, int(np.clip(self.count * self.span / self.interval, 4, MOST_NODES)))
        self.nodes = Points(np.tile(grid, (copies, 1)), np.repeat(np.arange(copies), len(grid)))

    @staticmethod
    def suits(covariance: Covariance) -> bool:
        single = len(covariance.layout.inputs) == 1 and all(len(product) == 1 for product in covariance.products)
        return single and all(isinstance(kernel, Spectral) for kernel in covariance.kernels)

    def _columns(self, points: Points) -> Matrix:
        angles = (points.x - self.first) * self.frequencies
        return self.layout.by_level(np.sin(angles, out=angles), points.level)

    def factor(self, symbols: Symbols) -> TensorVariable:
        variances = 2 / self.interval * pt.square(symbols[self.covariance.amplitude])
        # The floor keeps the root's slope finite, and arithmetic clear of slow subnormal numbers.
        floor = np.log(self.interval) - 80
        parts = [
            variances[position] * pt.exp(pt.maximum(kernel.log_spectral_density(symbols, self.frequencies), floor))
            for position, kernel in enumerate(self.kernels)
        ]
        return pt.sqrt(pt.add(*parts))[np.arange(self.levels) % self.count][None, None, :]

    def from_weights(self, points: Points, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = np.flatnonzero((points.x >= self.layout.low) & (points.x <= self.layout.high))
        return inside, self._columns(points.take(inside)) @ weights

    def at_nodes(self, weights: np.ndarray) -> np.ndarray:
        return self._columns(self.nodes) @ weights

    def _variance_above(self, values: Values, frequency: float) -> float:
        draws = spaced(len(values[self.key]), 500)
        shares = [kernel.share_above(frequency * values[kernel.length][draws, 0]) for kernel in self.kernels]
        return float((np.square(values[self.covariance.amplitude][draws].T) * shares).sum(axis=0).mean())

    def omitted(self, values: Values) -> float:
        return self._variance_above(values, self.frequencies[-1])

    def _margin_for(self, values: Values, quantile: float) -> float:
        """A point at the data's edge is correlated with its mirror image, which lies two margins away."""
        return float(max(kernel.reach / 2 * np.quantile(values[kernel.length], quantile) for kernel in self.kernels))

    def is_cramped(self, values: Values) -> bool:
        return self.margin < 0.85 * self._margin_for(values, 0.9)

    def redesigned(self, values: Values, omitted: float) -> dict[str, Any]:
        margin = max(1.3 * self._margin_for(values, 0.95), self.span / 20)
        interval, count = self.span + 2 * margin, 16
        ceiling = min(self.most, GROWTH * self.count * max(interval / self.interval, 1))
        while count < ceiling and self._variance_above(values, np.pi * count / interval) > omitted:
            count += count // 8
        return {"count": min(count, self.most), "margin": margin}

    def finer(self, values: Values) -> dict[str, Any]:
        starts, shortest = self.medians(values), min(self.covariance.lengths, key=lambda each: values[each.key].mean())
        starts[shortest.key] = [float(1 / self.frequencies[-1])]
        margin = self.margin if len(self.kernels) > 1 else min(self.margin, self.span / 4)
        return {"count": min(GROWTH * self.count, self.most), "margin": margin, "starts": starts}
