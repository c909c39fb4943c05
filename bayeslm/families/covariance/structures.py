"""The structures of a subject's residual covariance. A new one is a subclass and an entry in `STRUCTURES`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.families.covariance.layout import Layout, distinct_rows, split_by
from bayeslm.priors.book import POSITIVE, PriorBook
from bayeslm.priors.covariance import Bartlett, Covariance, Lkj, pair_names
from bayeslm.priors.parameters import Parameter, Scalars, Symbols, Values, scalar, scale_prior
from bayeslm.priors.prior import Prior
from bayeslm.priors.toeplitz import Autocorrelations
from bayeslm.priors.wishart import InverseWishart, UniformMarginals, scale_matrix

# LKJ(1) is the default while it narrows no interval by more than about 7%.
LKJ_PULL = 0.15


@dataclass(frozen=True, eq=False)
class Arm:
    """What one covariance is made from. `label` is empty where all subjects share it.

    `spreads` is the response's scale at each visit, for default priors. The arm's measurements, with their
    least-squares `residuals`, only place the origin of the sampler's coordinates and scale a default range.
    """

    book: PriorBook
    label: str
    subject: str
    visits: Sequence[str]
    spreads: np.ndarray
    layout: Layout
    residuals: np.ndarray
    weights: np.ndarray

    @property
    def suffix(self) -> str:
        return self.label and f"|{self.label}"

    def name(self, parameter: str) -> str:
        return f"{parameter}[{self.label}]" if self.label else parameter

    def scalar(self, parameter: str, default: Prior, start: float, support: tuple[float, float] = POSITIVE) -> Scalars:
        return scalar(self.book, self.name(parameter), default, start, [parameter], support)

    def rough_sd(self, codes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """The root mean square residual for each code. A trace of `spreads` keeps it positive."""
        squares, counts = (np.bincount(codes, self.weights * self.residuals**p, len(spreads)) for p in (2, 0))
        return np.where(counts > 1, np.sqrt(squares / np.maximum(counts, 1)) + 1e-6 * spreads, spreads)

    def one_sd(self) -> Scalars:
        spread = self.spreads.max(keepdims=True)
        return self.scalar("sigma", scale_prior(spread[0]), self.rough_sd(0 * self.layout.arm, spread)[0])

    @property
    def sd_names(self) -> list[str]:
        return [f"sigma[{visit}{self.suffix}]" for visit in self.visits]

    def sd_by_visit(self) -> Scalars:
        priors = [
            self.book.choose(name, scale_prior(spread), [f"sigma[{visit}]", self.name("sigma"), "sigma"], POSITIVE)
            for name, visit, spread in zip(self.sd_names, self.visits, self.spreads, strict=True)
        ]
        start = self.rough_sd(self.layout.visit, self.spreads)
        return Scalars(f"sigma[visit{self.suffix}]", self.sd_names, priors, start)

    @property
    def correlation_keys(self) -> list[str]:
        """The key of the correlation matrix, then the classes that cover it."""
        return [f"cor(residual{self.suffix})", "cor(residual)", f"cor({self.subject})", "cor"]


class Structure(ABC):
    """Covariances from parameters.

    Attributes
    ----------
    is_ordered : whether the order of the visits matters.
    is_serial : whether a residual depends on the past through the last one alone, which makes long series cheap.
    is_stationary : whether a covariance depends on nothing but the distance between two visits.
    """

    meaning: ClassVar[str]
    is_ordered: ClassVar[bool] = False
    is_serial: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = False
    is_stationary = False
    parameters: Sequence[Parameter]

    @abstractmethod
    def __init__(self, arm: Arm, by_visit: bool) -> None: ...

    @abstractmethod
    def covariance(self, values: Symbols | Values, first: np.ndarray, second: np.ndarray) -> Any:
        """The covariance of each pair of visits: (pairs,) from symbols, and (draws, pairs) from draws."""

    def matrix(self, values: Symbols | Values, visits: np.ndarray) -> Any:
        flat = self.covariance(values, np.repeat(visits, len(visits)), np.tile(visits, len(visits)))
        return flat.reshape((-1,) * (flat.ndim - 1) + (len(visits),) * 2)

    def unsupported(self, layout: Layout, visits: Sequence[str]) -> list[tuple[str, str]]:
        """Each gap in these data that leaves parameters to their priors, and what those parameters are."""
        unseen = [visit for place, visit in enumerate(visits) if not (layout.visit == place).any()]
        if self.is_stationary or not unseen:
            return []
        return [(f"Nobody was seen at {_listed(unseen)}", "the standard deviation there")]


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (f" or {len(items) - 8} more" if len(items) > 8 else "")


def _seen_together(layout: Layout, visits: int) -> np.ndarray:
    seen = (layout.grid(visits) >= 0).astype(float)
    return seen.T @ seen > 0


class Unstructured(Structure):
    meaning = "unstructured: a standard deviation for each visit and a correlation for each pair"

    def __init__(self, arm: Arm, by_visit: bool) -> None:
        key, order = arm.name("Sigma"), len(arm.visits)
        names = pair_names(arm.visits, arm.suffix)
        sd, correlation, pairs = _rough_covariance(arm)
        start, counts = correlation * np.outer(sd, sd), pairs.diagonal()
        if given := arm.book.find(key, "Sigma"):
            prior = arm.book.choose(key, given, ["Sigma"], accepts=["InverseWishart"])
            scale, nu = scale_matrix(prior, order), prior["nu"]
            bartlett = Bartlett((counts.mean() * start + scale) / (counts.mean() + nu), counts + nu)
            self.parameters = [InverseWishart(key, arm.sd_names, names, nu, scale, bartlett)]
            return
        sds, (name, *classes) = arm.sd_by_visit(), arm.correlation_keys
        default = Prior("LKJ", 1) if _lkj_pull(correlation, counts.mean()) < LKJ_PULL else Prior("UniformMarginals")
        prior = arm.book.choose(name, default, classes, accepts=["LKJ", "UniformMarginals"])
        kind, flat = (Lkj, prior) if prior.name == "LKJ" else (UniformMarginals, Prior("LKJ", 1))
        # Where a correlation rests on its prior, the prior's own coordinates are the more nearly normal.
        informed = Bartlett(start, counts) if pairs.min() > order + 2 else None
        self.parameters = [Covariance(key, sds, kind(name, order, names, flat, correlation), informed)]

    def covariance(self, values: Symbols | Values, first: np.ndarray, second: np.ndarray) -> Any:
        return values[self.parameters[0].key][..., first, second]

    def unsupported(self, layout: Layout, visits: Sequence[str]) -> list[tuple[str, str]]:
        apart = [(visits[a], visits[b]) for a, b in np.argwhere(np.triu(~_seen_together(layout, len(visits)), 1))]
        pairs, names = [f"both {a} and {b}" for a, b in apart], [f"cor[{a},{b}]" for a, b in apart]
        own = [(f"No subject has {_listed(pairs)}", f"the correlation {_listed(names)}")] if apart else []
        return super().unsupported(layout, visits) + own


def _lkj_pull(correlation: np.ndarray, subjects: float) -> float:
    """To first order, the share of the leading component's variance that LKJ(1) removes, against Jeffreys's prior.

    The prior holds a factor sd^-order for each visit, so its weight grows as the square of the number of visits.
    """
    order = len(correlation)
    return (order * np.linalg.eigvalsh(correlation)[-1] - order - 1) / max(subjects, 1)


def _rough_covariance(arm: Arm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standard deviations and correlations from a few EM steps, and the subjects seen at each pair of visits."""
    sd, identity = arm.rough_sd(arm.layout.visit, arm.spreads), np.eye(len(arm.visits))
    grid = arm.layout.grid(len(sd))
    seen, weights = grid >= 0, arm.weights[grid.max(axis=1)]
    scaled = seen * arm.residuals[grid] / sd * np.sqrt(weights)[:, None]
    codes, firsts = distinct_rows(*seen.T)
    common = np.argsort(-np.bincount(codes, weights), kind="stable")[:500]
    members, counts = split_by(codes), np.bincount(codes, weights)[common, None, None]
    squares = np.array([scaled[members[code]].T @ scaled[members[code]] for code in common])
    both = seen[firsts[common], :, None] & seen[firsts[common], None, :]
    matrix = identity
    for _ in range(25):
        slopes = matrix @ (np.linalg.inv(np.where(both, matrix, identity)) * both)
        total = (slopes @ squares @ slopes.mT + counts * (matrix - slopes @ matrix)).sum(axis=0)
        # The ridge keeps the matrix definite, and matters only where there are few subjects for the visits.
        ridge = (len(sd) / counts.sum()) ** 2
        matrix, before = ((total + total.T) / 2 + ridge * identity) / (counts.sum() + ridge) + 1e-9 * identity, matrix
        if np.abs(np.linalg.solve(before, matrix) - identity).max() < 0.02:
            break
    scale = np.sqrt(matrix.diagonal())
    return sd * scale, matrix / np.outer(scale, scale), (seen.T * weights) @ seen


