"""A study's data with a row for every subject at every visit, and draws of the responses that are missing."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayeslm import limits
from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.expressions import names_in
from bayeslm.factory.spec import Spec
from bayeslm.families.covariance.layout import Layout, distinct_rows, split_by
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import crossed_parts
from bayeslm.priors.parameters import Values
from bayeslm.results.prediction import BLOCK_ELEMENTS
from bayeslm.terms.base import Population


class Completed(NamedTuple):
    """Some whole subjects: positions in `Completion.y`, and eta and the residuals there, (measurements, draws)."""

    positions: np.ndarray
    eta: np.ndarray
    residuals: np.ndarray


class Completion:
    """The rows of a completed data set. Frequency weights become repeated subjects, each imputed on its own.

    Attributes
    ----------
    table : the model's columns in the caller's rows, followed by the rows of any visits that had none.
    copies : which repeat of its subject each row is.
    rows : those of `table` that have every predictor; `frame` holds them.
    y, layout : the measurements in `frame`, response by response, with NaN where one is missing.
    after_dropout : whether each follows its subject's last observed one.
    """

    def __init__(self, spec: Spec, sets: int = 1) -> None:
        if not isinstance(spec.likelihood, SubjectLikelihood):
            raise BayesLMError(
                "Imputation needs repeated measures, such as us(visit | id), or cbind(). "
                "Independent rows are predicted by predict_draws(data, kind='response')."
            )
        self.spec, self.likelihood = spec, spec.likelihood
        table = spec.frame.source
        if spec.weights is not None:
            table = table[table[spec.weights].fillna(1) != 0]
        if isinstance(self.likelihood, RepeatedLikelihood):
            table = _every_visit(spec, self.likelihood, table, sets)
        counts = np.ones(len(table)) if spec.weights is None else table[spec.weights].fillna(1).to_numpy(float)
        _check_size(counts.sum(), sets)
        repeats = np.repeat(np.arange(len(table)), counts.astype(int))
        self.table, self.copies = table.iloc[repeats], pd.Series(repeats).groupby(repeats).cumcount().to_numpy()
        if spec.weights is not None:
            self.table = self.table.assign(**{spec.weights: 1}).reset_index(drop=True)

        usable = self.table[list(spec.formula.predictors)].notna().all(axis=1).to_numpy()
        self.rows, self.frame = np.flatnonzero(usable), spec.frame.new(self.table[usable])
        responses = spec.formula.response.arguments
        self.y = np.concatenate([self.frame.partly_numeric(response) for response in responses])
        layout = self.likelihood.locate(self.frame)
        subjects = distinct_rows(layout.subject, np.tile(self.copies[usable], len(responses)))[0]
        self.layout = Layout(subjects, layout.arm, layout.visit)
        last = np.full(subjects.max() + 1, -np.inf)
        np.maximum.at(last, subjects, np.where(np.isnan(self.y), -np.inf, layout.visit))
        self.after_dropout = layout.visit > last[subjects]
        needed = [name for response in responses for name in names_in(response)]
        if left := int(self.table[~usable][needed].isna().any(axis=1).sum()):
            message = f"{left:,} rows lack a predictor, so their missing responses are not imputed."
            warnings.warn(message, BayesLMWarning, stacklevel=3)

    def draw(self, values: Values, seed: int) -> Iterator[Completed]:
        """Each missing response given its subject's observed ones, for each of `values`, a block at a time."""
        population, size = Population("fitted", seed), len(values["coef"])
        rng, subjects = population.generator("imputation"), self.layout.subject[: len(self.frame)]
        step = max(BLOCK_ELEMENTS * (subjects.max() + 1) // (size * len(self.y)), 1)
        for rows in split_by(subjects // step):
            eta = self.spec.linear(self.frame.take(rows), values, population)
            positions = (np.arange(len(eta))[:, None] * len(self.frame) + rows).ravel()
            eta, y, layout = eta.reshape(-1, size), self.y[positions], self.layout[positions]
            entries, missing = y[:, None] - eta, np.isnan(y)
            entries[missing] = rng.standard_normal((missing.sum(), size))
            yield Completed(positions, eta, self.likelihood.complete(layout, values, entries, ~missing))

    def is_subject_level(self, name: str) -> bool:
        return _is_function_of(self.frame.table[name], self.layout.subject[: len(self.frame)])


def _check_size(rows: float, sets: int) -> None:
    if rows * sets > limits.MAX_IMPUTED_CELLS:
        raise BayesLMError(
            f"{sets:,} completed data set(s) of {rows:,.0f} rows are past the limit of {limits.MAX_IMPUTED_CELLS:,} "
            "rows in all. Ask for fewer."
        )


def _is_function_of(column: pd.Series, codes: np.ndarray) -> bool:
    return bool(column.groupby(codes).nunique().max() <= 1)


def _every_visit(spec: Spec, likelihood: RepeatedLikelihood, table: pd.DataFrame, sets: int) -> pd.DataFrame:
    """Add a row for each absent visit, and fill in what a missed visit's subject or visit determines."""
    term, visit_columns = likelihood.term, names_in(likelihood.term.arguments[0])
    subject_columns = [name for given in term.given for part in crossed_parts(given) for name in names_in(part)]
    table = table[table[[*subject_columns, *visit_columns]].notna().all(axis=1)]
    frame = spec.frame.new(table)
    subjects = pd.factorize(likelihood.subjects_at(frame).codes)[0]
    attended = spec.frame.factor(term.arguments[0], unseen="extend").known
    visits = frame.factor(term.arguments[0], unseen="extend").codes
    if likelihood.visits:  # the data say nothing of the mean at a visit that nobody attended
        table, subjects, visits = (part[visits < attended] for part in (table, subjects, visits))
    observed = table[list(names_in(spec.formula.response.arguments[0]))].notna().all(axis=1).to_numpy()
    # An empty row beside an observed one for the same visit is no missed visit.
    by_observed = np.argsort(~observed, kind="stable")
    kept = np.sort(by_observed[distinct_rows(subjects[by_observed], visits[by_observed])[1]])
    table, subjects, visits, observed = table.iloc[kept], pd.factorize(subjects[kept])[0], visits[kept], observed[kept]

    if likelihood.visits:
        _check_size((subjects.max() + 1) * attended, sets)
        absent = np.ones((subjects.max() + 1, attended), dtype=bool)
        absent[subjects, visits] = False
        subjects, visits = np.hstack([[subjects, visits], np.nonzero(absent)])
    given, index = len(table), table.index
    table, filled = table.reset_index(drop=True), {}
    missed = np.concatenate([~observed, np.ones(len(subjects) - given, dtype=bool)])
    for name in [*spec.formula.predictors, *filter(None, [spec.weights])]:
        column = table[name]
        donors = np.concatenate(
            [np.where(column.notna(), np.arange(given), np.nan), np.full(len(missed) - given, np.nan)]
        )
        codes = next((c for c in (subjects, visits) if _is_function_of(column, c[:given])), None)
        if codes is not None:
            donors = np.where(np.isnan(donors) & missed, pd.Series(donors).groupby(codes).transform("first"), donors)
        elif np.isnan(donors[missed]).any():
            raise BayesLMError(
                f"{name} changes within subjects and is unknown at some missed visits, so they cannot be imputed. "
                f"Give each missed visit a row that has {name} and an empty response."
            )
        filled[name] = column.array.take(np.nan_to_num(donors, nan=-1).astype(int), allow_fill=True)
    table = table.reindex(range(len(missed))).assign(**filled)
    return table.set_axis(index) if len(table) == given else table
