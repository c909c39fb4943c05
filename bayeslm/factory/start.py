"""A rough fit of all the weights at fixed variances, by penalised iteratively reweighted least squares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

from bayeslm.families.base import Likelihood, Working
from bayeslm.numerics.matrices import Matrix, block_gram, dense, solve_scaled

DIRECT_SOLVE_SIZE = 500
TOLERANCE = 0.02


@dataclass(frozen=True)
class Start:
    """The weights of each basis, their rough uncertainties, eta there, and the likelihood's expansion at it."""

    weights: list[np.ndarray]
    spreads: list[np.ndarray]
    eta: np.ndarray
    working: Working


def expanded_factor(factor: np.ndarray, levels: int) -> Matrix:
    """The factors (width, width, levels or 1) as one matrix over all the weights."""
    width = len(factor)
    if levels == 1:
        return factor[:, :, 0]
    row, column, level = np.indices((width, width, levels)).reshape(3, -1)
    entries = np.broadcast_to(factor, (width, width, levels)).ravel()
    return sp.csr_array((entries, (row * levels + level, column * levels + level)), shape=(width * levels,) * 2)


def rough_fit(
    likelihood: Likelihood,
    offset: np.ndarray,
    design: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    latents: Sequence[tuple[Matrix, Matrix]],
    first: np.ndarray | None = None,
) -> Start:
    """Maximise the likelihood times normal priors: `prior` (means and precisions) on the coefficients of `design`,
    and on the weights of each (basis, factor) in `latents` the covariance factor @ factor'. `first` holds
    coefficients to begin from.
    """
    bases = [design, *(basis @ factor for basis, factor in latents)]
    edges = np.cumsum([basis.shape[1] for basis in bases])
    mean = np.concatenate([prior[0], np.zeros(edges[-1] - edges[0])])
    precision = np.concatenate([prior[1], np.ones(edges[-1] - edges[0])])

    def expand(weights: np.ndarray) -> tuple[float, np.ndarray, Working]:
        eta = offset + sum(basis @ part for basis, part in zip(bases, np.split(weights, edges[:-1]), strict=True))
        working = likelihood.working(eta)
        return working.log_density - precision @ (weights - mean) ** 2 / 2, eta, working

    # Begin with eta near the centre of its scale, wherever the priors lie.
    centers = np.repeat([scale.center for scale in likelihood.scales], len(offset) // len(likelihood.scales))
    weights = np.zeros(edges[-1])
    weights[: edges[0]] = _solve(design.T @ design, design.T @ centers) if first is None else first
    objective, eta, working = expand(weights)
    for _ in range(40):
        curvature = block_gram(bases, bases, working.information) + sp.diags_array(precision)
        slope = np.concatenate([basis.T @ working.score for basis in bases]) - precision * (weights - mean)
        step = _solve(curvature, slope)
        for _ in range(30):
            trial = expand(weights + step)
            if trial[0] >= objective or not np.isfinite(objective):
                break
            step /= 2
        else:
            break
        weights, gain, (objective, eta, working) = weights + step, trial[0] - objective, trial
        if gain < TOLERANCE or likelihood.is_gaussian:
            break
    parts = np.split(weights, edges[:-1])
    spreads = np.split(np.maximum(curvature.diagonal(), 1e-300) ** -0.5, edges[:-1])
    return Start(
        [parts[0], *(f @ part for (_, f), part in zip(latents, parts[1:], strict=True))], spreads, eta, working
    )


def _solve(matrix: Matrix, vector: np.ndarray) -> np.ndarray:
    if len(vector) > DIRECT_SOLVE_SIZE and sp.issparse(matrix):
        preconditioner = sp.diags_array(1 / np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        return cg(matrix, vector, M=preconditioner, rtol=1e-8, maxiter=500)[0]
    return solve_scaled(dense(matrix), vector)
