"""The coordinates of the latent terms, and where the search for their maximum starts."""

from typing import TypeGuard

import numpy as np

from bayeslm.classical.chart import Amplitude, Chart, GroupVariance, Natural, Piece, Variance, starting_values
from bayeslm.classical.newton import DECREMENT, Maximum, Objective, maximise
from bayeslm.classical.problem import Problem
from bayeslm.factory.start import expanded_factor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Parameter, Scalars
from bayeslm.terms.base import Latent


def latent_pieces(problem: Problem, score: np.ndarray, information: np.ndarray) -> list[Piece]:
    """`score` and `information` are those of eta in a fit without the latent terms."""
    pieces: list[Piece] = []
    for term in problem.groups:
        if term.sd.size == term.width:
            pieces.append(GroupVariance(term, score, information))
        else:  # the user fixed a standard deviation
            pieces += (Natural(parameter, optional=True) for parameter in term.parameters)
    owners: dict[Parameter, list[Latent]] = {}
    for latent in problem.smooths:
        for parameter in latent.parameters:
            owners.setdefault(parameter, []).append(latent)
    for parameter, latents in owners.items():
        if is_amplitude(parameter) and parameter.size == len(parameter.names):
            total = sum(total_information(latent, information) for latent in latents) / parameter.size
            weights = sum(latent.size for latent in latents) / parameter.size
            pieces.append(Amplitude(parameter, np.asarray(parameter.start) / np.sqrt(total), weights))
        else:
            pieces.append(Natural(parameter, optional=True))
    return pieces


def is_amplitude(parameter: Parameter) -> TypeGuard[Scalars]:
    return isinstance(parameter, Scalars) and parameter.key.startswith(("sd(", "amplitude("))


def total_information(latent: Latent, information: np.ndarray) -> float:
    """The trace of Lambda' Z' W Z Lambda at the parameters' starting values."""
    (factor,) = on_draws(lambda symbols: [latent.factor(symbols)], starting_values(latent.parameters))
    return max(float((information @ (latent.basis @ expanded_factor(factor[0], latent.levels)) ** 2).sum()), 1e-300)


def search(objective: Objective, chart: Chart, least: float = DECREMENT) -> Maximum:
    """The best of several climbs. Smooths can have several maxima, and a boundary can hide one inside."""
    starts = [chart.start, *_scanned(objective, chart)]
    best = max((maximise(objective, start, least=least) for start in starts), key=_height)
    again = best.x.copy()
    for piece, span in chart:
        if isinstance(piece, Variance) and piece.on_boundary(best.x[span])[1]:
            again[span] = piece.start + 1.5 * (piece.start != 0)
    if (again != best.x).any() and _height(other := maximise(objective, again, least=least)) > _height(
        best
    ) + 100 * least:
        return other
    return best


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
