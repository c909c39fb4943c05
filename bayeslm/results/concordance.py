"""Harrell's concordance in n log n steps."""

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.families.risk_sets import Spells


def harrell(spells: Spells, eta: np.ndarray) -> float:
    """Among pairs of an event and a row that outlasts it, the share in which the event has the higher eta.

    A tie in eta counts a half. A row censored at the event's time outlasts it; another event then does not.
    """
    ranks = np.unique(eta, return_inverse=True)[1]
    clock, ticks = np.unique(np.concatenate([spells.start, spells.stop]), return_inverse=True)
    start, stop = 2 * (ticks.reshape(2, -1) + spells.strata * len(clock))
    died = np.flatnonzero(spells.event)
    # The rows at risk are those that leave after the event, less those that also enter after it.
    keys = np.concatenate([stop + ~spells.event, start + 1])
    order = np.argsort(keys)
    first = np.searchsorted(keys[order], stop[died], "right")
    last = np.searchsorted(keys[order], 2 * (spells.strata[died] + 1) * len(clock))
    signed = np.concatenate([spells.weights, -spells.weights])[order]
    lower, equal, total = _count(np.tile(ranks, 2)[order], signed, first, last, ranks[died]) @ spells.weights[died]
    if total <= 0:
        raise BayesLMError("No event has another row at risk beside it, so there is no pair to compare.")
    return float((lower + equal / 2) / total)


def _count(ranks: np.ndarray, weights: np.ndarray, first: np.ndarray, last: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each range [first, last), the weight of the ranks below `own`, equal to it, and in all.

    The ranks are parted by one bit after another, and each range follows its own rank (a wavelet matrix).
    """

    def within(values: np.ndarray) -> np.ndarray:
        sums = np.append(0, np.cumsum(values))
        return sums[last] - sums[first]

    total, lower = within(weights), np.zeros(len(own))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        clear, high = (ranks >> bit) & 1 == 0, (own >> bit) & 1 == 1
        lower += high * within(weights * clear)
        before = np.append(0, np.cumsum(clear))
        first, last = (np.where(high, before[-1] + end - before[end], before[end]) for end in (first, last))
        ranks, weights = (np.concatenate([values[clear], values[~clear]]) for values in (ranks, weights))
    return np.array([lower, within(weights), total])
