"""Priors that shrink a set of coefficients together. Each is a normal prior whose scales are learnt.

They are stated for standardised coefficients, b_j = beta_j / unit_j, where unit_j is the coefficient that moves the
linear predictor by its plausible spread over a typical step of column j. So they do not depend on the data's units.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.numerics.matrices import gram
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Scalars, Symbols, scalar, scale_prior
from bayeslm.priors.prior import Prior
from bayeslm.terms.base import Latent

MOST_COEFFICIENTS = 5000
# Above this many, and below this correlation, a horseshoe's coefficients are faster sampled one by one.
LOOSE_SIZE = 50
LOOSE_CORRELATION = 0.9
# Up to this many rows, more coefficients than rows are integrated out through the rows' covariance.
MOST_WIDE_ROWS = 250


@dataclass(frozen=True)
class Covered:
    """The coefficients under one prior: their columns, units and terms, and each row's frequency."""

    basis: np.ndarray
    units: np.ndarray
    terms: Sequence[str]
    counts: np.ndarray
    nobs: float
    has_plain_rows: bool


class Shrinkage(Latent):
    """beta_j ~ Normal(0, unit_j * scale_j)."""

    width = 1
    parameters: Sequence[Scalars]

    def __init__(self, name: str, prior: Prior, covered: Covered, book: PriorBook) -> None:
        self.name, self.prior, self.key = name, prior, f"{name}:weights"
        self.basis, self.units, self.levels = covered.basis, covered.units, len(covered.units)
        self.parameters = self._parameters(covered, book)
        few_rows = len(self.basis) <= min(MOST_WIDE_ROWS, self.levels / 1.2)
        self.wide = self.joint = covered.has_plain_rows and few_rows and not self.loose

    @abstractmethod
    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        """The global scale first."""

    @abstractmethod
    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        """The standard deviation of each standardised coefficient."""

    def factor(self, symbols: Symbols) -> TensorVariable:
        return (self.units * self.scales(*(symbols[parameter.key] for parameter in self.parameters)))[None, None, :]

    def coefficients(self, symbols: Symbols) -> TensorVariable:
        """The coefficients that it covers, from its weights."""
        return symbols[self.key].flatten()

    def _local(self, prior: Prior, count: int) -> Scalars:
        key = f"{self.name}_local"
        return Scalars(key, [key] * count, [prior] * count, 1.0, hidden=True)


def _global_scale(shrinkage: Shrinkage, book: PriorBook) -> Scalars:
    typical = shrinkage.prior.get("scale", 1.0)
    return scalar(book, f"{shrinkage.name}_scale", scale_prior(typical), typical / np.sqrt(shrinkage.levels))


class Ridge(Shrinkage):
    """b_j ~ Normal(0, scale).

    That holds in any rotation of b, so the weights are b along the design's principal axes, where the data leave
    them independent.
    """

    def __init__(self, name: str, prior: Prior, covered: Covered, book: PriorBook) -> None:
        standardised = covered.basis * covered.units
        axes = np.linalg.eigh(gram(standardised, standardised, covered.counts))[1]
        self._to_coefficients = covered.units[:, None] * axes
        super().__init__(name, prior, replace(covered, basis=standardised @ axes, units=np.ones(len(axes))), book)
        self.wide = self.joint = False  # on these axes the plain route is the faster

    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        return [_global_scale(self, book)]

    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        return parameters[0]

    def coefficients(self, symbols: Symbols) -> TensorVariable:
        return self._to_coefficients @ symbols[self.key].flatten()


class Lasso(Shrinkage):
    """b_j ~ Laplace(0, scale), which is a normal with an exponential variance (Park and Casella, 2008)."""

    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        return [_global_scale(self, book), self._local(Prior("Exponential", 0.5), self.levels)]

    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        return parameters[0] * pt.sqrt(parameters[1])


class Horseshoe(Shrinkage):
    """The regularised horseshoe (Piironen and Vehtari, 2017).

    1 / Var(b_j) = 1 / (scale * local_j)^2 + 1 / slab^2, with half-Cauchy local scales.
    """

    @cached_property
    def loose(self) -> bool:  # type: ignore[override]
        """Most coefficients are near zero, so the few others are nearly independent unless columns are alike."""
        columns = self.basis / np.maximum(np.linalg.norm(self.basis, axis=0), 1e-300)
        return self.levels > LOOSE_SIZE and np.abs(np.triu(columns.T @ columns, 1)).max() < LOOSE_CORRELATION

    def _sets(self, covered: Covered) -> np.ndarray:
        """For each coefficient, the position of its local scale."""
        return np.arange(self.levels)

    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        self.sets, prior = self._sets(covered), self.prior
        count = int(self.sets.max()) + 1
        nonzero = prior.get("nonzero", min(count / 2, max(count / 10, 3), covered.nobs / 4))
        if nonzero >= count:
            raise BayesLMError(f"{prior} expects {nonzero:g} to be nonzero, but covers only {count}. Lower nonzero.")
        typical = nonzero / (count - nonzero) / np.sqrt(covered.nobs)
        slab, degrees = prior.get("slab_scale", 2.0), prior.get("slab_df", 4.0)
        variance = Prior("InverseGamma", degrees / 2, degrees / 2 * slab**2, power=2)
        return [
            scalar(book, f"{self.name}_scale", Prior("HalfCauchy", typical), typical),
            scalar(book, f"{self.name}_slab", variance, slab),
            self._local(Prior("HalfCauchy", 1.0), count),
        ]

    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        scale, slab, local = parameters
        return (((scale * local) ** -2 + slab**-2) ** -0.5)[self.sets]


class GroupHorseshoe(Horseshoe):
    """The horseshoe with one local scale for each term, shared by all its columns and all responses."""

    def _sets(self, covered: Covered) -> np.ndarray:
        return np.unique(covered.terms, return_inverse=True)[1]


SHRINKAGE: dict[str, tuple[str, type[Shrinkage]]] = {
    "Ridge": ("ridge", Ridge),
    "Lasso": ("lasso", Lasso),
    "Horseshoe": ("horseshoe", Horseshoe),
    "GroupHorseshoe": ("group_horseshoe", GroupHorseshoe),
}


def shrinkage_terms(priors: Sequence[Prior], every: Covered, book: PriorBook) -> list[tuple[Shrinkage, np.ndarray]]:
    """A term for each distinct shrinkage prior among those of all the coefficients, with the positions it covers."""
    distinct = list(dict.fromkeys(prior for prior in priors if prior.name in SHRINKAGE))
    terms: list[tuple[Shrinkage, np.ndarray]] = []
    for number, prior in enumerate(distinct):
        name, kind = SHRINKAGE[prior.name]
        earlier = sum(other.name == prior.name for other in distinct[:number])
        own = np.flatnonzero([each == prior for each in priors])
        if len(own) > MOST_COEFFICIENTS:
            raise BayesLMError(f"{prior} covers {len(own):,} coefficients, but the limit is {MOST_COEFFICIENTS:,}.")
        labels = [every.terms[position] for position in own.tolist()]
        covered = replace(every, basis=every.basis[:, own], units=every.units[own], terms=labels)
        terms.append((kind(f"{name}_{earlier + 1}" if earlier else name, prior, covered, book), own))
    return terms