class Stationary(Structure):
    """A correlation that depends on the lag alone, with one standard deviation or one for each visit."""

    def __init__(self, arm: Arm, by_visit: bool) -> None:
        self.is_stationary = not by_visit
        self.parameters = [arm.sd_by_visit() if by_visit else arm.one_sd(), self.parameter(arm)]

    @abstractmethod
    def parameter(self, arm: Arm) -> Parameter:
        """What the correlations depend on."""

    @abstractmethod
    def correlation(self, value: Any, lags: np.ndarray) -> Any: ...

    def covariance(self, values: Symbols | Values, first: np.ndarray, second: np.ndarray) -> Any:
        sd, value = (values[parameter.key] for parameter in self.parameters)
        scale = sd[..., None] ** 2 if self.is_stationary else sd[..., first] * sd[..., second]
        return scale * self.correlation(value, np.abs(first - second))


class Autoregressive(Stationary):
    meaning = "first-order autoregressive: correlation rho ** lag"
    is_ordered = is_serial = True

    def parameter(self, arm: Arm) -> Parameter:
        return arm.scalar("rho", Prior("Uniform", -1, 1), 0.5, (-1.0, 1.0))

    def correlation(self, value: Any, lags: np.ndarray) -> Any:
        # 0 ** 0 has no derivative, so lag 0 is set apart.
        return value[..., None] ** np.maximum(lags, 1) * (lags > 0) + (lags == 0)


