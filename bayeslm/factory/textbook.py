"""The model as a textbook states it, as a PyMC model: every coefficient and effect is a variable."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.factory.spec import Spec
from bayeslm.families.base import Likelihood
from bayeslm.numerics.matrices import Matrix
from bayeslm.priors.parameters import variable_name


def pymc_model(spec: Spec, likelihood: Likelihood | None = None) -> pm.Model:
    with pm.Model(coords={"row": np.arange(len(spec.frame))}) as model:
        symbols = {parameter.key: parameter.declare() for parameter in spec.parameters}
        symbols |= {latent.key: latent.declare(symbols) for latent in spec.latents}
        weights = [spec.coefficients.declare(symbols), *(symbols[term.key].flatten() for term in spec.terms)]
        eta = pt.add(spec.offset, *(_product(basis, w) for basis, w in zip(spec.bases, weights, strict=True)))
        (likelihood or spec.likelihood).declare(eta, symbols, response_name(spec))
    return model


def response_name(spec: Spec) -> str:
    """The observed variable's name, kept apart from those of the parameters and dimensions."""
    name = variable_name(spec.formula.response.text)
    return f"{name}_observed" if name in {*map(variable_name, spec.book.in_force), "Intercept", "sigma"} else name


def _product(basis: Matrix, weights: TensorVariable) -> TensorVariable:
    """`basis @ weights` from PyTensor's own operations, so that every backend can compile it."""
    if isinstance(basis, np.ndarray):
        return basis @ weights if basis.shape[1] else pt.zeros(len(basis))
    lengths = np.diff(basis.indptr)
    present = np.arange(lengths.max()) < lengths[:, None]
    positions, entries = np.zeros(present.shape, int), np.zeros(present.shape)
    positions[present], entries[present] = basis.indices, basis.data
    return (entries * weights[positions]).sum(axis=1)
