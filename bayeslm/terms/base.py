"""Group effects, splines, Gaussian processes and shrinkage are one thing: a fixed basis times Gaussian weights."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.families.base import Working
from bayeslm.formula import Formula, Frame
from bayeslm.numerics.matrices import Matrix
from bayeslm.numerics.program import on_draws
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Parameter, Symbols, Values, variable_name
from bayeslm.priors.scale import Scale

# An intercept at the columns' means.
CENTERED = "Intercept_centered"


@dataclass(frozen=True)
class Site:
    """Where a term is built: in linear predictor `index` of `count`, whose names start with `prefix`.

    `is_gaussian` says whether the response lets weights be integrated out, and `kernels` are the user's own.
    """

    frame: Frame
    book: PriorBook
    scale: Scale
    index: int = 0
    count: int = 1
    prefix: str = ""
    formula: Formula = field(kw_only=True)
    is_gaussian: bool = field(kw_only=True, default=False)
    kernels: Mapping[str, Any] = field(kw_only=True, default_factory=dict)

    @property
    def has_plain_rows(self) -> bool:
        """Whether the response is Gaussian, and nothing but smooths and coefficients joins its rows."""
        only_smooths = all(special.name in ("s", "gp") for special in self.formula.specials)
        return self.is_gaussian and self.count == 1 and only_smooths and not self.formula.groups

    def place(self, basis: Matrix) -> Matrix:
        """The basis with rows of zeros for the other linear predictors."""
        if self.count == 1:
            return basis
        selector = np.eye(self.count)[:, [self.index]]
        return np.kron(selector, basis) if isinstance(basis, np.ndarray) else sp.csr_array(sp.kron(selector, basis))


@dataclass(frozen=True)
class Population:
    """How a prediction treats group effects, and the seed of whatever it must draw."""

    groups: Literal["fitted", "zero", "average"]
    seed: int

    def generator(self, *labels: str) -> np.random.Generator:
        """A stream that belongs to these labels, so that a draw does not depend on the other rows asked for."""
        digest = hashlib.sha256(repr(labels).encode()).digest()
        return np.random.default_rng([self.seed, int.from_bytes(digest[:16])])


class Effects(NamedTuple):
    """Draws, (draws, levels), of something that has one value for each level of `dimension`."""

    dimension: str
    levels: Sequence[str]
    draws: np.ndarray


class Latent(ABC):
    """Weights w, (width, levels), whose columns are independent: w[:, j] ~ Normal(0, L_j L_j').

    Attributes
    ----------
    key : where the weights are in `Symbols` and `Values`.
    basis : (K * rows, width * levels); column k * levels + j belongs to w[k, j].
    parameters : those on which the factors L_j depend.
    grouping : a name shared by terms with the same levels, if no row of the basis touches two levels.
    joint : whether the weights are so correlated that they must be eliminated together, however many they are.
    loose : whether they are so nearly independent that eliminating them together is not worth its cost.
    wide : whether they have width 1 and far outnumber the rows, among which they are then best eliminated.
    penalised : false where the factor is a wide constant, which a classical fit takes as infinite.
    """

    key: str
    width: int
    levels: int
    basis: Matrix
    parameters: Sequence[Parameter]
    grouping: str | None = None
    joint: bool = False
    loose: bool = False
    wide: bool = False
    penalised: bool = True

    @abstractmethod
    def factor(self, symbols: Symbols) -> TensorVariable:
        """L_j, as (width, width, levels), or (width, width, 1) if all levels share it. It may be singular."""

    @property
    def size(self) -> int:
        return self.width * self.levels

    def declare(self, symbols: Symbols) -> TensorVariable:
        """Add the weights to the current PyMC model, as the factor times standard normals."""
        standard = pm.Normal(variable_name(f"{self.key}_standard"), shape=(self.width, self.levels))
        return (self.factor(symbols) * standard[None]).sum(axis=1)

    def sample_prior(self, values: Values, size: int, rng: np.random.Generator) -> np.ndarray:
        standard = rng.standard_normal((size, self.width, self.levels))
        own = {parameter.key: values[parameter.key] for parameter in self.parameters}
        return on_draws(lambda s: [(self.factor(s) * s["standard"][None]).sum(axis=1)], own | {"standard": standard})[0]


class ByCovariance(Latent):
    """Weights of one level whose covariance is cheaper than its factor. No row of the basis touches two."""

    @abstractmethod
    def covariance_matrix(self, symbols: Symbols) -> TensorVariable:
        """L L'."""


class ByChain(Latent):
    """Weights of one level that are a Markov chain. A row of the basis touches at most two, which are neighbours."""

    @abstractmethod
    def transitions(self, symbols: Symbols) -> tuple[TensorVariable, TensorVariable]:
        """The slopes and variances in w[k] ~ Normal(slope[k] * w[k - 1], variance[k]). The first slope is zero."""


class Term(Latent):
    """Latent weights that are a term of the formula, and so can predict."""

    site: Site

    @abstractmethod
    def predict(self, frame: Frame, values: Values, population: Population) -> np.ndarray | float:
        """Its part of its linear predictor at these rows: (rows, draws)."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Its symbol in the equation of eta, then what a reader must know of it, a line each."""

    def variance(self, frame: Frame, values: Values) -> np.ndarray | float:
        """The variance of its part over the population of groups: (rows, draws)."""
        return 0.0

    def effects(self, values: Values) -> dict[str, Effects]:
        """Its weights as users see them, by name."""
        return {}

    def refined(self, values: Values, working: Callable[[], Working]) -> dict[str, object]:
        """Entries for the frame's memory that would mend an approximation which these draws show too coarse.

        `working` gives the likelihood's quadratic approximation at the posterior mean.
        """
        return {}

    def problems(self, values: Values, working: Callable[[], Working]) -> list[str]:
        """What is wrong with it at these draws, in words that say what to do."""
        return []
