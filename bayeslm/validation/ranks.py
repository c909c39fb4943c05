"""Ranks of true values among posterior draws, and the test that they are uniform."""

import numpy as np
import pandas as pd
from scipy import stats

from bayeslm.inference.diagnostics import convergence


def rank(truths: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The place of each truth among its draws, (quantities, chains, draws), thinned to be about independent.

    A rank r among L draws is spread over (r, r + 1) / (L + 1), and a tie over all its ranks. So if the draws are
    from the posterior, the result is uniform on (0, 1) whatever L is.
    """
    total = draws.shape[1] * draws.shape[2]
    effective = convergence(draws, [""] * len(draws))[["ess_bulk", "ess_tail"]].min(axis=1).fillna(total)
    places = []
    for truth, chains, size in zip(truths, draws, effective, strict=True):
        kept = chains[:, :: max(round(total / size), 1)]
        places.append(((kept < truth).sum() + rng.random() * ((kept == truth).sum() + 1)) / (kept.size + 1))
    return np.array(places)


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values adjusted so that the chance of any false alarm is bounded, however they depend on each other."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def uniformity(ranks: pd.DataFrame) -> pd.DataFrame:
    """For each column, three exact tests joined by Bonferroni's bound, then adjusted over the columns.

    Uniform ranks have standard normal scores z. The tests are of their mean, which shows a shifted posterior, of
    their variance, which shows one too narrow or too wide, and Kolmogorov's, for any other shape.
    """
    z, count = stats.norm.ppf(ranks), len(ranks)
    shift, spread = z.mean(axis=0), z.std(axis=0, ddof=1)
    squares = (count - 1) * spread**2
    tests = [
        2 * stats.norm.sf(np.abs(shift) * np.sqrt(count)),
        2 * np.minimum(stats.chi2.sf(squares, count - 1), stats.chi2.cdf(squares, count - 1)),
        stats.ks_1samp(ranks.to_numpy(), stats.uniform.cdf).pvalue,
    ]
    coverage = (np.abs(ranks - 0.5) < 0.45).mean()
    p_value = holm(len(tests) * np.min(tests, axis=0))
    return pd.DataFrame({"shift": shift, "spread": spread, "coverage90": coverage, "p_value": p_value}, ranks.columns)
