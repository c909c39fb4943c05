"""Choose the strength of a penalty and the smooths' lambdas: as given, by REML, or by cross-validation."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from pytensor.tensor import TensorVariable

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.coordinates.pieces import Known, Natural, Piece
from bayeslm.classical.coordinates.variances import is_amplitude, latent_pieces
from bayeslm.classical.losses.criterion import Criterion, Task
from bayeslm.classical.losses.cross_validation import HeldOut, least_error
from bayeslm.classical.losses.minimum import Minimum, first_guess, make_task
from bayeslm.classical.optimum import Optimum
from bayeslm.classical.options import Options
from bayeslm.classical.problem import Problem
from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Scalars, Symbols, Values
from bayeslm.priors.prior import Prior
from bayeslm.terms.base import Latent


class Ridge(Latent):
    """The penalised coefficients as random effects, whose variance REML can estimate."""

    key, width = "ridge:weights", 1

    def __init__(self, columns: np.ndarray) -> None:
        self.basis, self.levels = columns, columns.shape[1]
        self.parameters = [Scalars("sd(ridge)", ["sd(ridge)"], [Prior("HalfFlat")], 1.0)]

    def factor(self, symbols: Symbols) -> TensorVariable:
        return symbols["sd(ridge)"][None, None, :]


def amplitudes(problem: Problem) -> dict[str, tuple[Scalars, int, Latent]]:
    """Each standard deviation that stands for a lambda, by the smooth's name: its parameter, place and term."""
    found = {}
    for latent in problem.smooths:
        for parameter in filter(is_amplitude, latent.parameters):
            name = parameter.key[parameter.key.index("(") + 1 : parameter.key.rindex(")")]
            for place, each in enumerate(parameter.names):
                found[name + each.removeprefix(parameter.key)] = parameter, place, latent
    return found


def dispersion(problem: Problem, values: Values, latent: Latent) -> float:
    """sigma^2, where the deviance is a sum of squares; otherwise 1."""
    if not problem.likelihood.is_gaussian or problem.likelihood.unit != "row":
        return 1.0
    index = latent.site.index if hasattr(latent, "site") else 0
    return values["Sigma"][0, index, index] if "Sigma" in values else values.get("sigma", [1.0])[0] ** 2


def lambdas(problem: Problem, values: Values, relative: bool = False) -> dict[str, float]:
    """The lambda of `deviance + lambda * penalty` that goes with each smooth's standard deviation."""
    found = {}
    for name, (parameter, place, latent) in amplitudes(problem).items():
        sd, scale = values[parameter.key][0, place], 1.0 if relative else dispersion(problem, values, latent)
        found[name] = float(scale / (getattr(latent, "roughness", 1.0) * sd**2)) if sd > 1e-90 else np.inf
    return found


