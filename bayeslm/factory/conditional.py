"""The Gaussian conditional of the weights, given the variance parameters.

With a log likelihood -(e - W w)' R^-1 (e - W w) / 2 and Gaussian priors, the weights are Gaussian. They are
eliminated in two tiers: the largest grouping factor, level by level, and then the coefficients and the smaller
terms together, as one dense Schur complement. Everything works from cross-products and never touches the rows.

Under a Gaussian response this is exact: it gives the marginal density, which is also the ML and REML objective,
and draws of the weights. Under another family it uses the likelihood's quadratic approximation, and is only a
change of variables that makes the posterior nearly a standard normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.factory.levels import Blocks, LevelConditional, joined_factor
from bayeslm.numerics.matrices import Matrix, block_gram, dense, multiply
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import Latent


@dataclass(frozen=True)
class Tiers:
    """Which latent terms are eliminated level by level, which densely, and which are sampled."""

    blocked: Sequence[Latent]
    dense: Sequence[Latent]
    sampled: Sequence[Latent]

    @classmethod
    def split(cls, latents: Sequence[Latent], coefficients: int, dense_limit: float, blocks: bool = True) -> "Tiers":
        sizes: dict[str | None, int] = {}
        for latent in latents:
            if blocks and latent.grouping is not None:
                sizes[latent.grouping] = sizes.get(latent.grouping, 0) + latent.size
        largest = max(sizes, key=sizes.__getitem__, default="")
        blocked = [latent for latent in latents if latent.grouping == largest]
        joint, sampled, room = [], [], dense_limit - coefficients
        for latent in sorted((each for each in latents if each not in blocked), key=lambda each: each.size):
            # The weights of a single level have no smaller blocks to be sampled in.
            if latent.size <= room or (latent.levels == 1 and latent.width > 1):
                joint.append(latent)
                room -= latent.size
            else:
                sampled.append(latent)
        return cls(blocked, joint, sampled)


@dataclass(frozen=True)
class Products:
    """Cross-products under R^-1 of the dense columns D, the blocked columns B and the residual e.

    Those of B with itself and with D are constants, which `precision` multiplies. The others include it.
    """

    dense: Any
    dense_residual: Any
    residual: Any
    precision: Any = 1.0
    blocks: Blocks | None = None
    coupling: Any = None
    blocked_residual: Any = None

    @classmethod
    def of_independent_rows(
        cls,
        columns: Sequence[Matrix],
        blocked: Sequence[Latent],
        given: Sequence[Matrix],
        given_weights: TensorVariable,
        information: np.ndarray,
        precision: Any,
    ) -> "Products":
        """R^-1 = precision * diag(information), and e = `given` @ `given_weights`."""

        def with_residual(bases: Sequence[Matrix]) -> TensorVariable:
            return precision * multiply(block_gram(bases, given, information), given_weights)

        parts = precision * dense(block_gram(columns, columns, information)), with_residual(columns)
        residual = (given_weights * with_residual(given)).sum()
        if not blocked:
            return cls(*parts, residual)
        basis = sp.hstack([latent.basis for latent in blocked], format="csr")
        blocks = Blocks.of(basis, blocked[0].levels, information)
        return cls(
            *parts, residual, precision, blocks, block_gram([basis], columns, information), with_residual([basis])
        )

    @classmethod
    def of_matrix(cls, matrix: TensorVariable, size: int, given_weights: TensorVariable) -> "Products":
        """From all the cross-products of [D, G], where D has `size` columns and e = G @ `given_weights`."""
        with_residual = matrix[:, size:] @ given_weights
        return cls(matrix[:size, :size], with_residual[:size], (given_weights * with_residual[size:]).sum())


@dataclass(frozen=True)
class Draw:
    """Weights, and twice their negative log prior density less its constant."""

    coefficients: TensorVariable
    latents: dict[str, TensorVariable]
    penalty: TensorVariable


class Conditional:
    """The weights given `products`. The dense columns are the coefficients, then each of `tiers.dense`.

    The coefficients have the prior mean `mean` and precision matrix `prior`, which is zero where a prior is flat.

    Attributes
    ----------
    log_determinant : of the conditional precision of the coefficients and the standardised latent weights.
    squares : the penalised residual sum of squares at the conditional mean.
    cholesky : the lower factor of the dense tier's precision.
    """

    def __init__(self, tiers: Tiers, symbols: Symbols, products: Products, mean: np.ndarray, prior: Any) -> None:
        self.tiers, self.products, self.mean, self.prior = tiers, products, mean, prior
        self.count = len(mean)
        self.dense_size = self.count + sum(latent.size for latent in tiers.dense)
        self.size = self.dense_size + sum(latent.size for latent in tiers.blocked)
        matrix, vector, squares, log_determinant = products.dense, products.dense_residual, products.residual, 0.0

        if products.blocks is not None:
            factor = joined_factor([term.factor(symbols) for term in tiers.blocked], [t.width for t in tiers.blocked])
            self.levels = LevelConditional(products.blocks, factor, products.precision)
            whitened = self.levels.whiten(products.blocked_residual)
            squares, log_determinant = squares - pt.square(whitened).sum(), self.levels.log_determinant
            if self.dense_size:
                matrix = matrix - products.precision**2 * self.levels.explained(products.coupling)
                fitted = self.levels.weights(whitened).flatten()
                vector = vector - products.precision * multiply(products.coupling.T, fitted)

        if self.dense_size:
            self._scale, self._factor = self._dense_factor(symbols)
            if self._factor is not None:
                matrix, vector = self._factor.T @ matrix @ self._factor, vector @ self._factor
            if self._scale is not None:
                matrix, vector = self._scale[:, None] * matrix * self._scale, self._scale * vector
            padding, pulled = np.zeros(self.dense_size - self.count), prior @ mean
            standard = pt.as_tensor(np.eye(self.dense_size))[: self.count, : self.count].set(prior)
            self.cholesky = pt.linalg.cholesky(matrix + standard)
            right = vector + pt.concatenate([pulled, padding])
            self._whitened = pt.linalg.solve_triangular(self.cholesky, right, lower=True, b_ndim=1)
            squares = squares + (mean * pulled).sum() - pt.square(self._whitened).sum()
            log_determinant = log_determinant + 2 * pt.log(pt.diagonal(self.cholesky)).sum()
        self.squares, self.log_determinant = squares, log_determinant

    def _dense_factor(self, symbols: Symbols) -> tuple[TensorVariable | None, TensorVariable | None]:
        """The dense tier's Lambda as a matrix times a diagonal; either is None where it is the identity."""
        scales, matrix, first = [pt.as_tensor(np.ones(self.count))], None, self.count
        for latent in self.tiers.dense:
            factor, span = latent.factor(symbols), slice(first, first + latent.size)
            scales.append(np.ones(latent.size) * (factor[0, 0] if latent.width == 1 else 1))
            if latent.width > 1:
                spread = factor[:, None, :, :] * np.eye(latent.levels)[None, :, None, :]
                matrix = pt.as_tensor(np.eye(self.dense_size)) if matrix is None else matrix
                matrix = matrix[span, span].set(spread.reshape((latent.size, latent.size)))
            first += latent.size
        return pt.concatenate(scales) if any(latent.width == 1 for latent in self.tiers.dense) else None, matrix

    def draw(self, noise: TensorVariable) -> Draw:
        """The weights for `size` standard normals. Zeros give the conditional mean."""
        weights, penalty, latents = pt.as_tensor(np.zeros(0)), pt.as_tensor(np.float64(0)), {}
        if self.dense_size:
            right = self._whitened + noise[: self.dense_size]
            standard = pt.linalg.solve_triangular(self.cholesky.T, right, lower=False, b_ndim=1)
            weights = standard if self._scale is None else self._scale * standard
            weights = weights if self._factor is None else self._factor @ weights
            deviation = standard[: self.count] - self.mean
            penalty = pt.square(standard[self.count :]).sum() + (deviation * (self.prior @ deviation)).sum()
            latents |= _named(self.tiers.dense, weights[self.count :])
        if self.products.blocks is not None:
            remaining = self.products.blocked_residual
            if self.dense_size:
                remaining = remaining - self.products.precision * multiply(self.products.coupling, weights)
            whitened = self.levels.whiten(remaining) + noise[self.dense_size :].reshape((self.levels.width, -1))
            penalty += pt.square(self.levels.standard(whitened)).sum()
            latents |= _named(self.tiers.blocked, self.levels.weights(whitened).flatten())
        return Draw(weights[: self.count], latents, penalty)


def _named(latents: Sequence[Latent], flat: TensorVariable) -> dict[str, TensorVariable]:
    edges = np.cumsum([0, *(latent.size for latent in latents)])
    return {
        latent.key: flat[first:last].reshape((latent.width, latent.levels))
        for latent, first, last in zip(latents, edges, edges[1:], strict=False)
    }
