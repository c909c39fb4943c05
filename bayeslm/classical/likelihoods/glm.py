"""Models with no latent terms and no closed form: GLMs, the multinomial and Cox's, by Newton's method."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.derivatives import Expansion, RowSurface, Surface
from bayeslm.classical.newton import Objective, differences, maximise
from bayeslm.classical.optimum import Optimum, Uncertainty, sandwich, wald_label
from bayeslm.classical.problem import NoEstimateError, Problem
from bayeslm.classical.units import Units
from bayeslm.families.log_link import Gamma
from bayeslm.numerics.matrices import dense
from bayeslm.priors.parameters import Values

MOST_STEPS = 200
# With more rows than this, the search starts from the fit to one row in `THINNING`.
MANY_ROWS = 200_000
THINNING = 31


def _coefficients(
    problem: Problem, surface: Surface, values: Values, weights: np.ndarray
) -> tuple[np.ndarray, list[float]]:
    """The coefficients that maximise the likelihood at these `values`, and its rise from the start at each step."""
    design, path, idle = problem.design, [0.0], 0
    eta = problem.offset + design @ weights
    expansion, step = surface.expand(eta, values), np.zeros(problem.size)
    if not surface.by_row:
        sizes, axes = np.linalg.eigh(dense(expansion.gram(design, design)))
        if sizes[0] < 1e-11 * expansion.diagonal.sum():
            cause = f"{problem.moved_by(axes[:, 0])} does not vary within any risk set"
            raise NoEstimateError.because(cause, "Remove the term")
    for _ in range(MOST_STEPS):
        slope = design.T @ expansion.score
        found = _step(expansion, design, slope)
        if found is None:  # the observed curvature is not positive definite
            found = _step(surface.expand(eta, values, expected=True), design, slope)
        if found is None:
            break
        step, change = found, design @ found
        decrement = slope @ step
        reach = max(change.max(), -change.min()) / problem.likelihood.scales[0].spread
        if decrement < 1e-9 and reach < 1e-3:
            return weights + step, path
        # Along a direction of separation the gains vanish while the steps do not.
        idle = idle + 1 if decrement < 1e-9 else 0
        if idle > 4:
            break
        rounding = 1e-13 * abs(expansion.value) + 1e-13
        for length in min(1.0, 10 / reach) * 0.5 ** np.arange(40):
            trial = surface.expand(moved := eta + length * change, values)
            if trial.value >= expansion.value - rounding:
                break
        path.append(path[-1] + max(trial.value - expansion.value, 0))
        weights, eta, expansion = weights + length * step, moved, trial
    if problem.likelihood.is_linear:
        raise NoEstimateError.because("the likelihood rises without limit towards an exact fit")
    kind = "separation" if surface.by_row else "a monotone likelihood"
    raise NoEstimateError.because(
        f"the likelihood keeps rising as the effect of {problem.moved_by(step)} goes to infinity ({kind})",
        "Add penalty='ridge'",
    )


def _step(expansion: Expansion, design: np.ndarray, slope: np.ndarray) -> np.ndarray | None:
    try:
        step = cho_solve(cho_factor(expansion.gram(design, design), check_finite=False), slope, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return step if np.isfinite(step).all() else None


class Regression(Optimum):
    """Alternates between the coefficients and the family's own parameters, which are nearly orthogonal to them.

    With `start_only` those parameters need not have a maximum.
    """

    def __init__(self, problem: Problem, surface: Surface, start_only: bool = False) -> None:
        self.problem, self.surface = problem, surface
        self.method = "maximum likelihood" if surface.by_row else "maximum partial likelihood"
        self.chart = Chart.natural(problem.likelihood.parameters)
        self.weights, self.x, self._x_covariance = problem.start(), self.chart.start, np.zeros((0, 0))
        if isinstance(surface, RowSurface) and len(problem.design) > MANY_ROWS and problem.size:
            few = replace(problem, design=problem.design[::THINNING].copy(), offset=problem.offset[::THINNING])
            with suppress(NoEstimateError):  # a rare level may be separated in these rows alone
                self.weights = _coefficients(few, surface.thinned(THINNING), self.own, self.weights)[0]
        gains = [np.zeros(1)]
        for turn in range(MOST_STEPS):
            if problem.size:
                self.weights, path = _coefficients(problem, surface, self.own, self.weights)
                gains.append(np.diff(path))
            if not self.chart.size:
                break
            objective = Objective(surface.given(self.eta, self.chart), step=3e-4)
            maximum = maximise(objective, self.x)
            moved, self.x = np.abs(maximum.x - self.x).max(), maximum.x
            gains.append(np.diff(maximum.path))
            if start_only:
                break
            # A parameter may run off at first only because the coefficients are still poor.
            if moved < 1e-7 or (turn > 9 and (len(maximum.path) == 1 or not maximum.converged)):
                self._x_covariance = self.chart.settle(objective, maximum).covariance
                break
        else:
            raise NoEstimateError.because("the search found no maximum of the likelihood")
        self.loglik = surface.log_likelihood(self.eta, self.own)
        rises = np.concatenate(gains).cumsum()
        self.path = list(self.loglik + rises - rises[-1])

    @property
    def own(self) -> Values:
        return self.chart.values(self.x[None])

    def _bread(self, expansion: Expansion) -> np.ndarray:
        return np.linalg.inv(dense(expansion.gram(self.problem.design, self.problem.design)))

    def uncertainty(self, se: str) -> Uncertainty:
        problem, expected = self.problem, se == "model"
        bread = self._bread(self.surface.expand(self.eta, self.own, expected))
        left = problem.spec.nobs - problem.size
        if isinstance(problem.likelihood.family, Gamma) and self.chart.size:
            expansion = self.surface.expand(self.eta, self.own, expected=True)
            bread *= (expansion.score**2 / expansion.diagonal).sum() / left
            label = f"{wald_label(se)} and Pearson's dispersion, with t on {left:,} degrees of freedom"
            return Uncertainty(block_diag(bread, self._x_covariance), label, left)
        return Uncertainty(block_diag(bread, self._x_covariance), wald_label(se))

    def sandwich(self, units: Units) -> Uncertainty:
        eta, own = self.eta, self.own
        scores = self.surface.scores(self.problem.design, eta, own)
        if self.chart.size:
            slopes = differences(lambda x: self.surface.rows(eta, self.chart.values(x)).T, self.x, 1e-4)
            scores = np.hstack([scores, slopes.T])
        return sandwich(block_diag(self._bread(self.surface.expand(eta, own, True)), self._x_covariance), scores, units)
