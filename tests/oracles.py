"""Comparisons that many tests share."""

import numpy as np
import pytensor.tensor as pt
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph.replace import graph_replace

from bayeslm.numerics.program import Program


def assert_means_agree(summary, expected, expected_mcse=0.0, errors=4.0):
    """Each posterior mean lies within `errors` combined Monte Carlo standard errors of `expected`, by name."""
    names = list(expected.keys())
    own = summary.loc[names]
    extra = expected_mcse if np.isscalar(expected_mcse) else np.array([expected_mcse[name] for name in names])
    z = (own["mean"] - np.array([expected[name] for name in names])) / np.hypot(own["mcse"], extra)
    assert (z.abs() < errors).all(), z.round(1).to_dict()


def pymc_log_density(model, point):
    """The joint log density of a PyMC model at {variable name: value}, with no Jacobian and no compilation."""
    plain = remove_value_transforms(freeze_dims_and_data(model))
    values = {value: pt.as_tensor(np.asarray(point[value.name], dtype=float)) for value in plain.value_vars}
    return Program([], [graph_replace(plain.logp(), values, strict=False)])()[0].item()
