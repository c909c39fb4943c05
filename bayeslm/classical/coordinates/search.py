"""The search for a maximum in a chart, from several starts."""

import numpy as np

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.variances import Amplitude, Variance
from bayeslm.classical.newton import DECREMENT, Maximum, Objective, maximise


def search(objective: Objective, chart: Chart, least: float = DECREMENT) -> Maximum:
    """The best of several climbs. Smooths can have several maxima, and a boundary can hide one inside."""
    starts = [chart.start, *_scanned(objective, chart)]
    best = max((maximise(objective, start, least=least) for start in starts), key=_height)
    again = best.x.copy()
    for piece, span in chart:
        if isinstance(piece, Variance) and piece.on_boundary(best.x[span])[1]:
            again[span] = piece.start + 1.5 * (piece.start != 0)
    if (again == best.x).all():
        return best
    other = maximise(objective, again, least=least)
    return other if _height(other) > _height(best) + 100 * least else best


def _height(maximum: Maximum) -> float:
    return maximum.path[-1] - 1e-6 * (not maximum.converged)


def _scanned(objective: Objective, chart: Chart) -> list[np.ndarray]:
    """The best of some scattered values of the smooths' parameters: for each half of the length scales, if any."""
    low, high, scales = chart.start.copy(), chart.start.copy(), np.zeros(chart.size)
    for piece, span in chart:
        if isinstance(piece, Amplitude):
            low[span], high[span] = 0.5, 9.0
        elif piece.optional:
            low[span], high[span], scales[span] = -2.5, 2.5, 1
    varying = int((high > low).sum())
    if not varying:
        return []
    points = np.random.default_rng(0).uniform(low, high, (min(8 * varying**2, 64), chart.size))
    values, short = objective.values(points), points @ scales < 0
    return [points[half][values[half].argmax()] for half in (short, ~short) if half.any()]
