"""Simulation-based calibration (Talts and others, 2018; Modrak and others, 2023).

If parameters are drawn from the prior and data from them, their ranks among the posterior's draws are uniform.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.factory.recipe import Recipe
from bayeslm.factory.spec import Spec, Specified
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.routes import sample_posterior
from bayeslm.intervals import Table
from bayeslm.parallel import Failure, run_many
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import spans, take_draws
from bayeslm.terms.base import Population
from bayeslm.validation.pointwise import BLOCK_ELEMENTS
from bayeslm.validation.ranks import rank, uniformity
from bayeslm.validation.simulation import Simulated, log_likelihood, simulate, unweighted

# The chance that a correct sampler fails.
FALSE_ALARM = 0.01
FEWEST_REPLICATIONS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Whether a model's posterior is computed correctly, over data sets drawn from its priors.

    Attributes
    ----------
    ranks : for each replication and quantity, the share of the posterior below the true value.
    diagnostics : of each fit, in the order of `ranks`. Fits that failed a check are ranked like the rest.
    failures : the replications that could not be fitted.
    """

    ranks: pd.DataFrame
    diagnostics: Sequence[Diagnostics]
    failures: Sequence[Failure]
    seed: int

    @cached_property
    def _tests(self) -> pd.DataFrame:
        return uniformity(self.ranks)

    @property
    def p_value(self) -> float:
        """Of the hypothesis that every quantity's ranks are uniform."""
        return float(self._tests.p_value.min())

    @property
    def ok(self) -> bool:
        return self.p_value >= FALSE_ALARM and not self.failures

    @property
    def samplers(self) -> dict[str, int]:
        """How many fits each sampler gave."""
        return dict(Counter(each.sampler for each in self.diagnostics).most_common())

    def summary(self) -> Table:
        """One row for each quantity."""
        count, flagged = len(self.ranks), sum(not each.ok for each in self.diagnostics)
        wrong = ", ".join(self._tests.index[self._tests.p_value < FALSE_ALARM])
        samplers = ", ".join(f"{name} {fits}" for name, fits in self.samplers.items())
        notes = [
            "shift, spread: the mean and sd of the ranks' normal scores, ideally 0 and 1. p_value is Holm-adjusted.",
            f"{count} fits ({samplers}), of which {flagged} failed a check of their own; seed {self.seed}.",
            f"MISCALIBRATED: {wrong}." if wrong else f"No sign of miscalibration (p = {self.p_value:.2g}).",
        ]
        if self.failures:
            notes.append(
                f"INCOMPLETE: {len(self.failures)} more could not be fitted, which may distort the ranks; the first "
                f"with {self.failures[0].message}"
            )
        return Table(self._tests.copy()).noted(*notes)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class CalibrationMethods(Specified):
    """A check of the computation, for the user's own model."""

    def calibrate(
        self,
        replications: int = 200,
        seed: int | None = None,
        chains: int = 4,
        draws: int = 1000,
        method: str = "auto",
        executor: Any = None,
        progress: bool | None = None,
    ) -> Calibration:
        """Draw parameters from the priors, simulate responses on the model's rows, fit, and test the ranks.

        Every prior, defaults included, stays as it is in `priors`. This checks the sampler, not whether the model
        suits the data. `executor` is as in `bayeslm.parallel.run_many`, and the rest as in `fit`.
        """
        seed, replications = as_seed(seed), whole_number("replications", replications, FEWEST_REPLICATIONS)
        recipe = unweighted(self.spec, replications)
        spec = recipe.build()
        simulated = simulate(spec, replications, np.random.default_rng(seed))
        truths = [_quantities(spec, each.eta, each.values) for each in simulated]
        # A fixed value has no rank.
        names = [name for name in truths[0] if np.ptp([truth[name] for truth in truths]) > 0]
        tasks = [
            (each, {name: truth[name].item() for name in names}) for each, truth in zip(simulated, truths, strict=True)
        ]
        replicate = partial(_replicate, recipe, {"chains": chains, "draws": draws, "method": method})
        outcomes = run_many(replicate, tasks, seed, executor, progress, "Calibrating")
        if len(outcomes.results) < FEWEST_REPLICATIONS:
            raise BayesLMError(outcomes.notes()[0])
        fitted = [position for position, outcome in enumerate(outcomes.each) if not isinstance(outcome, Failure)]
        ranks = pd.DataFrame([result.ranks for result in outcomes.results], fitted, [*names, "log likelihood"])
        return Calibration(ranks, [result.diagnostics for result in outcomes.results], outcomes.failures, seed)


class _Replication(NamedTuple):
    ranks: np.ndarray
    diagnostics: Diagnostics


def _quantities(spec: Spec, eta: np.ndarray, values: Values) -> dict[str, np.ndarray]:
    """Every parameter, the first level of each effect, and under any term eta at the first and the middle row."""
    quantities = spec.report(values)
    for name, effects in spec.effects(values).items():
        quantities[f"{name}[{effects.levels[0]}]"] = effects.draws[:, 0]
    if spec.terms:
        quantities |= {"eta at the first row": eta[0, 0], "eta at the middle row": eta[-1, eta.shape[1] // 2]}
    return quantities


def _replicate(
    recipe: Recipe, options: dict[str, Any], task: tuple[Simulated, dict[str, float]], seed: int
) -> _Replication:
    simulated, truths = task
    sample = sample_posterior(
        recipe.with_response(*simulated.columns).build(), seed, cores=1, progress=False, **options
    )
    spec, parts = sample.spec, []
    for run in spans(sample.size, simulated.eta.size, BLOCK_ELEMENTS):
        values = take_draws(sample.values, run)
        eta = spec.linear(spec.frame, values, Population("fitted", seed))
        quantities = _quantities(spec, eta, values)
        parts.append([*(quantities[name].copy() for name in truths), log_likelihood(spec, eta, values)])
    true = np.append([*truths.values()], log_likelihood(spec, simulated.eta, simulated.values))
    draws = np.hstack(parts).reshape(len(true), sample.chains, -1)
    return _Replication(rank(true, draws, np.random.default_rng([seed, 1])), sample.diagnostics)
