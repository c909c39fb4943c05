"""Group effects: `(x | g)` gives each level of g its own coefficients, drawn from one normal population."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy.sparse as sp
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.formula import Frame, GroupSpec
from bayeslm.priors.book import POSITIVE
from bayeslm.priors.correlation import Correlation
from bayeslm.priors.parameters import Parameter, Scalars, Symbols, Values, scale_prior, variable_name
from bayeslm.priors.scale import moments
from bayeslm.terms.base import Effects, Population, Site, Term

# The work for each level grows as the cube of its number of effects.
MOST_EFFECTS = 50


class GroupTerm(Term):
    """w[:, j] ~ Normal(0, diag(sd) R diag(sd)), with an LKJ prior on R, or R = I for `(x || g)`."""

    def __init__(self, spec: GroupSpec, site: Site) -> None:
        self.spec, self.site, self.grouping = spec, site, spec.name
        frame, name = site.frame, spec.name
        if not 1 <= (width := frame.width(spec.terms)) <= MOST_EFFECTS:
            raise BayesLMError(
                f"A group term of {name} has {width:,} effects for each level, but it takes 1 to {MOST_EFFECTS}. "
                f"For one effect for each combination of two factors, write (1 | {name}:factor)."
            )
        factor, columns = frame.factor(*spec.factors), frame.columns(spec.terms)
        self.labels, self.codes, self.columns = factor.levels, factor.codes, columns.matrix
        self.names = [site.prefix + column for column in columns.names]
        self.width, self.levels = len(self.names), len(self.labels)
        self.key = f"{','.join(self.names)}|{name}:weights"
        self.text = f"({' + '.join(dict.fromkeys(columns.terms))} {'|' if spec.correlated else '||'} {name})"
        self.text = self.text.replace("(Intercept ", "(1 ")

        scales = site.scale.spread * np.ones(self.width) if self.width == 1 and spec.terms.intercept else self._scales()
        book, sd_names = site.book, [f"sd({effect}|{name})" for effect in self.names]
        priors = [
            book.choose(
                sd, scale_prior(scale), [f"sd({column}|{name})", f"sd({term}|{name})", f"sd({name})", "sd"], POSITIVE
            )
            for sd, scale, column, term in zip(sd_names, scales, columns.names, columns.terms, strict=True)
        ]
        self.sd = Scalars(f"sd({','.join(self.names)}|{name})", sd_names, priors, 0.7 * scales)
        self.parameters: list[Parameter] = [self.sd]
        self.correlation = None
        if spec.correlated and self.width > 1:
            key = f"cor({site.prefix}{name})"
            if key in book.in_force:  # a second correlated term of the same factor
                key = f"cor({','.join(self.names)}|{name})"
            classes = [f"cor({','.join(self.names)}|{name})", f"cor({name})", "cor"]
            self.correlation = Correlation.between(book, key, self.names, lambda a, b: f"cor({a},{b}|{name})", classes)
            self.parameters.append(self.correlation)

        positions = self.codes[:, None] + self.levels * np.arange(self.width)
        starts = np.arange(0, positions.size + 1, self.width)
        basis = sp.csr_array((self.columns.flatten(), positions.ravel(), starts), shape=(len(frame), self.size))
        basis.eliminate_zeros()
        self.basis = site.place(basis)

    def _scales(self) -> np.ndarray:
        """A plausible standard deviation of each effect."""
        weights, scale = self.site.frame.weights, self.site.scale
        scales = scale.per_unit(self.columns, weights)
        mean, spread = moments(self.columns, weights)
        if not self.spec.terms.intercept:
            return np.minimum(scales, scale.spread / np.maximum(np.hypot(mean, spread), 1e-300))
        # The intercept is the effect at x = 0, which varies more the further that lies from the data.
        scales[0] = np.sqrt(scale.spread**2 + np.sum((mean * scales)[1:] ** 2))
        return scales

    def factor(self, symbols: Symbols) -> TensorVariable:
        correlation = np.eye(self.width) if self.correlation is None else symbols[self.correlation.key]
        return (symbols[self.sd.key][:, None] * correlation)[:, :, None]

    def factors(self, values: Values) -> np.ndarray:
        """The Cholesky factor of the effects' covariance in each draw."""
        correlation = np.eye(self.width) if self.correlation is None else values[self.correlation.key]
        return values[self.sd.key][:, :, None] * correlation

    def declare(self, symbols: Symbols) -> TensorVariable:
        model, dimension = pm.modelcontext(None), level_dimension(self.spec.name)
        model.add_coord(dimension, self.labels)
        standard = pt.stack(
            [pm.Normal(variable_name(f"{name}_standard"), dims=dimension) for name in self._effect_names]
        )
        weights = self.factor(symbols)[:, :, 0] @ standard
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
        return np.einsum("nk,nks->ns", columns, weights[rows])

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


def level_dimension(factor: str) -> str:
    """The dimension of a factor's levels; the suffix keeps it apart from a coefficient of the same column."""
    return variable_name(f"{factor}_level")
