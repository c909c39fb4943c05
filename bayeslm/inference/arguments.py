"""Checks of the seeds and counts that random methods take."""

from numbers import Integral

import numpy as np

from bayeslm.errors import BayesLMError


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise BayesLMError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def as_seed(seed: int | np.random.Generator | None) -> int:
    """A seed that can be recorded: the one given, or a fresh one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    return whole_number("seed", seed, 0)
