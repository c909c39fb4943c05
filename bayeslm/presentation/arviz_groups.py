"""The groups of `idata` that are too large or too slow to compute for every fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.factory.textbook import response_name
from bayeslm.priors.parameters import variable_name


def _dataset(draws: Mapping[str, np.ndarray], chains: int) -> xr.Dataset:
    by_chain = {variable_name(name): (("chain", "draw"), x.reshape(chains, -1)) for name, x in draws.items()}
    dataset = xr.Dataset(by_chain)
    return dataset.assign_coords({name: np.arange(size) for name, size in dataset.sizes.items()})


def _posterior_predictive(fit: Any) -> xr.Dataset:
    draws = fit.predict_draws(kind="response")
    return draws.assign_coords(row=fit.idata["observed_data"]["row"]).to_dataset(name=response_name(fit.spec))


GROUPS: dict[str, Callable[[Any], xr.Dataset]] = {
    "posterior_predictive": _posterior_predictive,
    "log_likelihood": lambda fit: fit.log_likelihood().to_dataset(),
    "log_prior": lambda fit: _dataset(fit.spec.log_prior(fit.sample.values), fit.sample.chains),
    "prior": lambda fit: _dataset(fit.prior_parameters, 1),
}


def attach(fit: Any, groups: Sequence[str]) -> xr.DataTree:
    for name in groups:
        if not (isinstance(name, str) and name in GROUPS):
            raise BayesLMError(f"Cannot attach '{shorten(name)}'. {suggest(name, GROUPS)}")
    for name in groups:
        if name not in fit.idata.children:
            fit.idata[name] = GROUPS[name](fit)
    return fit.idata
