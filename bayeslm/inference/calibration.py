"""Give a loss the width that its estimates have in repeated samples.

A loss with curvature H whose score has variance J gives a posterior of variance H^-1, where its minimum varies by
H^-1 J H^-1. A learning rate makes the two agree on average. Then the loss is stretched about its minimum until they
agree in every direction that the data determine (Chandler and Bate, 2007). The priors are left as they were stated.
A partial likelihood has J = H if its model holds, so by default it is stretched only where J is clearly the larger.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri, stdtrit

from bayeslm.factory.spec import Spec
from bayeslm.families.adjustable import Adjustable, Adjustment, Sandwich
from bayeslm.families.base import Likelihood
from bayeslm.inference.penalised import PointFit
from bayeslm.inference.reference import reference_fit

# The measured curvature may fall to this share of the expected one, below which it is noise.
LEAST_CURVATURE = 0.1
# The variance in a direction may fall to this share of the unadjusted one, and by cluster, of that by row.
LEAST_VARIANCE, LEAST_BY_CLUSTER = 1e-3, 0.02
# An excess of variance is ignored up to the first of these multiples of its noise, and counts in full from the second.
DOUBTED, BELIEVED = 1.5, 2.5
# With fewer events than this for each direction, the fit follows the noise and its residuals cannot judge the model.
FEWEST_EVENTS = 3


def calibrated_likelihood(spec: Spec) -> Likelihood:
    """The likelihood to sample from: the model's own, unless it is a loss or the data show it to be too narrow."""
    likelihood = spec.likelihood
    if not (isinstance(likelihood, Adjustable) and (likelihood.needs_calibration or likelihood.may_widen)):
        return likelihood
    fit = reference_fit(spec)
    expansion = fit.likelihood.expansion(fit.reference.eta)
    adjustment = _adjustment(fit, expansion.score) if fit.reference.directions.shape[1] else None
    if likelihood.may_widen and adjustment is None:
        return likelihood
    return fit.likelihood.changed(adjustment=adjustment, quadratic=expansion)


def _power(matrix: np.ndarray, power: float, least: float = 0.0) -> np.ndarray:
    """A power of a symmetric matrix, whose eigenvalues are first raised to `least`."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.maximum(values, least) ** power) @ vectors.T


def _adjustment(fit: PointFit, score: np.ndarray) -> Adjustment | None:
    likelihood, reference, directions = fit.likelihood, fit.reference, fit.reference.directions
    parts = likelihood.sandwich(reference)
    expected = likelihood.curved(reference.eta, fit.curvature.information, directions)
    lowest = np.linalg.eigvalsh(directions.T @ parts.curved)[0]
    curved = parts.curved + max(LEAST_CURVATURE - lowest, 0) * expected

    meat, freedom = parts.meat, likelihood.weights.sum() - reference.freedom / len(likelihood.predictors)
    if likelihood.clusters is not None:
        meat, freedom = _by_cluster(fit, parts, expected), min(freedom, len(likelihood.clusters.levels) - 1)
    # Along these axes H is the identity and J is diagonal, so `variances` are the sandwich's over the loss's own.
    whitening = _power(directions.T @ curved, -0.5)
    variances, axes = np.linalg.eigh(whitening @ meat @ whitening)
    directions, readings = directions @ (whitening @ axes), curved @ (whitening @ axes)

    if likelihood.may_widen:
        variances = 1 + _clear_excess(variances - 1, readings, fit.curvature.information)
        if not (wider := variances > 1).any():
            return None
        directions, readings, variances = directions[:, wider], readings[:, wider], variances[wider]
    # The variance is itself an estimate, for which Student's t allows.
    allowance = (stdtrit(max(freedom, 2), 0.975) / ndtri(0.975)) ** 2
    widths = np.sqrt(np.maximum(allowance * variances, LEAST_VARIANCE))
    # One Newton step from the penalised minimum to the loss's own, which the stretch must leave where it is.
    anchor = reference.eta @ readings + score @ directions
    return Adjustment(directions * (1 / widths - 1), readings, anchor, widths)


def _clear_excess(excess: np.ndarray, readings: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The part of each direction's excess variance that chance would not give under a partial likelihood.

    `events` are each row's expected ones. Where the model holds, each direction adds about 1 / events to the
    variance of every excess, and one that rests on a few events has a large fourth moment of its own.
    """
    events = np.maximum(events, 1e-300)
    if events.sum() < FEWEST_EVENTS * len(excess):
        return np.zeros(len(excess))
    noise = np.sqrt(len(excess) / events.sum() + events @ (readings / events[:, None]) ** 4)
    return excess * np.interp(excess / noise, [DOUBTED, BELIEVED], [0, 1])


def _by_cluster(fit: PointFit, parts: Sandwich, expected: np.ndarray) -> np.ndarray:
    """The variance of the score if clusters are independent, and rows within them are not."""
    likelihood, directions = fit.likelihood, fit.reference.directions
    assert likelihood.clusters is not None
    codes, counts, scores = likelihood.clusters.codes, likelihood.weights, parts.scores
    repeated = np.tile(codes, len(likelihood.predictors))
    sums = sp.csr_array((counts, (codes, np.arange(len(codes))))) @ scores

    # The fit has absorbed a share of each cluster's score, which is put back (as by Bell and McCaffrey, 2002).
    along = np.einsum("nr,nr->n", directions, sums[repeated]) * np.einsum("nr,nr->n", expected, sums[repeated])
    absorbed = np.clip(np.bincount(repeated, along) / np.maximum(np.square(sums).sum(axis=1), 1e-300), 0, 0.75)
    # A cluster that alone decides a direction has no score left in it, so its rows count as independent too.
    alone = np.clip(np.bincount(repeated, np.einsum("nr,nr->n", directions, expected)), 0, 1) ** 4
    meat = parts.meat + (sums.T / (1 - absorbed)) @ sums - (scores.T * counts * (1 - alone[codes])) @ scores

    # Group effects that lie within clusters already carry their part of the variance between clusters.
    entries = fit.curvature.design.sparse.tocoo()
    touched = sp.csr_array((np.ones(entries.nnz), (entries.col, repeated[entries.row])), (entries.shape[1], len(sums)))
    nested = fit.curvature.absorbed[np.diff(touched.indptr) == 1] @ fit.curvature.axes
    discount = _power(np.eye(len(meat)) + nested.T @ nested, -0.5)

    root, inverse = _power(parts.meat, 0.5, LEAST_VARIANCE), _power(parts.meat, -0.5, LEAST_VARIANCE)
    return root @ _power(inverse @ discount @ meat @ discount @ inverse, 1, LEAST_BY_CLUSTER) @ root
