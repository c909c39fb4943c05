"""One analysis under many priors."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.intervals import Table
from bayeslm.priors.book import GivenPriors, PriorBook

MOST_PRIORS = 10_000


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
