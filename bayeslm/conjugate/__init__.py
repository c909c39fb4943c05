"""Posteriors in closed form."""

from bayeslm.conjugate.base import ClosedForm
from bayeslm.conjugate.counts import BetaBinomial, DirichletMultinomial, GammaPoisson
from bayeslm.conjugate.regression import KnownVariance, UnknownCovariance
from bayeslm.factory.spec import Spec

FORMS: tuple[type[ClosedForm], ...] = (
    BetaBinomial,
    GammaPoisson,
    DirichletMultinomial,
    KnownVariance,
    UnknownCovariance,
)


def closed_form(spec: Spec) -> ClosedForm | None:
    """The exact posterior, if the priors are conjugate to the likelihood."""
    if spec.terms or spec.formula.specials:
        return None
    return next((form(spec) for form in FORMS if spec.family.name in form.families and form.fits(spec)), None)
