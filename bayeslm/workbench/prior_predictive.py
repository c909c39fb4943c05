"""What the priors imply, before any response is seen."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec, Specified
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.sample import Sample
from bayeslm.intervals import Table, check_interval, credible, quantiles
from bayeslm.priors.prior import Prior
from bayeslm.results.marginal import MarginalMethods
from bayeslm.results.prediction import Prediction

# A stand-in for an improper prior, so wide that whatever depends on it is plain to see.
BOUNDLESS = 1e60
STATISTICS = ("mean", "sd", "min", "max")


class PriorDraws(MarginalMethods):
    """Draws from a model's priors, which answer a posterior's questions: `summary`, `draws`, `predict`, `contrast`."""

    def notes(self) -> list[str]:
        return ["From the priors alone."]

    def __repr__(self) -> str:
        return repr(self.summary())


class PriorMethods(Specified):
    """What the priors imply."""

    def prior_draws(self, draws: int = 4000, seed: int | None = None) -> PriorDraws:
        """The prior of any parameter, function of parameters, prediction or contrast."""
        draws, seed = whole_number("draws", draws, 10), as_seed(seed)
        if improper := _improper(self.spec):
            raise BayesLMError(f"The prior of {', '.join(improper)} is improper and has no draws. Give a proper one.")
        values = self.spec.sample_prior(draws, np.random.default_rng(seed))
        return PriorDraws(Sample(self.spec, values, 1, "prior", Diagnostics("prior draws"), seed))

    def prior_predictive(self, data: Any = None, draws: int = 500, seed: int | None = None) -> xr.DataArray:
        """Responses simulated from the priors, (chain, draw, row), at new rows or at the model's."""
        return self.prior_draws(draws, seed).predict_draws(data, kind="response")

    def prior_check(self, draws: int = 1000, prob: float = 0.95, seed: int | None = None) -> Table:
        """The response's mean, sd, minimum and maximum, beside those of data sets simulated from the priors."""
        check_interval(prob)
        spec, sample = self.spec, self.prior_draws(draws, seed).sample
        observed = _responses(spec)
        counts = np.where(np.isnan(observed), 0, spec.frame.weights)[:, :, None]
        center = np.nanmean(observed, axis=1)[:, None, None]

        def totals(rows: slice, responses: np.ndarray) -> np.ndarray:
            seen, deviations = counts[:, rows] > 0, np.where(counts[:, rows] > 0, responses - center, 0)
            sums = [(counts[:, rows] * deviations**power).sum(axis=1) for power in (1, 2)]
            extremes = [np.where(seen, sign * responses, -np.inf).max(axis=1) for sign in (-1, 1)]
            return np.array([*sums, *extremes])

        def statistics(blocks: list[np.ndarray]) -> np.ndarray:
            first, second = np.sum(blocks, axis=0)[:2] / counts.sum(axis=1)
            low, high = np.max(blocks, axis=0)[2:]
            found = np.stack([center[:, 0] + first, np.sqrt(np.maximum(second - first**2, 0)), -low, high], axis=1)
            return found.reshape(-1, found.shape[-1])

        with np.errstate(over="ignore", invalid="ignore"):
            simulated = statistics(
                Prediction(spec, sample.values, None, "response", "fitted", sample.seed).blocks(totals)
            )
            actual = statistics([totals(slice(None), observed[:, :, None])])
            lower, median, upper = quantiles(np.sort(simulated), [(1 - prob) / 2, 0.5, (1 + prob) / 2])
        below = ((simulated < actual) + (simulated == actual) / 2).mean(axis=1)
        names = [f"{label}~" * bool(label) + name for label in spec.likelihood.outcomes for name in STATISTICS]
        columns = {"observed": actual[:, 0], "median": median, "lower": lower, "upper": upper, "p_below": below}
        table = pd.DataFrame(columns, index=names)
        notes = ["From the priors alone. p_below: the share of simulated data sets that fall below the observed one."]
        if outside := list(table.index[(table["observed"] < lower) | (table["observed"] > upper)]):
            notes.append(f"The priors find the observed {', '.join(outside)} surprising.")
        return credible(table, prob, notes=notes)

    def plot_prior_predictive(self, draws: int = 40, seed: int | None = None) -> Any:
        """A matplotlib figure: the distribution function of the responses, over those of simulated data sets."""
        from bayeslm import figures

        spec, observed = self.spec, _responses(self.spec)
        simulated = self.prior_predictive(draws=draws, seed=seed).to_numpy().reshape(draws, len(spec.frame), -1).T
        figure, panels = figures.panels(len(observed))
        levels = np.linspace(0, 1, 201)
        for axes, label, actual, sets in zip(panels, spec.likelihood.outcomes, observed, simulated, strict=True):
            seen = ~np.isnan(actual)
            both = np.column_stack([actual, sets])[seen]
            curves = np.quantile(both, levels, axis=0, weights=spec.frame.weights[seen], method="inverted_cdf")
            lines = axes.step(curves[:, 1:], levels, where="post", color=figures.BLUE, alpha=0.3, linewidth=0.8)
            (line,) = axes.step(curves[:, 0], levels, where="post", color=figures.INK, linewidth=2)
            if np.abs(curves).max() > 100 * (typical := np.abs(curves[:, 0]).max() or 1):
                axes.set_xscale("symlog", linthresh=typical)
            axes.set(xlabel=figures.plain(label or spec.formula.response.text), ylabel="share at or below")
        figures.legend(figure, [(line, "observed"), (lines[0], "simulated from the priors")])
        figure.caption = f"The responses, and {draws} data sets simulated from the priors alone."
        return figure


def _responses(spec: Spec) -> np.ndarray:
    if spec.likelihood.observed is None:
        raise BayesLMError(f"The {spec.family.name} family has no responses to simulate. See prior_draws().")
    return spec.likelihood.observed


def _improper(spec: Spec) -> list[str]:
    return [name for name, prior in spec.book.in_force.items() if not prior.is_proper]


def proper_prior_parameters(spec: Spec, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Prior draws of the summary's rows, without those that depend on an improper prior."""
    if improper := _improper(spec):
        spec = spec.with_priors(dict.fromkeys(improper, Prior("Normal", 0, BOUNDLESS)))
    values = {parameter.key: parameter.sample_prior(size, rng) for parameter in spec.parameters}
    values |= {latent.key: latent.sample_prior(values, size, rng) for latent, _ in spec.coefficients.latents}
    reported = spec.report(values | {"coef": spec.coefficients.sample_prior(values, size, rng)})
    return {name: x for name, x in reported.items() if not improper or np.median(np.abs(x)) < BOUNDLESS ** (1 / 3)}
