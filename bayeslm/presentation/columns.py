"""What a summary can add: ratios, the probability of direction and a region of practical equivalence."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.intervals import Table
from bayeslm.results.estimates import Estimates

# What exp(coefficient) is, by family or else by link.
RATIOS = {
    "cox": "Hazard ratios",
    "gamma": "Ratios of means",
    "multinomial": "Ratios of the odds against the baseline class",
    "logit": "Odds ratios",
    "cloglog": "Hazard ratios",
    "log": "Rate ratios",
}


def ratio_name(spec: Spec) -> str | None:
    """What the exponentials of the slopes are called, if they mean anything."""
    name = RATIOS.get(spec.family.name) or RATIOS.get(getattr(spec.family, "link", ""))
    return name if slopes(spec) else None


def slopes(spec: Spec) -> list[str]:
    """The names of the coefficients other than intercepts."""
    coefficients = spec.coefficients
    names = enumerate(coefficients.names)
    return [name for position, name in names if position % coefficients.width or not coefficients.has_intercept]


def level_draws(fit: Estimates) -> dict[str, np.ndarray]:
    """The draws of each level's effect, under the summary's names."""
    return {
        f"{name}[{level}]": draws
        for name, term in fit.spec.effects(fit.sample.values).items()
        for level, draws in zip(term.levels, term.draws.T, strict=True)
    }


def signed_draws(fit: Estimates) -> dict[str, np.ndarray]:
    """The parameters that could have either sign: coefficients and correlations."""
    coefficients = set(fit.spec.coefficients.names)
    return {
        name: draws
        for name, draws in fit.parameters.items()
        if (name in coefficients or name.startswith("cor") or draws.min() < 0) and draws.any()
    }


def ratio_draws(fit: Estimates, levels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    if ratio_name(fit.spec) is None:
        raise BayesLMError(
            "Ratios need a predictor and a logit, log or cloglog link, or the Cox family. This model is "
            f"{fit.spec.formula.text!r} under {fit.spec.family}. For other functions of it, use draws('exp(x)')."
        )
    logs = {name: fit.parameters[name] for name in slopes(fit.spec)} | dict(levels)
    return {name: np.exp(draws) for name, draws in logs.items()}


def with_direction(table: Table, draws: Mapping[str, np.ndarray], null: float) -> Table:
    """Add the probability of the likelier side of `null`, for the rows in `draws`."""
    shares = {name: max(np.mean(values > null), np.mean(values < null)) for name, values in draws.items()}
    table.add_probability("p_direction", [shares.get(name, np.nan) for name in table.index])
    return table.noted(f"p_direction: the probability of the likelier side of {null:g}.")


def with_rope(table: Table, draws: Mapping[str, np.ndarray], rope: Any, ratios: bool) -> Table:
    """Add the share of the whole posterior that lies in the region."""
    if isinstance(rope, Real) and not isinstance(rope, bool) and float(rope) > ratios:
        rope = (1 / rope, rope) if ratios else (-rope, rope)
    is_pair = isinstance(rope, list | tuple | np.ndarray) and len(rope) == 2 and all(isinstance(b, Real) for b in rope)
    if not (is_pair and rope[0] < rope[1]):
        example = "(0.8, 1.25) or 1.25" if ratios else "(-0.1, 0.1) or 0.1"
        raise BayesLMError(f"rope must be a lower and an upper limit, or one for both: {example}, not {rope!r}.")
    lower, upper = map(float, rope)
    table.add_probability("p_rope", [np.mean((draws[name] >= lower) & (draws[name] <= upper)) for name in table.index])
    return table.noted(f"p_rope: the probability of a value from {lower:g} to {upper:g}.")
