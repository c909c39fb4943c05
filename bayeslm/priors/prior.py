"""One prior distribution, named and parameterised as in PyMC."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.logprob.utils import ParameterValueError
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.tensor import TensorVariable
from scipy.stats import norm

from bayeslm.errors import BayesLMError
from bayeslm.expressions import parse_call, suggest
from bayeslm.numerics.program import Program

# PyTensor compiles an inner graph to C whatever the mode, so for drawing they are all inlined.
_INLINE = node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node))
_UNCOMPILED = Mode("py", None).register((dfs_rewriter(_INLINE, ignore_newtrees=False), 0))

# Priors that are not one of PyMC's continuous distributions, with their arguments; "?" marks an optional one.
# Each is read by the parameter or the term that accepts it.
STRUCTURED: dict[str, tuple[str, ...]] = {
    "Fixed": ("value",),
    "LKJ": ("eta",),
    "UniformMarginals": (),
    "Dirichlet": ("a",),
    "ScaledNormal": ("mu", "sigma"),
    "InverseWishart": ("nu", "scale"),
    "Ridge": ("scale?",),
    "Lasso": ("scale?",),
    "Horseshoe": ("nonzero?", "slab_scale?", "slab_df?"),
    "GroupHorseshoe": ("nonzero?", "slab_scale?", "slab_df?"),
}
# PyMC evaluates the Polya-gamma density only with a further package, and gives it no gradient.
CONTINUOUS = tuple(name for name in continuous.__all__ if name != "PolyaGamma")


@dataclass(frozen=True, init=False)
class Prior:
    """A distribution and its arguments: `Prior("Normal", 10, 2)`, or as text, `"Normal(10, 2)"`.

    Attributes
    ----------
    limits : tuple of float
        The interval to which it is truncated.
    power : int
        It is the distribution of the parameter raised to this power: 2 puts it on a variance.
    """

    name: str
    arguments: tuple[tuple[str, Any], ...]
    limits: tuple[float, float]
    power: int

    def __init__(
        self,
        name: str,
        *positional: Any,
        arguments: tuple[tuple[str, Any], ...] = (),
        limits: tuple[float, float] = (-np.inf, np.inf),
        power: int = 1,
        **keywords: Any,
    ) -> None:
        fields = {"name": name, "arguments": arguments or _bind(name, positional, keywords)}
        self.__dict__.update(fields, limits=limits, power=power)

    def __getitem__(self, argument: str) -> Any:
        return dict(self.arguments)[argument]

    def get(self, argument: str, default: Any = None) -> Any:
        return dict(self.arguments).get(argument, default)

    def text(self, digits: int = 17) -> str:
        """The call that `as_prior` reads back; with 17 digits, exactly."""
        order = [name.removesuffix("?") for name in _argument_names(self.name)]
        parts = [
            _number(value, digits) if order[position] == name else f"{name}={_number(value, digits)}"
            for position, (name, value) in enumerate(self.arguments)
        ]
        return f"{self.name}({', '.join(parts)})"

    def __str__(self) -> str:
        if not self.is_truncated:
            return self.text(4)
        return f"{self.text(4)} truncated to ({self.support[0]:g}, {self.support[1]:g})"

    __repr__ = __str__

    @property
    def natural_support(self) -> tuple[float, float]:
        kind = getattr(pm, self.name) if self.name in CONTINUOUS else object
        if self.name in ("Uniform", "Triangular"):
            return self.get("lower", 0.0), self.get("upper", 1.0)
        if self.name == "Interpolated":
            return self["x_points"][0], self["x_points"][-1]
        if self.name in ("Pareto", "Wald"):
            return self["m"] if self.name == "Pareto" else self.get("alpha", 0.0), np.inf
        if issubclass(kind, continuous.PositiveContinuous) or self.name == "ChiSquared":
            return 0.0, np.inf
        if issubclass(kind, continuous.UnitContinuous):
            return 0.0, 1.0
        if issubclass(kind, continuous.CircularContinuous):
            return -np.pi, np.pi
        return self.get("lower", -np.inf), self.get("upper", np.inf)

    @property
    def support(self) -> tuple[float, float]:
        lower, upper = self.natural_support
        return max(lower, self.limits[0]), min(upper, self.limits[1])

    @property
    def is_truncated(self) -> bool:
        return self.name in CONTINUOUS and self.support != self.natural_support

    @property
    def is_proper(self) -> bool:
        return self.name not in ("Flat", "HalfFlat") or bool(np.isfinite(self.support).all())

    @property
    def gaussian(self) -> tuple[float, float] | None:
        """The mean and precision, if this is a normal or a flat prior on the whole line."""
        if self.name not in ("Normal", "Flat") or self.is_truncated:
            return None
        if self.name == "Flat":
            return 0.0, 0.0
        return self.get("mu", 0.0), self.get("tau") or self.get("sigma", 1.0) ** -2

    def within(self, lower: float, upper: float) -> Self:
        return replace(self, limits=(lower, upper))

    def distribution(self) -> TensorVariable:
        """The unnamed PyMC variable, before truncation."""
        return getattr(pm, self.name).dist(**self._keywords())

    def declare(self, name: str, **options: Any) -> TensorVariable:
        """Add a variable with this prior to the current PyMC model."""
        lower, upper = (bound if np.isfinite(bound) else None for bound in self.support)
        if not self.is_truncated:
            return getattr(pm, self.name)(name, **self._keywords(), **options)
        if self.name not in ("Flat", "HalfFlat"):
            return pm.Truncated(name, self.distribution(), lower=lower, upper=upper, **options)
        return pm.HalfFlat(name, **options) if upper is None else pm.Uniform(name, lower, upper, **options)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log density as it was stated, not renormalised for truncation."""
        values = np.asarray(values, dtype=float)
        if self.name == "Normal" and self.gaussian is not None:  # there may be hundreds, and a graph for each is slow
            return norm.logpdf(values, self.gaussian[0], self.gaussian[1] ** -0.5)
        lower, upper = self.support
        density = _density(self)(values.ravel())[0].reshape(values.shape)
        return np.where((values >= lower) & (values <= upper), density, -np.inf)

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        if self.name == "Fixed":
            return np.full(size, self["value"])
        if self.name in ("Flat", "HalfFlat"):
            if not self.is_proper:
                raise BayesLMError(f"{self} is improper and has no draws. Give a proper prior.")
            return rng.uniform(*self.support, size)
        lower, upper = self.support
        kept = np.empty(0)
        for batch in (size * 2**doubling for doubling in range(11)):
            variable = getattr(pm, self.name).dist(**self._keywords(), size=batch)
            draws = pm.draw(variable, random_seed=rng, mode=_UNCOMPILED)
            kept = np.concatenate([kept, draws[(draws >= lower) & (draws <= upper)]])
            if len(kept) >= size:
                return kept[:size]
        raise BayesLMError(f"{self} has almost no mass within its limits. Give a prior that lies inside them.")

    def _keywords(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value, dtype=float) for name, value in self.arguments}


