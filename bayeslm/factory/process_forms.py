"""Integrate out a Gaussian process, or many coefficients, in a cheap form, under independent Gaussian rows.

With prior covariance K and cross-products D, its weights have the conditional covariance C = (K^-1 + D)^-1.
Each form below gives C times a matrix, log det(I + K D), and a draw from two vectors of standard normals.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg.lapack import dpstrf

from bayeslm.factory.conditional import Conditional, Draw, Products
from bayeslm.factory.tiers import Tiers
from bayeslm.numerics.matrices import dense
from bayeslm.numerics.tridiagonal import Tridiagonal, following
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import ByChain, ByCovariance, Latent


def process_in(tiers: Tiers) -> Latent | None:
    """The largest term that has such a form, if no blocked term couples its weights."""
    suited = (each for each in reversed(tiers.dense) if isinstance(each, ByChain | ByCovariance) or each.wide)
    return None if tiers.blocked else next(suited, None)


class _CovarianceForm:
    """D is diagonal, so the data amount to one noisy reading of each weight, with covariance K + D^-1."""

    def __init__(self, process: ByCovariance, symbols: Symbols, products: Products) -> None:
        totals, own = products.process.diagonal(), np.arange(process.size)
        # A weight with no rows has a reading too noisy to matter.
        self._noise = 1 / (products.precision * np.where(totals > 0, totals, 1e-30 * totals.max()))
        self._covariance = process.covariance_matrix(symbols)
        diagonal = self._covariance[own, own]
        self._cholesky = pt.linalg.cholesky(diagonal.set(diagonal + self._noise))
        self.log_determinant = 2 * pt.log(pt.diagonal(self._cholesky)).sum() - pt.log(self._noise).sum()

    def explained(self, coupling: TensorVariable) -> TensorVariable:
        readings = self._noise[:, None] * coupling
        whitened = pt.linalg.solve_triangular(self._cholesky, readings, lower=True)
        return coupling.T @ readings - whitened.T @ whitened

    def draw(self, products: TensorVariable, first: TensorVariable, second: TensorVariable) -> TensorVariable:
        """A prior draw, moved by the regression on what its simulated readings miss (Matheron's rule)."""
        prior = pt.linalg.cholesky(self._covariance) @ second
        missed = self._noise * products - pt.sqrt(self._noise) * first - prior
        whitened = pt.linalg.solve_triangular(self._cholesky, missed, lower=True, b_ndim=1)
        return prior + self._covariance @ pt.linalg.solve_triangular(self._cholesky.T, whitened, lower=False, b_ndim=1)


class _ChainForm:
    """K^-1 and D are both tridiagonal."""

    def __init__(self, process: ByChain, symbols: Symbols, products: Products) -> None:
        slopes, variances = process.transitions(symbols)
        diagonal = 1 / variances + following(slopes**2 / variances) + products.precision * products.process.diagonal()
        left = products.precision * np.pad(products.process.diagonal(-1), (1, 0)) - slopes / variances
        self._precision = Tridiagonal(diagonal, left)
        self.log_determinant = self._precision.log_determinant + pt.log(variances).sum()

    def explained(self, coupling: TensorVariable) -> TensorVariable:
        return coupling.T @ self._precision.solve(coupling)

    def draw(self, products: TensorVariable, first: TensorVariable, second: TensorVariable) -> TensorVariable:
        return self._precision.solve((products + self._precision.colour(first))[:, None])[:, 0]


class _RowForm:
    """K is diagonal and D = R'R has low rank, so only I + R K R' is factorised (Woodbury's identity)."""

    def __init__(self, process: Latent, symbols: Symbols, products: Products) -> None:
        square = dense(products.process)
        lengths = np.sqrt(np.where(square.diagonal() > 0, square.diagonal(), 1))
        factor, order, rank, _ = dpstrf(square / np.outer(lengths, lengths), tol=1e-12)
        root = np.triu(factor[:rank])[:, np.argsort(order)] * lengths
        self._sd = process.factor(symbols)[0, 0] * np.ones(process.size)
        self._to_rows, self._root_precision = np.linalg.pinv((root / lengths).T) / lengths, pt.sqrt(products.precision)
        self._root = root * (self._root_precision * self._sd)
        self._cholesky, self._rank = pt.linalg.cholesky(np.eye(rank) + self._root @ self._root.T), rank
        self.log_determinant = 2 * pt.log(pt.diagonal(self._cholesky)).sum()

    def explained(self, coupling: TensorVariable) -> TensorVariable:
        # In the rows' space, since Woodbury's difference loses every digit as sigma nears 0, which it can here.
        readings = self._to_rows @ coupling / self._root_precision
        whitened = pt.linalg.solve_triangular(self._cholesky, readings, lower=True)
        return readings.T @ readings - whitened.T @ whitened

    def draw(self, products: TensorVariable, first: TensorVariable, second: TensorVariable) -> TensorVariable:
        right = self._sd * products + first + second[: self._rank] @ self._root
        whitened = pt.linalg.solve_triangular(self._cholesky, self._root @ right, lower=True, b_ndim=1)
        solved = pt.linalg.solve_triangular(self._cholesky.T, whitened, lower=False, b_ndim=1)
        return self._sd * (right - solved @ self._root)


class ProcessConditional:
    """`Conditional` for `products` whose dense columns leave out `process`. A draw takes its size in extra normals."""

    def __init__(
        self, process: Any, tiers: Tiers, symbols: Symbols, products: Products, mean: np.ndarray, prior: Any
    ) -> None:
        self.process = process
        form = _RowForm if process.wide else _ChainForm if isinstance(process, ByChain) else _CovarianceForm
        self._form = form(process, symbols, products)
        coupling = products.precision * pt.as_tensor(dense(products.coupling))
        self._coupling = pt.concatenate([coupling, products.blocked_residual[:, None]], axis=1)
        explained = self._form.explained(self._coupling)
        left = Products(
            products.dense - explained[:-1, :-1],
            products.dense_residual - explained[:-1, -1],
            products.residual - explained[-1, -1],
        )
        others = replace(tiers, dense=[latent for latent in tiers.dense if latent is not process])
        self._others = Conditional(others, symbols, left, mean, prior)
        self.squares = self._others.squares
        self.log_determinant = self._others.log_determinant + self._form.log_determinant

    def draw(self, noise: TensorVariable) -> Draw:
        size, count = self.process.size, self._others.size
        draw = self._others.draw(noise[:count])
        weights = [draw.coefficients, *(draw.latents[latent.key].flatten() for latent in self._others.tiers.dense)]
        products = self._coupling @ pt.concatenate([-pt.concatenate(weights), np.ones(1)])
        heights = self._form.draw(products, noise[count : count + size], noise[count + size :])
        return replace(draw, latents=draw.latents | {self.process.key: heights.reshape((self.process.width, -1))})
