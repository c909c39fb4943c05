"""How far the priors matter."""

from bayeslm.results.estimates import Estimates


class WorkbenchMethods(Estimates):
    """How far the priors matter."""
