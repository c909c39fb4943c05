"""How well a fit describes its data: by simulation, or where a family cannot simulate, by what suits it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.families.cox import CoxLikelihood
from bayeslm.families.quantile import QuantileLikelihood
from bayeslm.families.robust import RobustLikelihood
from bayeslm.families.svm import MarginLikelihood
from bayeslm.figures import Figure
from bayeslm.intervals import Table
from bayeslm.presentation.columns import slopes
from bayeslm.presentation.plots import predictive, residuals
from bayeslm.presentation.prose import counted, listed
from bayeslm.presentation.replicates import Replicates, sampling_note, shown_rows, surprises
from bayeslm.results.point import mean_linear

BINS, LISTED_OUTLIERS, DRIFTING = 5, 10, 0.05
NO_DISTRIBUTION = "A loss has no distribution from which to simulate data, so"


class Check(NamedTuple):
    finding: str
    figure: Figure
    tables: Sequence[Table] = ()


def check(fit: Any, prob: float = 0.95) -> Check:
    substitutes: dict[type, Callable[[Any, float], Check]] = {
        CoxLikelihood: _events,
        QuantileLikelihood: _shares_below,
        RobustLikelihood: _outliers,
        MarginLikelihood: _classes,
    }
    suited = (way for kind, way in substitutes.items() if isinstance(fit.spec.likelihood, kind))
    return next(suited, _simulated)(fit, prob)


def ppc(fit: Any, prob: float = 0.95) -> Figure:
    """The figure of the check that suits the family."""
    return check(fit, prob).figure


def _simulated(fit: Any, prob: float) -> Check:
    replicates, likelihood = Replicates.of(fit), fit.spec.likelihood
    statistics = replicates.statistics(prob)
    finding = "New data sets were simulated from the fit, at the same predictors."
    finding += " They keep each group's fitted effects." * bool(fit.spec.formula.groups) + sampling_note(fit)
    if missed := surprises(statistics):
        finding += f" They seldom match the observed {listed(missed)}. Conclusions that depend on this need care."
    else:
        finding += " None of the features in the table sets the observed data clearly apart from them."
    if isinstance(likelihood, RepeatedLikelihood) and len(likelihood.subjects) * len(likelihood.visits) > len(
        fit.spec.frame
    ):
        finding += " If dropout depends on earlier responses, late visits can differ even under a right model."
    return Check(finding, predictive.against_replicates(replicates, prob), [statistics])


def _binned(fitted: np.ndarray, weights: np.ndarray, **totals: np.ndarray) -> pd.DataFrame:
    """Sums over rows of like fitted value, from the lowest up."""
    cuts = np.quantile(fitted, np.arange(1, BINS) / BINS, weights=weights, method="inverted_cdf")
    return pd.DataFrame(totals).groupby(np.searchsorted(cuts, fitted)).sum()


def _events(fit: Any, prob: float) -> Check:
    spec, sets = fit.spec, fit.spec.likelihood.risk_sets
    eta = mean_linear(fit, spec.frame)[0]
    counts = _binned(eta, spec.frame.weights, observed=sets.events, mean=sets.expected(eta))
    counts["lower"], counts["upper"] = stats.poisson.interval(prob, np.maximum(counts["mean"], 1e-12))
    figure = residuals.against_expected({"": counts}, "Fitted risk", "Events", prob)
    figure.caption = (
        "Rows are grouped by fitted risk. Each group's events stand beside the number that the posterior mean "
        "expects, with a rough Poisson range."
    )
    finding = (
        "A partial likelihood cannot simulate survival times, so events are compared with their expected numbers. "
        f"The concordance on the fitted rows is {fit.concordance():.3f}; 0.5 is chance."
    )
    if not (slopes(spec) or len(fit.smooths())):
        return Check(finding, figure)
    tests = fit.proportional_hazards()
    drifting = [name.replace("(global)", "the model as a whole") for name in tests.index[tests["p"] < DRIFTING]]
    finding += " A score test " + (
        f"doubts proportional hazards for {listed(drifting)}; a hazard ratio that drifts is reported as an average."
        if drifting
        else "finds no sign that a hazard ratio changes with time."
    )
    return Check(finding, figure, [tests])


def _shares_below(fit: Any, prob: float) -> Check:
    likelihood, weights, parts = fit.spec.likelihood, fit.spec.frame.weights, {}
    for tau, fitted in zip(likelihood.levels, mean_linear(fit, fit.spec.frame), strict=True):
        sums = _binned(fitted, weights, rows=weights, observed=weights * (likelihood.y < fitted))
        sums["lower"], sums["upper"] = stats.binom.interval(prob, sums["rows"], tau)
        parts[f"Quantile {tau:g}"] = sums.div(sums["rows"], axis=0).assign(mean=tau)
    figure = residuals.against_expected(parts, "Fitted quantile", "Share of rows below", prob)
    figure.caption = (
        "Rows are grouped by their fitted quantile. The share of each group that falls below it should be tau, "
        f"within a binomial range that takes the rows as independent.{figure.caption}"
    )
    groups = pd.concat(parts)
    outside = (~groups["observed"].between(groups["lower"], groups["upper"])).sum()
    finding = (
        f"{NO_DISTRIBUTION} the rows below each fitted quantile are counted instead. "
        f"Their share is outside its {100 * prob:g}% range in {outside} of {counted(len(groups), 'group')}."
    )
    return Check(finding, figure)


def _outliers(fit: Any, prob: float) -> Check:
    rows = fit.row_weights()
    count = int(fit.spec.frame.weights @ rows["outlier"])
    finding = f"{NO_DISTRIBUTION} the residuals are shown instead. Outliers: {count:,} of {counted(fit.nobs, 'row')}."
    furthest = rows[rows["outlier"]].sort_values("scaled", key=np.abs, ascending=False).head(LISTED_OUTLIERS)
    tables = [furthest.drop(columns="outlier").rename_axis(["row"] * rows.index.nlevels)] if count else []
    finding += " The table has the furthest, by the data's index; a file's first row is 0." * bool(count)
    return Check(finding + sampling_note(fit), residuals.residuals(rows.iloc[shown_rows(fit)]), tables)


def _classes(fit: Any, prob: float) -> Check:
    likelihood, weights = fit.spec.likelihood, fit.spec.frame.weights
    scores, actual = mean_linear(fit, fit.spec.frame)[0], likelihood.observed[0].astype(int)
    counts = np.bincount(2 * actual + (scores > 0), weights, 4).reshape(2, 2).astype(int)
    labels = list(likelihood.labels)
    table = Table(counts, pd.Index(labels, name="observed"), [f"classed as {label}" for label in labels])
    finding = (
        f"{NO_DISTRIBUTION} the scores are shown instead. They class {counts.trace() / counts.sum():.1%} of the fitted "
        f"rows rightly, against {counts.sum(axis=1).max() / counts.sum():.1%} for always choosing the commoner class. "
        "Expect less on new rows."
    )
    return Check(finding, residuals.scores_by_class(scores, actual, weights, labels), [table])
