"""Models of the response, and their names."""

from dataclasses import fields

from bayeslm.errors import BayesLMError
from bayeslm.expressions import parse_call, suggest
from bayeslm.families.base import Family
from bayeslm.families.binomial import Bernoulli, Binomial
from bayeslm.families.cox import Cox
from bayeslm.families.gaussian import Gaussian
from bayeslm.families.location import StudentT
from bayeslm.families.log_link import Gamma, NegativeBinomial, Poisson
from bayeslm.families.multinomial import Multinomial
from bayeslm.families.quantile import Quantile
from bayeslm.families.robust import Huber, Laplace, Tukey
from bayeslm.families.svm import Hinge, HuberizedHinge

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(Gaussian, StudentT, Bernoulli, Binomial, Poisson, NegativeBinomial, Gamma, Multinomial),
        *(Cox, Quantile, Laplace, Huber, Tukey, Hinge, HuberizedHinge),
    )
}


def as_family(given: Family | str) -> Family:
    """A family from its text, such as `"binomial(link='probit')"`."""
    if isinstance(given, Family):
        return given
    if not isinstance(given, str):
        raise BayesLMError(f"A family is text such as 'poisson', or a bayeslm.families object, not {given!r}.")
    call = parse_call(given)
    if call.name not in FAMILIES:
        # Other packages' names for this one are closer in spelling to "binomial".
        meant = "negative_binomial" if call.name.lower().startswith(("neg", "nbinom")) else call.name
        raise BayesLMError(f"Unknown family {call.name!r}. {suggest(meant, list(FAMILIES))}")
    options = sorted(fields(FAMILIES[call.name]), key=lambda option: option.kw_only is True)
    names = [option.name for option in options]
    chosen = dict(zip(names, call.args, strict=False)) | call.kwargs
    if len(chosen) != len(call.args) + len(call.kwargs) or not chosen.keys() <= {*names}:
        raise BayesLMError(f"Cannot read {given!r}. The options of {call.name} are: {', '.join(names) or 'none'}.")
    return FAMILIES[call.name](**chosen)
