"""Integrate out an exact Gaussian process from its covariance K, with one factorisation in place of two.

Each of its weights has rows of its own, so their cross-products are a diagonal matrix D. The data then amount to one
noisy reading of each weight, with covariance K + D^-1.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.factory.conditional import Conditional, Draw, Products, Tiers
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import Latent


def process_in(tiers: Tiers) -> Latent | None:
    """The term to integrate out from its covariance, if there is one and no blocked term couples its weights."""
    return None if tiers.blocked else next((each for each in reversed(tiers.dense) if each.has_covariance), None)


class ProcessConditional:
    """`Conditional` for independent Gaussian rows. A draw takes `process.size` more standard normals."""

    def __init__(
        self, process: Latent, tiers: Tiers, symbols: Symbols, products: Products, mean: np.ndarray, prior: Any
    ) -> None:
        self.process, position = process, tiers.dense.index(process)
        first = len(mean) + sum(latent.size for latent in tiers.dense[:position])
        own = first + np.arange(process.size)
        rest = np.setdiff1d(np.arange(len(mean) + tiers.eliminated), own)
        self._covariance, self._noise = process.covariance_matrix(symbols), 1 / products.dense[own, own]
        diagonal = self._covariance[own - first, own - first]
        self._cholesky = pt.linalg.cholesky(diagonal.set(diagonal + self._noise))

        # The other columns, and the residual, as readings of the weights.
        coupling = pt.concatenate([products.dense[own[:, None], rest], products.dense_residual[own, None]], axis=1)
        self._readings = self._noise[:, None] * coupling
        whitened = pt.linalg.solve_triangular(self._cholesky, self._readings, lower=True)
        explained = coupling.T @ self._readings - whitened.T @ whitened
        left = Products(
            products.dense[rest[:, None], rest] - explained[:-1, :-1],
            products.dense_residual[rest] - explained[:-1, -1],
            products.residual - explained[-1, -1],
        )
        others = replace(tiers, dense=[latent for latent in tiers.dense if latent is not process])
        self._others = Conditional(others, symbols, left, mean, prior)
        own_volume = 2 * pt.log(pt.diagonal(self._cholesky)).sum() - pt.log(self._noise).sum()
        self.squares, self.log_determinant = self._others.squares, self._others.log_determinant + own_volume

    def draw(self, noise: TensorVariable) -> Draw:
        """A prior draw, moved by the regression on what its simulated readings miss (Matheron's rule)."""
        size, count = self.process.size, self._others.size
        draw = self._others.draw(noise[:count])
        weights = [draw.coefficients, *(draw.latents[latent.key].flatten() for latent in self._others.tiers.dense)]
        readings = self._readings[:, -1] - self._readings[:, :-1] @ pt.concatenate(weights)
        readings -= pt.sqrt(self._noise) * noise[count : count + size]
        missed = readings - pt.linalg.cholesky(self._covariance) @ noise[count + size :]
        whitened = pt.linalg.solve_triangular(self._cholesky, missed, lower=True, b_ndim=1)
        heights = readings - self._noise * pt.linalg.solve_triangular(self._cholesky.T, whitened, lower=False, b_ndim=1)
        return replace(draw, latents=draw.latents | {self.process.key: heights[:, None]})
