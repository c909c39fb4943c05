"""A posterior's methods for changing and questioning its priors."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeslm.conjugate import closed_form
from bayeslm.errors import BayesLMError, BayesLMWarning, ConvergenceWarning
from bayeslm.factory.recipe import Recipe
from bayeslm.factory.spec import Spec
from bayeslm.inference.arguments import as_seed
from bayeslm.inference.routes import sample_posterior
from bayeslm.intervals import Table, check_interval, credible
from bayeslm.parallel import Failure, run_many
from bayeslm.priors.book import GivenPriors
from bayeslm.priors.prior import Prior
from bayeslm.results.estimates import Estimates
from bayeslm.workbench import power_scaling
from bayeslm.workbench.prior_predictive import proper_prior_parameters
from bayeslm.workbench.quantities import Quantities, draws_of, refuse_fixed_draws, statement
from bayeslm.workbench.swap import Unsafe, reweighted
from bayeslm.workbench.sweep import Sweep, named_priors
from bayeslm.workbench.tipping import TippingPoint, tipping_point

SWAPPED = "Priors changed: "


class WorkbenchMethods(Estimates):
    """How far the priors matter."""

    def notes(self) -> list[str]:
        return [*super().notes(), *self._swap, *self._default_prior_warnings]

    @cached_property
    def _default_prior_warnings(self) -> list[str]:
        return power_scaling.default_prior_warnings(self.sample, self.parameters)

    @property
    def _swap(self) -> list[str]:
        return [line for line in self.diagnostics.history if line.startswith(SWAPPED)]

    @property
    def update(self) -> str | None:
        """How `with_priors` made this posterior: "exact", "reweighted" or "refitted". None for a first fit."""
        return next((line.removeprefix(SWAPPED).split(",")[0] for line in self._swap), None)

    def sensitivity(self, quantities: Quantities = None, by_prior: bool = False) -> Table:
        """How much each parameter moves when the top-level priors, or the likelihood, are raised to a power.

        Parameters
        ----------
        quantities : in place of the parameters: expressions, draws of this fit, a function of the fit that gives
            draws, or a mapping from labels to any of those.
        by_prior : adds a column for each prior scaled alone.
        """
        table = power_scaling.sensitivity(self.sample, draws_of(self, quantities), by_prior)
        return table.noted(*super().notes())

    def with_priors(self, priors: GivenPriors, seed: int | None = None, refit: bool = False) -> Self:
        """The posterior with these priors in place of the model's; the others stay.

        It is exact if the new model is conjugate, reweighted where that is safe, and otherwise refitted, as it
        always is with `refit`. The result's `update` says which.
        """
        spec, seed = self._respecified(priors), self.seed if seed is None else as_seed(seed)
        for note in spec.notes:
            if note not in self.spec.notes:
                warnings.warn(note, BayesLMWarning, stacklevel=2)
        posterior = self._under(spec, seed, refit)
        if not posterior.diagnostics.ok:
            warnings.warn(" ".join(posterior.diagnostics.problems), ConvergenceWarning, stacklevel=2)
        return posterior

    def _respecified(self, priors: GivenPriors) -> Spec:
        spec = self.spec.with_priors(priors)
        _ = spec.notes  # raises where the new priors leave no posterior
        return spec

    @property
    def _shape(self) -> tuple[int, int]:
        return self.sample.chains, self.sample.size // self.sample.chains

    def _under(self, spec: Spec, seed: int, refit: bool = False) -> Self:
        outcome = "that was asked for" if refit else self._reweighted(spec, seed)
        return _refitted(type(self), spec, self._shape, outcome, seed) if isinstance(outcome, str) else outcome

    def _reweighted(self, spec: Spec, seed: int) -> Self | str:
        """The reweighted posterior, or why there is none."""
        if closed_form(spec) is not None:
            return "the model is conjugate"
        try:
            sample = reweighted(self.sample, spec, seed)
        except Unsafe as reason:
            return str(reason)
        history = (f"{SWAPPED}reweighted, from the earlier fit's draws.",)
        return type(self)(replace(sample, diagnostics=replace(sample.diagnostics, history=history)))

    def sweep(
        self,
        priors: Mapping[str, Any],
        quantities: Quantities = None,
        prob: float = 0.95,
        interval: str = "eti",
        seed: int | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Sweep:
        """`with_priors` for each of many priors: a table with a row for each prior and quantity, and a `plot()`.

        Parameters
        ----------
        priors : a grid, {"x": ["Normal(0, 1)", "Normal(0, 5)"]}, or named sets, {"sceptical": {"x": "Normal(0, 1)"}}.
        quantities : expressions, or functions of a fit that give draws. By default, the parameters.
        executor : a `concurrent.futures` executor or a Dask client, for the refits.
        """
        check_interval(prob, interval)
        refuse_fixed_draws(quantities)
        draws_of(self, quantities)
        sets, seed = named_priors(priors), self.seed if seed is None else as_seed(seed)
        summarise = partial(_sweep_rows, quantities=quantities, prob=prob, interval=interval)
        rows, tasks = {}, {}
        for label, given in sets.items():
            spec = self._respecified(given)
            if isinstance(outcome := self._reweighted(spec, seed), str):
                tasks[label] = spec.book.given, outcome
            else:
                rows[label] = summarise(outcome)
        work = partial(_sweep_task, type(self), Recipe.of(self.spec), self._shape, summarise)
        outcomes = run_many(work, tasks.values(), seed, executor, progress, "Sweeping")
        rows |= {label: part for label, part in zip(tasks, outcomes.each, strict=True) if not isinstance(part, Failure)}
        if not rows:
            raise BayesLMError(f"No prior could be fitted: {outcomes.notes()[0]}")
        table = pd.concat({label: rows[label] for label in sets if label in rows}, names=["prior", "quantity"])
        notes = [f"Warning: {note}" for note in outcomes.notes()] + self.spec.notes
        if not table["ok"].all():
            notes.append("Warning: where ok is False the fit failed its checks; with_priors() says how.")
        return Sweep(table.reset_index()).noted(**credible(table, prob, interval, notes).attrs)

    def prior_tipping_point(
        self,
        conclusion: str | Callable[[Any], Any],
        prior: str | Callable[[float], GivenPriors] | None = None,
        level: float = 0.95,
        center: float = 0.0,
        seed: int | None = None,
    ) -> TippingPoint:
        """How sceptical a prior must be before a conclusion's posterior probability falls below `level`.

        Parameters
        ----------
        conclusion : a statement such as "Days > 5", or a function of a fit that gives true-or-false draws.
        prior : the key that gets the prior Normal(center, scale), by default the statement's one parameter; or a
            function from a scale to priors, more sceptical as the scale falls.
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise BayesLMError(f"level must lie between 0 and 1, as in level=0.95, not {level!r}.")
        refuse_fixed_draws(conclusion)
        label, seed = statement(self, conclusion)[0], self.seed if seed is None else as_seed(seed)
        key = self._subject(conclusion) if prior is None else prior
        priors_at = key if callable(key) else lambda scale: {key: Prior("Normal", center, scale)}
        # The start is wide enough to leave the estimates nearly where they are.
        changed = self._respecified(priors_at(1.0)).book.in_force.items() - self.spec.book.in_force.items()
        known = self.spec.coefficients.derived(self.sample.values) | self.parameters
        sizes = [np.sqrt(np.mean((known[name] - center) ** 2)) for name, _ in changed if name in known]

        def measure(priors: GivenPriors) -> dict[str, Any]:
            fit = self._under(self._respecified(priors), seed)
            row = fit.table({label: statement(fit, conclusion)[1]}).iloc[0]
            return {"probability": row["mean"], "mcse": row["mcse"], "update": fit.update, "ok": fit.diagnostics.ok}

        return tipping_point(label, level, float(2 * max(sizes, default=0.0) or 1.0), priors_at, measure)

    def _subject(self, conclusion: Any) -> str:
        names = "|".join(map(re.escape, sorted(self.parameters, key=len, reverse=True)))
        named = {*re.findall(rf"(?<![\w.])(?:{names})(?![\w.])", conclusion if isinstance(conclusion, str) else "")}
        if len(named) != 1:
            raise BayesLMError("Say whose prior is to be made sceptical, as in prior='x' or prior='coef'.")
        return named.pop()

    @cached_property
    def prior_parameters(self) -> dict[str, np.ndarray]:
        """Prior draws of each row of the summary. A row that rests on an improper prior is left out."""
        return proper_prior_parameters(self.spec, 4000, np.random.default_rng(self.seed))

    def contraction(self) -> Table:
        """For each parameter, 1 - posterior variance / prior variance: near 0, the data have taught little of it."""
        prior, posterior = (
            pd.DataFrame({name: (x.mean(), x.std()) for name, x in side.items()}, index=["mean", "sd"]).T
            for side in (self.prior_parameters, self.parameters)
        )
        table = pd.concat([prior.add_prefix("prior_"), posterior.add_prefix("posterior_")], axis=1).loc[posterior.index]
        spread = table["prior_sd"].where(table["prior_sd"] > 1e-12 * table["prior_mean"].abs())
        table["contraction"] = 1 - (table["posterior_sd"] / spread) ** 2
        table["shift"] = (table["posterior_mean"] - table["prior_mean"]) / spread
        legend = "contraction: 1 - posterior variance / prior variance. shift: of the mean, in prior sds."
        return Table(table).noted(legend, *self.notes())


