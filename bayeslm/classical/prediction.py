"""Predictions at the estimate, with confidence intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.classical.standard_errors import Columns, Delta, Spread, with_direction
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.gaussian import GaussianLikelihood
from bayeslm.formula import Frame
from bayeslm.results.blocks import spans
from bayeslm.results.prediction import BLOCK_ELEMENTS, Prediction
from bayeslm.terms.base import Population, Term
from bayeslm.terms.groups import GroupTerm
from bayeslm.terms.smooths.process import Process

NAMES = {"mean": "estimate", "se": "se", "lower": "lower", "upper": "upper"}
# Seeded draws that measure the standard deviation of a process given its weights, to about 3%.
PROCESS_DRAWS = 500


class _NoNoise:
    @staticmethod
    def standard_normal(shape: Any) -> np.ndarray:
        return np.zeros(shape)


class AtMeans(Population):
    """Whatever a posterior would draw, such as an unseen level's effect, stays at its mean."""

    def generator(self, *labels: str) -> Any:
        return _NoNoise


def at_means(prediction: Prediction) -> Prediction:
    prediction.population = AtMeans(prediction.population.groups, 0)
    return prediction


def curve(parts: Sequence[Term], spread: Spread, frame: Frame, prob: float) -> pd.DataFrame:
    """The sum of some terms of one linear predictor at these rows."""
    tables = []
    for rows in map(frame.take, spans(len(frame), len(spread.values["coef"]), BLOCK_ELEMENTS)):
        draws: Any = sum(part.predict(rows, spread.values, AtMeans("zero", 0)) for part in parts)
        columns = spread.describe(_with_processes(draws[None], parts, spread, rows)[0], prob)
        tables.append(pd.DataFrame({name: columns[source] for name, source in NAMES.items()}, index=rows.index))
    return pd.concat(tables)


def _with_processes(eta: np.ndarray, terms: Sequence[Term], spread: Spread, frame: Frame) -> np.ndarray:
    """The draws of eta, with a further direction for what each process does at inputs that its weights leave open."""
    if not isinstance(spread, Delta):
        return eta
    for term in (term for term in terms if isinstance(term, Process)):
        keys = (term.key, *(parameter.key for parameter in term.parameters))
        values = {key: np.repeat(spread.values[key][:1], PROCESS_DRAWS, axis=0) for key in keys}
        direction = np.zeros(eta.shape[:2])
        direction[min(term.site.index, len(eta) - 1)] = term.predict(frame, values, Population("zero", 0)).std(axis=1)
        eta = with_direction(eta, direction)
    return eta


def predictions(spec: Spec, spread: Spread, data: Any, kind: str, groups: str, prob: float) -> pd.DataFrame:
    likelihood = spec.likelihood
    if kind == "response" and not (isinstance(likelihood, GaussianLikelihood) and isinstance(spread, Delta)):
        raise BayesLMError(
            "A classical interval for a new response needs one Gaussian response in independent rows, and no "
            "bootstrap. Use kind='mean', or model.fit().predict(kind='response')."
        )
    bounded = kind == "mean" and not likelihood.is_linear
    from_eta = bounded and groups != "average"
    asked = "linear" if from_eta or kind == "response" else kind
    prediction = at_means(Prediction(spec, spread.values, data, asked, groups, 0))
    estimate = {key: draws[:1] for key, draws in spread.values.items()}

    def described(draws: np.ndarray, scale: str = "identity") -> Columns:
        return spread.describe(draws.reshape(-1, draws.shape[-1]), prob, scale)

    def block(rows: slice, draws: np.ndarray) -> Columns:
        if bounded and not from_eta:
            return described(draws, likelihood.scales[0].kind)
        frame = prediction.frame.take(rows)
        draws = draws if data is None else _with_processes(draws, spec.terms, spread, frame)
        if kind == "response" and isinstance(spread, Delta):
            return spread.describe(draws[0], prob, noise=_new_variance(spec, frame, groups, estimate))
        if not from_eta:
            return described(draws)
        if len(likelihood.outcomes) > 1:
            return described(likelihood.mean(draws, estimate), likelihood.scales[0].kind)
        # With one predictor, the interval of eta maps to that of the mean.
        on_link = described(draws)
        ends = {end: likelihood.mean(on_link[end][None, :, None], estimate).ravel() for end in ("lower", "upper")}
        return described(likelihood.mean(draws, estimate)) | ends

    parts, outcomes = prediction.blocks(block), likelihood.outcomes if from_eta else prediction.outcomes
    table = {
        name if outcomes == ("",) else (name, outcome): np.concatenate(
            [part[source].reshape(len(outcomes), -1)[position] for part in parts]
        )
        for name, source in NAMES.items()
        for position, outcome in enumerate(outcomes)
    }
    return pd.DataFrame(table, index=prediction.frame.index)


def _new_variance(spec: Spec, frame: Frame, groups: str, estimate: dict[str, np.ndarray]) -> np.ndarray:
    """The residual variance, and that of the group effects which these rows do not share with the data."""
    family: Any = spec.likelihood.family
    known = family.known(spec.formula, frame)
    variance = np.zeros(len(frame)) + (known[0] ** 2 if known else spec.likelihood.residual_variance(estimate))
    for term in spec.terms:
        if isinstance(term, GroupTerm) and groups != "zero":
            unseen = frame.factor(*term.spec.factors, unseen="extend").codes >= term.levels
            variance += (unseen | (groups == "average")) * np.ravel(term.variance(frame, estimate))
    return variance
