"""Latent terms under any other likelihood: the Laplace approximation, and adaptive quadrature for one scalar term.

With standardised weights u, eta = X beta + Z Lambda u and H = I + Lambda' Z' W Z Lambda at their mode,

    log L = log p(y | eta) - u'u / 2 - log det(H) / 2.

W is the expected information, as in lme4. The restricted likelihood treats beta as further weights.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.pieces import Natural
from bayeslm.classical.coordinates.search import search
from bayeslm.classical.coordinates.variances import latent_pieces
from bayeslm.classical.derivatives import Surface
from bayeslm.classical.likelihoods.elimination import Precision
from bayeslm.classical.likelihoods.glm import Regression
from bayeslm.classical.likelihoods.modes import Mode, Modes
from bayeslm.classical.newton import DECREMENT, Maximum, Objective, differences, maximise
from bayeslm.classical.optimum import Optimum, Uncertainty, likelihood_label, sandwich, wald_label
from bayeslm.classical.problem import NoEstimateError, Problem
from bayeslm.classical.units import Units
from bayeslm.errors import BayesLMError
from bayeslm.priors.parameters import Values

# The decrement at which the first stage hands over to the second.
ROUGH = 1e-3
# Group effects that spread the log odds this far leave probabilities of 0 and 1, where the approximation fails.
RUNAWAY = 15.0


class Laplace(Optimum):
    """First x alone, with the coefficients at their joint mode; then, for maximum likelihood, both together."""

    def __init__(self, problem: Problem, surface: Surface, reml: bool, nodes: int) -> None:
        self.problem, self.surface, self.restricted, self.nodes = problem, surface, reml, nodes
        if nodes > 1 and (reml or not surface.by_row or [t.width for t in problem.latents] != [1] or problem.smooths):
            raise BayesLMError(
                "Adaptive quadrature is for maximum likelihood with one scalar group term, such as (1 | g), and "
                "independent rows. Use quadrature=1, the Laplace approximation."
            )
        how = f"adaptive quadrature with {nodes} nodes" if nodes > 1 else "the Laplace approximation"
        self.method = f"{likelihood_label(reml)}, by {how}"
        _refuse_uniform_levels(problem)
        plain = Regression(replace(problem, latents=[]), surface, start_only=True)
        own = [Natural(parameter) for parameter in problem.likelihood.parameters]
        for piece, span in zip(own, plain.chart.spans, strict=True):
            piece.start = np.clip(plain.x[span], -30, 2)
        first = surface.expand(plain.eta, plain.own, expected=True)
        self.chart = Chart([*own, *latent_pieces(problem, first.score, first.diagonal)])
        self._joint = Modes(problem, surface, self.chart, coefficients=True)
        self._joint.origin[self._joint.layout.coefficients] = plain.weights

        objective = Objective(lambda points: np.array([self._with_joint_mode(x) for x in points]))
        maximum = search(objective, self.chart, DECREMENT if reml else ROUGH)
        if not reml:
            objective, maximum = self._with_coefficients(maximum)
        self._refuse_runaway(maximum.x[: self.chart.size])
        settled = self.chart.settle(objective, maximum)
        self.x, self.boundary, self._inverse = settled.x[: self.chart.size], settled.boundary, settled.covariance
        self._point, self.loglik, self.path = settled.x, objective.value(settled.x), maximum.path
        if reml:
            modes, self._mode = self._joint, self._joint.find(problem.offset, self.x)
            self.weights = self._mode.weights[modes.layout.coefficients]
        else:
            modes, self._mode, self.weights = self._given, self._find(settled.x), self._coefficients(settled.x)
        self.latents = {key: each[0] for key, each in modes.layout.named(self._mode.weights[None]).items()}

    def _refuse_runaway(self, x: np.ndarray) -> None:
        values = self.chart.values(x[None])
        for term in self.problem.groups:
            scale = term.site.scale
            if scale.kind == "odds" and term.sd.size and term.mean_variance(values)[0] > (RUNAWAY * scale.spread) ** 2:
                cause = f"the effects of {term.text} all but separate the response, and their variance runs away"
                raise NoEstimateError.because(cause, "Simplify the term")

    def _with_joint_mode(self, x: np.ndarray) -> float:
        try:
            mode = self._joint.find(self.problem.offset, x)
        except np.linalg.LinAlgError:
            return -np.inf
        value = self._joint.log_likelihood(mode)
        if self.restricted:
            return value + self.problem.size * np.log(2 * np.pi) / 2 + self.problem.log_volume
        return value - np.linalg.slogdet(mode.precision.covariance())[1] / 2

    def _with_coefficients(self, rough: Maximum) -> tuple[Objective, Maximum]:
        """Maximise over x and the coefficients, which are scaled by their conditional covariance."""
        problem, layout = self.problem, self._joint.layout
        try:
            mode = self._joint.find(problem.offset, rough.x)
        except np.linalg.LinAlgError:  # heavy tails on few rows
            raise NoEstimateError.because("the effects have no clear mode", "Simplify the model") from None
        self._center = mode.weights[layout.coefficients]
        self._scale = 10 * np.linalg.cholesky(mode.precision.covariance())
        self._given = Modes(problem, self.surface, self.chart, coefficients=False)
        self._given.standard = mode.standard[layout.prior > 0]
        objective = Objective(lambda points: np.array([self._marginal(point) for point in points]))
        guess = block_diag(np.nan_to_num(rough.curvature), 100 * np.eye(problem.size))
        return objective, maximise(objective, np.concatenate([rough.x, np.zeros(problem.size)]), guess)

    def _coefficients(self, point: np.ndarray) -> np.ndarray:
        return self._center + self._scale @ point[self.chart.size :]

    def _find(self, point: np.ndarray) -> Mode:
        offset = self.problem.offset + self.problem.design @ self._coefficients(point)
        return self._given.find(offset, point[: self.chart.size])

    def _marginal(self, point: np.ndarray) -> float:
        try:
            mode = self._find(point)
        except np.linalg.LinAlgError:
            return -np.inf
        return self._given.log_likelihood(mode) if self.nodes == 1 else self._by_level(mode).sum()

    def _by_level(self, mode: Mode) -> np.ndarray:
        """The log likelihood of each level, in a model with one grouping factor."""
        layout, codes = self._given.layout, self.problem.groups[0].codes
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.nodes)
        standard = mode.standard[:, None] + np.tile(mode.precision.inverse[:, 0, :1], (layout.width, 1)) * nodes
        change = layout.blocked_basis @ layout.scaled(mode.precision.factors, standard - mode.standard[:, None])
        rows = self.surface.rows(mode.eta[:, None] + change, mode.own)
        logs = np.column_stack([np.bincount(codes, column, layout.levels) for column in rows.T])
        logs += nodes**2 / 2 - np.square(standard).reshape(layout.width, layout.levels, -1).sum(axis=0) / 2
        return logsumexp(logs, axis=1, b=weights / weights.sum()) - mode.precision.level_logs / 2

    def _in_weights(self, covariance: np.ndarray) -> np.ndarray:
        """From the search's (x, scaled coefficients) to (w, x)."""
        change = np.roll(block_diag(np.eye(self.chart.size), self._scale), -self.chart.size, axis=0)
        return change @ covariance @ change.T

    def _joint_precision(self) -> Precision:
        expansion = self.surface.expand(self._mode.eta, self._mode.own, expected=True)
        return Precision(self._joint.layout, self._mode.precision.factors, expansion)

    def uncertainty(self, se: str) -> Uncertainty:
        if self.restricted:
            covariance = block_diag(self._joint_precision().covariance(), self._inverse)
            return Uncertainty(covariance, "Wald, given the variance parameters")
        return Uncertainty(self._in_weights(self._inverse), wald_label("observed"))

    def sandwich(self, units: Units) -> Uncertainty:
        if self.restricted or self._given.layout.cut < self._given.layout.size:
            # The estimating equation of the coefficients, with the latent weights at their modes.
            bread = self._joint_precision().covariance()
            robust = sandwich(bread, self.surface.scores(self.problem.design, self._mode.eta, self._mode.own), units)
            spread = self._inverse[: self.chart.size, : self.chart.size]
            return Uncertainty(block_diag(robust.covariance, spread), robust.label, robust.degrees)

        def by_level(points: np.ndarray) -> np.ndarray:
            return np.array([self._by_level(self._find(point)) for point in points])

        slopes = differences(by_level, self._point, 1e-3)
        codes = self.problem.groups[0].codes
        robust = sandwich(self._inverse, (slopes / np.bincount(codes).clip(1)).T[codes], units)
        return Uncertainty(self._in_weights(robust.covariance), robust.label, robust.degrees)

    def deviations(self) -> Values:
        root, layout = self._joint_precision().root(), self._joint.layout
        return layout.named(root) | {"coef": root[:, layout.coefficients]}


def _refuse_uniform_levels(problem: Problem) -> None:
    """Where each level has one outcome, the true likelihood rises for ever with the variance. Laplace's would not."""
    signs = problem.likelihood.escapes()
    if signs is None or len(problem.likelihood.predictors) > 1 or not signs.all():
        return
    for term in problem.groups:
        uniform = np.abs(np.bincount(term.codes, signs)) == np.bincount(term.codes)
        if term.spec.terms.intercept and term.sd.size and uniform.all():
            cause = f"the response never varies within a level of {term.spec.name}, so nothing bounds its variance"
            raise NoEstimateError.because(cause, f"Remove {term.text}")
