"""Data sets simulated from the fitted model, and how the observed one compares with them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeslm.families.binomial import Bernoulli
from bayeslm.families.covariance.layout import split_by
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.families.log_link import Count
from bayeslm.families.multinomial import Multinomial
from bayeslm.families.rows import RowLikelihood
from bayeslm.formula import display
from bayeslm.intervals import Table, describe
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import take_draws
from bayeslm.results.estimates import Estimates
from bayeslm.terms.base import Population
from bayeslm.terms.smooths.base import spaced

DATA_SETS, MOST_ROWS = 400, 5000
# Within these limits each visit is checked by itself.
MOST_VISITS, FEWEST_AT_A_VISIT = 8, 20
# An observed statistic further out than this in either tail is remarked on.
SURPRISING = 0.01


def spaced_draws(fit: Estimates, most: int) -> Values:
    """Up to `most` of the draws, evenly spaced."""
    return take_draws(fit.sample.values, spaced(fit.sample.size, most))


def shown_rows(fit: Estimates) -> np.ndarray:
    """Positions of the training rows, each as often as its weight says, or of a random `MOST_ROWS` of those."""
    picked = np.random.default_rng(fit.seed).choice(fit.nobs, min(fit.nobs, MOST_ROWS), replace=False)
    return np.searchsorted(np.cumsum(fit.spec.frame.weights), np.sort(picked), side="right")


def sampling_note(fit: Estimates) -> str:
    return f" A random {MOST_ROWS:,} of the {fit.nobs:,} rows are used." * (fit.nobs > MOST_ROWS)


@dataclass(frozen=True)
class Replicates:
    """`observed` and `expected` are (outcomes, rows), and `simulated` is (outcomes, rows, data sets).

    `kind` is "amounts", "counts", or "shares" of the `trials` in each row.
    """

    kind: str
    labels: list[str]
    observed: np.ndarray
    expected: np.ndarray
    simulated: np.ndarray
    trials: np.ndarray

    @classmethod
    def of(cls, fit: Estimates) -> "Replicates":
        spec, likelihood, rows, values = fit.spec, fit.spec.likelihood, shown_rows(fit), spaced_draws(fit, DATA_SETS)
        frame, population = spec.frame.take(rows), Population("fitted", fit.seed)
        eta = spec.linear(frame, values, population)
        # Under a frequency weight, a subject's second copy must not share the residuals of its first.
        copies = (np.arange(len(rows)) - np.searchsorted(rows, rows)) * (likelihood.unit != "row")
        simulated, rng = np.empty((len(likelihood.outcomes), *eta.shape[1:])), population.generator("replicates")
        for part in split_by(copies):
            simulated[:, part] = likelihood.simulate(eta[:, part], values, frame.take(part), rng)
        assert likelihood.observed is not None
        observed, response = likelihood.observed[:, rows], spec.formula.response
        labels = [outcome or display(response.text) for outcome in likelihood.outcomes]
        kind, trials = "amounts", np.ones(len(rows))
        if isinstance(spec.family, Multinomial):
            kind, trials = "shares", observed.sum(axis=0)
        elif isinstance(spec.family, Bernoulli) and isinstance(likelihood, RowLikelihood):
            kind, labels = "shares", [display(response.arguments[0])]
            trials = spec.family.trials(likelihood.columns)[rows]
        elif isinstance(spec.family, Count):
            kind = "counts"
        elif isinstance(likelihood, RepeatedLikelihood) and likelihood.visits:
            visits, codes, sizes = np.unique(likelihood.layout.visit[rows], return_inverse=True, return_counts=True)
            if len(visits) <= MOST_VISITS and sizes.min() >= FEWEST_AT_A_VISIT:
                labels = [f"{labels[0]} at {likelihood.visit_name} {likelihood.visits[v]}" for v in visits]
                observed = np.where(np.arange(len(visits))[:, None] == codes, observed, np.nan)
                simulated = np.broadcast_to(simulated, (len(visits), *simulated.shape[1:]))
        return cls(kind, labels, observed, likelihood.mean(eta, values).mean(axis=-1), simulated, trials)

    def statistics(self, prob: float) -> Table:
        """Features of the data beside their spread over the simulated data sets."""
        rows = {}
        for label, observed, simulated in zip(self.labels, self.observed, self.simulated, strict=True):
            kept = np.isfinite(observed) & (self.trials > 0)
            both = np.column_stack([observed, simulated])[kept] / self.trials[kept, None]
            for name, statistic in self._features().items():
                found, *others = statistic(both)
                above = np.mean(np.greater(others, found)) + np.mean(np.equal(others, found)) / 2
                key = name if len(self.labels) == 1 else f"{name} of {label}"
                rows[key] = {"observed": found, **describe(np.array(others), prob), "probability": above}
        table = pd.DataFrame(rows).T.astype(float)[["observed", "mean", "lower", "upper", "probability"]]
        return Table(table).noted(
            f"mean, lower, upper: the mean and the central {100 * prob:g}% of {self.simulated.shape[-1]} simulated "
            "data sets. probability: that a simulated value exceeds the observed one, with ties counted as half."
        )

    def _features(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        def mean(y: np.ndarray) -> np.ndarray:
            return y.mean(axis=0)

        def spread(y: np.ndarray) -> np.ndarray:
            return y.std(axis=0)

        def zeros(y: np.ndarray) -> np.ndarray:
            return mean(y == 0)

        if self.kind == "shares":
            grouped = {"sd of the rows' shares": spread, "rows with none": zeros} if self.trials.max() > 1 else {}
            return {"mean share": mean, **grouped}
        lowest = {"share of zeros": zeros} if self.kind == "counts" else {"minimum": lambda y: y.min(axis=0)}
        return {"mean": mean, "sd": spread, **lowest, "maximum": lambda y: y.max(axis=0)}


def surprises(statistics: Table) -> list[str]:
    """The features of the data that the model seldom reproduces."""
    return statistics.index[np.abs(statistics["probability"] - 0.5) > 0.5 - SURPRISING].tolist()
