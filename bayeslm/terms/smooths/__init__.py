"""Splines and Gaussian processes."""

from collections.abc import Callable, Sequence

from bayeslm.formula import Special
from bayeslm.terms.base import Site, Term

# The special terms of a formula that add to the linear predictor. The rest belong to a family.
SMOOTHS: dict[str, Callable[[Special, Site], Sequence[Term]]] = {}
