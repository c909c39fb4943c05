"""The minimum of a loss plus standard normal priors, with the loss tuned to its own residuals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, solve_triangular
from scipy.sparse.linalg import splu

from bayeslm.families.adjustable import Adjustable, Quadratic, Reference
from bayeslm.numerics.matrices import dense, gram

# A direction is calibrated if the loss gives it at least this share of its precision.
LEAST_SHARE = 0.2
ROUNDS, NEWTON_STEPS, PROBES = 40, 8, 16


@dataclass(frozen=True)
class Design:
    """eta = base + dense @ w + sparse @ v, with standard normal priors on w and v.

    The first `fixed` dense columns belong to the coefficients, and the sparse ones to group effects.
    """

    base: np.ndarray
    dense: np.ndarray
    sparse: sp.csr_array
    fixed: int

    def times(self, weights: np.ndarray) -> np.ndarray:
        width = self.dense.shape[1]
        return self.dense @ weights[:width] + self.sparse @ weights[width:]

    def transposed_times(self, vector: np.ndarray) -> np.ndarray:
        return np.concatenate([vector @ self.dense, self.sparse.T @ vector])


class Curvature:
    """The Hessian of the penalised loss, with the group effects eliminated.

    Attributes
    ----------
    absorbed : how far the group effects give way to a unit of each dense weight.
    """

    def __init__(self, likelihood: Adjustable, design: Design, eta: np.ndarray, information: np.ndarray) -> None:
        self.likelihood, self.design, self.eta, self.information = likelihood, design, eta, information
        curved, size = likelihood.curved(eta, information, design.dense), design.sparse.shape[1]
        self.coupling = self.absorbed = design.sparse.T @ curved
        self._groups = None
        if size:
            inner = sp.csc_array(gram(design.sparse, design.sparse, information) + sp.eye_array(size))
            self._groups = splu(inner, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            self.absorbed = self._groups.solve(self.coupling)
        whole = dense(design.dense.T @ curved)
        ridge = np.diag(1 + 1e-11 * np.abs(whole.diagonal()))
        self.factor = np.linalg.cholesky(whole - self.coupling.T @ self.absorbed + ridge)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        own, groups = np.split(vector, [len(self.factor)])
        step = cho_solve((self.factor, True), own - groups @ self.absorbed)
        return step if self._groups is None else np.append(step, self._groups.solve(groups) - self.absorbed @ step)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return solve_triangular(self.factor, np.eye(len(self.factor)), lower=True).T

    @cached_property
    def axes(self) -> np.ndarray:
        """The dense weights of each direction that the data determine, scaled to unit information."""
        columns = self.columns(self._whitening)
        shares, axes = np.linalg.eigh(columns.T @ self.likelihood.curved(self.eta, self.information, columns))
        kept = shares > LEAST_SHARE
        return self._whitening @ (axes[:, kept] / np.sqrt(shares[kept]))

    def columns(self, axes: np.ndarray) -> np.ndarray:
        """The moves of eta for these moves of the dense weights, once the group effects have given way."""
        moves = self.design.dense @ axes
        return moves if self._groups is None else moves - self.design.sparse @ (self.absorbed @ axes)

    def reference(self) -> Reference:
        by_weight = 1 - np.square(self._whitening).sum(axis=1)
        groups = 0.0
        if self._groups is not None:  # Hutchinson's trace, which is exact for one random intercept
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.absorbed), PROBES))
            groups = len(probes) - (probes * self._groups.solve(probes)).sum() / PROBES
            groups -= np.square(self.absorbed @ self._whitening).sum()
        fixed = self.design.fixed
        return Reference(self.eta, self.columns(self.axes), by_weight.sum() + groups, by_weight[fixed:].sum() + groups)


@dataclass(frozen=True)
class PointFit:
    """The tuned likelihood, the weights at its penalised minimum, and what is known there."""

    likelihood: Adjustable
    weights: np.ndarray
    curvature: Curvature
    reference: Reference


def settle(likelihood: Adjustable, design: Design, weights: np.ndarray | None = None) -> PointFit:
    """Minimise and tune in turn until neither changes."""
    weights = np.zeros(design.dense.shape[1] + design.sparse.shape[1]) if weights is None else weights
    before = 0.0
    for _ in range(ROUNDS):
        weights, gain = _minimise(likelihood, design, weights)
        eta = design.base + design.times(weights)
        information = likelihood.expansion(eta).information
        curvature = Curvature(likelihood, design, eta, information)
        reference = curvature.reference()
        if gain < 1e-3 * (1 + reference.freedom) and abs(before - information.sum()) <= 5e-3 * before:
            break
        likelihood, before = likelihood.tuned(reference), information.sum()
    return PointFit(likelihood, weights, curvature, reference)


def _minimise(likelihood: Adjustable, design: Design, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Some Newton steps, and about how much they gained. A step is halved while it ends far past the minimum."""

    def slope_at(point: np.ndarray) -> tuple[Quadratic, np.ndarray]:
        with np.errstate(all="ignore"):
            expansion = likelihood.expansion(design.base + design.times(point))
            return expansion, design.transposed_times(expansion.score) - point

    (expansion, slope), gain = slope_at(weights), 0.0
    for _ in range(NEWTON_STEPS):
        step = Curvature(likelihood, design, expansion.eta, likelihood.step_information(expansion)).solve(slope)
        for _ in range(40):
            trial = slope_at(weights + step)
            if trial[1] @ step >= -0.5 * (slope @ step):
                break
            step /= 2
        else:
            break
        weights, rise, (expansion, slope) = weights + step, slope @ step / 2, trial
        gain += rise
        if rise < 1e-3 + 0.02 * gain:
            break
    return weights, gain
