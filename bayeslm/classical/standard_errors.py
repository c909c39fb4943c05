"""Standard errors and confidence intervals of any function of a model's values.

A `Spread` holds the values as draws: the estimate first, then either small steps from it, for the delta method, or
the bootstrap's replicates. A function is evaluated once on all of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from bayeslm.classical.bootstrap import Replicates, resample
from bayeslm.classical.optimum import Optimum, Uncertainty
from bayeslm.classical.options import Options
from bayeslm.classical.solvers import solve
from bayeslm.classical.units import independent_units
from bayeslm.errors import BayesLMError
from bayeslm.intervals import Table, check_interval
from bayeslm.numerics.threads import use_cores

# The step of the delta method's central differences, in standard errors.
STEP = 1e-3
# The scales on which a bounded quantity's Wald interval is symmetric: the map, its slope and its inverse.
SCALES: dict[str, tuple[Callable, Callable, Callable]] = {
    "log": (np.log, np.reciprocal, np.exp),
    "odds": (logit, lambda p: 1 / (p * (1 - p)), expit),
    "correlation": (np.arctanh, lambda r: 1 / (1 - r**2), np.tanh),
}

METHODS = ("model", "observed", "sandwich", "bootstrap")

type Columns = dict[str, np.ndarray]


class Resampling(TypedDict, total=False):
    """`cluster` names the column of independent units. The others are for the bootstrap."""

    cluster: str | None
    replicates: int
    seed: int | None
    executor: Any


class Spread(ABC):
    values: dict[str, np.ndarray]
    label: str
    notes: Sequence[str] = ()

    @abstractmethod
    def describe(self, draws: np.ndarray, prob: float, scales: str | Sequence[str] = "identity") -> Columns:
        """The estimate, se, lower, upper and df of quantities, from their values: (quantities, draws)."""

    def table(
        self, quantities: Mapping[Any, np.ndarray], prob: float, scales: str | Sequence[str] = "identity"
    ) -> pd.DataFrame:
        """`describe`, with a row for each named quantity."""
        draws = np.array(list(quantities.values()), dtype=float).reshape(-1, len(self.values["coef"]))
        return pd.DataFrame(self.describe(draws, prob, scales), index=pd.Index(list(quantities)))

    def marked(self, table: object, prob: float, notes: Sequence[str] = ()) -> Table:
        label = f"lower, upper: {100 * prob:g}% confidence interval ({self.label})."
        return Table(table).noted(label, *self.notes, *notes, prob=prob, interval="confidence")


@dataclass
class Delta(Spread):
    """`values` holds the estimate, a step up along each of some directions, then a step down along each.

    The slopes along them have the covariance in `uncertainty`, or are independent if `sizes` is None.
    """

    values: dict[str, np.ndarray]
    uncertainty: Uncertainty
    sizes: np.ndarray | None

    def __post_init__(self) -> None:
        self.label = self.uncertainty.label

    @classmethod
    def of_parameters(cls, optimum: Optimum, uncertainty: Uncertainty) -> "Delta":
        sizes = np.sqrt(np.nan_to_num(uncertainty.covariance.diagonal()).clip(0))
        sizes[optimum.problem.size :] = sizes[optimum.problem.size :].clip(max=0.1)
        sizes[sizes == 0] = 1e-3
        return cls(optimum.values(optimum.point + _both_ways(np.diag(sizes))), uncertainty, sizes)

    @classmethod
    def of_effects(cls, optimum: Optimum) -> "Delta":
        """For functions of the latent weights."""
        steps = {key: _both_ways(deviations) for key, deviations in optimum.deviations().items()}
        weights = optimum.weights + steps.pop("coef")
        known = optimum.estimates
        values = {key: np.broadcast_to(each, (len(weights), *each.shape[1:])) for key, each in known.items()}
        values |= optimum.problem.values(weights) | {key: known[key] + step for key, step in steps.items()}
        return cls(values, Uncertainty(np.zeros((0, 0)), "Wald, given the variance parameters"), None)

    def describe(
        self, draws: np.ndarray, prob: float, scales: str | Sequence[str] = "identity", noise: np.ndarray | float = 0.0
    ) -> Columns:
        """`noise` is a variance to add, as for a new response."""
        estimate, (above, below) = draws[:, 0].astype(float), np.split(draws[:, 1:], 2, axis=1)
        slopes, degrees = (above - below) / (2 * STEP), self.uncertainty.degrees
        if self.sizes is None:
            variances = np.square(slopes).sum(axis=1)
        else:
            slopes /= self.sizes
            variances = ((slopes @ self.uncertainty.covariance) * slopes).sum(axis=1)
        se = np.sqrt(variances.clip(0) + noise * self.uncertainty.unbiasing)
        df = degrees(slopes) if callable(degrees) else np.full(len(se), float(degrees))
        reach = stdtrit(df if callable(degrees) else degrees, (1 + prob) / 2) * se
        lower, upper = estimate - reach, estimate + reach
        for name, (forward, slope, inverse) in SCALES.items():
            chosen = np.broadcast_to(np.array(scales) == name, se.shape) & (se > 0)
            with np.errstate(all="ignore"):
                center, half = forward(estimate[chosen]), slope(estimate[chosen]) * reach[chosen]
                lower[chosen], upper[chosen] = inverse(center - half), inverse(center + half)
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper, "df": df}


def _both_ways(directions: np.ndarray) -> np.ndarray:
    return STEP * np.concatenate([np.zeros((1, *directions.shape[1:])), directions, -directions])


def with_direction(draws: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A function's values in a `Delta` of effects, with the steps along one more independent direction."""
    center, (above, below) = draws[..., :1], np.split(draws[..., 1:], 2, axis=-1)
    step = STEP * direction[..., None]
    return np.concatenate([center, above, center + step, below, center - step], axis=-1)


