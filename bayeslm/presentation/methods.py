"""Plots, pages and reports."""

from bayeslm.results.estimates import Estimates


class PresentationMethods(Estimates):
    """Plots, pages and reports."""
