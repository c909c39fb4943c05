"""Results of robust, quantile and SVM fits."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.families.losses import LossLikelihood
from bayeslm.families.quantile import QuantileLikelihood
from bayeslm.families.robust import RobustLikelihood
from bayeslm.families.svm import Hinge
from bayeslm.intervals import Table
from bayeslm.results.estimates import Estimates
from bayeslm.results.point import mean_linear, scored_rows

# A row is marked as an outlier beyond this many robust standard deviations.
OUTLYING = 2.5


class LossMethods(Estimates):
    """Results of robust, quantile and SVM fits."""

    def row_weights(self) -> Table:
        """How much each row counts in a robust fit, from 1 down to 0, beside its residual at the posterior mean."""
        likelihood = self.sample.likelihood
        if not isinstance(likelihood, RobustLikelihood):
            raise BayesLMError(f"row_weights() needs the laplace, huber or tukey family, not {self.spec.family.name}.")
        fitted = mean_linear(self, self.spec.frame)[0]
        scaled = (likelihood.y - fitted) / likelihood.scale
        columns = {"fitted": fitted, "residual": likelihood.y - fitted, "scaled": scaled}
        columns |= {"weight": likelihood.family.weight(scaled), "outlier": np.abs(scaled) > OUTLYING}
        return Table(columns, index=self.spec.frame.index).noted(
            f"scaled: the residual over the robust scale, {likelihood.scale:.4g}. outlier: it is beyond {OUTLYING}."
        )

    def crossings(self, data: Any = None, groups: str = "fitted") -> Table:
        """For each row and each pair of neighbouring quantiles: the mean gap, and the probability that they cross."""
        likelihood = self.spec.likelihood
        if not isinstance(likelihood, QuantileLikelihood) or len(likelihood.levels) < 2:
            raise BayesLMError("crossings() needs several quantiles, as in family='quantile(tau=[0.1, 0.5, 0.9])'.")

        def gaps(rows: slice, eta: np.ndarray) -> np.ndarray:
            differences = np.diff(eta, axis=0)
            return np.array([differences.mean(axis=2), (differences < 0).mean(axis=2)])

        prediction = self._prediction(data, "linear", groups, None)
        gap, chance = np.concatenate(prediction.blocks(gaps), axis=2)
        parts = [
            pd.DataFrame({"tau": low, "next_tau": high, "gap": gap[k], "p_cross": chance[k]}, prediction.frame.index)
            for k, (low, high) in enumerate(pairwise(likelihood.levels))
        ]
        table = Table(pd.concat(parts)).assign(crossed=gap.ravel() < 0)
        return table.noted(f"The quantiles' means cross in {(gap < 0).any(axis=0).sum():,} of {gap.shape[1]:,} rows.")

    def loss(self, data: Any = None, scale: float | None = None) -> float:
        """The mean loss of the posterior mean, on the fitted rows or on held-out ones, by which to compare fits.

        It is in the response's units. Huber's and Tukey's losses depend on a `scale`, by default this fit's:
        give two fits the same one.
        """
        likelihood = self.sample.likelihood
        if not isinstance(likelihood, LossLikelihood):
            raise BayesLMError(f"loss() needs a robust, quantile or SVM family. For {self.spec.family.name} use loo().")
        if scale is not None and not (isinstance(scale, int | float) and 0 < scale < np.inf):
            raise BayesLMError(f"scale must be a positive number, not {scale!r}.")
        frame = scored_rows(self, data)
        losses = likelihood.losses(frame, mean_linear(self, frame), scale)
        return float(np.average(losses.mean(axis=0), weights=frame.weights))

    def notes(self) -> list[str]:
        likelihood, lines = self.spec.likelihood, super().notes()
        if isinstance(likelihood, QuantileLikelihood) and len(likelihood.levels) > 1:
            crossed = (np.diff(mean_linear(self, self.spec.frame), axis=0) < 0).any(axis=0)
            if crossed.any():
                where = f"{crossed.sum():,} of the {len(crossed):,} fitted rows"
                lines = [*lines, f"The fitted quantiles cross in {where}. See crossings()."]
        if self.spec.family == Hinge() and np.ptp(np.sign(mean_linear(self, self.spec.frame))) == 0:
            advice = "so the scores say little. To rank the rows use 'huberized_hinge' or 'bernoulli'."
            lines = [*lines, f"The hinge gives every fitted row the same class, {advice}"]
        return lines
