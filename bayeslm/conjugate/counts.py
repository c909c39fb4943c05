"""Beta-binomial, Dirichlet-multinomial and Gamma-Poisson: the data add to the prior's counts."""

from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import stats
from scipy.special import gammaln

from bayeslm.conjugate.base import ClosedForm, Statistics, standard_arguments, weight_table
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.intervals import Table
from bayeslm.numerics.program import on_draws

AVERAGE = "posterior_mean = prior_weight * prior_mean + sample_weight * sample_mean."
# Under a tiny shape a draw rounds to the edge of its support, where the link is infinite.
SMALLEST, NEARLY_ONE = np.finfo(float).tiny, 1 - np.finfo(float).epsneg


def _mean_prior(spec: Spec, key: str) -> Any:
    return None if spec.coefficients.mean is None else spec.book.in_force.get(key)


def _with_intercepts(spec: Spec, draws: np.ndarray) -> dict[str, np.ndarray]:
    mean = spec.coefficients.mean
    assert mean is not None
    values = {mean.parameter.key: draws}
    return values | {"coef": on_draws(lambda symbols: [mean.intercepts(symbols[mean.parameter.key])], values)[0]}


def _log_beta(concentration: np.ndarray) -> float:
    return gammaln(concentration).sum() - gammaln(concentration.sum())


def _trials(trials: Any) -> int:
    if not (isinstance(trials, Real) and float(trials) >= 1 and float(trials).is_integer()):
        raise BayesLMError(f"trials must be a whole number, 1 or more, not {trials!r}.")
    return int(float(trials))


class DirichletMultinomial(ClosedForm):
    """p ~ Dirichlet(a) and counts n give p ~ Dirichlet(a + n)."""

    families: ClassVar[tuple[str, ...]] = ("multinomial",)
    spelling = "y ~ 1 with priors={'p': 'Dirichlet([1, 1, 1])'}"
    _kind = "Dirichlet"

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        return _mean_prior(spec, "p") is not None and not spec.offset.any()

    def _counts(self, likelihood: Any) -> np.ndarray:
        return likelihood.counts

    def _read(self, batch: Spec) -> Statistics:
        likelihood: Any = batch.likelihood
        weights = batch.frame.weights
        return Statistics(self._counts(likelihood) @ weights, likelihood.constants @ weights, batch.nobs)

    @cached_property
    def prior(self) -> np.ndarray:
        """The prior's concentrations."""
        return np.ones(len(self._names)) * self.spec.book.in_force["p"]["a"]

    @property
    def posterior(self) -> np.ndarray:
        """The posterior's concentrations."""
        return self.prior + self.statistics.sufficient

    @property
    def _names(self) -> list[str]:
        return [f"p[{label}]" for label in self.spec.likelihood.outcomes]

    def _marginals(self) -> dict[str, Any]:
        a = self.posterior
        return {name: stats.beta(a[k], np.delete(a, k).sum()) for k, name in enumerate(self._names)}

    def _equations(self) -> list[str]:
        prior, posterior = (", ".join(f"{a:.7g}" for a in side) for side in (self.prior, self.posterior))
        return [f"Prior: p ~ {self._kind}({prior})", f"Posterior: p ~ {self._kind}({posterior})"]

    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return _with_intercepts(self.spec, np.maximum(rng.dirichlet(self.posterior, size), SMALLEST))

    @property
    def log_evidence(self) -> float:
        return float(self.statistics.constant + _log_beta(self.posterior) - _log_beta(self.prior))

    @property
    def weights(self) -> Table:
        with np.errstate(invalid="ignore"):  # there may have been no trial
            prior, sample, posterior = (
                (side / side.sum())[: len(self._names)]
                for side in (self.prior, self.statistics.sufficient, self.posterior)
            )
        share = self.prior.sum() / self.posterior.sum()
        return weight_table(self._names, prior, share, sample, posterior).noted(AVERAGE)

    def predictive(self, trials: int = 1) -> Any:
        """The SciPy distribution of the counts in this many new trials."""
        return stats.dirichlet_multinomial(self.posterior, _trials(trials))