def tuned_minimum(
    problem: Problem, criterion: Criterion, options: Options, by_reml: Callable[[Problem], Optimum] | None
) -> Minimum:
    """`by_reml` is None for a loss, which has no marginal likelihood; what is not given is then cross-validated."""
    penalty, strength = options.penalty, options.strength or ("cv" if options.penalty else 0.0)
    if penalty is None:
        problem = problem.whitened()
    elif not problem.shrunk.any():
        raise BayesLMError("The model has no coefficient but the intercept, so there is nothing to penalise.")
    else:
        problem.keeping(~problem.shrunk).whitened()  # raises if what the penalty leaves free is collinear
    settings = _given(problem, options.smoothing)
    if by_reml is not None:
        settings, strength = _piloted(problem, options, by_reml, settings, strength)

    start = first_guess(problem, penalty)
    eta = problem.offset + problem.design @ start[: problem.size]
    rough = criterion.expand(eta, criterion.refit(eta, None))
    pieces = latent_pieces(problem, rough.score, rough.diagonal)
    pieces = [piece for piece in pieces if not Chart([piece]).symbols.keys() <= settings.keys()]
    chart = Chart([Known(settings), *pieces])
    program = Program([chart.x], [latent.factor(chart.symbols) for latent in problem.latents])

    def task_at(point: np.ndarray) -> Task:
        """The point holds the chart's coordinates, then the log strength."""
        return make_task(problem, [each[0] for each in program(point[None, :-1])], penalty, np.exp(point[-1]))

    grids = [grid for piece in pieces for grid in _grids(piece)]
    grids.append(_strengths(problem, criterion, penalty) if strength == "cv" else np.log([strength or 1.0]))
    point, searched = np.append(chart.start, grids[-1][len(grids[-1]) // 2]), bool(chart.size) or strength == "cv"
    if searched:
        point = least_error(HeldOut(problem, criterion, options, task_at, start), point, grids)
    values = chart.values(point[None, :-1])
    minimum = Minimum(problem, criterion, task_at(point), start, values)
    chosen = float(np.exp(point[-1]) if strength == "cv" else strength)
    minimum.lambdas = ({penalty: chosen} if penalty else {}) | lambdas(problem, values, relative=True)
    minimum.notes = [f"Tuned by {options.folds}-fold cross-validation, with seed {options.seed}."] * searched
    return minimum


def _piloted(
    problem: Problem, options: Options, by_reml: Callable[[Problem], Optimum], settings: Values, strength: float | str
) -> tuple[Values, float | str]:
    """The settings and the strength, completed by a REML fit, in which a lasso's coefficients are left free."""
    left = {each.key for latent in problem.latents for each in latent.parameters if each.size} - settings.keys()
    if options.smoothing == "cv":
        left -= {parameter.key for parameter, _, _ in amplitudes(problem).values()}
    if not left and strength != "reml":
        return settings, strength
    pilot, chosen = problem, problem.shrunk
    if options.penalty == "ridge":
        pilot = replace(problem.keeping(~chosen), latents=[*problem.latents, Ridge(problem.design[:, chosen])])
    optimum = by_reml(pilot.whitened())
    values, relative = optimum.estimates, {}
    for latent in problem.latents:
        for parameter in (each for each in latent.parameters if each.key in left or not each.size):
            scale = dispersion(problem, values, latent) ** 0.5 if is_amplitude(parameter) else 1.0
            relative[parameter.key] = values[parameter.key] / scale
    if strength == "reml":
        strength = min(lambdas(pilot, values)["ridge"] / problem.spec.nobs, 1e100)
    return relative | dict(settings), strength


def _given(problem: Problem, smoothing: float | str | Mapping[str, float] | None) -> Values:
    """The relative standard deviations that go with the user's lambdas."""
    if smoothing is None or isinstance(smoothing, str):
        return {}
    known, settings = amplitudes(problem), dict[str, np.ndarray]()
    chosen = smoothing if isinstance(smoothing, Mapping) else dict.fromkeys(known, smoothing)
    for name in chosen.keys() - known.keys() - {name.partition("[")[0] for name in known}:
        raise BayesLMError(f"smoothing names {name!r}, which is not a smooth of the model. {suggest(name, known)}")
    for name, (parameter, place, latent) in known.items():
        value = chosen.get(name, chosen.get(name.partition("[")[0], np.nan))
        sds = settings.setdefault(parameter.key, np.empty((1, len(parameter.names))))
        sds[0, place] = (value * getattr(latent, "roughness", 1.0)) ** -0.5
    for key in (key for key, sds in settings.items() if 0 < np.isnan(sds).sum() < sds.size):
        raise BayesLMError(f"smoothing gives only some of the lambdas of {key}. Give all of them, or none.")
    return {key: sds for key, sds in settings.items() if not np.isnan(sds).any()}


def _grids(piece: Piece) -> list[np.ndarray]:
    if isinstance(piece, Natural):
        return [np.linspace(-2, 2, 5)] * len(piece.start)
    return [np.linspace(0.25, 8.25, 6) if start else np.linspace(-2, 2, 3) for start in piece.start]


def _strengths(problem: Problem, criterion: Criterion, penalty: str | None) -> np.ndarray:
    """Log strengths, falling from one that leaves the coefficients at or near 0."""
    chosen, rows = problem.shrunk, problem.spec.nobs
    null = replace(problem.keeping(~chosen), latents=[]).whitened()
    task = make_task(null, [], None, 0.0)
    v, own = criterion.minimise(task, null.start()) if null.size else (np.zeros(0), criterion.refit(task.offset, None))
    expansion, columns = criterion.expand(task.eta(v), own), problem.design[:, chosen]
    variances = problem.counts @ columns**2 / rows
    variances = variances[variances > 0]
    if penalty == "ridge":
        typical = expansion.diagonal.sum() / problem.counts.sum()
        top, bottom = 300 * typical * variances.max(), 1e-4 * typical * variances.min()
    else:
        unit = make_task(replace(problem, latents=[]), [], penalty, 1.0).penalty
        top = 1.05 * (unit.norms(problem.design.T @ expansion.score) / unit.thresholds).max()
        bottom = top * (1e-2 if 2 * chosen.sum() > rows else 1e-3 * np.sqrt(variances.min() / variances.max()))
    return np.linspace(np.log(top), np.log(bottom), 20)
