"""One row for each quantity: its posterior summary, and how well the draws determine it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayeslm.inference.diagnostics import convergence
from bayeslm.intervals import describe
from bayeslm.numerics.threads import map_threads, use_cores
from bayeslm.results.mixing import mixing

BLOCK = 64


def summarise(
    draws: np.ndarray,
    names: Sequence[str],
    chains: int,
    prob: float,
    interval: str,
    checked: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The summary of (quantities, draws). `checked` holds their ESS and R-hat, if those are known already."""

    def block(first: int) -> pd.DataFrame:
        labels = list(names[first : first + BLOCK])
        part = np.ascontiguousarray(draws[first : first + BLOCK], dtype=float)
        by_chain = part.reshape(len(part), chains, -1)
        if len(draws) > BLOCK and checked is None:
            precision = mixing(by_chain)
        else:
            found = convergence(by_chain, labels) if checked is None else checked.loc[labels]
            precision = {"mcse": array_stats.mcse(by_chain)} | {
                name: column.to_numpy() for name, column in found.items()
            }
        return pd.DataFrame(describe(part, prob, interval) | precision, index=labels)

    with use_cores():
        return pd.concat(map_threads(block, range(0, len(draws), BLOCK), worthwhile=len(draws) > BLOCK))
