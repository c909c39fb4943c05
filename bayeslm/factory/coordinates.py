"""Choices that shape the sampled coordinates and leave the density as it is."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh, solve_triangular

from bayeslm.factory.tiers import Tiers
from bayeslm.families.base import Working
from bayeslm.numerics.matrices import Matrix, gram

# The share of their pseudo-data that is kept for levels whose likelihood has no maximum.
ONE_SIDED_SHARE = 0.05
# Centring makes sparse columns dense, so it is done for at most this many entries.
MOST_CENTERED = 50_000_000


def adapted_to_levels(working: Working, tiers: Tiers, escapes: np.ndarray | None) -> Working:
    """The quadratic approximation, changed where that makes better or cheaper coordinates for the blocked levels."""
    if not tiers.blocked:
        return working
    basis, levels = sp.csr_array(tiers.blocked[0].basis), tiers.blocked[0].levels
    entries = basis.tocoo()
    rows, level = entries.row, entries.col % levels
    _, score, information = working
    if escapes is not None:
        # Where the variance is large, as a binary response or many such levels suggest, the effect of a level
        # with only failures, say, follows its prior's scale: it is best not centred at all.
        one_sided = np.abs(np.bincount(level, escapes[rows], levels)) == np.bincount(level, minlength=levels)
        share = np.ones(len(score))
        share[rows[one_sided[level]]] = ONE_SIDED_SHARE if escapes.all() or one_sided.mean() > 0.5 else 1.0
        score, information = share * score, share * information
    if [latent.width for latent in tiers.blocked] == [1]:
        # A change of a few percent leaves the levels few distinct totals, and the work is done once for each.
        totals = np.maximum(basis.power(2).T @ information, 1e-300)
        information = information.copy()
        information[rows] *= (np.exp(np.round(np.log(totals), 1)) / totals)[level]
    return Working(working.log_density, score, information)


def without_level(columns: Matrix, information: np.ndarray) -> Matrix:
    """Centred columns, where a constant added to eta changes nothing. Diagonal information would pin that constant."""
    if columns.shape[0] * columns.shape[1] > MOST_CENTERED:
        return columns
    return columns - (columns.T @ information / information.sum())[None]


def whitening(design: np.ndarray, chosen: np.ndarray, information: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """An upper triangular matrix that nearly whitens the chosen coefficients."""
    curvature = (gram(design, design, information) + np.diag(precision))[np.ix_(chosen, chosen)]
    factor = np.linalg.cholesky(curvature + 1e-12 * np.diag(curvature.diagonal()) + 1e-300 * np.eye(len(chosen)))
    return solve_triangular(factor.T, np.eye(len(chosen))) if len(chosen) else factor


def diagonalised(rotation: np.ndarray, design: np.ndarray, information: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """`rotation` times a matrix of determinant one, under which the information and the prior are both diagonal."""
    columns, own = design @ rotation, rotation.T @ prior @ rotation
    axes = eigh(own, gram(columns, columns, information) + own)[1]
    return rotation @ axes * np.exp(-np.linalg.slogdet(axes)[1] / len(axes))
