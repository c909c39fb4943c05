"""Which subject, arm and visit each measurement belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Pattern(NamedTuple):
    """Subjects of one arm that have the same visits. `members` is (subjects, visits), and indexes measurements."""

    arm: int
    visits: np.ndarray
    members: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """For each measurement, the codes of its subject and arm, and its visit's place in the schedule or its time."""

    subject: np.ndarray
    arm: np.ndarray
    visit: np.ndarray

    def __len__(self) -> int:
        return len(self.subject)

    def __getitem__(self, chosen: Any) -> "Layout":
        return Layout(self.subject[chosen], self.arm[chosen], self.visit[chosen])

    def __add__(self, other: "Layout") -> "Layout":
        return Layout(*(np.concatenate([getattr(self, f), getattr(other, f)]) for f in ("subject", "arm", "visit")))

    @cached_property
    def order(self) -> np.ndarray:
        """The measurements by subject, then by visit."""
        return np.lexsort((self.visit, self.subject))

    @cached_property
    def previous(self) -> np.ndarray:
        """The same subject's measurement before each, or -1."""
        earlier, later = self.order[:-1], self.order[1:]
        previous = np.full(len(self), -1)
        previous[later] = np.where(self.subject[earlier] == self.subject[later], earlier, -1)
        return previous

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """A code for each subject and visit, and the first measurement with each code."""
        return distinct_rows(self.subject, self.visit)

    def grid(self, visits: int) -> np.ndarray:
        """The measurement of each subject present at each visit, or -1: (subjects, visits)."""
        codes, subjects = pd.factorize(self.subject, sort=True)
        grid = np.full((len(subjects), visits), -1)
        grid[codes, self.visit] = np.arange(len(self))
        return grid

    def patterns(self, last: np.ndarray | None = None) -> Iterator[Pattern]:
        """Group the subjects. Within each, visits are in order, except that those marked `last` follow the rest."""
        last = np.zeros(len(self), dtype=bool) if last is None else last
        order = np.lexsort((self.visit, last, self.subject))
        _, firsts, sizes = np.unique(self.subject[order], return_index=True, return_counts=True)
        for size in np.unique(sizes):
            members = order[firsts[sizes == size, None] + np.arange(size)]
            codes = distinct_rows(self.arm[members[:, 0]], last[members].sum(axis=1), *self.visit[members].T)[0]
            for alike in split_by(codes):
                first = members[alike[0]]
                yield Pattern(int(self.arm[first[0]]), self.visit[first], members[alike])


def distinct_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A code for each row of these columns, in order of appearance, and the first row with each code."""
    codes = np.zeros(len(columns[0]), dtype=int)
    for column in columns:
        own, values = pd.factorize(column)
        codes = pd.factorize(codes * len(values) + own)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def first_alike(sizes: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """For each run of rows of these sizes, the first run that has the same values in these columns."""
    table, firsts = np.column_stack(columns), dict[bytes, int]()
    edges = pairwise([0, *np.cumsum(sizes).tolist()])
    return np.array([firsts.setdefault(table[first:last].tobytes(), run) for run, (first, last) in enumerate(edges)])


def leading_rows(sizes: np.ndarray, twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given `first_alike`, the rows of the runs that stand for the others, and each row's counterpart among them."""
    starts = np.cumsum(sizes) - sizes
    return np.unique(np.arange(sizes.sum()) + np.repeat(starts[twins] - starts, sizes), return_inverse=True)


def split_by(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each of the codes 0, 1, ..."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
