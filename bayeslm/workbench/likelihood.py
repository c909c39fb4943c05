"""The log likelihood of all the data in each draw, given the group effects and other weights."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.families.base import CorrelatedLikelihood
from bayeslm.inference.routes import Sample
from bayeslm.numerics.matrices import block_gram, multiply
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Symbols


def log_likelihood(sample: Sample) -> np.ndarray:
    """Independent Gaussian rows are read once, for their cross-products about the posterior mean."""
    spec, likelihood = sample.spec, sample.likelihood
    values = {**sample.values, "coef": spec.coefficients.stated(sample.values["coef"])}
    keys = ["coef", *(term.key for term in spec.terms)]

    def by_rows(symbols: Symbols) -> list[TensorVariable]:
        weights = [symbols[key].flatten() for key in keys]
        return [likelihood.log_density(Predictor(spec.offset, spec.bases, weights), symbols)]

    def by_cross_products(symbols: Symbols) -> list[TensorVariable]:
        means = [values[key].mean(axis=0).ravel() for key in keys]
        _, score, information = likelihood.working(
            spec.offset + sum(basis @ mean for basis, mean in zip(spec.bases, means, strict=True))
        )
        step = pt.concatenate([symbols[key].flatten() for key in keys]) - np.concatenate(means)
        slope = np.concatenate([basis.T @ score for basis in spec.bases])
        curved = multiply(block_gram(spec.bases, spec.bases, information), step)
        squares = (score**2 / information).sum() + (step * (curved - 2 * slope)).sum()
        return [-(likelihood.log_determinant(symbols) + likelihood.precision(symbols) * squares) / 2]

    independent = likelihood.is_gaussian and not isinstance(likelihood, CorrelatedLikelihood)
    return on_draws(by_cross_products if independent else by_rows, values)[0]
