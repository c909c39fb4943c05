"""The loss that goes with a family and its options, and how its minimum is described."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeslm.classical.losses.criterion import Criterion
from bayeslm.classical.losses.deviances import NegativeLogLikelihood, Squares
from bayeslm.classical.losses.kinked import Margin, PinballSum
from bayeslm.classical.losses.minimum import Minimum
from bayeslm.classical.losses.robust import HighBreakdown, JointScale, Resistant
from bayeslm.classical.losses.tuning import tuned_minimum
from bayeslm.classical.optimum import Optimum
from bayeslm.classical.options import Options
from bayeslm.classical.problem import NoEstimateError, Problem
from bayeslm.factory.identifiability import escape_direction
from bayeslm.families.losses import Loss
from bayeslm.families.quantile import Pinball
from bayeslm.families.svm import Hinge


def minimise(problem: Problem, options: Options, by_reml: Callable[[Problem], Optimum]) -> Minimum:
    """`by_reml` makes the pilot fit that tunes a penalty, where the family has a likelihood."""
    likelihood, rows, cost = problem.likelihood, problem.spec.nobs, np.inf
    if isinstance(likelihood.family, Hinge) and options.penalty is None:
        options, cost = _with_cost(problem, options)
    kind, name = _criterion(problem, options.robust)
    pilot = None if isinstance(likelihood.family, Loss) else by_reml
    minimum = tuned_minimum(problem, kind(likelihood, problem.spec.frame.weights), options, pilot)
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
        scale = minimum.estimates["sigma"][0]
        minimum.objective = minimum.objective / scale**2 + rows * np.log(scale)
    return minimum


def _criterion(problem: Problem, robust: str | None) -> tuple[type[Criterion], str]:
    family = problem.likelihood.family
    if isinstance(family, Pinball):
        return PinballSum, "the pinball loss"
    if isinstance(family, Hinge):
        return Margin, f"the {family.name.replace('_', ' ')} loss"
    if robust == "mm":
        return HighBreakdown, "Tukey's biweight at the scale of an S estimate (MM)"
    if robust == "joint":
        return JointScale, "Huber's loss, jointly with its scale"
    if isinstance(family, Loss):
        return Resistant, f"{family.equation} at the residuals' MAD"
    if problem.likelihood.is_gaussian:
        return Squares, "the squared error"
    return NegativeLogLikelihood, "minus the log likelihood"


def _with_cost(problem: Problem, options: Options) -> tuple[Options, float]:
    """A support vector machine's cost as penalties. One that the user gives also sets the smooths' lambdas."""
    cost = options.cost or (1.0 if problem.shrunk.any() else np.inf)
    if cost == np.inf:
        direction = escape_direction(problem.design, np.asarray(problem.likelihood.escapes()))
        if direction is not None:
            names = problem.moved_by(direction / np.abs(problem.design).max(axis=0))
            cause = f"{names} can separate some rows, so the minimum is not unique"
            raise NoEstimateError.because(cause, "Give a finite cost")
        return options, cost
    if options.cost and problem.smooths and options.smoothing is None:
        options = replace(options, smoothing=1 / cost)
    if problem.shrunk.any():
        options = replace(options, cost=None, penalty="ridge", strength=1 / (problem.spec.nobs * cost))
    return options, cost
