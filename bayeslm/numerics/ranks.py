"""Rank normalisation of many series at once."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri


@lru_cache(maxsize=4)
def _scores_by_half_rank(count: int) -> np.ndarray:
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def normal_scores(draws: np.ndarray) -> np.ndarray:
    """Blom's scores of each quantity's draws, (quantities, ...), with ties given their average rank."""
    flat = draws.reshape(len(draws), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, positions = np.take_along_axis(flat, order, axis=1), np.arange(count)
    doubled = 2 * positions  # the sum of the first and the last position of a run of ties
    if (ties := ordered[:, 1:] == ordered[:, :-1]).any():
        first = np.maximum.accumulate(np.where(np.pad(ties, [(0, 0), (1, 0)]), 0, positions), axis=1)
        last = np.minimum.accumulate(np.where(np.pad(ties, [(0, 0), (0, 1)]), count, positions)[:, ::-1], axis=1)
        doubled = first + last[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _scores_by_half_rank(count)[doubled], axis=1)
    return scores.reshape(draws.shape)
