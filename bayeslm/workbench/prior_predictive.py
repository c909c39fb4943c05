"""What the priors imply."""

from bayeslm.factory.spec import Specified


class PriorMethods(Specified):
    """What the priors imply."""
