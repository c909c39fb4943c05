"""Saved fits: one netCDF file, which ArviZ reads and from which the whole fit is built again.

Beside ArviZ's groups, the group `bayeslm` holds `description` (JSON), `data` (an Arrow stream) and those draws
that are not in `posterior`. The root's attributes give the format and a SHA-256 digest of all that is read back.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslm import __version__
from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten
from bayeslm.factory.recipe import Recipe
from bayeslm.families import FAMILIES
from bayeslm.files import existing, replacing
from bayeslm.formula import level_label, parse_formula
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.sample import Sample
from bayeslm.priors.prior import Prior, as_prior
from bayeslm.results.estimates import Estimates
from bayeslm.results.tree import data_tree
from bayeslm.tables import read_table
from bayeslm.terms.base import Population

FORMAT = 1
DESCRIPTION, DATA = "bayeslm/description", "bayeslm/data"
# What the readers of HDF5, JSON and Arrow, and the model's builder, raise on content that `save` did not write.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


class StorageMethods(Estimates):
    """Saved fits."""

    def save(self, path: str | os.PathLike) -> Path:
        """Write the fit to one netCDF file, for `bayeslm.load` or `arviz.from_netcdf`.

        The file holds the data's index and every column that the model uses, with the rows that it dropped.
        An earlier file is replaced only once the new one is complete.
        """
        with replacing(path) as scratch:
            _write(_as_tree(self.sample), scratch)
        return Path(path).expanduser()


def read_sample(path: str | os.PathLike) -> Sample:
    """The draws and the model in a saved fit."""
    path = existing(path, "file")
    try:
        return _as_sample(*_read(path))
    except BayesLMError as error:
        raise BayesLMError(f"Cannot load '{path.name}'. {error}") from None
    except _DAMAGE as error:
        raise BayesLMError(
            f"Cannot load '{path.name}': it is truncated, damaged, unreadable or not a saved fit "
            f"({shorten(error, 200)}). Copy it again, or save the fit again."
        ) from error


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array, dtype="u1" if name in (DESCRIPTION, DATA) else "<f8"))
    return digest.hexdigest()


def _as_tree(sample: Sample) -> xr.DataTree:
    tree = data_tree(sample)
    arrays = {f"posterior/{name}": variable.values for name, variable in tree["posterior"].data_vars.items()}
    # Draws that `posterior` holds already, whole or a slice under each name, are stored as the names of their places.
    shown = {_digest({"": array}): name for name, array in arrays.items()}
    places: dict[str, Any] = {}
    for key, values in sample.values.items():
        draws = sample.by_chain(values)
        parts = [shown.get(_digest({"": part})) for part in np.moveaxis(draws, 2, 0)] if draws.ndim > 2 else []
        if whole := shown.get(_digest({"": draws})):
            places[key] = whole
        elif parts and all(parts):
            places[key] = parts
        else:
            places[key] = f"bayeslm/draws{len(places) + 1}"
            arrays[places[key]] = draws
    arrays |= {f"sample_stats/{name}": record for name, record in sample.statistics.items()}
    description = _describe(sample) | {"values": places, "arrays": list(arrays)}
    text = json.dumps(description, default=lambda value: value.tolist())
    arrays |= {DESCRIPTION: np.frombuffer(text.encode(), "u1"), DATA: _table_bytes(sample.spec.frame.source)}
    own = {name.removeprefix("bayeslm/"): array for name, array in arrays.items() if name.startswith("bayeslm/")}
    tree["bayeslm"] = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in own.items()}
    )
    tree.attrs = {"bayeslm_format": FORMAT, "bayeslm_version": __version__, "bayeslm_digest": _digest(arrays)}
    return tree


def _write(tree: xr.DataTree, path: Path) -> None:
    """`tree.to_netcdf`, which would spend half a second importing Dask wherever that is installed."""
    import h5netcdf

    with h5netcdf.File(path, "w") as file:
        for node in tree.subtree:
            node.to_dataset(inherit=False).dump_to_store(xr.backends.H5NetCDFStore(file, node.path, mode="w"))


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays that it lists, once their format and digest have been checked."""
    import h5py

    with h5py.File(path, "r") as file:
        if "bayeslm_format" not in file.attrs:
            raise BayesLMError("It was not written by fit.save(). For ArviZ's own files use arviz.from_netcdf.")
        if (found := int(np.asarray(file.attrs["bayeslm_format"]).item())) > FORMAT:
            raise BayesLMError(
                f"It is in format {found}, from a newer bayeslm; this one ({__version__}) reads up to format {FORMAT}. "
                "Upgrade bayeslm."
            )
        room = path.stat().st_size

        def array(name: str) -> np.ndarray:
            nonlocal room
            stored = file[name]
            room -= stored.nbytes
            if room < 0 or stored.external or stored.is_virtual or stored.file != file:
                raise ValueError("it lists more than it holds")
            return stored[()]

        arrays = {name: array(name) for name in (DESCRIPTION, DATA)}
        description = json.loads(arrays[DESCRIPTION].tobytes())
        arrays |= {name: array(name) for name in description["arrays"]}
        if _digest(arrays) != file.attrs["bayeslm_digest"]:
            raise BayesLMError("Its contents were changed or damaged after it was saved. Use the original file.")
    return description, arrays


