"""A posterior beside its classical twin."""

from bayeslm.results.estimates import Estimates


class SideBySideMethods(Estimates):
    """A posterior beside its classical twin."""