class BetaBinomial(DirichletMultinomial):
    """p ~ Beta(a, b) and s successes in n trials give p ~ Beta(a + s, b + n - s)."""

    families = ("bernoulli", "binomial")
    spelling = "y ~ 1 or cbind(successes, failures) ~ 1 with priors={'p': 'Beta(1, 1)'}"
    _kind = "Beta"

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        if not super().fits(spec):
            return False
        prior = _mean_prior(spec, "p")
        return prior.name in ("Beta", "Uniform", "Flat", "HalfFlat") and prior.support == (0, 1)

    def _counts(self, likelihood: Any) -> np.ndarray:
        successes = likelihood.columns[0]
        return np.array([successes, likelihood.family.trials(likelihood.columns) - successes])

    @cached_property
    def prior(self) -> np.ndarray:
        """The prior's a and b."""
        prior = self.spec.book.in_force["p"]
        return np.array(standard_arguments(prior)) if prior.name == "Beta" else np.ones(2)

    @property
    def _names(self) -> list[str]:
        return ["p"]

    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        a, b = self.posterior
        return _with_intercepts(self.spec, np.clip(rng.beta(a, b, size), SMALLEST, NEARLY_ONE))

    def predictive(self, trials: int = 1) -> Any:
        """The SciPy distribution of the number of successes in this many new trials."""
        return stats.betabinom(_trials(trials), *self.posterior)


class GammaPoisson(ClosedForm):
    """rate ~ Gamma(a, b) and s events in an exposure t give rate ~ Gamma(a + s, b + t)."""

    families = ("poisson",)
    spelling = "y ~ 1 or y ~ 1 + offset(log(exposure)) with priors={'rate': 'Gamma(2, 1)'}"

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        prior = _mean_prior(spec, "rate")
        return prior is not None and prior.name in ("Gamma", "Exponential")

    def _read(self, batch: Spec) -> Statistics:
        likelihood: Any = batch.likelihood
        weights, events = batch.frame.weights, likelihood.columns[0]
        constant = weights @ (likelihood.constants + events * batch.offset)
        return Statistics(np.array([events, np.exp(batch.offset)]) @ weights, constant, batch.nobs)

    @cached_property
    def prior(self) -> np.ndarray:
        """The prior's shape and rate."""
        *shape, scale = standard_arguments(self.spec.book.in_force["rate"])
        return np.array([*(shape or [1.0]), 1 / scale])

    @property
    def posterior(self) -> np.ndarray:
        """The posterior's shape and rate."""
        return self.prior + self.statistics.sufficient

    def _marginals(self) -> dict[str, Any]:
        return {"rate": stats.gamma(self.posterior[0], scale=1 / self.posterior[1])}

    def _equations(self) -> list[str]:
        sides = {"Prior": self.prior, "Posterior": self.posterior}
        return [f"{side}: rate ~ Gamma({a:.7g}, {b:.7g})" for side, (a, b) in sides.items()]

    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        a, b = self.posterior
        return _with_intercepts(self.spec, np.maximum(rng.gamma(a, 1 / b, size), SMALLEST))

    @property
    def log_evidence(self) -> float:
        before, after = (gammaln(a) - a * np.log(b) for a, b in (self.prior, self.posterior))
        return float(self.statistics.constant + after - before)

    @property
    def weights(self) -> Table:
        prior, sample, posterior = (a / b for a, b in (self.prior, self.statistics.sufficient, self.posterior))
        return weight_table(["rate"], prior, self.prior[1] / self.posterior[1], sample, posterior).noted(AVERAGE)

    def predictive(self, exposure: float = 1.0) -> Any:
        """The SciPy distribution of the number of events in a new exposure of this size."""
        if not (isinstance(exposure, Real) and 0 < exposure < np.inf):
            raise BayesLMError(f"exposure must be a positive number, not {exposure!r}.")
        a, b = self.posterior
        return stats.nbinom(a, b / (b + exposure))