def as_prior(given: Prior | str | float) -> Prior:
    """Read and check a prior. A number fixes the parameter at that value."""
    if isinstance(given, str):
        call = parse_call(given)
        given = Prior(call.name, arguments=_bind(call.name, call.args, call.kwargs))
    elif isinstance(given, int | float | np.number) and not isinstance(given, bool):
        given = Prior("Fixed", given)
    if not isinstance(given, Prior):
        raise BayesLMError(f"A prior is text such as 'Normal(0, 1)' or a bayeslm.Prior, not {type(given).__name__}.")
    if given.name in CONTINUOUS:
        _check_continuous(given)
        return given
    for name, value in given.arguments:
        signed = name in ("value", "mu") or np.ndim(value) == 2
        if not np.isfinite(value).all() or not (signed or (np.asarray(value) > 0).all()):
            raise BayesLMError(f"In {given}, {name} must be {'finite' if signed else 'positive'}.")
        if np.ndim(value) and given.name not in ("Dirichlet", "InverseWishart"):
            raise BayesLMError(f"In {given}, {name} must be one number.")
    return given


def joint_log_density(priors: Sequence[Prior], values: TensorVariable) -> TensorVariable:
    """The summed log density of a vector whose elements have these priors: one PyMC call for each kind."""
    kinds: dict[tuple, list[int]] = {}
    for position, prior in enumerate(priors):
        alone = position if prior.name == "Interpolated" else None
        kinds.setdefault((prior.name, *dict(prior.arguments), alone), []).append(position)
    terms = []
    for (name, *arguments, alone), positions in kinds.items():
        if name not in ("Flat", "HalfFlat"):
            stacked = {argument: np.array([priors[i][argument] for i in positions]) for argument in arguments}
            variable = getattr(pm, name).dist(**stacked) if alone is None else priors[alone].distribution()
            terms.append(pm.logp(variable, values[np.array(positions)], warn_rvs=False).sum())
    return pt.add(0.0, *terms)


