"""Predictions at the estimate, with confidence intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.classical.spread import Columns, Delta, Spread
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.families.gaussian import GaussianLikelihood
from bayeslm.formula import Frame
from bayeslm.results.prediction import BLOCK_ELEMENTS, Prediction
from bayeslm.terms.base import Population, Term
from bayeslm.terms.groups import GroupTerm

NAMES = {"mean": "estimate", "se": "se", "lower": "lower", "upper": "upper"}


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
    """The sum of some terms at these rows."""
    step, tables = max(BLOCK_ELEMENTS // len(spread.values["coef"]), 1), []
    for rows in (frame.take(slice(first, first + step)) for first in range(0, len(frame), step)):
        draws: Any = sum(part.predict(rows, spread.values, AtMeans("zero", 0)) for part in parts)
        columns = spread.describe(draws, prob)
        tables.append(pd.DataFrame({name: columns[source] for name, source in NAMES.items()}, index=rows.index))
    return pd.concat(tables)


def predictions(spec: Spec, spread: Spread, data: Any, kind: str, groups: str, prob: float) -> pd.DataFrame:
    likelihood = spec.likelihood
    # With one predictor and no averaging, the interval of eta maps to that of the mean.
    mapped = kind == "mean" and len(likelihood.outcomes) == 1 and groups != "average" and not likelihood.is_linear
    asked = "linear" if mapped or kind == "response" else kind
    prediction = at_means(Prediction(spec, spread.values, data, asked, groups, 0))
    estimate = {key: draws[:1] for key, draws in spread.values.items()}

    def block(rows: slice, draws: np.ndarray) -> Columns:
        flat = draws.reshape(-1, draws.shape[-1])
        if kind == "response":
            if not (isinstance(likelihood, GaussianLikelihood) and isinstance(spread, Delta)):
                raise BayesLMError(
                    "A classical interval for a new response needs one Gaussian response in independent rows, "
                    "and no bootstrap. Use kind='mean', or model.fit().predict(kind='response')."
                )
            return spread.describe(flat, prob, noise=_new_variance(spec, prediction, rows, estimate))
        if not mapped:
            bounded = kind == "mean" and not likelihood.is_linear
            return spread.describe(flat, prob, likelihood.scales[0].kind if bounded else "identity")
        on_link = spread.describe(flat, prob)
        columns = spread.describe(likelihood.mean(draws, spread.values)[0], prob)
        return columns | {
            end: likelihood.mean(on_link[end][None, :, None], estimate).ravel() for end in ("lower", "upper")
        }

    parts, outcomes = prediction.blocks(block), prediction.outcomes
    table = {
        name if outcomes == ("",) else (name, outcome): np.concatenate(
            [part[source].reshape(len(outcomes), -1)[position] for part in parts]
        )
        for name, source in NAMES.items()
        for position, outcome in enumerate(outcomes)
    }
    return pd.DataFrame(table, index=prediction.frame.index)


def _new_variance(spec: Spec, prediction: Prediction, rows: slice, estimate: dict[str, np.ndarray]) -> np.ndarray:
    """The residual variance, and that of the group effects which these rows do not share with the data."""
    frame, groups = prediction.frame.take(rows), prediction.population.groups
    family: Any = spec.likelihood.family
    known = family.known(spec.formula, frame)
    variance = np.zeros(len(frame)) + (known[0] ** 2 if known else spec.likelihood.residual_variance(estimate))
    for term in spec.terms:
        if isinstance(term, GroupTerm) and groups != "zero":
            unseen = frame.factor(*term.spec.factors, unseen="extend").codes >= term.levels
            variance += (unseen | (groups == "average")) * np.ravel(term.variance(frame, estimate))
    return variance
