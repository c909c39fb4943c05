"""Coordinates for the latent terms' parameters, in which a variance can reach 0.

A standard deviation is unit * sinh(x), where `unit` is the size that the data can just detect. It is logarithmic
above that size and linear below, and the likelihood is even in x, so the boundary is an ordinary stationary point.
"""

from typing import TypeGuard

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import solve_triangular

from bayeslm.classical.coordinates.chart import starting_values
from bayeslm.classical.coordinates.pieces import Factor, Natural, Piece, Symbolic
from bayeslm.classical.problem import Problem
from bayeslm.factory.start import expanded_factor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Parameter, Scalars
from bayeslm.terms.base import Latent
from bayeslm.terms.groups import GroupTerm

# A standard deviation below this many units is 0.
NEGLIGIBLE = 1e-4
# A kernel matrix of zeros has no Cholesky factor.
LEAST_AMPLITUDE = 1e-100


class Variance(Factor):
    """A factor that may be singular: L = sinh(x)."""

    def is_ambiguous(self, x: np.ndarray) -> bool:
        """The entries below a zero on the diagonal can trade with later ones."""
        return self.full and bool((np.abs(self.lower(x).diagonal()[:-1]) < 0.01).any())

    def expectation_step(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return np.arcsinh(self.updated(np.sinh(x), slope / np.cosh(x)))


class GroupVariance(Variance):
    """The covariance of a group term. `score` and `information` are those of eta without the latent terms."""

    def __init__(self, term: GroupTerm, score: np.ndarray, information: np.ndarray) -> None:
        rows = slice(term.site.index * len(term.codes), (term.site.index + 1) * len(term.codes))
        score, information, full = score[rows], information[rows], term.correlation is not None
        products = (term.columns.T * information) @ term.columns / term.levels
        diagonal = np.diag(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
        upper = np.linalg.cholesky(products + 1e-12 * diagonal if full else diagonal).T
        super().__init__(solve_triangular(upper, np.eye(term.width)), full, term.levels)
        self.term, self.names = term, [term.sd.names[row] for row in self.cells[0].tolist()]
        # The start is a moment estimate, kept away from the stationary point at 0.
        columns = (term.columns @ self.unit).T
        totals = np.array([np.bincount(term.codes, column * score) for column in columns])
        sizes = np.array([np.bincount(term.codes, column**2 * information) for column in columns])
        variances = (totals**2 - sizes).sum(axis=1) / np.maximum((sizes**2).sum(axis=1), 1e-300)
        most = 4 * term.site.scale.spread**2 * information.sum() / term.levels
        self.start = np.diag(np.arcsinh(np.sqrt(np.maximum(np.minimum(variances, most), 0.25))))[self.cells]

    def symbols(self, x: TensorVariable) -> Symbolic:
        term = self.term
        if term.correlation is None:
            return {term.sd.key: self.unit.diagonal() * pt.sinh(x)}
        return {term.sd.key: pt.as_tensor(np.ones(self.order)), term.correlation.key: self.factor(pt.sinh(x))}

    def reported(self, x: TensorVariable) -> Symbolic:
        sd, correlation = self.split(self.factor(pt.sinh(x)))
        return {self.term.sd.key: sd} | ({self.term.correlation.key: correlation} if self.term.correlation else {})

    def on_boundary(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        if np.linalg.svd(self.lower(np.sinh(x)), compute_uv=False)[-1] > NEGLIGIBLE:
            return x, []
        x = np.where(np.abs(x) > NEGLIGIBLE, x, 0.0)
        sds = np.linalg.norm(self.unit @ self.lower(np.sinh(x)), axis=1)
        names = [name for name, sd in zip(self.term.sd.names, sds, strict=True) if sd == 0]
        return x, [*names, *(self.term.correlation.names if self.term.correlation else ())]


class Amplitude(Variance):
    """Standard deviations that each scale their own `weights` weights of a smooth or of a ridge penalty."""

    optional = True

    def __init__(self, parameter: Scalars, unit: np.ndarray, weights: float) -> None:
        super().__init__(unit * np.eye(parameter.size), False, weights)
        self.parameter, self.names, self.start = parameter, parameter.names, np.full(parameter.size, 3.0)

    def symbols(self, x: TensorVariable) -> Symbolic:
        sd = self.unit.diagonal() * pt.abs(pt.sinh(x)) + LEAST_AMPLITUDE
        return {self.parameter.key: sd if self.parameter.vector else sd[0]}

    def on_boundary(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        zero = np.abs(x) <= NEGLIGIBLE
        return np.where(zero, 0.0, x), [name for name, flag in zip(self.names, zero, strict=True) if flag]


def latent_pieces(problem: Problem, score: np.ndarray, information: np.ndarray) -> list[Piece]:
    """`score` and `information` are those of eta in a fit without the latent terms."""
    pieces: list[Piece] = []
    for term in problem.groups:
        if term.sd.size == term.width:
            pieces.append(GroupVariance(term, score, information))
        else:  # the user fixed a standard deviation
            pieces += (Natural(parameter, optional=True) for parameter in term.parameters)
    owners: dict[Parameter, list[Latent]] = {}
    for latent in problem.smooths:
        for parameter in latent.parameters:
            owners.setdefault(parameter, []).append(latent)
    for parameter, latents in owners.items():
        if is_amplitude(parameter) and parameter.size == len(parameter.names):
            total = sum(_total_information(latent, information) for latent in latents) / parameter.size
            weights = sum(latent.size for latent in latents) / parameter.size
            pieces.append(Amplitude(parameter, np.asarray(parameter.start) / np.sqrt(total), weights))
        else:
            pieces.append(Natural(parameter, optional=True))
    return pieces


def is_amplitude(parameter: Parameter) -> TypeGuard[Scalars]:
    return isinstance(parameter, Scalars) and parameter.key.startswith(("sd(", "amplitude("))


def _total_information(latent: Latent, information: np.ndarray) -> float:
    """The trace of Lambda' Z' W Z Lambda at the parameters' starting values."""
    (factor,) = on_draws(lambda symbols: [latent.factor(symbols)], starting_values(latent.parameters))
    return max(float((information @ (latent.basis @ expanded_factor(factor[0], latent.levels)) ** 2).sum()), 1e-300)
