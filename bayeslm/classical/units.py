"""The independent units of a data set, over which a sandwich sums and a bootstrap resamples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.factory.spec import Spec
from bayeslm.formula import crossed_parts, display


@dataclass(frozen=True)
class Units:
    """Each row's unit, and how many independent copies each unit stands for. `name` is None if units are rows."""

    name: str | None
    codes: np.ndarray
    copies: np.ndarray

    def totals(self, rows: np.ndarray) -> np.ndarray:
        if self.name is None:
            return rows
        return sp.csc_array((np.ones(len(rows)), self.codes, np.arange(len(rows) + 1))) @ rows


def groupings(spec: Spec) -> list[tuple[str, ...]]:
    """The factors of each part of the model that makes rows dependent: a residual covariance's come first."""
    givens = [special.given for special in spec.formula.specials if special.given]
    subjects = [tuple(dict.fromkeys(part for each in given for part in crossed_parts(each))) for given in givens]
    return [*subjects, *(group.factors for group in spec.formula.groups)]


def declared_clusters(spec: Spec) -> list[tuple[str, ...]]:
    return [special.arguments for special in spec.formula.specials if special.name == "cluster"]


def independent_units(spec: Spec, table: pd.DataFrame, cluster: Any = None) -> Units:
    """The clusters that the user names; else the model's coarsest grouping; else the rows."""
    frame, own = spec.frame, [*groupings(spec), *declared_clusters(spec)]
    coded = {":".join(map(display, factors)): _compact(frame.factor(*factors).codes) for factors in own}
    if cluster is not None:
        name, codes = _named(cluster, table, frame.kept)
    elif coded:
        name, codes = min(coded.items(), key=lambda item: item[1].max())
    else:
        return Units(None, np.arange(len(frame)), frame.weights)
    for other, inner in coded.items():
        if pd.Series(codes).groupby(inner).nunique().max() > 1:
            raise BayesLMError(
                f"The levels of {other} cut across those of {name}, so those are not independent units, which a "
                "sandwich and a bootstrap need. Use se='model', or a `cluster` that holds each level whole."
            )
    if not codes.any():
        raise BayesLMError(f"{name} has one level, but a sandwich or a bootstrap needs several independent units.")
    copies = np.ones(codes.max() + 1)
    if spec.likelihood.unit == "subject" and len(own) == 1 and np.array_equal(codes, next(iter(coded.values()))):
        copies[codes] = frame.weights  # a weight repeats the whole subject
    return Units(name, codes, copies)


def _compact(labels: Any) -> np.ndarray:
    return pd.factorize(labels)[0]


def _named(cluster: Any, table: pd.DataFrame, kept: np.ndarray) -> tuple[str, np.ndarray]:
    if not isinstance(cluster, str):
        raise BayesLMError(f"cluster must be the name of a column, not {type(cluster).__name__}.")
    if list(table.columns).count(cluster) != 1:
        raise BayesLMError(
            f"The data have no single column {cluster!r} to cluster on. {suggest(cluster, table.columns)}"
        )
    codes = _compact(table[cluster].iloc[kept])
    if (codes < 0).any():
        raise BayesLMError(f"The cluster {cluster!r} is missing in {(codes < 0).sum():,} of the rows that were fitted.")
    return cluster, codes
