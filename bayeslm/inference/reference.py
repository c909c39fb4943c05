"""The point fit about which a loss is calibrated. It depends on no seed, and on no prior of the user's."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp

from bayeslm.factory.collapsed import build_target
from bayeslm.factory.spec import Spec, specify
from bayeslm.factory.start import expanded_factor
from bayeslm.families.adjustable import Adjustable
from bayeslm.families.robust import LOG_MAD_VARIANCE, Huber, RobustLikelihood
from bayeslm.inference.laplace import approximate
from bayeslm.inference.penalised import Design, PointFit, settle
from bayeslm.numerics.matrices import Matrix, dense
from bayeslm.numerics.program import Program, on_draws
from bayeslm.priors.parameters import Values

# The coefficients' prior moves eta by this many of its spreads in every direction, whatever the columns' coding.
WIDTH = 5.0
VARIANCE_ROUNDS = 3
# The most weights of a term other than group effects that are held as dense columns.
DENSE_SIZE = 1000
TRIMMED_ROWS, TRIMMED_STARTS = 600, 200


def reference_fit(spec: Spec) -> PointFit:
    """Minimise the loss, with the terms' variances at the mode of a Gaussian working model under default priors.

    With fewer than two rows for each coefficient the data alone give no fit, and the user's priors are kept.
    """
    likelihood = spec.likelihood
    assert isinstance(likelihood, Adjustable)
    crowded = spec.nobs < 2 * spec.coefficients.width
    if spec.latents and spec.book.given and not crowded:
        frame = replace(spec.frame, memory=dict(spec.frame.memory))
        spec = specify(spec.formula, frame, spec.family, None, spec.weights, spec.kernels)
    base, columns = _prior_columns(spec) if crowded else _orthogonal_columns(spec)
    bounded = likelihood if isinstance(likelihood, RobustLikelihood) and not likelihood.family.is_convex else None

    design = _design(spec, base, columns, _starting_values(spec))
    fit = settle(bounded.with_family(Huber()) if bounded else likelihood, design)
    for _ in range(VARIANCE_ROUNDS if spec.latents else 0):
        before = fit.curvature.information.sum()
        design = _design(spec, base, columns, _working_mode(spec, fit))
        fit = settle(fit.likelihood, design)
        if abs(np.log(fit.curvature.information.sum() / before)) < 0.1:
            break
    return _bounded_fit(bounded, design, fit) if bounded else fit


def _orthogonal_columns(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """A starting eta, and columns that span the coefficients' and are orthogonal, with the prior's size."""
    shares = spec.frame.weights / spec.frame.weights.sum()
    matrix = spec.coefficients.basis[: len(shares), : spec.coefficients.width] * np.sqrt(shares)[:, None]
    left, sizes, _ = np.linalg.svd(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), full_matrices=False)
    columns, scales = left[:, sizes > 1e-10] / np.sqrt(shares)[:, None], spec.likelihood.scales
    level = columns @ (shares @ columns)  # all ones, if there is an intercept
    missed = np.sqrt(shares @ (1 - level) ** 2)
    spreads = [WIDTH * np.hypot(scale.spread, missed * scale.center) for scale in scales]
    return spec.offset + np.kron([scale.center for scale in scales], level), np.kron(np.diag(spreads), columns)


def _prior_columns(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    coefficients = spec.coefficients
    own = np.concatenate([coefficients.gaussian, coefficients.free])
    mean, precision = (part[own] for part in coefficients.rough_prior())
    columns = coefficients.basis[:, own]
    widest = (WIDTH * np.array([prior["sigma"] for prior in coefficients.defaults])[own]) ** -2
    return spec.offset + columns @ mean, columns / np.sqrt(np.maximum(precision, widest))


def _starting_values(spec: Spec) -> Values:
    owned = {parameter.key: parameter for latent in spec.latents for parameter in latent.parameters}
    starts = [parameter.constrain(pt.as_tensor(np.zeros(parameter.size)))[0] for parameter in owned.values()]
    return dict(zip(owned, Program([], starts)(), strict=True))


def _working_mode(spec: Spec, fit: PointFit) -> Values:
    expansion = fit.likelihood.expansion(fit.reference.eta)
    target = build_target(spec, fit.likelihood.changed(is_gaussian=True, quadratic=expansion))
    mode = approximate(target, np.random.default_rng(0))[0].mean if target.size else np.zeros(0)
    return target.expand(mode[None], None)


def _design(spec: Spec, base: np.ndarray, columns: np.ndarray, values: Values) -> Design:
    smooth: list[Matrix] = [columns]
    grouped: list[Matrix] = [sp.csr_array((len(base), 0))]
    factors = on_draws(lambda symbols: [each.factor(symbols) for each in spec.latents], values) if values else []
    for latent, factor in zip(spec.latents, factors, strict=True):
        scaled = latent.basis @ expanded_factor(factor[0], latent.levels)
        is_smooth = latent.grouping is None and (latent.size <= DENSE_SIZE or not sp.issparse(scaled))
        (smooth if is_smooth else grouped).append(scaled)
    sparse = sp.hstack([sp.csr_array(part) for part in grouped], format="csr")
    return Design(base, np.hstack([dense(part) for part in smooth]), sparse, columns.shape[1])


def _bounded_fit(likelihood: RobustLikelihood, design: Design, convex: PointFit) -> PointFit:
    """A bounded loss has local minima. Start from Huber's fit, unless trimming finds a clearly smaller scale."""

    def from_start(weights: np.ndarray) -> PointFit:
        start = replace(convex.reference, eta=design.base + design.times(weights))
        return settle(likelihood.tuned(start), design, weights)

    plain, trimmed = from_start(convex.weights), convex.weights.copy()
    residuals = likelihood.bounded - convex.reference.eta
    trimmed[: design.fixed] += _least_trimmed_squares(design.dense[:, : design.fixed], residuals, likelihood.weights)
    other = from_start(trimmed)
    by_chance = 3 * np.sqrt(LOG_MAD_VARIANCE / max(likelihood.weights.sum() - plain.reference.freedom, 1))
    ratio = likelihood.measured_scale(plain.reference) / likelihood.measured_scale(other.reference)
    return other if np.log(ratio) > max(by_chance, 0.05) else plain


def _least_trimmed_squares(columns: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Coefficients that fit the best half of a sample of the rows (Rousseeuw and Van Driessen, 2006)."""
    total, width = int(counts.sum()), columns.shape[1]
    rng, size = np.random.default_rng(0), min(total, max(TRIMMED_ROWS, 4 * width))
    rows = np.searchsorted(np.cumsum(counts), rng.choice(total, size, replace=False), "right")
    x, y, half = columns[rows], y[rows], min((size + width + 1) // 2, size)
    starts = int(np.clip(TRIMMED_STARTS * 100 // max(width, 1) ** 2, 2, TRIMMED_STARTS))
    chosen = rng.random((starts, size)).argsort(axis=1)[:, : width + 1]
    ridge = 1e-9 * np.square(x).sum() / size * np.eye(width)  # a level with no chosen row stays where it was
    for _ in range(4):
        part = x[chosen]
        fits = np.linalg.solve(part.mT @ part + ridge, part.mT @ y[chosen][..., None])[..., 0]
        squares = np.square(y - fits @ x.T)
        chosen = np.argpartition(squares, half - 1, axis=1)[:, :half]
    return fits[np.take_along_axis(squares, chosen, axis=1).sum(axis=1).argmin()]