@lru_cache(maxsize=1024)
def _density(prior: Prior) -> Program:
    value = pt.dscalar()
    return Program([value], [pm.logp(prior.distribution(), value, warn_rvs=False)])


def _check_continuous(prior: Prior) -> None:
    for name, value in prior.arguments:
        if np.ndim(value) != (prior.name == "Interpolated"):
            raise BayesLMError(f"In {prior}, {name} must be {'one number' if np.ndim(value) else 'a list'}.")
        if np.isinf(value).any() and not (prior.name == "TruncatedNormal" and name in ("lower", "upper")):
            raise BayesLMError(f"In {prior}, {name} must be finite. For a flat prior write Flat() or HalfFlat().")
    try:
        _density(prior)
    except (ParameterValueError, AssertionError, ValueError, TypeError) as error:
        raise BayesLMError(f"{prior} is not a valid prior; PyMC says: {error}") from error
    if not prior.natural_support[0] < prior.natural_support[1]:
        raise BayesLMError(f"In {prior}, the lower limit must be below the upper one.")


@cache
def _argument_names(name: str) -> tuple[str, ...]:
    if name in STRUCTURED:
        return STRUCTURED[name]
    if name not in CONTINUOUS:
        raise BayesLMError(f"Unknown prior {name!r}. {suggest(name, [*CONTINUOUS, *STRUCTURED])}")
    return tuple(
        argument.name + ("" if argument.default is argument.empty else "?")
        for argument in inspect.signature(getattr(pm, name).dist).parameters.values()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    )


def _bind(name: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    declared = _argument_names(name)
    names = [argument.removesuffix("?") for argument in declared]
    given = dict(zip(names, positional, strict=False))
    missing = [argument for argument in declared if argument in names and argument not in {**given, **keywords}]
    if missing or len(positional) > len(names) or any(key in given or key not in names for key in keywords):
        raise BayesLMError(f"Wrong arguments for the prior {name}. It takes {name}({', '.join(names)}).")
    given |= keywords
    return tuple((key, _frozen(name, key, given[key])) for key in names if given.get(key) is not None)


def _frozen(name: str, argument: str, value: Any) -> Any:
    try:
        array = np.asarray(value, dtype=float)
    except (ValueError, TypeError, OverflowError):
        array = np.asarray(np.nan)
    if isinstance(value, str) or np.isnan(array).any() or array.size == 0:
        raise BayesLMError(f"In the prior {name}, {argument} must be a number, not {value!r}.")
    return tuple(_frozen(name, argument, row) for row in array) if array.ndim else float(array)


def _number(value: Any, digits: int) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_number(element, digits) for element in value)}]"
    if digits == 17:
        return repr(value).removesuffix(".0")
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:z.{digits}g}"