def _describe(sample: Sample) -> dict[str, Any]:
    recipe = Recipe.of(sample.spec)
    if recipe.kernels or type(recipe.family) is not FAMILIES.get(recipe.family.name):
        raise BayesLMError(
            f"A fit with a {'kernel' if recipe.kernels else 'family'} of your own cannot be saved, since a saved fit "
            "holds no code. Use a built-in one, or keep the draws alone with fit.idata.to_netcdf(path)."
        )
    return {
        "formula": recipe.formula.text,
        "family": {"name": recipe.family.name, "options": asdict(recipe.family)},
        "priors": {key: [prior.text(), prior.limits, prior.power] for key, prior in recipe.priors.items()},
        "weights": recipe.weights,
        "memory": recipe.memory,
        "chains": sample.chains,
        "method": sample.method,
        "seed": sample.seed,
        "diagnostics": asdict(sample.diagnostics),
        "statistics": {name: record.dtype.str for name, record in sample.statistics.items()},
        "convergence": None if sample.convergence is None else sample.convergence.to_dict("split"),
        "probe": _probe(sample),
    }


def _as_sample(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Sample:
    def prior(text: str, limits: list[float], power: int) -> Prior:
        plain = as_prior(text)
        return Prior(plain.name, arguments=plain.arguments, limits=(limits[0], limits[1]), power=power)

    def draws(place: str | list[str]) -> np.ndarray:
        array = arrays[place] if isinstance(place, str) else np.stack([arrays[part] for part in place], axis=2)
        return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])

    recipe = Recipe(
        parse_formula(description["formula"]),
        _table(arrays[DATA]),
        FAMILIES[description["family"]["name"]](**description["family"]["options"]),
        {key: prior(*parts) for key, parts in description["priors"].items()},
        description["weights"],
        description["memory"],
    )
    figures, convergence = description["diagnostics"], description["convergence"]
    sample = Sample(
        recipe.build(),
        {key: draws(place) for key, place in description["values"].items()},
        description["chains"],
        description["method"],
        Diagnostics(**figures | {name: tuple(value) for name, value in figures.items() if isinstance(value, list)}),
        description["seed"],
        {name: arrays[f"sample_stats/{name}"].astype(kind) for name, kind in description["statistics"].items()},
        convergence and pd.DataFrame(**convergence),
    )
    data_tree(sample)  # every shape must suit the model
    then, now = np.array(description["probe"]), _probe(sample)
    if then.shape != now.shape or not np.allclose(now, then, rtol=1e-8, atol=1e-6 * np.ptp(then)):
        raise BayesLMError(
            "The model that it describes no longer gives the predictions that it gave when it was saved. "
            "Fit it again; arviz.from_netcdf still reads its draws."
        )
    return sample


def _probe(sample: Sample) -> np.ndarray:
    """eta in two draws at a few rows, which shows whether the model was built again as it was."""
    frame = sample.spec.frame
    rows = np.unique(np.linspace(0, len(frame) - 1, 16).astype(int))
    values = {key: draws[[0, -1]] for key, draws in sample.values.items()}
    return sample.spec.linear(frame.take(rows), values, Population("fitted", 0))


def _storable(values: pd.Index) -> pd.Index:
    """Values of one type, as Arrow needs. Any others name levels, and are kept as those levels' labels."""
    if isinstance(values, pd.CategoricalIndex):
        categories = values.categories
        if _storable(categories) is categories and not isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):
            return values
        codes, labels = pd.factorize(categories.map(level_label))
        return pd.CategoricalIndex(
            pd.Categorical.from_codes(np.append(codes, -1)[values.codes], labels, values.ordered)
        )
    kind = pd.api.types.infer_dtype(values) if values.dtype == object else "typed"
    if kind == "integer" and np.abs(values.dropna()).max() >= 2**63:
        return values.map(Decimal, na_action="ignore")
    if kind in ("mixed", "mixed-integer", "unknown-array", "interval", "period"):
        return values.map(level_label, na_action="ignore")
    return values


def _table_bytes(table: pd.DataFrame) -> np.ndarray:
    import pyarrow as pa

    levels = [_storable(table.index.get_level_values(level)) for level in range(table.index.nlevels)]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    columns = {name: _storable(pd.Index(column, tupleize_cols=False)).array for name, column in table.items()}
    names = [name if name is None else str(name) for name in table.index.names]
    arrow, sink = pa.Table.from_pandas(pd.DataFrame(columns, index.set_names(names))), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, arrow.schema) as stream:
        stream.write_table(arrow)
    return np.frombuffer(sink.getvalue(), "u1")


def _table(content: np.ndarray) -> pd.DataFrame:
    import pyarrow as pa

    arrow = pa.ipc.open_stream(content.tobytes()).read_all()
    arrow.validate(full=True)
    return read_table(arrow.to_pandas(integer_object_nulls=True))
