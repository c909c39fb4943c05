"""A model as a page."""

from bayeslm.factory.spec import Specified


class ModelPresentation(Specified):
    """A model as a page."""