class CompoundSymmetry(Stationary):
    meaning = "compound symmetry: one correlation, rho, for every pair of visits"

    def parameter(self, arm: Arm) -> Parameter:
        lowest = -1 / (len(arm.visits) - 1)
        return arm.scalar("rho", Prior("Uniform", lowest, 1), 0.4, (lowest, 1.0))

    def correlation(self, value: Any, lags: np.ndarray) -> Any:
        return value[..., None] * (lags > 0) + (lags == 0)


class Toeplitz(Stationary):
    meaning = "Toeplitz: a correlation rho[lag] for each lag"
    is_ordered = True

    def parameter(self, arm: Arm) -> Parameter:
        key, *classes = arm.correlation_keys
        if given := arm.book.find(key, *classes):
            prior = arm.book.choose(key, given, classes, accepts=["LKJ"])
        else:
            key, uniform = arm.name("partial_rho"), Prior("Uniform", -1, 1)
            prior = arm.book.choose(key, uniform, ["partial_rho"], (-1.0, 1.0), accepts=["Uniform"])
            if prior.support != uniform.support:
                raise BayesLMError(f"{key} takes only {uniform}. To shrink the correlations give 'cor' an LKJ prior.")
        return Autocorrelations(key, [f"rho[{lag}{arm.suffix}]" for lag in range(1, len(arm.visits))], prior)

    def correlation(self, value: Any, lags: np.ndarray) -> Any:
        return value[..., lags]

    def unsupported(self, layout: Layout, visits: Sequence[str]) -> list[tuple[str, str]]:
        together = _seen_together(layout, len(visits))
        lags = [str(lag) for lag in range(1, len(visits)) if not together.diagonal(lag).any()]
        own = [(f"No subject has two visits at lag {_listed(lags)}", "that correlation")] if lags else []
        return super().unsupported(layout, visits) + own


class Exponential(Stationary):
    meaning = "exponential decay: correlation exp(-distance / range)"
    is_ordered = is_serial = is_continuous = True

    def parameter(self, arm: Arm) -> Parameter:
        layout = arm.layout
        later = np.flatnonzero(layout.previous >= 0)
        gaps, weights = layout.visit[later] - layout.visit[layout.previous[later]], arm.weights[later]
        gap = float(np.average(gaps, weights=weights)) if len(later) else 1.0
        # At the mean gap, 95% of this prior lies between correlations of about 0 and 0.99.
        return arm.scalar("range", Prior("LogNormal", np.log(2 * gap), 2), 2 * gap)

    def correlation(self, value: Any, lags: np.ndarray) -> Any:
        return np.exp(1.0) ** (-lags / value[..., None])


# Each structure, and whether it has a standard deviation for each visit.
STRUCTURES: dict[str, tuple[type[Structure], bool]] = {
    "us": (Unstructured, True),
    "ush": (Unstructured, True),
    "ar1": (Autoregressive, False),
    "ar1h": (Autoregressive, True),
    "cs": (CompoundSymmetry, False),
    "csh": (CompoundSymmetry, True),
    "toep": (Toeplitz, False),
    "toeph": (Toeplitz, True),
    "sp_exp": (Exponential, False),
}
