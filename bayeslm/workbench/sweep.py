"""One analysis under many priors, and the prior at which a conclusion is lost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.intervals import Table
from bayeslm.priors.book import GivenPriors, PriorBook

MOST_PRIORS = 10_000
# The search moves the scale by this factor, at most this often, and then bisects down to this ratio.
STEP, MOST_STEPS, RESOLUTION = 3.0, 12, 1.02


def named_priors(priors: Any) -> dict[str, GivenPriors]:
    """The sets of priors in a sweep, by label: those named, or every combination in a grid."""
    if isinstance(priors, Mapping) and priors and all(isinstance(part, Mapping) for part in priors.values()):
        return {str(label): part for label, part in priors.items()}
    axes = list(priors.values()) if isinstance(priors, Mapping) else []
    if not axes or not all(isinstance(axis, list | tuple | np.ndarray) and len(axis) for axis in axes):
        raise BayesLMError(
            "Give a grid, as in {'x': ['Normal(0, 1)', 'Normal(0, 5)']}, or named sets, as in "
            "{'sceptical': {'x': 'Normal(0, 1)'}, 'neutral': {}}."
        )
    if (count := prod(map(len, axes))) > MOST_PRIORS:
        raise BayesLMError(f"The grid has {count:,} combinations, past the limit of {MOST_PRIORS:,}. Thin it.")
    sets = [PriorBook(dict(zip(priors, choice, strict=True))).given for choice in product(*axes)]
    for digits in (4, 17):
        labelled = {", ".join(f"{key} ~ {p.text(digits)}" for key, p in given.items()): given for given in sets}
        if len(labelled) == len(sets):
            break
    return dict(labelled)


class Sweep(Table):
    """One row for each prior and quantity."""

    @property
    def _constructor(self) -> type["Sweep"]:
        return Sweep

    def plot(self, quantities: str | Sequence[str] | None = None) -> Any:  # type: ignore[override]
        """A matplotlib figure of the mean and interval against the prior, with a panel for each quantity."""
        from bayeslm import figures

        known = list(dict.fromkeys(self["quantity"]))
        chosen = known[:9] if quantities is None else [quantities] if isinstance(quantities, str) else list(quantities)
        if not chosen or not {*chosen} <= {*known}:
            raise BayesLMError(f"Cannot plot {quantities!r}. The sweep has: {', '.join(known[:20])}.")
        height = 0.7 + 0.22 * min(self["prior"].nunique(), 60)
        figure, panels = figures.panels(len(chosen), height=height, sharey=True)
        for axes, quantity in zip(panels, chosen, strict=True):
            rows = self[self["quantity"] == quantity].set_index("prior")
            figures.draw_intervals(axes, rows, 0.0 if rows["lower"].min() < 0 < rows["upper"].max() else None)
            figures.entitle(axes, quantity)
        figure.caption = " ".join(["The posterior mean and interval under each prior.", *self.notes[:1]])
        return figure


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
