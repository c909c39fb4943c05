"""The Gaussian conditional of the weights, given the variance parameters.

With a log likelihood -(e - W w)' R^-1 (e - W w) / 2 and Gaussian priors, the weights are Gaussian. They are
eliminated in tiers: the largest grouping factor and one that it is nested in, level by level, and then the
coefficients and the smaller terms as one dense Schur complement. It all works from cross-products, not rows.

Under a Gaussian response this is exact: it gives the marginal density, which is also the ML and REML objective,
and draws of the weights. Under another family it uses the likelihood's quadratic approximation, and is only a
change of variables that makes the posterior nearly a standard normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.factory.levels import Blocks, LevelConditional, joined_factor
from bayeslm.factory.tiers import Tiers, joined_basis, size_of
from bayeslm.numerics.inverse_factor import inverse_factor
from bayeslm.numerics.matrices import Matrix, block_gram, dense, multiply
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import Latent


@dataclass(frozen=True)
class OuterProducts:
    """Cross-products of the outer columns: constants with themselves, B and D, and symbolic ones with e."""

    blocks: Blocks
    blocked: Matrix
    dense: np.ndarray
    residual: TensorVariable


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
    outer: OuterProducts | None = None
    process: Any = None  # those of B with itself, where B is a process that is eliminated in a form of its own

    @classmethod
    def of_independent_rows(
        cls,
        columns: Sequence[Matrix],
        blocked: Sequence[Latent],
        given: Sequence[Matrix],
        given_weights: TensorVariable,
        information: np.ndarray,
        precision: Any,
        outer: Sequence[Latent] = (),
        process: Latent | None = None,
    ) -> "Products":
        """R^-1 = precision * diag(information), and e = `given` @ `given_weights`."""

        def with_residual(bases: Sequence[Matrix]) -> TensorVariable:
            return precision * multiply(block_gram(bases, given, information), given_weights)

        parts = precision * dense(block_gram(columns, columns, information)), with_residual(columns)
        residual = (given_weights * with_residual(given)).sum()
        if process is not None:
            coupling, square = (block_gram([process.basis], other, information) for other in (columns, [process.basis]))
            return cls(*parts, residual, precision, None, coupling, with_residual([process.basis]), process=square)
        if not blocked:
            return cls(*parts, residual)
        basis, nesting = joined_basis(blocked), None
        if outer:
            own = joined_basis(outer)
            couplings = block_gram([basis], [own], information), dense(block_gram([own], columns, information))
            nesting = OuterProducts(
                Blocks.of(own, outer[0].levels, information, False), *couplings, with_residual([own])
            )
        blocks, coupling = Blocks.of(basis, blocked[0].levels, information), block_gram([basis], columns, information)
        return cls(*parts, residual, precision, blocks, coupling, with_residual([basis]), nesting)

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
    `invert` works with the inverse of `cholesky`, which is the faster where gradients of `draw` are needed.

    Attributes
    ----------
    log_determinant : of the conditional precision of the coefficients and the standardised latent weights.
    squares : the penalised residual sum of squares at the conditional mean.
    dense_precision, cholesky : the dense tier's precision and its lower factor.
    whitened : cholesky' times the dense tier's standardised conditional mean.
    """

    def __init__(
        self, tiers: Tiers, symbols: Symbols, products: Products, mean: np.ndarray, prior: Any, invert: bool = False
    ) -> None:
        self.tiers, self.products, self.mean, self.prior = tiers, products, mean, prior
        self.count = len(mean)
        self.dense_size, self.size = self.count + size_of(tiers.dense), self.count + tiers.eliminated
        matrix, vector, squares, log_determinant = products.dense, products.dense_residual, products.residual, 0.0
        precision, coupling, outer = products.precision, products.coupling, products.outer

        if products.blocks is not None:
            self.levels = level_conditional(tiers.blocked, symbols, products.blocks, precision)
            whitened = self.levels.whiten(products.blocked_residual)
            squares, log_determinant = squares - pt.square(whitened).sum(), self.levels.log_determinant
            fitted = self.levels.weights(whitened).flatten()
            if self.dense_size:
                matrix = matrix - precision**2 * self.levels.explained(coupling, coupling)
                vector = vector - precision * multiply(coupling.T, fitted)

        if outer is not None:
            count = len(outer.blocks.codes)
            blocks = outer.blocks.patterns - precision * self.levels.explained(outer.blocked, outer.blocked, count)
            self._outer = level_conditional(tiers.outer, symbols, Blocks(blocks, outer.blocks.codes), precision)
            self._outer_whitened = self._outer.whiten(outer.residual - precision * multiply(outer.blocked.T, fitted))
            squares = squares - pt.square(self._outer_whitened).sum()
            log_determinant = log_determinant + self._outer.log_determinant
            if self.dense_size:
                left = precision * (outer.dense - precision * self.levels.explained(outer.blocked, coupling))
                by_level = left.reshape((self._outer.width, count, self.dense_size)).transpose(0, 2, 1)
                self._outer_columns = self._outer.whitened_columns(by_level)
                matrix = matrix - self._outer_columns @ self._outer_columns.T
                vector = vector - self._outer_columns @ self._outer_whitened.flatten()

        if self.dense_size:
            self._scale, self._factor = self._dense_factor(symbols)
            if self._factor is not None:
                matrix, vector = self._factor.T @ matrix @ self._factor, vector @ self._factor
            if self._scale is not None:
                matrix, vector = self._scale[:, None] * matrix * self._scale, self._scale * vector
            padding, pulled = np.zeros(self.dense_size - self.count), prior @ mean
            standard = pt.as_tensor(np.eye(self.dense_size))[: self.count, : self.count].set(prior)
            self.dense_precision = matrix + standard
            self.cholesky = pt.linalg.cholesky(self.dense_precision)
            right = vector + pt.concatenate([pulled, padding])
            self._inverse = inverse_factor(self.dense_precision, self.dense_size) if invert else None
            own = np.diag_indices(self.dense_size)
            if self._inverse is None:
                self.whitened = pt.linalg.solve_triangular(self.cholesky, right, lower=True, b_ndim=1)
                log_determinant = log_determinant + 2 * pt.log(self.cholesky[own]).sum()
            else:
                self.whitened = self._inverse @ right
                log_determinant = log_determinant - 2 * pt.log(self._inverse[own]).sum()
            squares = squares + (mean * pulled).sum() - pt.square(self.whitened).sum()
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
        weights, penalty = pt.as_tensor(np.zeros(0)), pt.as_tensor(np.float64(0))
        latents: dict[str, TensorVariable] = {}
        if self.dense_size:
            right = self.whitened + noise[: self.dense_size]
            if self._inverse is None:
                standard = pt.linalg.solve_triangular(self.cholesky.T, right, lower=False, b_ndim=1)
            else:
                standard = right @ self._inverse
            weights = standard if self._scale is None else self._scale * standard
            weights = weights if self._factor is None else self._factor @ weights
            deviation = standard[: self.count] - self.mean
            penalty = pt.square(standard[self.count :]).sum() + (deviation * (self.prior @ deviation)).sum()
            latents |= named_weights(self.tiers.dense, weights[self.count :])
        if self.products.blocks is None:
            return Draw(weights[: self.count], latents, penalty)
        precision, outer, remaining = self.products.precision, self.products.outer, self.products.blocked_residual
        first = self.dense_size + size_of(self.tiers.outer)
        if self.dense_size:
            remaining = remaining - precision * multiply(self.products.coupling, weights)
        if outer is not None:
            shift = noise[self.dense_size : first] - (weights @ self._outer_columns if self.dense_size else 0)
            whitened = self._outer_whitened + shift.reshape((self._outer.width, -1))
            penalty += pt.square(self._outer.standard(whitened)).sum()
            outer_weights = self._outer.weights(whitened).flatten()
            latents |= named_weights(self.tiers.outer, outer_weights)
            remaining = remaining - precision * multiply(outer.blocked, outer_weights)
        whitened = self.levels.whiten(remaining) + noise[first:].reshape((self.levels.width, -1))
        penalty += pt.square(self.levels.standard(whitened)).sum()
        latents |= named_weights(self.tiers.blocked, self.levels.weights(whitened).flatten())
        return Draw(weights[: self.count], latents, penalty)


