"""Multivariate regression: `cbind(y1, y2, y3) ~ x`."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in
from bayeslm.families.base import Family, Observed
from bayeslm.families.covariance.layout import Layout
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.families.covariance.structures import Unstructured
from bayeslm.formula import Formula, Frame, display
from bayeslm.priors.parameters import Symbols, Values


def multivariate_frame(
    formula: Formula, table: pd.DataFrame, weights: str | None, memory: dict[str, Any] | None
) -> Frame:
    """The rows that have every predictor and at least one response."""
    if len(formula.response.arguments) > limits.MAX_VISITS:
        raise BayesLMError(
            f"cbind() has {len(formula.response.arguments)} responses, past the limit of {limits.MAX_VISITS}. "
            "Fit them in smaller sets."
        )
    responses = [names_in(argument) for argument in formula.response.arguments]
    return Frame.training(table, formula.predictors, weights, memory, any_of=responses)


class MultivariateLikelihood(SubjectLikelihood):
    """Each row's responses are Normal(eta, Sigma), and any of them may be missing."""

    def __init__(self, family: Family, data: Observed) -> None:
        arguments = data.formula.response.arguments
        self.predictors = self.visits = [display(argument) for argument in arguments]
        observed = np.array([data.frame.partly_numeric(argument) for argument in arguments])
        for position, (name, y) in enumerate(zip(self.visits, observed, strict=True)):
            if np.isnan(y).all():
                raise BayesLMError(f"The response {name} is missing in every usable row. Take it out of cbind().")
            if name in self.visits[:position]:
                raise BayesLMError(f"{data.formula.response.text} has {name} twice. Keep one.")
        super().__init__(family, data, observed)
        self._build(data, Unstructured, True, "residual", np.array([scale.spread for scale in self.scales]))

    def locate(self, frame: Frame) -> Layout:
        visit, row = np.divmod(np.arange(len(self.visits) * len(frame)), len(frame))
        return Layout(row, 0 * row, visit)

    def covariance(self, symbols: Symbols) -> TensorVariable:
        return symbols["Sigma"]

    def pointwise(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        distinct, firsts, codes = np.unique(rows, return_index=True, return_inverse=True)
        return self.unit_log_density(eta[:, firsts], values, distinct)[codes]

    def describe(self) -> list[str]:
        return [
            f"{self.formula.response.text} ~ MultivariateNormal(eta, Sigma), with one eta for each response",
            "Sigma is unstructured: a standard deviation for each response and a correlation for each pair",
            *self.notes(),
        ]

    def notes(self) -> list[str]:
        missing = self.observed.size - len(self.present)
        note = f"{missing:,} missing responses are left out of their rows, which assumes missing at random."
        return [note] if missing else []
