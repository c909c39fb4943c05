"""Bayesian regression from one formula, on PyMC and ArviZ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayeslm.errors import BayesLMError, BayesLMWarning, ConvergenceWarning

if TYPE_CHECKING:
    from bayeslm import families
    from bayeslm.api import Model, Posterior, fit, model
    from bayeslm.priors.prior import Prior

__version__ = "0.1.0"
__all__ = [
    "BayesLMError",
    "BayesLMWarning",
    "ConvergenceWarning",
    "Model",
    "Posterior",
    "Prior",
    "families",
    "fit",
    "model",
]

# PyMC takes a second or two to import, so each name is imported when it is first used.
_HOMES = {
    "Model": "api",
    "Posterior": "api",
    "fit": "api",
    "model": "api",
    "load": "api",
    "Prior": "priors.prior",
    "compare": "validation.comparison",
    "elicit": "workbench.elicitation",
    "reparameterize": "workbench.jacobian",
}


def __getattr__(name: str) -> Any:
    if name == "families":
        return import_module("bayeslm.families")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayeslm' has no attribute {name!r}")
    return getattr(import_module(f"bayeslm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
