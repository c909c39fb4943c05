"""The quantities that a user asks about, as draws by label."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from bayeslm.errors import BayesLMError
from bayeslm.results.estimates import Estimates

type Quantities = str | Sequence[str] | Mapping[Any, Any] | xr.DataArray | np.ndarray | Callable[[Any], Any] | None


def draws_of(fit: Estimates, quantities: Quantities) -> dict[str, np.ndarray]:
    """The draws of each quantity, with the chains end to end. By default, the summary's rows."""
    found = fit.parameters if quantities is None else _resolve(fit, quantities, None)
    if not found:
        raise BayesLMError("No quantity was named. Give one, as in 'exp(x)', or leave it out for all the parameters.")
    for label, draws in found.items():
        if not np.isfinite(draws).all():
            raise BayesLMError(f"{label} is not finite in every draw. Ask about it on another scale.")
    return found


def refuse_fixed_draws(quantities: Any) -> None:
    if isinstance(quantities, Mapping | list | tuple):
        for part in quantities.values() if isinstance(quantities, Mapping) else quantities:
            refuse_fixed_draws(part)
    elif not (quantities is None or isinstance(quantities, str) or callable(quantities)):
        raise BayesLMError(
            "Draws belong to one fit, so they cannot follow the prior. Give an expression, or a function of the fit, "
            "as in lambda fit: fit.predict_draws(rows)."
        )


def statement(fit: Estimates, conclusion: Any) -> tuple[str, np.ndarray]:
    """A conclusion's label, and whether it holds in each draw."""
    (label, holds), *others = draws_of(fit, conclusion).items()
    if others or holds.dtype != bool:
        raise BayesLMError("A conclusion is one statement that is true or false in each draw, as in 'x > 0'.")
    return label if isinstance(conclusion, str) else "the conclusion", holds


def _resolve(fit: Estimates, quantity: Any, label: str | None) -> dict[str, np.ndarray]:
    if isinstance(quantity, str):
        return _resolve(fit, fit.draws(quantity), label or quantity)
    if callable(quantity):
        return _resolve(fit, quantity(fit), label)
    if isinstance(quantity, Mapping):
        parts = [_resolve(fit, part, f"{label}[{key}]" if label else str(key)) for key, part in quantity.items()]
    elif isinstance(quantity, list | tuple):
        parts = [_resolve(fit, part, None) for part in quantity]
    else:
        return _columns(fit, quantity, label or str(getattr(quantity, "name", None) or "quantity"))
    merged = {name: draws for part in parts for name, draws in part.items()}
    if len(merged) < sum(map(len, parts)):
        raise BayesLMError("Two quantities have the same label. Name them, as in {'odds ratio': 'exp(x)'}.")
    return merged


def _columns(fit: Estimates, draws: Any, label: str) -> dict[str, np.ndarray]:
    """One entry for each element of an array of (chain, draw, ...)."""
    size, chains = fit.sample.size, fit.sample.chains
    if isinstance(draws, xr.DataArray) and {"chain", "draw"} <= {*draws.dims}:
        draws = draws.transpose("chain", "draw", ...)
    array = np.asarray(draws)
    if array.shape == (size,):
        array = fit.sample.by_chain(array)
    if array.dtype.kind not in "biuf" or array.shape[:2] != (chains, size // chains):
        raise BayesLMError(
            f"{label} must be an expression, this fit's draws of shape ({chains}, {size // chains}, ...), or a "
            f"function of the fit that gives them, not {type(draws).__name__} of shape {array.shape}."
        )
    if array.ndim == 2:
        return {label: array.ravel()}
    labelled = isinstance(draws, xr.DataArray)
    axes = [draws[name].to_numpy() for name in draws.dims[2:]] if labelled else [range(n) for n in array.shape[2:]]
    axes = [axis if len({*axis}) == len(axis) else range(len(axis)) for axis in axes]
    labels = (f"{label}[{', '.join(map(str, element))}]" for element in product(*axes))
    return dict(zip(labels, array.reshape(size, -1).T, strict=True))
