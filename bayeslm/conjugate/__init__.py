"""Posteriors in closed form."""

from typing import Any

from bayeslm.factory.spec import Spec


def closed_form(spec: Spec) -> Any:
    """The exact posterior, if the priors are conjugate to the likelihood."""
    return None