def _refitted[Fit: WorkbenchMethods](kind: type[Fit], spec: Spec, shape: tuple[int, int], why: str, seed: int) -> Fit:
    sample = sample_posterior(spec, seed, *shape)
    line = "exact, with no sampler." if sample.method == "exact" else f"refitted, since {why}."
    history = (SWAPPED + line, *sample.diagnostics.history)
    return kind(replace(sample, diagnostics=replace(sample.diagnostics, history=history)))


def _sweep_rows(fit: WorkbenchMethods, quantities: Quantities, prob: float, interval: str) -> pd.DataFrame:
    draws = draws_of(fit, quantities)
    table = pd.DataFrame(fit.table(draws, prob, interval)[["mean", "sd", "lower", "upper", "mcse"]])
    positive = [np.mean(values > 0) for values in draws.values()]
    return table.assign(p_positive=positive, update=fit.update, ok=fit.diagnostics.ok)


def _sweep_task(
    kind: type[WorkbenchMethods],
    recipe: Recipe,
    shape: tuple[int, int],
    summarise: Callable[[Any], pd.DataFrame],
    task: tuple[Mapping[str, Prior], str],
    seed: int,
) -> pd.DataFrame:
    priors, why = task
    return summarise(_refitted(kind, replace(recipe, priors=priors).build(), shape, why, seed))
