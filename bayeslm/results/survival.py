"""Results of Cox fits."""

from bayeslm.results.estimates import Estimates


class SurvivalMethods(Estimates):
    """Results of Cox fits."""
