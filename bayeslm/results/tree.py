"""The draws as the `xarray.DataTree` that ArviZ reads."""

import numpy as np
import xarray as xr

from bayeslm.factory.textbook import response_name
from bayeslm.inference.sample import Sample
from bayeslm.priors.parameters import variable_name


def data_tree(sample: Sample) -> xr.DataTree:
    """The groups `posterior`, `sample_stats` and `observed_data`. No draws are copied."""
    spec, values, dims = sample.spec, sample.values, ("chain", "draw")
    coords = {"chain": np.arange(sample.chains), "draw": np.arange(sample.size // sample.chains)}
    posterior = xr.Dataset(
        {variable_name(name): (dims, sample.by_chain(draws)) for name, draws in spec.report(values).items()},
        coords,
        attrs={"inference_library": "bayeslm", "formula": spec.formula.text, "method": sample.method},
    )
    for name, effects in spec.effects(values).items():
        posterior.coords[effects.dimension] = list(effects.levels)
        posterior[variable_name(name)] = (*dims, effects.dimension), sample.by_chain(effects.draws)
    statistics = {"diverging": np.zeros([len(axis) for axis in coords.values()], dtype=bool)} | sample.statistics
    groups = {
        "posterior": posterior,
        "sample_stats": xr.Dataset({name: (dims, record) for name, record in statistics.items()}, coords),
    }
    if (observed := spec.likelihood.observed) is not None:
        array = xr.DataArray(observed.T, {"row": np.arange(observed.shape[1])}, dims=("row", "outcome"))
        array = (
            array.squeeze("outcome")
            if len(observed) == 1
            else array.assign_coords(outcome=list(spec.likelihood.outcomes))
        )
        groups["observed_data"] = xr.Dataset({response_name(spec): array})
    return xr.DataTree.from_dict(groups)
