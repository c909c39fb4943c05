"""Choose the solver for a model and its options."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bayeslm.classical import criteria
from bayeslm.classical.breakdown import HighBreakdown
from bayeslm.classical.laplace import Laplace
from bayeslm.classical.linear import LeastSquares
from bayeslm.classical.marginal import Marginal
from bayeslm.classical.optimum import Optimum
from bayeslm.classical.options import Options
from bayeslm.classical.penalised import shrunk
from bayeslm.classical.problem import NoEstimateError, Problem, without_priors
from bayeslm.classical.regression import Regression
from bayeslm.classical.residuals import is_unstructured
from bayeslm.classical.surfaces import surface_of
from bayeslm.classical.tuning import lambdas, tuned_minimum
from bayeslm.errors import BayesLMError
from bayeslm.factory.identifiability import escape_direction
from bayeslm.factory.spec import Spec, specify
from bayeslm.families.base import Working
from bayeslm.families.losses import Loss
from bayeslm.families.quantile import Pinball
from bayeslm.families.robust import Huber, Tukey
from bayeslm.families.svm import Hinge
from bayeslm.inference.routes import REFINEMENTS
from bayeslm.numerics.program import on_draws
from bayeslm.terms.smooths.checks import Approximation

CHECKING_DRAWS = 200


def solve(spec: Spec, options: Options) -> Optimum:
    """The optimum. A process on a basis is fitted again on a finer one where its own checks ask for that."""
    spec = without_priors(spec)
    for remaining in reversed(range(REFINEMENTS + 1)):
        problem = Problem.of(spec)
        _check(problem, options)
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


def _is_penalised(options: Options) -> bool:
    return options.penalty is not None or options.smoothing not in (None, "reml")


def _check(problem: Problem, options: Options) -> None:
    """Refuse an option that this model would ignore."""
    likelihood, family = problem.likelihood, problem.likelihood.family
    is_loss, penalised = isinstance(family, Loss), _is_penalised(options)
    by_reml = options.reml or "reml" in (options.strength, options.smoothing)
    refusals = [
        (
            by_reml and is_loss,
            f"The {family.name} family is a loss, with no likelihood for REML. Use 'cv' for a lambda.",
        ),
        (
            options.reml and not (likelihood.is_gaussian or problem.smooths or penalised),
            f"REML is for a Gaussian response or for smooths, not for this {family.name} model. Use reml=False.",
        ),
        (
            options.reml and penalised and not problem.latents and options.strength != "reml",
            "A penalised fit has no restricted likelihood. To choose a ridge by REML, write strength='reml'.",
        ),
        (
            options.quadrature > 1 and (not problem.groups or is_loss or penalised),
            "quadrature is for the likelihood of a model with a group term. Leave it at 1.",
        ),
        (
            options.algorithm == "em" and (not likelihood.is_gaussian or penalised),
            "EM is for Gaussian mixed models and unstructured covariances. Leave `algorithm` at 'newton'.",
        ),
        (options.smoothing is not None and not problem.smooths, "smoothing needs an s() or a gp() in the formula."),
        (
            penalised and likelihood.unit == "subject",
            "A penalty, or a lambda that is given or cross-validated, needs independent rows. Under a residual "
            "covariance use reml=True for smooths, or model.fit() with a shrinkage prior.",
        ),
        (
            options.strength == "reml" and likelihood.is_gaussian and len(likelihood.predictors) > 1,
            "REML cannot choose one strength for responses with different variances. Use strength='cv'.",
        ),
        (
            options.cost is not None and not isinstance(family, Hinge),
            "cost is for the hinge and huberized_hinge families.",
        ),
        (
            options.robust is not None
            and not isinstance(family, {"mad": Huber | Tukey, "joint": Huber, "mm": Tukey}[options.robust or "mad"]),
            "robust='joint' is for the huber family, 'mm' for tukey, and 'mad' for either.",
        ),
        (
            options.robust in ("joint", "mm") and (penalised or bool(problem.latents)),
            f"robust={options.robust!r} takes no penalty, smooth or group term. Use robust='mad'.",
        ),
    ]
    for applies, message in refusals:
        if applies:
            raise BayesLMError(message)


def _optimum(problem: Problem, options: Options) -> Optimum:
    if isinstance(problem.likelihood.family, Loss) or _is_penalised(options):
        return _minimum(problem, options)
    optimum = _maximum(problem.whitened(), replace(options, reml=options.reml or options.smoothing == "reml"))
    optimum.lambdas = lambdas(problem, optimum.values(optimum.point[None])) if problem.smooths else {}
    return optimum


def _maximum(problem: Problem, options: Options) -> Optimum:
    if not problem.likelihood.is_gaussian:
        surface = surface_of(problem.likelihood, problem.spec.frame.weights)
        return (
            Laplace(problem, surface, options.reml, options.quadrature)
            if problem.latents
            else Regression(problem, surface)
        )
    if _has_closed_form(problem) and options.algorithm == "newton":
        return LeastSquares(problem, options.reml)
    return Marginal(problem, options.reml, options.algorithm)


def _has_closed_form(problem: Problem) -> bool:
    likelihood: Any = problem.likelihood
    if problem.latents or likelihood.unit != "row" or not likelihood.parameters:
        return False
    if len(likelihood.predictors) == 1:
        return likelihood.parameters[0].size == 1
    complete = problem.size == len(problem.shift) and not np.isnan(likelihood.observed).any()
    return complete and is_unstructured(likelihood.parameters[0])


def _criterion(problem: Problem, robust: str | None) -> tuple[type[criteria.Criterion], str]:
    family = problem.likelihood.family
    if isinstance(family, Pinball):
        return criteria.Pinball, "the pinball loss"
    if isinstance(family, Hinge):
        return criteria.Margin, f"the {family.name.replace('_', ' ')} loss"
    if robust == "mm":
        return HighBreakdown, "Tukey's biweight at the scale of an S estimate (MM)"
    if robust == "joint":
        return criteria.JointScale, "Huber's loss, jointly with its scale"
    if isinstance(family, Loss):
        return criteria.Resistant, f"{family.equation} at the residuals' MAD"
    if problem.likelihood.is_gaussian:
        return criteria.Squares, "the squared error"
    return criteria.NegativeLogLikelihood, "minus the log likelihood"


def _minimum(problem: Problem, options: Options) -> Optimum:
    likelihood, rows, cost = problem.likelihood, problem.spec.nobs, np.inf
    if isinstance(likelihood.family, Hinge) and options.penalty is None:
        options, cost = _with_cost(problem, options)
    kind, name = _criterion(problem, options.robust)
    by_reml = None if isinstance(likelihood.family, Loss) else lambda pilot: _maximum(pilot, Options(reml=True))
    minimum = tuned_minimum(problem, kind(likelihood, problem.spec.frame.weights), options, by_reml)
    minimum.method = f"minimum of {name}"
    if cost < np.inf:
        minimum.objective *= cost
        minimum.notes = [f"A support vector machine with cost {cost:g}, on the columns' own scales.", *minimum.notes]
    elif options.penalty is not None:
        minimum.objective /= rows
        penalty, strength = options.penalty.replace("_", " ").capitalize(), minimum.lambdas[options.penalty]
        note = f"{penalty} of strength {strength:.4g}, on the columns' own scales; it shrinks the estimates."
        minimum.notes = [note, *minimum.notes]
    elif options.robust == "joint":
        scale = minimum.values(minimum.point[None])["sigma"][0]
        minimum.objective = minimum.objective / scale**2 + rows * np.log(scale)
    return minimum


def _with_cost(problem: Problem, options: Options) -> tuple[Options, float]:
    """A support vector machine's cost as penalties. One that the user gives also sets the smooths' lambdas."""
    cost = options.cost or (1.0 if shrunk(problem).any() else np.inf)
    if cost == np.inf:
        direction = escape_direction(problem.design, np.asarray(problem.likelihood.escapes()))
        if direction is not None:
            names = problem.moved_by(direction / np.abs(problem.design).max(axis=0))
            cause = f"{names} can separate some rows, so the minimum is not unique"
            raise NoEstimateError.because(cause, "Give a finite cost")
        return options, cost
    if options.cost and problem.smooths and options.smoothing is None:
        options = replace(options, smoothing=1 / cost)
    if shrunk(problem).any():
        options = replace(options, cost=None, penalty="ridge", strength=1 / (problem.spec.nobs * cost))
    return options, cost
