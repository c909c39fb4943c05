"""The results of cross-validation: ArviZ's own classes, with the unit stated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

from bayeslm.terms.groups import level_dimension
from bayeslm.validation.units import Units


@dataclass(kw_only=True, repr=False)
class Score(ELPDData):
    """`elpd` is the sum over the units of each one's score when it was left out. Higher is better."""

    units: Units
    notes: list[str]
    problems: list[str]

    @property
    def unit(self) -> str:
        return self.units.name

    def _table(self) -> str:
        if self.units.response.is_likelihood:
            return super()._table()
        return f"score {self.elpd:.6g} (standard error {self.se:.3g})"

    def __str__(self) -> str:
        return "\n".join([super().__str__(), statement(self.units), *self.notes, *self.problems])


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(Score, ELPDDataLOO):
    """`refitted` lists the units that were scored by a refit; their Pareto k is then 0, as in `arviz.reloo`."""

    refitted: list


@dataclass(kw_only=True, repr=False)
class KFold(Score, ELPDDataLOOKFold):
    """K-fold cross-validation."""


def statement(units: Units) -> str:
    unit = units.name if units.name in ("row", "fold") else f"whole {units.name}"
    return f"Unit: a {unit}, of {units.counts.sum():,}, scored by its {units.response.measure} when left out."


def by_copy(units: Units, values: np.ndarray, name: str) -> xr.DataArray:
    """Values whose last axis has an element for each copy of each unit; any earlier ones are chain and draw."""
    dimension = "row" if units.name == "row" else level_dimension(units.name)
    axes = {axis: np.arange(length) for axis, length in zip(("chain", "draw"), values.shape[:-1], strict=False)}
    return xr.DataArray(values, axes | {dimension: units.labels.to_numpy()[units.copies]}, [*axes, dimension], name)


def totals(units: Units, scores: np.ndarray) -> dict[str, Any]:
    """The fields that follow from the score of each copy of each unit."""
    return {
        "elpd": float(scores.sum()),
        "se": float(np.sqrt(len(scores) * scores.var(ddof=1))),
        "elpd_i": by_copy(units, scores, "elpd_i"),
        "n_data_points": len(scores),
        "scale": "log",
        "units": units,
    }
