"""The specification of a model: its data, likelihood, terms and priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.factory import identifiability
from bayeslm.families.base import Family, Likelihood, Observed
from bayeslm.formula import Formula, Frame
from bayeslm.numerics.matrices import Matrix
from bayeslm.priors.book import FROZEN_DEFAULTS, GivenPriors, PriorBook
from bayeslm.priors.parameters import Parameter, Values
from bayeslm.terms.base import Effects, Latent, Population, Site, Term
from bayeslm.terms.coefficients import Coefficients
from bayeslm.terms.groups import GroupTerm
from bayeslm.terms.smooths import SMOOTHS


@dataclass(frozen=True, eq=False)
class Spec:
    """eta = offset + X beta + the terms, and a likelihood of eta.

    A draw is a mapping from keys to values: those of `parameters`, of `latents`, and "coef" for beta.
    """

    formula: Formula
    frame: Frame
    family: Family
    weights: str | None
    book: PriorBook
    likelihood: Likelihood
    coefficients: Coefficients
    terms: Sequence[Term]
    offset: np.ndarray
    kernels: Mapping[str, Any]

    @property
    def latents(self) -> list[Latent]:
        return [*(latent for latent, _ in self.coefficients.latents), *self.terms]

    @property
    def bases(self) -> list[Matrix]:
        """The design of the stated coefficients, then of each term."""
        return [self.coefficients.basis, *(term.basis for term in self.terms)]

    @property
    def parameters(self) -> list[Parameter]:
        """Everything but the coefficients and the latent weights. Terms may share a parameter."""
        owned = [self.coefficients.parameters, self.likelihood.parameters, *(each.parameters for each in self.latents)]
        return list({parameter.key: parameter for some in owned for parameter in some}.values())

    @property
    def nobs(self) -> int:
        """The rows used, each counted as often as its frequency weight says."""
        return int(self.frame.weights.sum())

    @cached_property
    def notes(self) -> list[str]:
        """What the data leave to the priors. Raises where there would be no posterior."""
        return identifiability.review(self.frame, self.likelihood, self.coefficients, self.terms)

    def with_priors(self, priors: GivenPriors) -> "Spec":
        """The same model with these priors added to those that the user gave before."""
        return specify(
            self.formula, self.frame, self.family, self.book.overridden_by(priors), self.weights, self.kernels
        )

    def report(self, values: Values) -> dict[str, np.ndarray]:
        """The draws of each row of the summary, by name."""
        reported = self.coefficients.report(values)
        for parameter in self.parameters:
            reported |= parameter.report(values[parameter.key])
        return reported

    def effects(self, values: Values) -> dict[str, Effects]:
        return {name: effects for term in self.terms for name, effects in term.effects(values).items()}

    def log_prior(self, values: Values) -> dict[str, np.ndarray]:
        """The log density of each top-level prior, keyed as in `book.in_force`. Latent weights are left out."""
        densities = self.coefficients.log_prior(values)
        for parameter in self.parameters:
            densities |= parameter.log_prior(values[parameter.key])
        return densities

    def sample_prior(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        values = {parameter.key: parameter.sample_prior(size, rng) for parameter in self.parameters}
        values |= {latent.key: latent.sample_prior(values, size, rng) for latent in self.latents}
        return values | {Coefficients.key: self.coefficients.sample_prior(values, size, rng)}

    def weights_of(self, values: Values) -> list[np.ndarray]:
        """The draws of the weights that go with each of `bases`."""
        beta = values[Coefficients.key]
        return [self.coefficients.stated(beta), *(values[term.key].reshape(len(beta), -1) for term in self.terms)]

    def linear(self, frame: Frame, values: Values, population: Population) -> np.ndarray:
        """eta at these rows: (K, rows, draws)."""
        eta = self.coefficients.predict(frame, values)
        if self.formula.offsets:
            eta += _offset(self.formula, frame)[:, None]
        for term in self.terms:
            eta[term.site.index] += term.predict(frame, values, population)
        return eta


class Specified:
    """Something that holds a specification. `Model` adds its methods."""

    def __init__(self, spec: Spec, table: pd.DataFrame | None = None) -> None:
        self.spec = spec
        self.table = spec.frame.source if table is None else table  # the caller's rows, with the unused columns


def _offset(formula: Formula, frame: Frame) -> np.ndarray:
    return sum((frame.numeric(expression) for expression in formula.offsets), np.zeros(len(frame)))


def specify(
    formula: Formula,
    frame: Frame,
    family: Family,
    priors: GivenPriors | None,
    weights: str | None,
    kernels: Mapping[str, Any] | None = None,
) -> Spec:
    """Check the parts of a model against each other and the data, and give every parameter its prior."""
    for special in formula.specials:
        if special.name not in SMOOTHS and special.name not in family.specials:
            needed = "cox" if special.name in ("strata", "cluster") else "gaussian"
            raise BayesLMError(
                f"The {family.name} family cannot use {special.text}. Remove it, or use family={needed!r}."
            )
    book = PriorBook(priors, frame.memory.get(FROZEN_DEFAULTS))
    offset, kernels = _offset(formula, frame), dict(kernels or {})
    likelihood = family.observe(Observed(formula, frame, offset, book))
    count = len(likelihood.predictors)
    sites = [
        Site(
            frame,
            book,
            scale,
            index,
            count,
            label and f"{label}~",
            formula=formula,
            is_gaussian=likelihood.is_gaussian,
            kernels=kernels,
        )
        for index, (label, scale) in enumerate(zip(likelihood.predictors, likelihood.scales, strict=True))
    ]
    smooths = [special for special in formula.specials if special.name in SMOOTHS]
    coefficients = Coefficients(formula.fixed, sites, likelihood, alone=not (smooths or formula.groups))
    terms: list[Term] = []
    for site in sites:
        terms += [GroupTerm(group, site) for group in formula.groups]
        terms += [term for special in smooths for term in SMOOTHS[special.name](special, site)]
    book.refuse_unknown_keys()
    if likelihood.is_constant and book.defaults - book.frozen.keys():
        raise BayesLMError(
            f"The response {formula.response.text!r} is constant, so there is nothing to explain and default priors "
            "have no scale. Check the column, or give every parameter a prior of your own."
        )
    spec = Spec(formula, frame, family, weights, book, likelihood, coefficients, terms, np.tile(offset, count), kernels)
    if not (coefficients.names or spec.parameters):
        raise BayesLMError(f"The formula {formula.text!r} leaves nothing to estimate. Add a term.")
    # The table of priors follows the order of the summary.
    book.in_force = {
        name: book.in_force[name] for name in coefficients.stated_names if name in book.in_force
    } | book.in_force
    return spec
