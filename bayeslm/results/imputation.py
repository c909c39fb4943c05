"""Missing visits."""

from bayeslm.results.estimates import Estimates


class ImputationMethods(Estimates):
    """Missing visits."""
