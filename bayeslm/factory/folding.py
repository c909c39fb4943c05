"""Gaussian weights under a residual covariance R that joins each subject's rows.

Where every subject lies within one level of a grouping factor, that factor's terms Z are folded into R:

    (R + Z G Z')^-1 = R^-1 - sum_j U_j' U_j,   U_j = L_j^-1 Lambda' Z_j' R^-1,

with L_j and Lambda as in `LevelConditional`. Levels that are alike share U_j, so a draw pays only for distinct ones.
The result is again a residual covariance, into which a factor that holds whole levels is folded in the same way.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.factory.conditional import Conditional, Draw, Products, level_conditional, named_weights
from bayeslm.factory.levels import Blocks
from bayeslm.factory.tiers import NESTED_SIZE, Tiers, by_factor, joined_basis, size_of
from bayeslm.families.covariance import squares
from bayeslm.families.covariance.layout import first_alike, leading_rows
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.numerics.matrices import Matrix, dense, multiply
from bayeslm.numerics.stacks import apply
from bayeslm.priors.parameters import Symbols
from bayeslm.terms.base import Latent


def folded_tiers(likelihood: SubjectLikelihood, latents: Sequence[Latent], coefficients: int, limit: float) -> Tiers:
    """Fold the largest factor that holds whole subjects, and then the largest that holds its levels."""

    def dense_besides(folded: Sequence[Latent]) -> Tiers:
        return Tiers.split([latent for latent in latents if latent not in folded], coefficients, limit, blocks=False)

    def largest(units: np.ndarray, folded: Sequence[Latent]) -> tuple[Sequence[Latent], np.ndarray]:
        rest = dense_besides(folded)
        # A small factor costs less in the dense tier, whose work for a draw does not grow with the rows.
        least = 0 if rest.sampled else max(NESTED_SIZE, np.sqrt(len(units)) / 2)
        for terms in by_factor([*rest.dense, *rest.sampled]):
            if size_of(terms) >= least and (homes := _homes(likelihood, terms, units)) is not None:
                return terms, homes
        return [], units

    blocked, homes = largest(likelihood.layout.subject, [])
    outer = largest(homes, blocked)[0]
    return replace(dense_besides([*blocked, *outer]), blocked=blocked, outer=outer)


def _homes(likelihood: SubjectLikelihood, terms: Sequence[Latent], units: np.ndarray) -> np.ndarray | None:
    """The level of each measurement's unit, or None if some unit has two."""
    rows, columns = joined_basis(terms)[likelihood.present].nonzero()
    homes, levels = np.zeros(units.max() + 1, dtype=int), columns % terms[0].levels
    homes[units[rows]] = levels
    return homes[units] if (homes[units[rows]] == levels).all() else None


class _Unfolded(NamedTuple):
    """The effects Z that are yet to be folded into R, each summed over its levels: (rows, effects).

    For each measurement, `kinds` gives its place in `solved`, which is R^-1 Z as (effects, kinds), and `units` its
    block of R.
    """

    effects: np.ndarray
    solved: TensorVariable
    kinds: np.ndarray
    units: np.ndarray


