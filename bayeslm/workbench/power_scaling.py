"""How a posterior moves when its prior or its likelihood is raised to a power (Kallioinen and others, 2024)."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayeslm.expressions import listed
from bayeslm.inference.diagnostics import PARETO_K_LIMIT
from bayeslm.inference.sample import Sample
from bayeslm.intervals import Table
from bayeslm.numerics.threads import use_cores
from bayeslm.workbench.importance import Weights
from bayeslm.workbench.likelihood import log_likelihood

# ArviZ's powers and threshold.
POWERS, THRESHOLD = (0.99, 1.01), 0.05
CONFLICT, WEAK, FINE = "potential prior-data conflict", "potential strong prior / weak likelihood", "ok"
# A normal quantity that owes nothing to a log density still shows this much sensitivity, times the density's
# standard deviation over the root of the effective draws: sqrt(log(2) / 8), from the Brownian bridge of its ECDF.
NOISE = 0.29
# A default prior drives a result if one more copy of it would, to first order, move the posterior mean by this many
# standard deviations, or if it supplies this share of the posterior precision.
DRIVING = 0.5


class _Scaling:
    """The weights under each power of one log density."""

    def __init__(self, density: np.ndarray) -> None:
        self.density = density
        self.weights = [Weights.of((power - 1) * density) for power in POWERS]
        self.is_stable = all(weights.are_stable(PARETO_K_LIMIT) for weights in self.weights)

    def sensitivity(self, draws: np.ndarray) -> np.ndarray:
        """The slope of the cumulative Jensen-Shannon distance in log2 of the power, for (quantities, draws)."""
        result, varying = np.zeros(len(draws)), np.ptp(draws, axis=1) > 0
        if varying.any() and np.ptp(self.density) > 0:
            chosen = draws[varying][:, None]
            lower, upper = (np.broadcast_to(weights.values, chosen.shape) for weights in self.weights)
            result[varying] = array_stats.power_scale_sense(chosen, lower, upper, *POWERS)
        return result


def sensitivity(sample: Sample, quantities: Mapping[str, np.ndarray], by_prior: bool) -> Table:
    draws = np.array(list(quantities.values()), dtype=float)
    with use_cores():
        priors = sample.spec.log_prior(sample.values)
        scalings = {"prior": _Scaling(sum(priors.values(), np.zeros(sample.size)))}
        scalings["likelihood"] = _Scaling(log_likelihood(sample))
    table = pd.DataFrame({name: part.sensitivity(draws) for name, part in scalings.items()}, index=list(quantities))
    sensitive = (table["prior"] >= THRESHOLD).to_numpy()
    table["diagnosis"] = np.where(sensitive, np.where(table["likelihood"] >= THRESHOLD, CONFLICT, WEAK), FINE)
    table["driver"] = ""
    if sensitive.any():
        table.loc[sensitive, "driver"] = np.array(list(priors))[influence(draws[sensitive], priors).argmax(axis=1)]

    notes = [f"Power-scaling sensitivity; {THRESHOLD} or more is notable. driver: the prior that matters most."]
    reliable = np.full(len(table), sample.diagnostics.ok)
    # Only where the prior matters does the diagnosis turn on the likelihood.
    for (name, scaling), decides in zip(scalings.items(), (True, sensitive), strict=True):
        noise = NOISE * scaling.density.std() / np.sqrt(sample.diagnostics.ess_bulk or sample.size)
        if not scaling.is_stable:
            k = max(weights.pareto_k for weights in scaling.weights)
            notes.append(f"Warning: the {name}'s weights are unreliable (Pareto k {k:.2f}). Check with with_priors().")
            reliable[:] = False
        elif noise > THRESHOLD / 2:
            notes.append(f"Monte Carlo noise alone gives about {noise:.2f} in the {name} column; more draws lower it.")
            reliable &= ~(decides & table[name].between(THRESHOLD, 2 * noise).to_numpy())
    table["reliable"] = reliable
    for name in priors if by_prior else ():
        table[f"prior({name})"] = _Scaling(priors[name]).sensitivity(draws)
    return Table(table).noted(*notes, threshold=THRESHOLD)


def influence(draws: np.ndarray, priors: Mapping[str, np.ndarray]) -> np.ndarray:
    """How far each prior bears on each quantity: (quantities, priors).

    The derivative of E f in a prior's power is Cov(f, log prior). With z the standardised quantity, f = z gives the
    shift of the mean, and f = -z^2 the prior's share of the precision. Clipping z keeps a few draws from deciding.
    """
    logs = np.array(list(priors.values()))
    logs -= logs.mean(axis=1, keepdims=True)
    z = draws - draws.mean(axis=1, keepdims=True)
    z = np.clip(z / np.maximum(z.std(axis=1, keepdims=True), 1e-300), -3.5, 3.5)
    return np.maximum(np.abs(z @ logs.T), -np.square(z) @ logs.T) / draws.shape[1]


def default_prior_warnings(sample: Sample, parameters: Mapping[str, np.ndarray]) -> list[str]:
    """A line that names the parameters which a default prior drives, if there are any."""
    defaults = sample.spec.book.defaults
    priors = sample.spec.log_prior(sample.values) if defaults else {}
    priors = {name: density for name, density in priors.items() if name in defaults}
    # A shrinkage prior's own scales are meant to lean on their priors, and are nobody's result.
    inner = (parameter for latent, _ in sample.spec.coefficients.latents for parameter in latent.parameters)
    unwatched = {name for parameter in inner for name in parameter.report(sample.values[parameter.key])}
    parameters = {name: draws for name, draws in parameters.items() if name not in unwatched}
    if not priors:
        return []
    effect = influence(np.array(list(parameters.values())), priors)
    # Three standard errors of the covariance, so that a short run raises no false alarm.
    driven = effect > DRIVING + 3 / np.sqrt(sample.diagnostics.ess_bulk or sample.size)
    if not driven.any():
        return []
    results = listed(list(compress(parameters, driven.any(axis=1))), 6)
    causes = listed(list(compress(priors, driven.any(axis=0))), 6)
    return [
        f"Warning: the default prior of {causes} drives the result for {results}. "
        "Choose that prior yourself, and see sensitivity()."
    ]
