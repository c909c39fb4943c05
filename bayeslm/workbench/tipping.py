"""The prior at which a conclusion is lost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.intervals import Table
from bayeslm.priors.book import GivenPriors, PriorBook

# The search moves the scale by this factor, at most this often, and then bisects down to this ratio.
STEP, MOST_STEPS, RESOLUTION = 3.0, 12, 1.02


@dataclass(frozen=True, repr=False)
class TippingPoint:
    """Where a conclusion is lost.

    Attributes
    ----------
    scale : the prior scale at which the conclusion has exactly the probability asked for; None if there is none.
    priors : the priors at that scale.
    path : the conclusion's probability at each scale that was tried.
    """

    verdict: str
    scale: float | None
    priors: GivenPriors | None
    path: Table

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.path}"


def tipping_point(
    label: str,
    level: float,
    start: float,
    priors_at: Callable[[float], GivenPriors],
    measure: Callable[[GivenPriors], dict[str, Any]],
) -> TippingPoint:
    """Bracket and bisect the scale. `measure` gives the conclusion's `probability` under some priors, and more."""
    rows: dict[float, dict[str, Any]] = {}

    def holds(scale: float) -> bool:
        if scale not in rows:
            rows[scale] = measure(priors_at(scale))
        return rows[scale]["probability"] >= level

    def result(verdict: str, scale: float | None) -> TippingPoint:
        path = Table(pd.DataFrame.from_dict(rows, orient="index").sort_index().rename_axis("scale"))
        if not path["ok"].all():
            verdict += " Warning: a fit on the way failed its checks."
        return TippingPoint(verdict, scale, None if scale is None else priors_at(scale), path)

    held = holds(start)
    scales = start * STEP ** (np.arange(MOST_STEPS + 1.0) * (-1 if held else 1))
    turn = next((i for i, scale in enumerate(scales) if holds(float(scale)) != held), None)
    if turn is None:
        side = "at least" if held else "below"
        tried = f"every prior scale tried, from {min(rows):.3g} to {max(rows):.3g}"
        return result(f"No tipping point: the probability of {label} is {side} {level:g} under {tried}.", None)
    low, high = sorted(map(float, scales[turn - 1 : turn + 1]))
    while high / low > RESOLUTION:
        middle = float(np.sqrt(low * high))
        low, high = (low, middle) if holds(middle) else (middle, high)
    scale = float(np.interp(level, [rows[low]["probability"], rows[high]["probability"]], [low, high]))
    priors = ", ".join(f"{key} ~ {prior}" for key, prior in PriorBook(priors_at(scale)).given.items())
    return result(f"The probability of {label} falls below {level:g} under priors tighter than about {priors}.", scale)
