"""The model's log posterior in the coordinates that are sampled.

It is the density of the textbook model, built from the same terms and family, after two exact steps: under a
Gaussian response the Gaussian weights are integrated out, and the weights that remain are standardised by their
approximate conditional, which centres each level as far as its own data warrant.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable
from scipy.linalg import solve_triangular

from bayeslm.factory.conditional import Conditional, Products, Tiers
from bayeslm.factory.levels import Blocks, LevelConditional
from bayeslm.factory.spec import Spec
from bayeslm.factory.start import Start, expanded_factor, rough_fit
from bayeslm.factory.target import Target
from bayeslm.families.base import CorrelatedLikelihood, Likelihood
from bayeslm.numerics.matrices import Matrix, dense, gram
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Parameter
from bayeslm.terms.base import Latent

# The most weights in the dense tier, whose factorisation is paid for at every step. An integrated-out weight
# saves a dimension; under another family it only improves the geometry, and its gradient costs more.
DENSE_LIMIT_GAUSSIAN = 250
DENSE_LIMIT_OTHER = 100


class _Coordinates:
    """Hands out consecutive pieces of the sampled vector, and collects the parameters made from them."""

    def __init__(self, size: int) -> None:
        self.x = pt.tensor("x", dtype="float64", shape=(size,))
        self.used = 0
        self.symbols: dict[str, TensorVariable] = {}
        self.log_terms: list[Any] = []

    def take(self, size: int) -> TensorVariable:
        self.used += size
        return self.x[self.used - size : self.used]

    def add(self, parameter: Parameter) -> None:
        self.symbols[parameter.key], log_prior, log_jacobian = parameter.constrain(self.take(parameter.size))
        self.log_terms += [log_prior, log_jacobian]


def build_target(spec: Spec, likelihood: Likelihood | None = None, integrate: bool = True) -> Target:
    """The density to sample, under the specification's likelihood unless another is given."""
    likelihood, coefficients = likelihood or spec.likelihood, spec.coefficients
    correlated = isinstance(likelihood, CorrelatedLikelihood)
    limit = DENSE_LIMIT_GAUSSIAN if likelihood.is_gaussian else DENSE_LIMIT_OTHER
    tiers = Tiers.split(spec.latents, len(coefficients.gaussian), limit, blocks=not correlated, nest=True)
    integrate = integrate and likelihood.is_gaussian
    if correlated and (tiers.sampled or not integrate):  # too many columns for cross-products by pattern
        tiers = Tiers.split(spec.latents, len(coefficients.gaussian), DENSE_LIMIT_OTHER, nest=True)
        correlated = integrate = False

    eliminated = len(coefficients.gaussian) + tiers.eliminated
    free = coefficients.free_parameter(*np.ones((2, len(coefficients.names))))
    leading = sum(parameter.size for parameter in spec.parameters) + (0 if free is None else free.size)
    coordinates = _Coordinates(
        leading + sum(latent.size for latent in tiers.sampled) + (0 if integrate else eliminated)
    )
    symbols = coordinates.symbols
    for parameter in spec.parameters:
        coordinates.add(parameter)

    rough = [] if integrate and not tiers.sampled else spec.latents
    start = _start(spec, likelihood, rough, coordinates)
    if (free := coefficients.free_parameter(start.weights[0], start.spreads[0])) is not None:
        coordinates.add(free)
    precision = likelihood.precision(symbols)
    for latent in tiers.sampled:
        _add_sampled(latent, start.weights[1 + rough.index(latent)], start, precision, coordinates)

    # The Gaussian coefficients are `estimate + rotation @ w`: w is small and well conditioned in any units.
    estimate, design = start.weights[0][coefficients.gaussian], coefficients.basis
    information = start.working.information if likelihood.is_gaussian else _rounded(start.working.information, tiers)
    rotation = _rotation(design, coefficients.gaussian, information, coefficients.rough_prior()[1])
    columns = [design @ _embedded(rotation, coefficients.gaussian, design.shape[1]), *(t.basis for t in tiers.dense)]
    mean, prior, log_normaliser = coefficients.gaussian_prior(symbols)
    mean, prior = np.linalg.solve(rotation, mean - estimate), rotation.T @ prior @ rotation

    # What the eliminated weights must explain: the working response, less the other weights' part.
    free_columns = np.flatnonzero(np.isin(np.arange(design.shape[1]), coefficients.free))
    kept = np.concatenate([coefficients.gaussian, free_columns])
    base = spec.offset + design @ _embedded(start.weights[0][kept], kept, design.shape[1])
    given: list[Matrix] = [design[:, free_columns], *(latent.basis for latent in tiers.sampled)]
    departures = [coefficients.free_values(symbols) - start.weights[0][free_columns]]
    departures += [symbols[latent.key].flatten() for latent in tiers.sampled]
    given_weights = pt.concatenate([*(-departure for departure in departures), np.ones(1)])
    if isinstance(likelihood, CorrelatedLikelihood) and correlated:
        stacked = np.column_stack([*map(dense, columns), *map(dense, given), likelihood.residuals(base)])
        products = Products.of_matrix(likelihood.cross_products(stacked, symbols), eliminated, given_weights)
    else:
        step = np.divide(start.working.score, information, out=np.zeros(len(base)), where=information > 1e-200)
        given.append((start.eta - base + step)[:, None])
        products = Products.of_independent_rows(
            columns, tiers.blocked, given, given_weights, information, precision, tiers.outer
        )
    conditional = Conditional(tiers, symbols, products, mean, prior)

    noise = pt.tensor(dtype="float64", shape=(eliminated if integrate else 0,))
    draw = conditional.draw(noise if integrate else coordinates.take(eliminated))
    symbols |= draw.latents
    stated = coefficients.assemble(estimate + rotation @ draw.coefficients, symbols)
    # The last two terms turn a density of w into one of the coefficients, and of the noise into one of w.
    twice = log_normaliser + 2 * np.log(rotation.diagonal()).sum() - conditional.log_determinant
    if integrate:
        twice += len(estimate) * np.log(2 * np.pi) - likelihood.log_determinant(symbols) - conditional.squares
    else:
        weights = [stated, *(symbols[term.key].flatten() for term in spec.terms)]
        coordinates.log_terms.append(likelihood.log_density(Predictor(spec.offset, spec.bases, weights), symbols))
        twice -= draw.penalty + (eliminated - len(estimate)) * np.log(2 * np.pi)

    outputs = {owner.key: symbols[owner.key] for owner in (*spec.parameters, *spec.latents)}
    outputs[coefficients.key] = coefficients.to_reported @ stated
    return Target(coordinates.x, leading, pt.add(twice / 2, *coordinates.log_terms), noise, outputs)


