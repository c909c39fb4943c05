"""Priors that shrink a set of coefficients together. Each is a normal prior whose scales are learnt.

They are stated for standardised coefficients, b_j = beta_j / unit_j, where unit_j is the coefficient that moves the
linear predictor by its plausible spread over a typical step of column j. So they do not depend on the data's units.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Scalars, Symbols, scalar, scale_prior
from bayeslm.priors.prior import Prior
from bayeslm.terms.base import Latent


@dataclass(frozen=True)
class Covered:
    """The coefficients under one prior: their columns, units and terms, and the number of observations."""

    basis: np.ndarray
    units: np.ndarray
    terms: Sequence[str]
    nobs: float


class Shrinkage(Latent):
    """beta_j ~ Normal(0, unit_j * scale_j)."""

    width = 1

    def __init__(self, name: str, prior: Prior, covered: Covered, book: PriorBook) -> None:
        self.name, self.prior, self.key = name, prior, f"{name}:weights"
        self.basis, self.units, self.levels = covered.basis, covered.units, len(covered.units)
        self.parameters = self._parameters(covered, book)

    @abstractmethod
    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        """The global scale first."""

    @abstractmethod
    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        """The standard deviation of each standardised coefficient."""

    def factor(self, symbols: Symbols) -> TensorVariable:
        return (self.units * self.scales(*(symbols[parameter.key] for parameter in self.parameters)))[None, None, :]

    def _local(self, prior: Prior, count: int) -> Scalars:
        key = f"{self.name}_local"
        return Scalars(key, [key] * count, [prior] * count, 1.0, hidden=True)


class Ridge(Shrinkage):
    """b_j ~ Normal(0, scale)."""

    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        typical = self.prior.get("scale", 1.0)
        return [scalar(book, f"{self.name}_scale", scale_prior(typical), typical / np.sqrt(self.levels))]

    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        return parameters[0]


class Lasso(Ridge):
    """b_j ~ Laplace(0, scale), which is a normal with an exponential variance (Park and Casella, 2008)."""

    def _parameters(self, covered: Covered, book: PriorBook) -> list[Scalars]:
        return [*super()._parameters(covered, book), self._local(Prior("Exponential", 0.5), self.levels)]

    def scales(self, *parameters: TensorVariable) -> TensorVariable:
        return parameters[0] * pt.sqrt(parameters[1])


class Horseshoe(Shrinkage):
    """The regularised horseshoe (Piironen and Vehtari, 2017).

    1 / Var(b_j) = 1 / (scale * local_j)^2 + 1 / slab^2, with half-Cauchy local scales.
    """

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


def shrinkage_terms(priors: Sequence[Prior], every: Covered, book: PriorBook) -> list[tuple[Latent, np.ndarray]]:
    """A term for each distinct shrinkage prior among those of all the coefficients, with the positions it covers."""
    distinct = list(dict.fromkeys(prior for prior in priors if prior.name in SHRINKAGE))
    terms: list[tuple[Latent, np.ndarray]] = []
    for number, prior in enumerate(distinct):
        name, kind = SHRINKAGE[prior.name]
        earlier = sum(other.name == prior.name for other in distinct[:number])
        own = np.flatnonzero([each == prior for each in priors])
        covered = Covered(every.basis[:, own], every.units[own], [every.terms[i] for i in own], every.nobs)
        terms.append((kind(f"{name}_{earlier + 1}" if earlier else name, prior, covered, book), own))
    return terms
