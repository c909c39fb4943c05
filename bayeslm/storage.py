"""Saved fits."""

from bayeslm.results.estimates import Estimates


class StorageMethods(Estimates):
    """Saved fits."""


def read_sample(path):
    """The draws and the model in a saved fit."""