class DiagonalConditional:
    """`Conditional` for coefficients alone, on axes along which both their information and their prior are diagonal.

    Nothing is factorised for a draw, so many columns cost little.
    """

    def __init__(self, products: Products, information: Any, mean: np.ndarray, prior: np.ndarray) -> None:
        self.mean, self.prior = mean, prior
        self.root = pt.sqrt(information + prior)
        self.whitened = (products.dense_residual + prior * mean) / self.root
        self.squares = products.residual + (prior * mean**2).sum() - pt.square(self.whitened).sum()
        self.log_determinant = 2 * pt.log(self.root).sum()

    def draw(self, noise: TensorVariable) -> Draw:
        weights = (self.whitened + noise) / self.root
        return Draw(weights, {}, (self.prior * pt.square(weights - self.mean)).sum())


def level_conditional(latents: Sequence[Latent], symbols: Symbols, blocks: Blocks, precision: Any) -> LevelConditional:
    widths = [latent.width for latent in latents]
    factor = joined_factor([latent.factor(symbols) for latent in latents], widths)
    return LevelConditional(blocks, factor, precision, sum(widths))


def named_weights(latents: Sequence[Latent], flat: TensorVariable) -> dict[str, TensorVariable]:
    edges = np.cumsum([0, *(latent.size for latent in latents)])
    return {
        latent.key: flat[first:last].reshape((latent.width, latent.levels))
        for latent, first, last in zip(latents, edges, edges[1:], strict=False)
    }
