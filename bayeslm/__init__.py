"""Bayesian regression from one formula, on PyMC and ArviZ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayeslm.errors import BayesLMError, BayesLMWarning, ConvergenceWarning

if TYPE_CHECKING:
    from bayeslm import families
    from bayeslm.api import Model, Posterior, fit, load, model
    from bayeslm.model_file import ModelFile, read_model_file
    from bayeslm.priors.prior import Prior

__version__ = "0.1.0"

# PyMC takes a second or two to import, so each name is imported when it is first used.
_HOMES = {
    "Model": "api",
    "ModelFile": "model_file",
    "Posterior": "api",
    "Prior": "priors.prior",
    "compare": "validation.comparison",
    "elicit": "workbench.elicitation",
    "fit": "api",
    "load": "api",
    "model": "api",
    "read_model_file": "model_file",
    "reparameterize": "workbench.jacobian",
}
__all__ = [
    "BayesLMError",
    "BayesLMWarning",
    "ConvergenceWarning",
    "Model",
    "ModelFile",
    "Posterior",
    "Prior",
    "compare",
    "elicit",
    "families",
    "fit",
    "load",
    "model",
    "read_model_file",
    "reparameterize",
]


def __getattr__(name: str) -> Any:
    if name == "families":
        return import_module("bayeslm.families")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayeslm' has no attribute {name!r}")
    import_module("arviz_base")  # as it is imported it scans every loaded module, so it is quickest first
    return getattr(import_module(f"bayeslm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
