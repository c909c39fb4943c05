"""A fit's posterior mean, scored on rows with known responses."""

from dataclasses import replace

import numpy as np

from bayeslm.formula import Frame
from bayeslm.results.estimates import Estimates
from bayeslm.terms.base import Population

BLOCK_ELEMENTS = 2**21


def mean_linear(fit: Estimates, frame: Frame) -> np.ndarray:
    """The posterior mean of eta: (K, rows). A level that was not fitted has the population's mean effect, roughly."""
    spec, values = fit.spec, fit.sample.values
    if frame is spec.frame or not spec.terms:  # eta is linear in the weights, so one evaluation is enough
        values = {key: draws.mean(axis=0, keepdims=True) for key, draws in values.items()}
    if frame is spec.frame:
        weights = [spec.coefficients.stated(values["coef"]), *(values[term.key] for term in spec.terms)]
        eta = spec.offset + sum(basis @ part.ravel() for basis, part in zip(spec.bases, weights, strict=True))
        return eta.reshape(-1, len(frame))
    step, population = max(BLOCK_ELEMENTS // len(values["coef"]), 1), Population("fitted", fit.seed)
    blocks = (frame.take(slice(first, first + step)) for first in range(0, len(frame), step))
    return np.hstack([spec.linear(block, values, population).mean(axis=2) for block in blocks])


def scored_rows(fit: Estimates, data: object) -> Frame:
    """The fitted rows, or new ones with their frequency weights if they have that column."""
    spec = fit.spec
    if data is None:
        return spec.frame
    frame = spec.frame.new(data)
    if spec.weights not in frame.table.columns:
        return frame
    counted = Frame.training(frame.table, [], spec.weights)
    return replace(frame.take(counted.kept), weights=counted.weights)
