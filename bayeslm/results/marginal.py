"""Marginal means and contrasts."""

from bayeslm.results.estimates import Estimates


class MarginalMethods(Estimates):
    """Marginal means and contrasts."""
