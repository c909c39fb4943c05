"""The minimum of a loss and its penalties:

    loss(eta) + n * strength * P(b) + sum over smooths of lambda * a'Ka / 2.

A smooth's weights are Lambda v, with a factor that is scaled so that its penalty is v'v / 2.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.pieces import Known
from bayeslm.classical.coordinates.variances import is_amplitude
from bayeslm.classical.losses.criterion import Criterion, Task
from bayeslm.classical.losses.penalty import Penalty
from bayeslm.classical.optimum import Optimum, Uncertainty, sandwich
from bayeslm.classical.problem import Problem, check_dense_size, joined
from bayeslm.classical.units import Units
from bayeslm.errors import BayesLMError
from bayeslm.factory.start import expanded_factor
from bayeslm.numerics.matrices import dense, solve_scaled
from bayeslm.priors.parameters import Values


def make_task(problem: Problem, factors: Sequence[np.ndarray], penalty: str | None, strength: float) -> Task:
    bases = [t.basis @ expanded_factor(factor, t.levels) for t, factor in zip(problem.latents, factors, strict=True)]
    extra, total = sum(basis.shape[1] for basis in bases), problem.spec.nobs * strength
    check_dense_size(problem.size + extra)
    design = joined([problem.design, *bases]) if bases else problem.design
    chosen, codes, sizes = problem.shrunk, np.full(problem.size + extra, -1), np.ones(0)
    if penalty == "lasso":
        codes[: problem.size][chosen], sizes = np.arange(chosen.sum()), np.ones(chosen.sum())
    elif penalty == "group_lasso":  # a term's columns, for all the responses
        coefficients = problem.spec.coefficients
        terms = np.array(coefficients.columns.terms)[problem.positions[chosen] % coefficients.width]
        _, codes[: problem.size][chosen], counts = np.unique(terms, return_inverse=True, return_counts=True)
        sizes = np.sqrt(counts / len(coefficients.sites))
    ridge = np.concatenate([total * chosen * (penalty == "ridge"), np.ones(extra)])
    return Task(design, problem.offset, Penalty(ridge, codes, total * sizes), factors)


def first_guess(problem: Problem, penalty: str | None) -> np.ndarray:
    """Weights that put eta near the centre of its scale. Under a penalty only the unpenalised ones move."""
    extra = np.zeros(sum(latent.size for latent in problem.latents))
    if penalty is None:
        return np.concatenate([problem.start(), extra])
    plain, start = ~problem.shrunk, np.zeros(problem.size)
    start[plain] = np.linalg.lstsq(problem.design[:, plain], problem.centers)[0]
    return np.concatenate([start, extra])


class Minimum(Optimum):
    """`settings` are the latent terms' parameters, with standard deviations relative to the dispersion's root."""

    def __init__(self, problem: Problem, criterion: Criterion, task: Task, start: np.ndarray, settings: Values) -> None:
        self.problem, self.criterion, self.task, self._settings = problem, criterion, task, settings
        self._v, self._own = criterion.minimise(task, start)
        self.weights, self.x = self._v[: problem.size], np.zeros(0)
        self.latents = {key: each[0] for key, each in self._latents(self._v[None]).items()}
        self.objective: float = criterion.loss(task.eta(self._v), self._own) + task.penalty(self._v)
        self._selects = bool(len(task.penalty.thresholds))
        self._kept = np.flatnonzero((task.penalty.codes < 0) | (self._v != 0))  # by a lasso

    def _latents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        first, latents = self.problem.size, {}
        for latent, factor in zip(self.problem.latents, self.task.factors, strict=True):
            weights = expanded_factor(factor, latent.levels) @ rows[:, first : first + latent.size].T
            latents[latent.key], first = weights.T.reshape(-1, latent.width, latent.levels), first + latent.size
        return latents

    @cached_property
    def chart(self) -> Chart:  # type: ignore[override]
        own = self._own
        if self.problem.likelihood.is_gaussian:
            own = self.criterion.reported(self.task.eta(self._v), own, self._left)
        scaled = {term.sd.key for term in self.problem.groups}
        scaled |= {each.key for smooth in self.problem.smooths for each in smooth.parameters if is_amplitude(each)}
        settings = {
            key: draws * self._dispersion**0.5 if key in scaled else draws for key, draws in self._settings.items()
        }
        return Chart([Known({**own, **settings})])

    @cached_property
    def _curvature(self) -> np.ndarray:
        return self.criterion.curvature(self.task, self._v, self._own)

    def _inverse(self, curvature: np.ndarray) -> np.ndarray:
        """Of the curvature plus the quadratic penalties, over the weights that a lasso kept."""
        kept, inverse = np.ix_(self._kept, self._kept), np.zeros(curvature.shape)
        inverse[kept] = solve_scaled((curvature + np.diag(self.task.penalty.ridge))[kept], np.eye(len(self._kept)))
        return inverse

    @cached_property
    def _bread(self) -> np.ndarray:
        return self._inverse(self._curvature)

    @cached_property
    def edf(self) -> float:
        if not self.task.penalty.ridge.any():
            return float(len(self._kept))
        return float((self._bread * self._curvature).sum())

    @property
    def _left(self) -> float:
        return max(self.problem.spec.nobs - self.edf / len(self.problem.likelihood.predictors), 1.0)

    @cached_property
    def _variance(self) -> np.ndarray:
        return self.criterion.variance(self.task, self._v, self._own, self._curvature, self._left)

    @cached_property
    def _dispersion(self) -> float:
        """The score's variance over the curvature: sigma^2 for least squares, and 1 for a likelihood."""
        return float((self._bread * self._variance).sum() / max((self._bread * self._curvature).sum(), 1e-300))

    def _covariance(self, bread: np.ndarray) -> np.ndarray:
        """The last term allows for the penalty's bias, on average over smooth curves (Nychka, 1988)."""
        inflation = bread.diagonal() * (self._curvature.diagonal() + self.task.penalty.ridge)
        if self._selects or not (np.abs(inflation) < 1e11).all() or not self._curvature.any():
            return np.full(bread.shape, np.nan)
        return bread @ (self._variance + self._dispersion * np.diag(self.task.penalty.ridge)) @ bread

    def _observed_bread(self) -> np.ndarray:
        observed = self.criterion.observed_curvature(self.task, self._v, self._own)
        return self._bread if observed is None else self._inverse(observed)

    def uncertainty(self, se: str) -> Uncertainty:
        size = self.problem.size
        covariance = self._covariance(self._bread if se == "model" else self._observed_bread())[:size, :size]
        if np.isnan(covariance).any():
            cause = "after selection" if self._selects else "where ties leave no density at the fit"
            return Uncertainty(covariance, f"none {cause}; se='bootstrap' shows the spread")
        if self.task.penalty.ridge.any():
            return Uncertainty(covariance, "Wald, given the penalty")
        label = f"t on {self._left:,.0f} degrees of freedom, from the loss's curvature"
        return Uncertainty(covariance, label, self._left)

    def sandwich(self, units: Units) -> Uncertainty:
        if self._selects or np.isnan(self._covariance(self._bread)).any():
            raise BayesLMError("A lasso, or a loss with no curvature at the fit, has no sandwich. Use se='bootstrap'.")
        scores = self.criterion.scores(dense(self.task.design), self.task.eta(self._v), self._own)
        return sandwich(self._observed_bread()[:, : self.problem.size], scores, units)

    def deviations(self) -> Values:
        covariance = self._covariance(self._bread)
        root = np.full((1, len(covariance)), np.nan)
        if not np.isnan(covariance).any():
            scale = np.sqrt(covariance.diagonal()) + 1e-150
            sizes, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
            root = (axes * np.sqrt(sizes.clip(0))).T * scale
        return self._latents(root) | {"coef": root[:, : self.problem.size]}
