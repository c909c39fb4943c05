"""Each smooth term alone."""

from bayeslm.results.estimates import Estimates


class SmoothMethods(Estimates):
    """Each smooth term alone."""