class Percentiles(Spread):
    def __init__(self, optimum: Optimum, replicates: Replicates) -> None:
        self.label, self.notes = replicates.label, replicates.notes
        count = len(replicates.values["coef"])
        self.values = {
            key: np.concatenate([own, replicates.values.get(key, np.broadcast_to(own, (count, *own.shape[1:])))])
            for key, own in optimum.estimates.items()
        }

    def describe(self, draws: np.ndarray, prob: float, scales: str | Sequence[str] = "identity") -> Columns:
        lower, upper = np.quantile(draws[:, 1:], [(1 - prob) / 2, (1 + prob) / 2], axis=1)
        se, df = draws[:, 1:].std(axis=1, ddof=1), np.full(len(draws), np.inf)
        return {"estimate": draws[:, 0], "se": se, "lower": lower, "upper": upper, "df": df}


class StandardErrors:
    """Makes and keeps the `Spread` that each `se` asks for. `table` holds the columns that may name clusters."""

    def __init__(self, optimum: Optimum, options: Options, table: pd.DataFrame) -> None:
        self._optimum, self._options, self._table = optimum, options, table
        self._known: dict[tuple, Spread] = {}

    def spread(self, prob: float, se: str, effects: bool, resampling: Mapping[str, Any]) -> Spread:
        """`effects` says whether the quantities depend on the latent weights."""
        check_interval(prob)
        if not (isinstance(se, str) and se in METHODS):
            raise BayesLMError(f"se must be one of {', '.join(map(repr, METHODS))}, not {se!r}.")
        allowed = {"sandwich": {"cluster"}, "bootstrap": {*Resampling.__annotations__}}.get(se, set())
        for option in resampling.keys() - allowed:
            known = ", ".join(sorted(allowed)) or "none"
            raise BayesLMError(f"se={se!r} has no option {option!r}. Its options: {known}.")
        if effects and (se == "sandwich" or (se == "bootstrap" and self._optimum.problem.groups)):
            raise BayesLMError(
                f"se={se!r} does not cover the fitted effects of groups or smooths. Use se='model', or groups='zero'."
            )
        effects &= se != "bootstrap"
        key = (se, effects, *(repr(resampling.get(option)) for option in ("cluster", "replicates", "seed")))
        if key not in self._known:
            with use_cores():
                self._known[key] = Delta.of_effects(self._optimum) if effects else self._of_parameters(se, resampling)
        return self._known[key]

    def _of_parameters(self, se: str, resampling: Mapping[str, Any]) -> Spread:
        optimum, spec = self._optimum, self._optimum.problem.spec
        if se in ("model", "observed"):
            return Delta.of_parameters(optimum, optimum.uncertainty(se))
        units = independent_units(spec, self._table, resampling.get("cluster"))
        if se == "sandwich":
            return Delta.of_parameters(optimum, optimum.sandwich(units))
        again = partial(solve, options=self._options.holding(optimum.lambdas if optimum.loglik is None else {}))
        count, seed, executor = resampling.get("replicates", 1000), resampling.get("seed"), resampling.get("executor")
        return Percentiles(optimum, resample(spec, again, units, count, seed, executor))
