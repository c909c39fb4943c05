"""Gaussian models by ML and REML, from the marginal density that the samplers use, with flat coefficients.

With V the covariance of y and r its residual at the generalised least-squares coefficients,

    -2 log L = log det(2 pi V) + r' V^-1 r,   and REML adds   log det(X' V^-1 X / 2 pi).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable
from scipy.linalg import block_diag
from scipy.linalg.lapack import dpotri

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.residuals import residual_pieces
from bayeslm.classical.coordinates.search import search
from bayeslm.classical.coordinates.variances import latent_pieces
from bayeslm.classical.derivatives import by_rows
from bayeslm.classical.likelihoods.least_squares import least_squares
from bayeslm.classical.newton import Maximum, Objective, differences, maximise
from bayeslm.classical.optimum import Optimum, Uncertainty, likelihood_label, sandwich, wald_label
from bayeslm.classical.problem import NoEstimateError, Problem, check_dense_size
from bayeslm.classical.units import Units
from bayeslm.factory.conditional import Conditional, Products
from bayeslm.factory.folding import FoldedConditional, folded_tiers
from bayeslm.factory.tiers import Tiers
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import Program
from bayeslm.numerics.rules import BatchedOp
from bayeslm.priors.parameters import Values
from bayeslm.results.blocks import spans

MOST_EM_STEPS = 500


class _FromCholesky(BatchedOp):
    """The inverse of a matrix, from its lower Cholesky factor."""

    def make_node(self, factor: TensorVariable) -> Apply:
        return Apply(self, [factor], [factor.type()])

    def batched(self, *arrays: np.ndarray) -> np.ndarray:
        inverses = np.empty(arrays[0].shape)
        for factor, inverse in zip(arrays[0], inverses, strict=True):
            half = dpotri(factor.T)[0]
            np.add(half, half.T, out=inverse)
            np.fill_diagonal(inverse, half.diagonal())
        return inverses


class MarginalMaximum(Optimum):
    """Mixed models, smooths and residual covariances. Only x is searched for: the weights are eliminated."""

    def __init__(self, problem: Problem, reml: bool, algorithm: str) -> None:
        self.problem, self.restricted = problem, reml
        self.method = likelihood_label(reml) + (", by EM" if algorithm == "em" else "")
        self._center = least_squares(problem)
        base = problem.offset + problem.design @ self._center
        working = problem.likelihood.working(base)
        own, dispersion = residual_pieces(problem, base)
        latent = latent_pieces(problem, working.score / dispersion, working.information / dispersion)
        self.chart = Chart([*own, *latent])
        self._conditional = conditional = self._eliminate(base)

        # The first columns of L^-1, whose cross-products are the coefficients' covariance (X' V^-1 X)^-1.
        self._columns = pt.as_tensor(np.zeros((conditional.dense_size, 0)))
        if problem.size:
            leading = np.eye(conditional.dense_size, problem.size)
            self._columns = pt.linalg.solve_triangular(conditional.cholesky, leading, lower=True, b_ndim=2)
        self._covariance = self._columns.T @ self._columns
        objective = self._objective()

        maximum = self._by_em(objective) if algorithm == "em" else search(objective, self.chart)
        settled = self.chart.settle(objective, maximum)
        self.x, self.boundary, self._x_covariance = settled.x, settled.boundary, settled.covariance
        self.loglik, self.path = objective.value(self.x), maximum.path
        if not np.isfinite(self.loglik):
            raise NoEstimateError.because("the model fits the response exactly")
        modes = self._drawn(self.x[None], np.zeros((1, conditional.size)))
        self.weights = self._center + modes.pop("coef")[0]
        self.latents = {key: each[0] for key, each in modes.items()}

    def _eliminate(self, base: np.ndarray) -> Conditional:
        problem, likelihood, symbols = self.problem, self.problem.likelihood, self.chart.symbols
        if isinstance(likelihood, SubjectLikelihood):
            tiers = folded_tiers(likelihood, problem.latents, problem.size, np.inf)
        else:
            tiers = Tiers.split(problem.latents, problem.size, np.inf, nest=True)
        check_dense_size(problem.size + sum(latent.size for latent in tiers.dense))
        columns, one = [problem.design, *(latent.basis for latent in tiers.dense)], pt.as_tensor(np.ones(1))
        flat = np.zeros(problem.size), np.zeros((problem.size, problem.size))
        if isinstance(likelihood, SubjectLikelihood):
            residual = [likelihood.residuals(base)[:, None]]
            return FoldedConditional(likelihood, tiers, symbols, columns, residual, one, *flat)
        _, score, information = likelihood.working(base)
        residual, precision = [(score / information)[:, None]], likelihood.precision(symbols)
        products = Products.of_independent_rows(
            columns, tiers.blocked, residual, one, information, precision, tiers.outer
        )
        return Conditional(tiers, symbols, products, *flat)

    def _objective(self) -> Objective:
        problem, conditional, x = self.problem, self._conditional, self.chart.x
        twice = problem.likelihood.log_determinant(self.chart.symbols)  # -2 log L
        twice += conditional.squares + conditional.log_determinant
        if self.restricted:
            twice -= problem.size * np.log(2 * np.pi) + 2 * problem.log_volume
        elif problem.size:
            root = pt.linalg.cholesky(self._covariance)
            twice += 2 * pt.log(pt.diagonal(root)).sum()
        known, held = {}, []
        if conditional.dense_size:
            # The slope in the dense tier's precision M is M^-1 + m m' at its mean m, less the coefficients' share
            # under ML. That is a tenth of the work of differentiating the Cholesky factorisation.
            mean = pt.linalg.solve_triangular(conditional.cholesky.T, conditional.whitened, lower=False, b_ndim=1)
            slope = _FromCholesky()(conditional.cholesky) + mean[:, None] * mean
            if problem.size and not self.restricted:
                share = pt.linalg.solve_triangular(root, self._columns.T, lower=True, b_ndim=2)
                share = pt.linalg.solve_triangular(conditional.cholesky.T, share.T, lower=False, b_ndim=2)
                slope -= share @ share.T
            known, held = {conditional.dense_precision: slope}, [conditional.cholesky]
        gradient = pytensor.grad(twice, x, consider_constant=held, known_grads=known, disconnected_inputs="ignore")
        program = Program([x], [-twice / 2, -gradient / 2])
        return Objective(lambda points: np.column_stack(self._run(program, points)), with_slopes=True)

    def _run(self, program: Program, points: np.ndarray) -> list[np.ndarray]:
        """A few points at a time, so that large matrices reuse the same memory."""
        runs = spans(len(points), max(self._conditional.dense_size, 1) ** 2, 2**18)
        parts = [program(points[run]) for run in runs]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _by_em(self, objective: Objective) -> Maximum:
        """Each step takes the generalised least-squares coefficients, then the expected cross-products."""
        x, path = self.chart.start, [objective.value(self.chart.start)]
        for _ in range(MOST_EM_STEPS * bool(len(x))):
            slope = objective.slope(x)
            try:
                moved = np.concatenate([piece.expectation_step(x[span], slope[span]) for piece, span in self.chart])
            except np.linalg.LinAlgError:  # a covariance has become singular
                break
            if not objective.value(moved) > path[-1]:
                break
            x = moved
            path.append(objective.value(x))
        maximum = maximise(objective, x)
        if len(maximum.path) > 1:
            self.notes = [f"EM was still rising after {len(path) - 1:,} steps, so Newton's method finished the climb."]
        return replace(maximum, path=[*path, *maximum.path[1:]])

    @cached_property
    def _drawing(self) -> tuple[list[str], Program]:
        noise = pt.tensor(dtype="float64", shape=(self._conditional.size,))
        draw = self._conditional.draw(noise)
        return ["coef", *draw.latents], Program([self.chart.x, noise], [draw.coefficients, *draw.latents.values()])

    def _drawn(self, x: np.ndarray, noise: np.ndarray) -> dict[str, np.ndarray]:
        keys, program = self._drawing
        return dict(zip(keys, program.run(x, noise), strict=True))

    @cached_property
    def _given_variances(self) -> tuple[np.ndarray, np.ndarray]:
        """(X' V^-1 X)^-1, and its derivative in each coordinate."""
        program = Program([self.chart.x], [self._covariance])
        (covariances,) = self._run(program, self.x + 1e-6 * np.eye(len(self.x) + 1, len(self.x), -1))
        return covariances[0], (covariances[1:] - covariances[0]) / 1e-6

    def _satterthwaite(self, slopes: np.ndarray) -> np.ndarray:
        """2 v^2 / var(v), where v is a contrast's estimated variance. Functions of the variances get a normal."""
        contrasts, others = np.split(slopes, [self.problem.size], axis=1)
        covariance, changes = self._given_variances
        variances, rates = ((contrasts @ covariance) * contrasts).sum(-1), ((contrasts @ changes) * contrasts).sum(-1)
        spreads = (rates * (self._x_covariance @ rates)).sum(axis=0)
        usable = (spreads > 0) & (((others @ self._x_covariance) * others).sum(axis=1) < 1e-6 * variances)
        return np.divide(2 * variances**2, spreads, out=np.full(len(slopes), np.inf), where=usable)

    def uncertainty(self, se: str) -> Uncertainty:
        covariance = block_diag(self._given_variances[0], self._x_covariance)
        if not len(self.x):
            return Uncertainty(covariance, "exact, since the variances are known")
        if se == "model":
            return Uncertainty(covariance, "t, with Satterthwaite's degrees of freedom", self._satterthwaite)
        # In the observed information the coefficients and the variances are not quite orthogonal.
        noise, change = np.zeros((1, self._conditional.size)), np.eye(len(covariance))
        slopes = differences(lambda x: self._drawn(x, noise)["coef"], self.x, 1e-4)
        change[: self.problem.size, self.problem.size :] = slopes.T
        return Uncertainty(change @ covariance @ change.T, wald_label(se))

    def sandwich(self, units: Units) -> Uncertainty:
        robust = sandwich(self._given_variances[0], _scores(self), units)
        label = robust.label + " for the coefficients, and from the model for the variances" * bool(len(self.x))
        return Uncertainty(block_diag(robust.covariance, self._x_covariance), label, robust.degrees)

    def deviations(self) -> Values:
        # A row lies in one level of each factor that is eliminated level by level, so the levels can move together.
        tiers, sizes = self._conditional.tiers, [1] * self._conditional.dense_size
        sizes += [latent.levels for latent in (*tiers.outer, *tiers.blocked) for _ in range(latent.width)]
        drawn = self._drawn(self.x[None], np.repeat(np.eye(len(sizes) + 1, len(sizes), -1), sizes, axis=1))
        return {key: each[1:] - each[0] for key, each in drawn.items()}


def _scores(optimum: Optimum) -> np.ndarray:
    """The rows' parts of X' V^-1 r, which is X' R^-1 times the residual at the latent weights' modes."""
    problem, chart, eta = optimum.problem, optimum.chart, optimum.eta
    shift = pt.tensor(dtype="float64", shape=eta.shape)
    predictor = Predictor(eta, [sp.eye_array(len(eta), format="csr")], [shift])
    density = problem.likelihood.log_density(predictor, chart.symbols)
    (score,) = Program([chart.x, shift], [pytensor.grad(density, shift)])(optimum.x[None], np.zeros((1, len(eta))))
    return by_rows(problem.design, score[0], len(problem.spec.frame))
