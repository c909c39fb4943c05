"""Whether a basis is fine enough to stand for a process, judged from the fit."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayeslm.families.base import Working
from bayeslm.priors.parameters import Values
from bayeslm.terms.smooths.base import Points, spaced
from bayeslm.terms.smooths.process import Process

# The prior variance that a basis leaves out, as a share of the curve's posterior variance: what a new basis aims at,
# above what it is enlarged, and above what the fit fails. The last would understate a band's width by a tenth.
AIM, ENLARGE, FAIL = 0.01, 0.05, 0.25
# Standard errors of dependence between neighbouring residuals that chance does not reach.
DEPENDENCE = 6.0
GROWTH = 4


def neighbour_dependence(points: Points, scores: np.ndarray) -> float:
    """The largest z statistic, over runs of 2, 4, 8... neighbouring inputs, for scores that share their sign."""
    points, rows = points.distinct()
    scores = np.bincount(rows, scores)
    if points.x.shape[1] > 1:
        scores = scores[KDTree(np.column_stack([4 * points.level, points.x / np.ptp(points.x, axis=0)])).indices]
    scores = scores / (np.abs(scores).max() or 1)
    sums, found = np.array([scores, scores**2, scores**4]), 0.0
    while sums.shape[1] >= 32:
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[1], 2), axis=1)
        variance = 2 * (sums[1] ** 2 - sums[2]).sum()
        found = max(found, (sums[0] ** 2 - sums[1]).sum() / np.sqrt(max(variance, 1e-300)))
    return float(found)


class Approximation(Process):
    """A process on a basis of `count` functions, which may grow to `most`."""

    count: int
    most: int

    @abstractmethod
    def omitted(self, values: Values) -> float:
        """The prior variance of f that the basis leaves out, averaged over the rows and these draws."""

    @abstractmethod
    def redesigned(self, values: Values, omitted: float) -> dict[str, Any]:
        """The plan of a basis that would leave out no more than `omitted` at these draws."""

    @abstractmethod
    def finer(self, values: Values) -> dict[str, Any]:
        """The plan of a basis that reaches much shorter length scales."""

    def is_cramped(self, values: Values) -> bool:
        """Whether a boundary lies too near the data for these draws."""
        return False

    def _posterior_variance(self, values: Values, working: Working) -> float:
        """Of the curve about its own mean, plus that of a mean of all the rows."""
        rows = len(self.layout.points.x)
        first, weights = self.site.index * rows, self.weights(values)
        curves = self.basis[first + spaced(rows, 500)] @ weights[:, spaced(weights.shape[1], 500)]
        return (curves - curves.mean(axis=0)).var(axis=1).mean() + 1 / working.information[first : first + rows].sum()

    def _misses_detail(self, working: Working) -> bool:
        """A basis that is far too coarse sees only noise and fits a long length scale, so the residuals must tell."""
        scores = working.score.reshape(self.site.count, -1)[self.site.index]
        return bool(self.covariance.lengths) and neighbour_dependence(self.layout.points, scores) > DEPENDENCE

    def refined(self, values: Values, working: Callable[[], Working]) -> dict[str, object]:
        variance, can_grow = self._posterior_variance(values, working()), self.count < self.most
        coarse = self.omitted(values) > ENLARGE * variance
        if can_grow and not coarse and self._misses_detail(working()):
            plan = self.finer(values)
        elif (coarse and can_grow) or self.is_cramped(values):
            plan = {"starts": self.medians(values)} | self.redesigned(values, AIM * variance)
        else:
            return {}
        return {self.layout.memory_key: plan}

    def medians(self, values: Values) -> dict[str, list[float]]:
        return {each.key: np.median(values[each.key], axis=0).tolist() for each in self.parameters}

    def problems(self, values: Values, working: Callable[[], Working]) -> list[str]:
        name = f"{self.site.prefix}{self.layout.name}"
        share = self.omitted(values) / self._posterior_variance(values, working())
        advice = "Raise or leave out k, use method='exact' on fewer distinct inputs, or choose a smoother kernel."
        if share > FAIL:
            return [
                f"The {self.count} basis functions of {name} are too few for its length scale: they leave out "
                f"{share:.2g} times the curve's posterior variance, so its band is too narrow. {advice}"
            ]
        if self._misses_detail(working()):
            return [
                f"Neighbouring residuals are alike, so {name} may have a length scale too short for its "
                f"{self.count} basis functions. {advice}"
            ]
        if self.is_cramped(values):
            return [
                f"The length scale of {name} is too long for the boundary of its basis. Use method='exact', "
                "s() or a linear term, or give the length scale a prior."
            ]
        return []
