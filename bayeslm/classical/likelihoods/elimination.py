"""The precision of the latent weights under a curvature that changes at every step.

It is the two-tier elimination of `factory.conditional`, on arrays: there the cross-products are constants of
a graph, which a mode search would have to build again for each new set of working weights.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, cho_solve, solve_triangular

from bayeslm.classical.derivatives import Expansion
from bayeslm.classical.problem import check_dense_size, joined
from bayeslm.factory.start import expanded_factor
from bayeslm.factory.tiers import Tiers
from bayeslm.numerics.matrices import compact, dense
from bayeslm.terms.base import Latent


class Layout:
    """One vector of weights: those of the blocked terms, the coefficients of `design`, then the other terms'."""

    def __init__(self, latents: Sequence[Latent], design: np.ndarray, blocks: bool) -> None:
        tiers = Tiers.split(latents, design.shape[1], np.inf, blocks)
        self.blocked, self.latents = tiers.blocked, [*tiers.blocked, *tiers.dense]
        self.levels = tiers.blocked[0].levels if tiers.blocked else 0
        self.width = sum(latent.width for latent in tiers.blocked)
        self.cut = self.width * self.levels
        self.coefficients = slice(self.cut, self.cut + design.shape[1])
        self.spans, first = [], 0
        for position, latent in enumerate(self.latents):
            first += design.shape[1] * (position == len(tiers.blocked))
            self.spans.append(slice(first, first + latent.size))
            first += latent.size
        self.size = design.shape[1] + sum(latent.size for latent in latents)
        check_dense_size(self.size - self.cut)
        self.blocked_basis = joined([design[:, :0], *(latent.basis for latent in tiers.blocked)])
        self.dense_basis = joined([design, *(latent.basis for latent in tiers.dense)])
        self._transposes = self.blocked_basis.T, self.dense_basis.T
        self.prior = np.ones(self.size)  # the precision of the standardised weights; coefficients are flat
        self.prior[self.coefficients] = 0

    def eta(self, weights: np.ndarray) -> np.ndarray:
        return self.blocked_basis @ weights[: self.cut] + self.dense_basis @ weights[self.cut :]

    def products(self, score: np.ndarray) -> np.ndarray:
        return np.concatenate([transpose @ score for transpose in self._transposes])

    def scaled(self, factors: Sequence[np.ndarray], array: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Lambda or Lambda' times an array whose rows are all the weights, or only those of the dense tier."""
        result, skipped = array.copy(), self.size - len(array)
        for latent, factor, span in zip(self.latents, factors, self.spans, strict=True):
            if span.start >= skipped:
                rows = slice(span.start - skipped, span.stop - skipped)
                matrices = factor.transpose((2, 1, 0) if transposed else (2, 0, 1))
                result[rows] = _by_level(matrices, array[rows], latent.levels)
        return result

    def named(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each term's weights, from (count, size)."""
        return {
            latent.key: weights[:, span].reshape(len(weights), latent.width, latent.levels)
            for latent, span in zip(self.latents, self.spans, strict=True)
        }


def _by_level(matrices: np.ndarray, array: np.ndarray, levels: int) -> np.ndarray:
    """Each level's matrix, (levels or 1, width, width), times that level's rows of the array."""
    if not array.size:
        return array
    width = matrices.shape[1]
    part = array.reshape(width, levels, -1)
    product = matrices[:, 0] * part if width == 1 else (matrices @ part.swapaxes(0, 1)).swapaxes(0, 1)
    return product.reshape(array.shape)


class Precision:
    """H = prior + Lambda' Z' W Z Lambda, factorised. Raises LinAlgError unless it is positive definite.

    Attributes
    ----------
    inverse : (levels, width, width), the inverse Cholesky factor of each blocked level.
    level_logs : the log determinant of each of those levels.
    """

    def __init__(self, layout: Layout, factors: Sequence[np.ndarray], expansion: Expansion) -> None:
        self.layout, self.factors, self.level_logs = layout, factors, np.zeros(0)
        self.inverse = np.zeros((0, 0, 0))
        blocked, others, width, levels = layout.blocked_basis, layout.dense_basis, layout.width, layout.levels
        schur = dense(expansion.gram(others, others)) if others.shape[1] else np.zeros((0, 0))
        if width:
            products, blocks = expansion.gram(blocked, blocked), np.empty((levels, width, width))
            for row, column in zip(*np.triu_indices(width), strict=True):
                entries = products.diagonal((column - row) * levels)[row * levels : (row + 1) * levels]
                blocks[:, row, column] = blocks[:, column, row] = entries
            factor = block_diag(*(each.transpose(2, 0, 1) for each in factors[: len(layout.blocked)]))
            cholesky = np.linalg.cholesky(np.eye(width) + factor.mT @ blocks @ factor)
            self.inverse = 1 / cholesky if width == 1 else np.linalg.inv(cholesky)
            self.level_logs = 2 * np.log(cholesky.diagonal(axis1=1, axis2=2)).sum(axis=1)
        if width and len(schur):
            root, coupling = self.inverse @ factor.mT, compact(expansion.gram(blocked, others))
            if isinstance(coupling, np.ndarray):
                self._coupling = _by_level(root, coupling, levels)
            else:
                self._coupling = expanded_factor(root.transpose(1, 2, 0), levels) @ coupling
            schur = schur - dense(self._coupling.T @ self._coupling)
        else:
            self._coupling = np.zeros((layout.cut, len(schur)))
        schur = layout.scaled(factors, layout.scaled(factors, schur, True).T, True)
        self._cholesky = np.linalg.cholesky(schur + np.diag(layout.prior[layout.cut :]))
        self.log_determinant = self.level_logs.sum() + 2 * np.log(self._cholesky.diagonal()).sum()

    def _completed(self, whitened: np.ndarray, others: np.ndarray) -> np.ndarray:
        explained = self._coupling @ self.layout.scaled(self.factors, others)
        return np.concatenate([_by_level(self.inverse.mT, whitened - explained, self.layout.levels), others])

    def solve(self, vector: np.ndarray) -> np.ndarray:
        whitened = _by_level(self.inverse, vector[: self.layout.cut], self.layout.levels)
        rest = vector[self.layout.cut :] - self.layout.scaled(self.factors, self._coupling.T @ whitened, True)
        return self._completed(whitened, cho_solve((self._cholesky, True), rest, check_finite=False))

    def covariance(self) -> np.ndarray:
        """The coefficients' block of H^-1."""
        count = self.layout.coefficients.stop - self.layout.cut
        columns = solve_triangular(self._cholesky, np.eye(len(self._cholesky), count), lower=True, check_finite=False)
        return columns.T @ columns

    def root(self) -> np.ndarray:
        """Rows R of weights with z' R' R z = z' Lambda H^-1 Lambda' z, for any z that touches one blocked level."""
        layout, count = self.layout, len(self._cholesky)
        others = solve_triangular(self._cholesky.T, np.eye(count, count + layout.width))
        whitened = np.repeat(np.eye(layout.width, count + layout.width, count), layout.levels, axis=0)
        return layout.scaled(self.factors, self._completed(whitened, others)).T
