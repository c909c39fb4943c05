"""Gaussian weights under a residual covariance R that joins each subject's rows.

Where every subject lies within one level of a grouping factor, that factor's terms Z are folded into R:

    (R + Z G Z')^-1 = R^-1 - sum_j U_j' U_j,   U_j = L_j^-1 Lambda' Z_j' R^-1,

with L_j and Lambda as in `LevelConditional`. Levels that are alike share U_j, so a draw pays only for distinct ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.factory.conditional import Conditional, Draw, Products, level_conditional, named_weights
from bayeslm.factory.levels import Blocks, apply
from bayeslm.factory.tiers import NESTED_SIZE, Tiers, by_factor, joined_basis, size_of
from bayeslm.families.covariance import squares
from bayeslm.families.covariance.layout import first_alike
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.numerics.matrices import Matrix, dense, multiply
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import Latent


def folded_tiers(likelihood: SubjectLikelihood, latents: Sequence[Latent], coefficients: int, limit: float) -> Tiers:
    """The blocked tier is the largest factor that holds whole subjects, unless it costs less in the dense one."""
    unfolded = Tiers.split(latents, coefficients, limit, blocks=False)
    # The dense tier's work for a draw never grows with the rows, and a folded factor's may.
    least = 0 if unfolded.sampled else max(NESTED_SIZE, np.sqrt(len(likelihood.present)) / 2)
    for terms in by_factor(latents):
        if size_of(terms) >= least and _homes(likelihood, terms) is not None:
            rest = [latent for latent in latents if latent not in terms]
            return replace(Tiers.split(rest, coefficients, limit, blocks=False), blocked=terms)
    return unfolded


def _homes(likelihood: SubjectLikelihood, terms: Sequence[Latent]) -> np.ndarray | None:
    """The level of each measurement's subject, or None if some subject has two."""
    subjects = likelihood.layout.subject
    rows, columns = joined_basis(terms)[likelihood.present].nonzero()
    homes, levels = np.zeros(subjects.max() + 1, dtype=int), columns % terms[0].levels
    homes[subjects[rows]] = levels
    return homes[subjects] if (homes[subjects[rows]] == levels).all() else None


class _Fold:
    """The levels of the folded terms. A cell is the measurements of one level that have the same row of R^-1 Z.

    Attributes
    ----------
    totals : the sum of `columns` over each cell. Cells are in order of level.
    """

    def __init__(
        self, likelihood: SubjectLikelihood, terms: Sequence[Latent], symbols: Symbols, columns: np.ndarray
    ) -> None:
        count, width, homes = terms[0].levels, sum(term.width for term in terms), _homes(likelihood, terms)
        assert homes is not None
        effects = joined_basis(terms) @ np.repeat(np.eye(width), count, axis=0)
        self._solved, kinds = likelihood.solve(effects, symbols)
        distinct = kinds.max() + 1
        keys, cells = np.unique(homes * distinct + kinds, return_inverse=True)
        self._level, self._kind = np.divmod(keys, distinct)
        summing = sp.csr_array((likelihood.weights, (cells, likelihood.present)), (len(keys), len(effects)))
        self.totals, self._sizes = summing @ columns, np.bincount(self._level, minlength=count)

        # Of the levels that are alike, the first stands for all.
        twins = first_alike(self._sizes, self._kind, summing.sum(axis=1))
        self._leaders, self._codes = np.unique(twins, return_inverse=True)
        leading = np.flatnonzero(twins[self._level] == self._level)
        pattern, solved = self._codes[self._level[leading]], self._solved[:, self._kind[leading]]
        products = solved[:, None, :] * (summing @ effects)[leading].T
        blocks = squares.sum_by(pattern, len(self._leaders), products, width**2).reshape((width, width, -1))
        self.levels = level_conditional(terms, symbols, Blocks(blocks, self._codes), 1.0)
        self._vectors = apply(self.levels.pattern_root[:, :, pattern], solved)

    def explained(self) -> TensorVariable:
        """sum_j (U_j C)' (U_j C), for the columns C. Levels of about one size are padded to it and summed together."""
        sizes, width, parts = self._sizes, self.levels.width, []
        starts, leading_starts = (np.cumsum(each) - each for each in (sizes, sizes[self._leaders]))
        filled = np.flatnonzero(sizes)
        bands = np.log2(sizes.max() / sizes[filled]) // 2
        for own in (filled[bands == band] for band in np.unique(bands)):
            steps, (patterns, codes) = np.arange(sizes[own].max()), np.unique(self._codes[own], return_inverse=True)
            members = np.where(steps < sizes[own, None], starts[own, None] + steps, -1)
            places = leading_starts[patterns, None] + np.minimum(steps, sizes[self._leaders[patterns], None] - 1)
            by_effect = (len(patterns) * np.arange(width)[:, None] + codes).ravel()
            blocks = squares.Blocks(np.tile(members, (width, 1)), by_effect)
            parts.append(blocks.rank_one(self.totals, self._vectors[:, places].reshape((-1, len(steps)))))
        return sum(parts[1:], parts[0])

    def with_residual(self, weights: TensorVariable) -> TensorVariable:
        """Z' R^-1 C `weights`."""
        products = self._solved[:, self._kind] * multiply(self.totals, weights)
        return squares.sum_by(self._level, len(self._sizes), products, self.levels.width)


class FoldedConditional(Conditional):
    """`Conditional` for `folded_tiers`, with the dense tier's `columns` and the residual `given` @ `given_weights`."""

    def __init__(
        self,
        likelihood: SubjectLikelihood,
        tiers: Tiers,
        symbols: Symbols,
        columns: Sequence[Matrix],
        given: Sequence[Matrix],
        given_weights: TensorVariable,
        mean: np.ndarray,
        prior: Any,
    ) -> None:
        stacked, self._given_weights = np.column_stack([*map(dense, [*columns, *given])]), given_weights
        matrix, size = likelihood.cross_products(stacked, symbols), sum(basis.shape[1] for basis in columns)
        self._fold = _Fold(likelihood, tiers.blocked, symbols, stacked) if tiers.blocked else None
        if self._fold is not None:
            matrix = matrix - self._fold.explained()
        super().__init__(tiers, symbols, Products.of_matrix(matrix, size, given_weights), mean, prior)
        if self._fold is not None:
            self.log_determinant += self._fold.levels.log_determinant

    def draw(self, noise: TensorVariable) -> Draw:
        draw = super().draw(noise)
        if self._fold is None:
            return draw
        drawn = [draw.coefficients, *(draw.latents[latent.key].flatten() for latent in self.tiers.dense)]
        remaining = self._fold.with_residual(pt.concatenate([*(-weights for weights in drawn), self._given_weights]))
        levels = self._fold.levels
        whitened = levels.whiten(remaining) + noise[self.dense_size :].reshape((levels.width, -1))
        latents = draw.latents | named_weights(self.tiers.blocked, levels.weights(whitened).flatten())
        return Draw(draw.coefficients, latents, draw.penalty + pt.square(levels.standard(whitened)).sum())
