"""Repeated measures: `us(visit | subject)` and its kin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from pytensor.tensor import TensorVariable

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.families.base import Family, Observed
from bayeslm.families.covariance.layout import Layout, distinct_rows
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.families.covariance.schedule import schedule
from bayeslm.families.covariance.structures import STRUCTURES, Unstructured
from bayeslm.formula import Factor, Frame, Special, crossed_parts, display
from bayeslm.intervals import Table
from bayeslm.priors.parameters import Symbols, Values


class RepeatedLikelihood(SubjectLikelihood):
    """One row is one subject at one visit.

    Attributes
    ----------
    subjects : the label of each code in `units`.
    """

    unit = "subject"

    def __init__(self, family: Family, data: Observed, term: Special) -> None:
        if len(term.arguments) != 1 or len(term.given) > 2 or term.options:
            raise BayesLMError(
                f"Cannot read {term.text}. Write {term.name}(visit | subject), or {term.name}(visit | arm / subject) "
                "for one covariance an arm. For a standard deviation at each visit, use ar1h, csh or toeph."
            )
        frame, self.term = data.frame, term
        self.kind, by_visit = STRUCTURES[term.name]
        self.visit_name, self.subject_name = display(term.arguments[0]), display(term.given[-1])
        self.subjects = self.subjects_at(frame).levels
        if len(term.given) == 2:
            self.arms = frame.factor(term.given[0]).levels
        if len(self.arms) > limits.MAX_ARMS:
            raise BayesLMError(
                f"{term.text} asks for {len(self.arms):,} covariances, past the limit of {limits.MAX_ARMS}. "
                f"The arm comes before the slash. For one covariance write {term.name}({self.visit_name} | subject)."
            )
        self.visits, self.is_ordered = ((), True) if self.kind.is_continuous else self._schedule(frame, by_visit)
        super().__init__(family, data, frame.numeric(data.formula.response.arguments[0])[None])
        self._check_subjects()
        if not self.kind.is_serial and (not by_visit or self.kind is Unstructured):
            self._refuse_subject_intercepts()
        self._build(data, self.kind, by_visit, self.subject_name, self._spreads(data, by_visit))

    def _schedule(self, frame: Frame, by_visit: bool) -> tuple[Sequence[str], bool]:
        term, expression = self.term, self.term.arguments[0]
        visits, is_ordered = frame.recall(f"schedule:{expression}", lambda: schedule(frame, expression))
        attended = set(frame.factor(expression).levels)
        if len(attended) < 2:
            raise BayesLMError(f"{term.text} needs two visits or more, but {self.visit_name} has one. Remove the term.")
        places = [place for place, visit in enumerate(visits) if visit in attended]
        if not self.kind.is_ordered:
            visits = [visits[place] for place in places]
        elif by_visit or not self.kind.is_serial:  # visits at either end would only add unknowable parameters
            visits = visits[places[0] : places[-1] + 1]
        if len(visits) > (limit := limits.MAX_SERIES if self.kind.is_serial else limits.MAX_VISITS):
            raise BayesLMError(
                f"{term.text} has {len(visits):,} visits, past the limit of {limit:,}. The visit comes before the "
                f"bar. For many or irregular times write sp_exp({self.visit_name} | {self.subject_name})."
            )
        if self.kind.is_ordered and not is_ordered:
            raise BayesLMError(f"{term.text} needs the order of the visits. {self.unknown_order(visits)}")
        return visits, is_ordered

    def unknown_order(self, visits: Sequence[str]) -> str:
        return (
            f"The labels of {self.visit_name} ({shorten(', '.join(visits))}) have no evident order. Declare it, with "
            f"a pandas Categorical or as C({self.visit_name}, levels=['first', 'second', ...]), or number the visits."
        )

    def _check_subjects(self) -> None:
        layout, index = self.layout, self.frame.index
        later = np.flatnonzero(layout.previous >= 0)
        earlier = layout.previous[later]
        for pair in np.flatnonzero(layout.visit[earlier] == layout.visit[later])[:1]:
            first, second = earlier[pair], later[pair]
            raise BayesLMError(
                f"{self.subject_name} '{self.subjects[layout.subject[first]]}' has two rows for {self.visit_name} "
                f"'{self.label(layout.visit[first])}', with index {index[first]} and {index[second]}. Keep one. "
                f"If subjects are numbered afresh in each site or arm, write (... | site:{self.subject_name})."
            )
        for pair in np.flatnonzero(self.weights[earlier] != self.weights[later])[:1]:
            raise BayesLMError(
                f"Under {self.term.text} a weight counts repeated subjects, so it is the same in all of a subject's "
                f"rows, but it varies within {self.subject_name} '{self.subjects[layout.subject[later[pair]]]}'."
            )
        if not len(later):
            raise BayesLMError(
                f"No {self.subject_name} has more than one row, so {self.term.text} has no correlation to estimate. "
                "Check the column after the bar, or remove the term."
            )
        if (longest := np.bincount(layout.subject).max()) > limits.MAX_SERIES:
            raise BayesLMError(
                f"One {self.subject_name} has {longest:,} rows, past the limit of {limits.MAX_SERIES:,} for "
                f"{self.term.text}. For a long series use a smooth, such as gp({self.visit_name})."
            )

    def _refuse_subject_intercepts(self) -> None:
        """A constant added to every covariance leaves the structure as it was, so the two cannot be told apart."""
        for group in self.formula.groups:
            factor = self.frame.factor(*group.factors)
            pairs = len(distinct_rows(factor.codes, self.units)[1])
            if group.terms.intercept and pairs == len(factor.levels) == len(self.subjects):
                raise BayesLMError(
                    f"{self.term.text} already holds the variance between subjects, so the data cannot separate it "
                    f"from an intercept for each {group.name}. Remove that group term, or use ar1 or sp_exp with it."
                )

    def label(self, visit: Any) -> str:
        return self.visits[visit] if self.visits else f"{visit:g}"

    def _spreads(self, data: Observed, by_visit: bool) -> np.ndarray:
        """The response's spread, or at a visit where it is wider, that visit's."""
        scale = self.scales[0]
        if not by_visit:
            return np.array([scale.spread])
        deviations = self.observed[0] - data.offset - scale.center
        squares, counts = (
            np.bincount(self.layout.visit, self.weights * deviations**p, len(self.visits)) for p in (2, 0)
        )
        return np.maximum(np.sqrt(squares / np.maximum(counts, 1)), scale.spread)

    def subjects_at(self, frame: Frame) -> Factor:
        """The fitted subjects, followed by any new ones."""
        parts = [part for given in self.term.given for part in crossed_parts(given)]
        return frame.factor(*dict.fromkeys(parts), unseen="extend")

    def names_subjects(self, frame: Frame) -> bool:
        return all(frame.has(part) for part in crossed_parts(self.term.given[-1]))

    def visits_at(self, frame: Frame) -> np.ndarray:
        """Each row's place in the schedule, or its time."""
        if self.kind.is_continuous:
            return frame.numeric(self.term.arguments[0])
        factor = frame.factor(self.term.arguments[0], unseen="extend")
        places = pd.Index(self.visits).get_indexer(pd.Index(factor.levels))[factor.codes]
        unknown = places < 0
        if unknown.any() and (spacing := self._spacing()) is not None:
            steps = (frame.numeric(self.term.arguments[0]) - float(self.visits[0])) / spacing
            places, unknown = np.rint(steps).astype(int), ~np.isclose(steps, np.rint(steps), rtol=0, atol=1e-6)
        for row in np.flatnonzero(unknown)[:1]:
            label = factor.levels[factor.codes[row]]
            raise BayesLMError(
                f"{self.term.text} has no {self.visit_name} '{shorten(label)}'. {suggest(label, self.visits)} "
                "A mean that is not conditioned on the subject, with groups='zero', needs no visit."
            )
        return places

    def _spacing(self) -> float | None:
        """The step between evenly numbered visits, where the structure carries on beyond them."""
        column = self.frame.table.get(self.visit_name)
        if not (self.kind.is_serial and self.structures[0].is_stationary and is_numeric_dtype(column)):
            return None
        steps = np.diff(pd.to_numeric(self.visits, errors="coerce"))
        return float(steps[0]) if np.allclose(steps, steps[0], atol=0) else None

    def locate(self, frame: Frame) -> Layout:
        """Rows that name no subject are each a new one."""
        rows = np.arange(len(frame))
        subjects = self.subjects_at(frame).codes if self.names_subjects(frame) else len(self.subjects) + rows
        arms = frame.factor(self.term.given[0]).codes if len(self.term.given) == 2 else 0 * rows
        return Layout(subjects, arms, self.visits_at(frame))

    def covariance(self, symbols: Symbols) -> TensorVariable:
        raise BayesLMError(f"ScaledNormal needs one residual variance, which {self.term.text} lacks. Use Normal.")

    def residual_variance(self, values: Values) -> Any:
        """Averaged over the rows."""
        total = 0.0
        for arm, structure in enumerate(self.structures):
            own = self.layout.arm == arm
            visits, codes = np.unique(self.layout.visit[own] * (not structure.is_stationary), return_inverse=True)
            total += structure.covariance(values, visits, visits) @ np.bincount(codes, self.weights[own])
        return total / self.weights.sum()

    def unidentified(self) -> list[str]:
        notes = super().unidentified()
        if len(self.arms) > 1:
            shared = len(self.subjects) - len(self.frame.factor(*crossed_parts(self.term.given[-1])).levels)
            if shared:
                notes.append(
                    f"Some values of {self.subject_name} occur in more than one {display(self.term.given[0])}. "
                    f"{self.term.text} takes them for different subjects."
                )
        return notes

    def describe(self) -> list[str]:
        each = f", one for each {display(self.term.given[0])}" if len(self.arms) > 1 else ""
        spread = "; a standard deviation for each visit" * (self.term.name in ("ar1h", "csh", "toeph"))
        lines = [
            f"{self.formula.response.text} ~ MultivariateNormal(eta, Sigma) within each {self.subject_name}, "
            f"for {len(self.subjects):,} subjects",
            f"Sigma{each}{each and ','} is {self.kind.meaning}{spread}",
        ]
        if self.visits:
            shown = self.visits if len(self.visits) <= 30 else [*self.visits[:20], "...", *self.visits[-3:]]
            lags = ". A lag counts visits, not time" * self.kind.is_ordered
            lines.append(f"Visits{', in order' * self.is_ordered}: {', '.join(shown)}{lags}")
        return [*lines, *self.notes()]

    def annotated(self, prediction: Table, kind: str) -> Table:
        note = "With groups='fitted', a visit that a fitted subject missed is predicted from its observed ones."
        return prediction if kind == "linear" else prediction.noted(note)

    def notes(self) -> list[str]:
        planned = len(self.subjects) * len(self.visits)
        if planned <= len(self.layout) and self.visits:
            return []
        count = f"{planned - len(self.layout):,} of {planned:,} visits were missed. " if self.visits else ""
        return [f"{count}Each subject enters through its observed visits, which assumes missing at random."]
