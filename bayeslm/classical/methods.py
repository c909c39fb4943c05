"""The same models, fitted classically."""

from bayeslm.factory.spec import Specified


class ClassicalMethods(Specified):
    """The same models, fitted classically."""
