"""Parameters that are sampled directly: each knows its prior, its PyMC variable and a map from the real line."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from scipy.special import logit

from bayeslm.priors.book import POSITIVE, REAL, PriorBook
from bayeslm.priors.prior import Prior, joint_log_density

# Parameters and weights by key: symbolic for one draw, or arrays with the draw as their first axis.
type Symbols = Mapping[str, TensorVariable]
type Values = Mapping[str, np.ndarray]


def variable_name(name: str) -> str:
    """A name that PyMC and xarray accept: both take "/" for a path, and PyMC "::" too."""
    if name in ("chain", "draw", "row"):  # these name dimensions
        return f"{name}_"
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", "\N{PROPORTION}")


class _InUnits(Transform):
    """PyMC jitters each start by up to 1, which strands a chain unless 1 is a modest step for that coefficient."""

    name = "scaled"
    ndim_supp = 0

    def __init__(self, unit: float) -> None:
        self.unit = np.float64(unit)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value / self.unit

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value * self.unit

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) + np.log(self.unit)


class Parameter(ABC):
    """A scalar, vector or matrix of a model, found in `Symbols` and `Values` under `key`."""

    key: str

    @property
    @abstractmethod
    def size(self) -> int:
        """Its number of unconstrained coordinates."""

    @abstractmethod
    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """Its value at coordinates x, the log prior there and the log Jacobian. x = 0 is a sensible start."""

    @abstractmethod
    def declare(self) -> TensorVariable:
        """Add it to the current PyMC model and return its value."""

    @abstractmethod
    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The scalars that users see, by name."""

    @abstractmethod
    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Each top-level prior's log density on the scale where it was stated, up to a constant."""

    @abstractmethod
    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from its prior."""

    def alternatives(self) -> np.ndarray:
        """Coordinates, (trials, size) along a line, near which the posterior may have other modes."""
        return np.zeros((0, self.size))


@dataclass(frozen=True, eq=False)
class Scalars(Parameter):
    """A vector of independent scalars, or with `vector=False` a single one.

    `start` is a plausible value of each, and `spread` a plausible uncertainty of those with no bound.
    `hidden` ones, such as a horseshoe's local scales, are neither reported nor top-level.
    """

    key: str
    names: Sequence[str]
    priors: Sequence[Prior]
    start: Any
    spread: Any = 1.0
    vector: bool = True
    hidden: bool = False

    @property
    def _free(self) -> np.ndarray:
        return np.flatnonzero([prior.name != "Fixed" for prior in self.priors])

    @property
    def size(self) -> int:
        return len(self._free)

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        free = self._free
        power = np.array([prior.power for prior in self.priors], dtype=float)
        start, spread = (np.broadcast_to(part, power.shape)[free] for part in (self.start, self.spread))
        priors = [self.priors[i] for i in free]
        stated, jacobian = _from_real_line(x, np.array([p.support for p in priors]), start ** power[free], spread)
        value = stated
        if len(free) < len(self.priors):
            value = pt.as_tensor(np.array([prior.get("value", 1.0) for prior in self.priors]))[free].set(stated)
        if (power != 1).any():
            value = value ** (1 / power)
        return self._shaped(value), joint_log_density(priors, stated), jacobian

    def declare(self) -> TensorVariable:
        if self.hidden:
            return self._shaped(self.priors[0].declare(variable_name(self.key), shape=len(self.priors)))
        values = []
        for name, prior, spread in zip(
            self.names, self.priors, np.broadcast_to(self.spread, len(self.names)), strict=True
        ):
            if prior.name == "Fixed":
                values.append(pm.Deterministic(variable_name(name), pt.as_tensor(prior["value"] ** (1 / prior.power))))
            elif prior.support == REAL:
                values.append(prior.declare(variable_name(name), default_transform=_InUnits(spread)))
            elif prior.power == 1:
                values.append(prior.declare(variable_name(name)))
            else:
                values.append(
                    pm.Deterministic(variable_name(name), pt.sqrt(prior.declare(variable_name(f"{name}**2"))))
                )
        return pt.stack(values) if self.vector else values[0]

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return {} if self.hidden else dict(zip(self.names, draws.reshape(len(draws), -1).T, strict=True))

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name + "**2" * (prior.power == 2): prior.log_density(values**prior.power)
            for (name, values), prior in zip(self.report(draws).items(), self.priors, strict=False)
            if prior.name != "Fixed"
        }

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        if self.hidden:
            draws = self.priors[0].sample(size * len(self.priors), rng).reshape(size, -1)
        else:
            draws = np.column_stack([prior.sample(size, rng) ** (1 / prior.power) for prior in self.priors])
        return draws if self.vector else draws[:, 0]

    def _shaped(self, value: TensorVariable) -> TensorVariable:
        return value if self.vector else value[0]


def scalar(
    book: PriorBook,
    name: str,
    default: Prior,
    start: float,
    classes: Sequence[str] = (),
    support: tuple[float, float] = POSITIVE,
) -> Scalars:
    """One parameter, positive unless `support` says otherwise, whose key is its name."""
    return Scalars(name, [name], [book.choose(name, default, classes, support)], start, vector=False)


def scale_prior(spread: float) -> Prior:
    """The default for a standard deviation whose order of magnitude is `spread`."""
    return Prior("HalfStudentT", 4, spread)


def _from_real_line(
    x: TensorVariable, support: np.ndarray, start: np.ndarray, spread: np.ndarray
) -> tuple[TensorVariable, TensorVariable]:
    """Map each coordinate into its support, with 0 going to its start, and give the log Jacobian."""
    lower, upper = support.reshape(-1, 2).T
    bounds = np.isfinite(lower).astype(int) + np.isfinite(upper)
    value, jacobians = pt.zeros(len(start)), []
    for count in np.unique(bounds):
        chosen = np.flatnonzero(bounds == count)
        low, high, first, step, part = lower[chosen], upper[chosen], start[chosen], spread[chosen], x[chosen]
        if count == 0:
            mapped, slope = first + step * part, np.log(step)
        elif count == 1:
            sign, bound = np.where(np.isfinite(low), 1.0, -1.0), np.where(np.isfinite(low), low, high)
            slope = part + np.log(np.where(sign * (first - bound) > 0, np.abs(first - bound), step))
            mapped = bound + sign * pt.exp(slope)
        else:
            share = (first - low) / (high - low)
            part = part + logit(np.where((share > 0) & (share < 1), share, 0.5))
            mapped = low + (high - low) * pt.sigmoid(part)
            slope = np.log(high - low) - pt.softplus(part) - pt.softplus(-part)
        value = mapped if len(chosen) == len(start) else value[chosen].set(mapped)
        jacobians.append(pt.sum(slope))
    return value, pt.add(0.0, *jacobians)
