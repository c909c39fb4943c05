"""The residual part of a prediction under repeated measures."""

import numpy as np
import pandas as pd

from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.layout import Layout
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import Frame
from bayeslm.priors.parameters import Values
from bayeslm.terms.base import Population


class SubjectResiduals:
    """Residuals at the rows of `frame`: drawn, or else their conditional means.

    With groups="fitted", a visit that a fitted subject has not made is conditioned on those that it has. Rows that
    were observed have nothing left to condition on but themselves, so they are replicated as a new subject's are.
    A subject has its own random stream, so its rows are correlated wherever they lie in the frame.
    """

    def __init__(
        self, spec: Spec, likelihood: RepeatedLikelihood, values: Values, frame: Frame, population: Population
    ) -> None:
        self.spec, self.likelihood, self.values, self.population = spec, likelihood, values, population
        layout = likelihood.locate(frame)
        self.codes, firsts = layout.distinct()
        layout, fitted = layout[firsts], likelihood.layout
        was_observed = (fitted + layout).distinct()[0][len(fitted) :] < len(fitted)
        conditioned = (layout.subject < len(likelihood.subjects)) & ~was_observed & (population.groups == "fitted")
        # Odd codes are subjects as they were fitted, and even ones their replicates.
        self.layout = Layout(2 * layout.subject + conditioned, layout.arm, layout.visit)
        self.fitted = Layout(2 * fitted.subject + 1, fitted.arm, fitted.visit)
        self.labels = likelihood.subjects_at(frame).levels if likelihood.names_subjects(frame) else None

    @staticmethod
    def can_condition(likelihood: RepeatedLikelihood, frame: Frame) -> bool:
        """Whether any row is a fitted subject's, and says at which visit."""
        if frame.is_training or not (likelihood.names_subjects(frame) and frame.has(likelihood.term.arguments[0])):
            return False
        return bool((likelihood.subjects_at(frame).codes < len(likelihood.subjects)).any())

    def at(self, rows: np.ndarray, draw: bool) -> np.ndarray:
        """(rows, draws)."""
        subjects = np.unique(self.layout.subject[self.codes[rows]])
        size = len(self.values["coef"])
        if not draw and not len(subjects := subjects[subjects % 2 == 1]):
            return np.zeros((1, size))
        chosen = self.layout.order[np.isin(self.layout.subject[self.layout.order], subjects)]
        wanted, given = self.layout[chosen], np.flatnonzero(np.isin(self.fitted.subject, subjects))
        entries = self._noise(wanted, size) if draw else np.zeros((len(wanted), size))
        if len(given):
            eta = self.spec.linear(self.spec.frame.take(given), self.values, self.population)[0]
            entries = np.vstack([entries, self.likelihood.observed[0, given, None] - eta])
        known = np.arange(len(entries)) >= len(wanted)
        residuals = self.likelihood.complete(wanted + self.fitted[given], self.values, entries, known)
        places = pd.Index(chosen).get_indexer(self.codes[rows])
        return residuals[places] * (places >= 0)[:, None]

    def _noise(self, wanted: Layout, size: int) -> np.ndarray:
        parts = []
        for code, count in zip(*np.unique(wanted.subject, return_counts=True), strict=True):
            label = str(code) if self.labels is None else self.labels[code // 2]
            parts.append(self.population.generator("residual", label, str(code % 2)).standard_normal((count, size)))
        return np.vstack(parts)