def _start(spec: Spec, likelihood: Likelihood, latents: Sequence[Latent], coordinates: _Coordinates) -> Start:
    factors = Program([coordinates.x], [latent.factor(coordinates.symbols) for latent in latents])
    at_origin = factors(np.zeros((1, *coordinates.x.type.shape)))
    pairs = [(each.basis, expanded_factor(f[0], each.levels)) for each, f in zip(latents, at_origin, strict=True)]
    mean, precision = spec.coefficients.rough_prior()
    own = np.concatenate([spec.coefficients.gaussian, spec.coefficients.free])
    design = spec.coefficients.basis
    if len(own) < design.shape[1]:  # the other columns belong to latent terms
        design = design * np.isin(np.arange(design.shape[1]), own)
    return rough_fit(likelihood, spec.offset, design, (mean, precision), pairs)


def _add_sampled(latent: Latent, estimate: np.ndarray, start: Start, precision: Any, coordinates: _Coordinates) -> None:
    """Standardise each level's weights by their conditional with all other weights held at the rough fit."""
    factor = latent.factor(coordinates.symbols)
    blocks = Blocks.of(latent.basis, latent.levels, start.working.information, merge=latent.grouping is not None)
    products = latent.basis.T @ start.working.score + blocks.times(estimate.reshape(latent.width, -1)).ravel()
    levels = LevelConditional(blocks, factor, precision)
    whitened = levels.whiten(pt.as_tensor(products) * precision) + coordinates.take(latent.size).reshape(
        (latent.width, -1)
    )
    coordinates.symbols[latent.key] = levels.weights(whitened)
    squares = pt.square(levels.standard(whitened)).sum()
    coordinates.log_terms.append(-(squares + levels.log_determinant + latent.size * np.log(2 * np.pi)) / 2)


def _rounded(information: np.ndarray, tiers: Tiers) -> np.ndarray:
    """An approximate curvature, changed by a few percent so that the blocked levels have few distinct totals."""
    if [latent.width for latent in tiers.blocked] != [1]:
        return information
    basis = sp.csr_array(tiers.blocked[0].basis)
    totals = np.maximum(basis.power(2).T @ information, 1e-300)
    change = np.exp(np.round(np.log(totals), 1)) / totals
    return information * (1 + (basis != 0) @ (change - 1))


def _embedded(rows: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
    full = np.zeros((size, *rows.shape[1:]))
    full[positions] = rows
    return full


def _rotation(design: np.ndarray, chosen: np.ndarray, information: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """An upper triangular matrix that nearly whitens the chosen coefficients."""
    curvature = (gram(design, design, information) + np.diag(precision))[np.ix_(chosen, chosen)]
    factor = np.linalg.cholesky(curvature + 1e-12 * np.diag(curvature.diagonal()) + 1e-300 * np.eye(len(chosen)))
    return solve_triangular(factor.T, np.eye(len(chosen))) if len(chosen) else factor
