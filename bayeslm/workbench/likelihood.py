"""The log likelihood of all the data in each draw, given the group effects and other weights."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.families.base import CorrelatedLikelihood
from bayeslm.inference.sample import Sample
from bayeslm.numerics.matrices import block_gram, dense, multiply
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Symbols

# Under a residual covariance, cross-products pay only where there are this many rows for each pair of columns.
ROWS_PER_PRODUCT = 20


def log_likelihood(sample: Sample) -> np.ndarray:
    """Gaussian rows are read once, for their cross-products about the posterior mean."""
    spec, likelihood = sample.spec, sample.likelihood
    weights = {f"weights:{position}": draws for position, draws in enumerate(spec.weights_of(sample.values))}
    means = [draws.mean(axis=0) for draws in weights.values()]
    eta = sum((basis @ mean for basis, mean in zip(spec.bases, means, strict=True)), spec.offset)

    def density(symbols: Symbols) -> list[TensorVariable]:
        own = [symbols[key] for key in weights]
        step = pt.concatenate(own) - np.concatenate(means)
        if likelihood.is_gaussian and not isinstance(likelihood, CorrelatedLikelihood):
            _, score, information = likelihood.working(eta)
            slope = np.concatenate([basis.T @ score for basis in spec.bases])
            curved = multiply(block_gram(spec.bases, spec.bases, information), step)
            squares = (score**2 / information).sum() + (step * (curved - 2 * slope)).sum()
            squares *= likelihood.precision(symbols)
        elif isinstance(likelihood, CorrelatedLikelihood) and len(eta) > ROWS_PER_PRODUCT * sum(map(len, means)) ** 2:
            columns = np.column_stack([*map(dense, spec.bases), likelihood.residuals(eta)])
            residual = pt.concatenate([-step, np.ones(1)])
            squares = residual @ likelihood.cross_products(columns, symbols) @ residual
        else:
            return [likelihood.log_density(Predictor(spec.offset, spec.bases, own), symbols)]
        return [-(likelihood.log_determinant(symbols) + squares) / 2]

    parameters = {parameter.key: sample.values[parameter.key] for parameter in likelihood.parameters}
    return on_draws(density, weights | parameters)[0]
