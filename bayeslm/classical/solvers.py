"""Choose the solver for a model and its options."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bayeslm.classical.coordinates.residuals import is_unstructured
from bayeslm.classical.derivatives import surface_of
from bayeslm.classical.likelihoods.gaussian import MarginalMaximum
from bayeslm.classical.likelihoods.glm import Regression
from bayeslm.classical.likelihoods.laplace import Laplace
from bayeslm.classical.likelihoods.least_squares import LeastSquares
from bayeslm.classical.losses.choice import minimise
from bayeslm.classical.losses.tuning import lambdas
from bayeslm.classical.optimum import Optimum
from bayeslm.classical.options import Options
from bayeslm.classical.problem import Problem, without_priors
from bayeslm.factory.spec import Spec, specify
from bayeslm.families.base import Working
from bayeslm.families.losses import Loss
from bayeslm.inference.routes import REFINEMENTS
from bayeslm.numerics.program import on_draws
from bayeslm.terms.smooths.checks import Approximation

CHECKING_DRAWS = 200


def solve(spec: Spec, options: Options) -> Optimum:
    """The optimum. A process on a basis is fitted again on a finer one where its own checks ask for that."""
    spec = without_priors(spec)
    for remaining in reversed(range(REFINEMENTS + 1)):
        problem = Problem.of(spec)
        options.check_against(problem)
        optimum = _optimum(problem, options)
        approximate = [term for term in spec.terms if isinstance(term, Approximation)]
        if not approximate:
            return optimum
        values, working = _scattered(optimum), cache(lambda optimum=optimum: _working(optimum))
        finer = {key: plan for term in approximate for key, plan in term.refined(values, working).items()}
        if not finer or not remaining:
            break
        frame = replace(spec.frame, memory=spec.frame.memory | finer)
        spec = specify(spec.formula, frame, spec.family, spec.book.given, spec.weights, spec.kernels)
    optimum.notes = [*optimum.notes, *(f"Warning: {p}" for term in approximate for p in term.problems(values, working))]
    return optimum


def _scattered(optimum: Optimum) -> dict[str, np.ndarray]:
    """The estimate as draws, with the latent weights scattered by their errors."""
    values, deviations = optimum.values(np.tile(optimum.point, (CHECKING_DRAWS, 1))), optimum.deviations()
    noise = np.random.default_rng(0).standard_normal((CHECKING_DRAWS, len(deviations["coef"])))
    return values | {
        key: values[key] + np.tensordot(noise, np.nan_to_num(deviations[key]), 1) for key in optimum.latents
    }


def _working(optimum: Optimum) -> Working:
    likelihood: Any = optimum.problem.likelihood
    if isinstance(likelihood.family, Loss):
        likelihood = likelihood.changed(quadratic=likelihood.expansion(optimum.eta))
    found = likelihood.working(optimum.eta)
    precision = on_draws(lambda symbols: [likelihood.precision(symbols)], optimum.chart.values(optimum.x[None]))[0][0]
    return found._replace(score=precision * found.score, information=precision * found.information)


def _optimum(problem: Problem, options: Options) -> Optimum:
    if isinstance(problem.likelihood.family, Loss) or options.is_penalised:
        return minimise(problem, options, lambda pilot: _maximum(pilot, Options(reml=True)))
    optimum = _maximum(problem.whitened(), replace(options, reml=options.reml or options.smoothing == "reml"))
    optimum.lambdas = lambdas(problem, optimum.estimates) if problem.smooths else {}
    return optimum


def _maximum(problem: Problem, options: Options) -> Optimum:
    if not problem.likelihood.is_gaussian:
        surface = surface_of(problem.likelihood, problem.spec.frame.weights)
        if problem.latents:
            return Laplace(problem, surface, options.reml, options.quadrature)
        return Regression(problem, surface)
    if _has_closed_form(problem) and options.algorithm == "newton":
        return LeastSquares(problem, options.reml)
    return MarginalMaximum(problem, options.reml, options.algorithm)


def _has_closed_form(problem: Problem) -> bool:
    likelihood: Any = problem.likelihood
    if problem.latents or likelihood.unit != "row" or not likelihood.parameters:
        return False
    if len(likelihood.predictors) == 1:
        return likelihood.parameters[0].size == 1
    complete = problem.size == len(problem.shift) and not np.isnan(likelihood.observed).any()
    return complete and is_unstructured(likelihood.parameters[0])
