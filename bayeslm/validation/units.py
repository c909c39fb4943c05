"""What is left out: a row, or a whole subject or group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.factory.spec import Spec
from bayeslm.families.adjustable import Adjustable
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import level_label
from bayeslm.terms.groups import GroupTerm
from bayeslm.validation.response import Response, read_response

# Scores are listed for every copy of a row that its frequency weight stands for.
MOST_COPIES = 20_000_000


@dataclass(frozen=True, eq=False)
class Units:
    """A partition of the fitted rows.

    Attributes
    ----------
    codes : the unit of each row.
    counts : the copies of each unit. A frequency weight repeats a row, or under a residual covariance a subject.
    within : the copies of each row in one copy of its unit.
    """

    name: str
    labels: pd.Index
    codes: np.ndarray
    counts: np.ndarray
    within: np.ndarray
    response: Response

    @property
    def copies(self) -> np.ndarray:
        """Each unit's position, as often as it has copies."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def keys(self) -> np.ndarray:
        """A hash of each unit's rows that does not depend on their order."""
        keys = np.zeros(len(self.counts), np.uint64)
        np.add.at(keys, self.codes, self.response.keys * self.within.astype(np.uint64))
        return keys

    @property
    def log_jacobian(self) -> np.ndarray:
        return np.bincount(self.codes, self.within * self.response.log_jacobian)

    def holds(self, codes: np.ndarray) -> bool:
        """Whether each level of another partition of the rows lies within one unit."""
        home = np.zeros(codes.max() + 1, int)
        home[codes] = self.codes
        return bool((home[codes] == self.codes).all())


def groupings(spec: Spec) -> dict[str, pd.Series]:
    """Each row's label under everything that can name a unit: the model's columns, group terms and subjects."""
    frame, likelihood = spec.frame, spec.likelihood
    factors = {term.spec.name: (term.codes, term.labels) for term in spec.terms if isinstance(term, GroupTerm)}
    if isinstance(likelihood, RepeatedLikelihood):
        factors[likelihood.subject_name] = likelihood.units, likelihood.subjects
    if isinstance(likelihood, Adjustable) and likelihood.clusters is not None:
        factors[likelihood.clusters.name] = likelihood.clusters.codes, likelihood.clusters.levels
    return dict(frame.table.items()) | {
        name: pd.Series(pd.Categorical.from_codes(*factor), frame.index, name=name) for name, factor in factors.items()
    }


def find_units(spec: Spec, unit: Any = None) -> Units:
    """`unit` is "row", a column of the model, or a label for each row. By default it is the smallest possible."""
    frame, likelihood, response = spec.frame, spec.likelihood, read_response(spec)
    subjects = likelihood if isinstance(likelihood, RepeatedLikelihood) else None
    if unit is None:
        clusters = likelihood.clusters if isinstance(likelihood, Adjustable) else None
        unit = subjects.subject_name if subjects else "row" if clusters is None else clusters.name
    weights, ones = frame.weights.astype(int), np.ones(len(frame), int)
    if isinstance(unit, str) and unit == "row":
        units = Units("row", frame.index.to_flat_index(), np.arange(len(frame)), weights, ones, response)
    else:
        column = _labels(spec, unit)
        codes, levels = pd.factorize(column, sort=column.dtype != object)
        name, labels = str(column.name or "group"), pd.Index([level_label(level) for level in levels])
        if (codes < 0).any():
            raise BayesLMError(f"The unit {name!r} has no label for row {frame.index[codes.argmin()]}. Give it one.")
        if subjects and len(labels) == len(np.unique(subjects.units)):
            units = Units(name, labels, codes, weights[np.unique(codes, return_index=True)[1]], ones, response)
        else:
            units = Units(name, labels, codes, np.ones(len(labels), int), weights, response)
    if subjects and not units.holds(subjects.units):
        raise BayesLMError(
            f"Under {subjects.term.text} the rows of one {subjects.subject_name} are correlated, so they are left out "
            f"together. Use unit={subjects.subject_name!r}, or something that holds whole subjects."
        )
    if not 2 <= units.counts.sum() <= MOST_COPIES:
        raise BayesLMError(
            f"Cross-validation takes 2 to {MOST_COPIES:,} units, but by {units.name} there are {units.counts.sum():,}. "
            "Choose another unit."
        )
    return units


def _labels(spec: Spec, unit: Any) -> pd.Series:
    frame = spec.frame
    if isinstance(unit, str):
        if unit not in (known := groupings(spec)):
            raise BayesLMError(
                f"The model has no column {unit!r} to leave out by. {suggest(unit, ['row', *known])} "
                f"For a column that it does not use, pass the column itself: unit=data[{unit!r}]."
            )
        return known[unit]
    if isinstance(unit, pd.Series) and not unit.index.equals(frame.source.index):
        if unit.index.equals(frame.index):
            return unit
        if not unit.index.is_unique:
            raise BayesLMError("The unit's index repeats labels and is not the data's. Pass the data's own column.")
        return unit.reindex(frame.index)
    if np.shape(unit) != (len(frame.source),):
        raise BayesLMError(f"unit must be 'row', a column's name, or a label for each of {len(frame.source):,} rows.")
    return pd.Series(unit).iloc[frame.kept]
