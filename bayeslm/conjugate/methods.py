"""The closed form of a conjugate model."""

from bayeslm.factory.spec import Specified


class ConjugateMethods(Specified):
    """The closed form of a conjugate model."""
