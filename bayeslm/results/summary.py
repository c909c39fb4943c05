"""One row for each quantity: its posterior summary, and how well the draws determine it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayeslm.inference.diagnostics import convergence
from bayeslm.intervals import describe
from bayeslm.numerics.threads import map_threads, use_cores

BLOCK = 128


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
        part, labels = (
            np.ascontiguousarray(draws[first : first + BLOCK], dtype=float),
            list(names[first : first + BLOCK]),
        )
        by_chain = part.reshape(len(part), chains, -1)
        table = pd.DataFrame(describe(part, prob, interval), index=labels)
        table["mcse"] = array_stats.mcse(by_chain)
        mixing = convergence(by_chain, labels) if checked is None else checked.loc[labels]
        return table.assign(**{name: column.to_numpy() for name, column in mixing.items()})

    with use_cores():
        return pd.concat(map_threads(block, range(0, len(draws), BLOCK), worthwhile=len(draws) > BLOCK))
