"""Group effects: `(x | g)` gives each level of g its own coefficients, drawn from one normal population."""

from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.formula import Columns, Frame, GroupSpec
from bayeslm.priors.book import POSITIVE
from bayeslm.priors.centered import CenteredFactor
from bayeslm.priors.correlation import Correlation
from bayeslm.priors.covariance import separate
from bayeslm.priors.parameters import Scalars, Symbols, Values, scale_prior, variable_name
from bayeslm.priors.scale import moments
from bayeslm.terms.base import CENTERED, Effects, Population, Site, Term

# The work for each level grows as the cube of its number of effects.
MOST_EFFECTS = 50
# A column whose mean is more standard deviations than this from 0 is far from it. Counting from 0 or 1 is not.
DISTANT = 2.5


class GroupTerm(Term):
    """w[:, j] ~ Normal(0, diag(sd) R diag(sd)), with an LKJ prior on R, or R = I for `(x || g)`.

    Where 0 is far from the data, the default priors are on the effects at the columns' means. `sd` and `correlation`
    are then parts of `centered`, which is the one parameter.
    """

    correlation: Correlation | None = None
    centered: CenteredFactor | None = None

    def __init__(self, spec: GroupSpec, site: Site) -> None:
        self.spec, self.site, self.grouping = spec, site, spec.name
        frame, name = site.frame, spec.name
        columns = frame.columns(spec.terms)
        if not 1 <= (width := len(columns.names)) <= MOST_EFFECTS:
            raise BayesLMError(
                f"A group term of {name} has {width:,} effects for each level, but it takes 1 to {MOST_EFFECTS}. "
                f"For one effect for each combination of two factors, write (1 | {name}:factor)."
            )
        factor = frame.factor(*spec.factors)
        self.labels, self.codes, self.columns = factor.levels, factor.codes, columns.matrix
        self.names = [site.prefix + column for column in columns.names]
        self.width, self.levels = len(self.names), len(self.labels)
        self.key = f"{','.join(self.names)}|{name}:weights"
        self.text = f"({' + '.join(dict.fromkeys(columns.terms))} {'|' if spec.correlated else '||'} {name})"
        self.text = self.text.replace("(Intercept ", "(1 ")

        self._choose_priors(columns)

        basis = _by_level(self.columns, self.codes, self.levels, self.size)
        basis.eliminate_zeros()
        self.basis = site.place(basis)

    def _choose_priors(self, columns: Columns) -> None:
        book, name, effects = self.site.book, self.spec.name, ",".join(self.names)
        sd_keys = [
            [f"sd({effect}|{name})", f"sd({column}|{name})", f"sd({term}|{name})", f"sd({name})", "sd"]
            for effect, column, term in zip(self.names, columns.names, columns.terms, strict=True)
        ]
        correlation_keys = [f"cor({self.site.prefix}{name})", f"cor({effects}|{name})", f"cor({name})", "cor"]
        if correlation_keys[0] in book.in_force:  # a second correlated term of the same factor
            del correlation_keys[0]
        reported, labels, means = [keys[0] for keys in sd_keys], self.names, None
        correlated = self.spec.correlated and self.width > 1
        if correlated and self.spec.terms.intercept and not book.covers(*sd_keys[0], *correlation_keys):
            means = self.site.frame.recall(f"distant means:{self.text}", self._distant_means)
        if means is not None:
            labels = [self.site.prefix + CENTERED, *self.names[1:]]
            sd_keys[0], correlation_keys = [f"sd({labels[0]}|{name})"], [f"cor({','.join(labels)}|{name})"]

        def pair(first: str, second: str) -> str:
            return f"cor({first},{second}|{name})"

        scales = self._scales(centered=means is not None)
        priors = [
            book.choose(own, scale_prior(scale), classes, POSITIVE)
            for (own, *classes), scale in zip(sd_keys, scales, strict=True)
        ]
        self.sd = Scalars(f"sd({effects}|{name})", [keys[0] for keys in sd_keys], priors, 0.7 * scales)
        self.parameters = [self.sd]
        if correlated:
            self.correlation = Correlation.between(book, correlation_keys[0], labels, pair, correlation_keys[1:])
            self.parameters = [self.sd, self.correlation]
            if means is not None:
                pairs = [pair(*two) for two in combinations(self.names, 2)]
                parts = self.sd, self.correlation, np.array(means)
                self.centered = CenteredFactor(f"factor({effects}|{name})", *parts, reported, pairs)
                self.parameters = [self.centered]

    def _distant_means(self) -> list[float] | None:
        """The slopes' means after a 0 for the intercept, if 0 lies far outside some column, as for calendar years."""
        mean, spread = moments(self.columns, self.site.frame.weights)
        outside = (self.columns > 0).all(axis=0) | (self.columns < 0).all(axis=0)
        varying = np.ptp(self.columns, axis=0) > 0
        return [0.0, *mean[1:].tolist()] if (outside & varying & (np.abs(mean) > DISTANT * spread)).any() else None

    def _scales(self, centered: bool) -> np.ndarray:
        """A plausible standard deviation of each effect."""
        weights, scale = self.site.frame.weights, self.site.scale
        if self.width == 1 and self.spec.terms.intercept:
            return np.array([scale.spread])
        scales = scale.per_unit(self.columns, weights)
        mean, spread = moments(self.columns, weights)
        if not self.spec.terms.intercept:
            return np.minimum(scales, scale.spread / np.maximum(np.hypot(mean, spread), 1e-300))
        # The effect at x = 0 varies more the further that lies from the data.
        scales[0] = scale.spread if centered else np.sqrt(scale.spread**2 + np.sum((mean * scales)[1:] ** 2))
        return scales

    def factor(self, symbols: Symbols) -> TensorVariable:
        return self._root(symbols)[:, :, None]

    def _root(self, values: Values | Symbols) -> Any:
        """F, where F F' is the effects' covariance: in each draw, or for one symbolic draw."""
        if self.centered is not None:
            return values[self.centered.key]
        correlation = np.eye(self.width) if self.correlation is None else values[self.correlation.key]
        return values[self.sd.key][..., None] * correlation

    def factors(self, values: Values) -> np.ndarray:
        """The Cholesky factor of the effects' covariance in each draw."""
        if self.centered is None:
            return self._root(values)
        lower = np.linalg.qr(self._root(values).mT, mode="r").mT
        return lower * np.sign(lower.diagonal(axis1=1, axis2=2))[:, None]

    def correlations(self, values: Values) -> np.ndarray:
        """The effects' correlation matrix in each draw."""
        factors = self.factors(values)
        return separate(factors @ factors.mT)[1]

    def declare(self, symbols: Symbols) -> TensorVariable:
        model, dimension = pm.modelcontext(None), level_dimension(self.spec.name)
        model.add_coord(dimension, self.labels)
        standard = pt.stack(
            [pm.Normal(variable_name(f"{name}_standard"), dims=dimension) for name in self._effect_names]
        )
        weights = self._root(symbols) @ standard
        for position, name in enumerate(self._effect_names):
            pm.Deterministic(variable_name(name), weights[position], dims=dimension)
        return weights

    @property
    def _effect_names(self) -> list[str]:
        return [f"{name}|{self.spec.name}" for name in self.names]

    def effects(self, values: Values) -> dict[str, Effects]:
        return {
            name: Effects(level_dimension(self.spec.name), self.labels, values[self.key][:, position])
            for position, name in enumerate(self._effect_names)
        }

    def predict(self, frame: Frame, values: Values, population: Population) -> np.ndarray | float:
        if population.groups != "fitted":
            return 0.0
        factor, columns = frame.factor(*self.spec.factors, unseen="extend"), frame.columns(self.spec.terms).matrix
        used, rows = np.unique(factor.codes, return_inverse=True)
        weights = values[self.key].take(np.minimum(used, self.levels - 1), axis=2).T.copy()  # (used, width, draws)
        unseen = np.flatnonzero(used >= self.levels)
        factors = self.factors(values)
        for position in unseen:
            noise = population.generator(self.key, factor.levels[used[position]]).standard_normal(weights.shape[1:])
            weights[position] = np.einsum("skl,ls->ks", factors, noise)
        return _by_level(columns, rows * self.width, 1, len(used) * self.width) @ weights.reshape(-1, weights.shape[2])

    def variance(self, frame: Frame, values: Values) -> np.ndarray:
        columns, factors = frame.columns(self.spec.terms).matrix, self.factors(values)
        pairs = (columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
        return pairs @ (factors @ factors.mT).reshape(len(factors), -1).T

    def mean_variance(self, values: Values) -> np.ndarray:
        """`variance`, averaged over the training rows."""
        weights, factors = self.site.frame.weights, self.factors(values)
        return np.einsum("kl,skm,slm->s", (self.columns.T * weights) @ self.columns / weights.sum(), factors, factors)

    def describe(self) -> list[str]:
        how = "" if self.width == 1 else ", correlated" if self.correlation else ", independent"
        return [self.text, f"{self.text}: normal effects for {self.levels} levels{how}"]


def _by_level(columns: np.ndarray, first: np.ndarray, stride: int, size: int) -> sp.csr_array:
    """A matrix of `size` columns in which row i holds `columns[i, k]` at `first[i] + k * stride`."""
    places = first[:, None] + stride * np.arange(columns.shape[1])
    starts = np.arange(0, places.size + 1, columns.shape[1])
    return sp.csr_array((columns.flatten(), places.ravel(), starts), shape=(len(columns), size))


def level_dimension(factor: str) -> str:
    """The dimension of a factor's levels; the suffix keeps it apart from a coefficient of the same column."""
    return variable_name(f"{factor}_level")
