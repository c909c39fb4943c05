"""Splines and Gaussian processes."""

from collections.abc import Callable, Sequence

from bayeslm.formula import Special
from bayeslm.terms.base import Site, Term
from bayeslm.terms.smooths.choice import gaussian_process
from bayeslm.terms.smooths.splines import spline

# The special terms of a formula that add to the linear predictor. The rest belong to a family.
SMOOTHS: dict[str, Callable[[Special, Site], Sequence[Term]]] = {"s": spline, "gp": gaussian_process}