class _Fold:
    """One folded factor. A cell is the measurements of one level and one kind, and cells are in order of level.

    Attributes
    ----------
    rest : the effects that follow those of `terms`, under the covariance that now holds these.
    """

    def __init__(
        self, likelihood: SubjectLikelihood, terms: Sequence[Latent], symbols: Symbols, unfolded: _Unfolded
    ) -> None:
        effects, solved, kinds, units = unfolded
        count, width, homes = terms[0].levels, sum(term.width for term in terms), _homes(likelihood, terms, units)
        assert homes is not None
        distinct = kinds.max() + 1
        keys, cells = np.unique(homes * distinct + kinds, return_inverse=True)
        self._level, self._kind = np.divmod(keys, distinct)
        self._summing = sp.csr_array((likelihood.weights, (cells, likelihood.present)), (len(keys), len(effects)))
        self.terms, self._solved, self._sizes = terms, solved[:width], np.bincount(self._level, minlength=count)

        # Of the levels that are alike, the first stands for all.
        twins = first_alike(self._sizes, self._kind, self._summing.sum(axis=1))
        self._leaders, self._codes = np.unique(twins, return_inverse=True)
        leading, places = leading_rows(self._sizes, twins)
        pattern, solved = self._codes[self._level[leading]], solved[:, self._kind[leading]]

        def by_pattern(left: TensorVariable, right: np.ndarray) -> TensorVariable:
            products, size = left[:, None, :] * (self._summing[leading] @ right).T, right.shape[1]
            return squares.sum_by(pattern, len(self._leaders), products, width * size).reshape((width, size, -1))

        blocks = Blocks(by_pattern(solved[:width], effects[:, :width]), self._codes)
        self.levels = level_conditional(terms, symbols, blocks, 1.0)
        self._vectors, solved = apply(self.levels.pattern_root[:, :, pattern], solved[:width]), solved[width:]
        if effects.shape[1] > width:
            solved -= (self._vectors[:, None, :] * by_pattern(self._vectors, effects[:, width:])[:, :, pattern]).sum(0)
        self.rest = _Unfolded(effects[:, width:], solved, places[cells], homes)

    def explained(self, columns: np.ndarray) -> TensorVariable:
        """sum_j (U_j C)' (U_j C), for the columns C. Levels of about one size are padded to it and summed together."""
        totals, sizes, width, parts = self._summing @ columns, self._sizes, self.levels.width, []
        starts, leading_starts = (np.cumsum(each) - each for each in (sizes, sizes[self._leaders]))
        filled = np.flatnonzero(sizes)
        bands = np.log2(sizes.max() / sizes[filled]) // 2
        for own in (filled[bands == band] for band in np.unique(bands)):
            steps, (patterns, codes) = np.arange(sizes[own].max()), np.unique(self._codes[own], return_inverse=True)
            members = np.where(steps < sizes[own, None], starts[own, None] + steps, -1)
            places = leading_starts[patterns, None] + np.minimum(steps, sizes[self._leaders[patterns], None] - 1)
            by_effect = (len(patterns) * np.arange(width)[:, None] + codes).ravel()
            blocks = squares.Blocks(np.tile(members, (width, 1)), by_effect)
            parts.append(blocks.rank_one(totals, self._vectors[:, places].reshape((-1, len(steps)))))
        return sum(parts[1:], parts[0])

    def with_residual(self, parts: Sequence[tuple[Matrix, TensorVariable]]) -> TensorVariable:
        """Z' R^-1 e, where e is the sum of these bases times their weights."""
        residual = sum(multiply(self._summing @ basis, weights) for basis, weights in parts)
        return squares.sum_by(self._level, len(self._sizes), self._solved[:, self._kind] * residual, self.levels.width)


def _folds(likelihood: SubjectLikelihood, tiers: Tiers, symbols: Symbols) -> list[_Fold]:
    """The blocked factor's and the outer one's, where there are such."""
    if not tiers.blocked:
        return []
    terms = [*tiers.blocked, *tiers.outer]
    effects = np.hstack([term.basis @ np.repeat(np.eye(term.width), term.levels, axis=0) for term in terms])
    unfolded = _Unfolded(effects, *likelihood.solve(effects, symbols), likelihood.layout.subject)
    inner = _Fold(likelihood, tiers.blocked, symbols, unfolded)
    return [inner, _Fold(likelihood, tiers.outer, symbols, inner.rest)] if tiers.outer else [inner]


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
        self._columns, self._given_weights = np.column_stack([*map(dense, [*columns, *given])]), given_weights
        self._folds = _folds(likelihood, tiers, symbols)
        matrix, size = likelihood.cross_products(self._columns, symbols), sum(basis.shape[1] for basis in columns)
        for fold in self._folds:
            matrix -= fold.explained(self._columns)
        super().__init__(tiers, symbols, Products.of_matrix(matrix, size, given_weights), mean, prior)
        self.log_determinant += sum(fold.levels.log_determinant for fold in self._folds)

    def draw(self, noise: TensorVariable) -> Draw:
        draw = super().draw(noise)
        latents, penalty, first = draw.latents, draw.penalty, self.dense_size
        drawn = pt.concatenate([draw.coefficients, *(latents[latent.key].flatten() for latent in self.tiers.dense)])
        residual: list[tuple[Matrix, TensorVariable]] = [(self._columns, pt.concatenate([-drawn, self._given_weights]))]
        for fold in reversed(self._folds):
            levels, last = fold.levels, first + size_of(fold.terms)
            whitened = levels.whiten(fold.with_residual(residual)) + noise[first:last].reshape((levels.width, -1))
            weights, first = levels.weights(whitened).flatten(), last
            latents = latents | named_weights(fold.terms, weights)
            penalty += pt.square(levels.standard(whitened)).sum()
            residual.append((joined_basis(fold.terms), -weights))
        return Draw(draw.coefficients, latents, penalty)
