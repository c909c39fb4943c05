"""A fit's posterior mean, scored on rows with known responses."""

from dataclasses import replace

import numpy as np

from bayeslm.formula import Frame
from bayeslm.results.blocks import spans
from bayeslm.results.estimates import Estimates
from bayeslm.results.prediction import BLOCK_ELEMENTS
from bayeslm.terms.base import Population


def mean_linear(fit: Estimates, frame: Frame) -> np.ndarray:
    """The posterior mean of eta: (K, rows). A level that was not fitted has the population's mean effect, roughly."""
    spec, values = fit.spec, fit.sample.values
    if frame is spec.frame or not spec.terms:  # eta is linear in the weights, so one evaluation is enough
        values = {key: draws.mean(axis=0, keepdims=True) for key, draws in values.items()}
    if frame is spec.frame:
        weights = [spec.coefficients.stated(values["coef"]), *(values[term.key] for term in spec.terms)]
        eta = spec.offset + sum(basis @ part.ravel() for basis, part in zip(spec.bases, weights, strict=True))
        return eta.reshape(-1, len(frame))
    population = Population("fitted", fit.seed)
    blocks = map(frame.take, spans(len(frame), len(values["coef"]), BLOCK_ELEMENTS))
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
