"""The plots of a fit, by kind."""

import inspect
from collections.abc import Callable
from typing import Any

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.figures import Figure
from bayeslm.intervals import check_interval
from bayeslm.presentation.checks import ppc
from bayeslm.presentation.plots import chains, conditional, estimates, marginal, priors, smooths, survival

PLOTS: dict[str, Callable[..., Figure]] = {
    "forest": estimates.forest,
    "trace": chains.trace,
    "rank": chains.rank,
    "ppc": ppc,
    "effect": conditional.effect,
    "smooth": smooths.smooth,
    "groups": estimates.groups,
    "means": marginal.means,
    "contrast": marginal.contrast,
    "correlation": estimates.correlation,
    "survival": survival.survival,
    "prior": priors.prior,
    "sensitivity": priors.sensitivity,
}


def draw(fit: Any, kind: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Figure:
    if not (isinstance(kind, str) and kind in PLOTS):
        raise BayesLMError(f"There is no plot called '{shorten(kind)}'. {suggest(kind, PLOTS)}")
    signature = inspect.signature(PLOTS[kind])
    try:
        bound = signature.bind(fit, *arguments, **options)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "no arguments"
        raise BayesLMError(f"The {kind} plot takes {takes}: {error}.") from None
    check_interval(bound.arguments.get("prob", 0.95))
    return PLOTS[kind](*bound.args, **bound.kwargs)
