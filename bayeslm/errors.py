"""The errors and warnings that bayeslm raises."""


class BayesLMError(ValueError):
    """Input that bayeslm cannot use. The message names the cause and a way out."""


class BayesLMWarning(UserWarning):
    """Something about a model or a fit that its user should know."""


class ConvergenceWarning(BayesLMWarning):
    """A fit failed a check that it could not mend."""
