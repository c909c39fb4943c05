"""The options of a classical fit, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bayeslm.errors import BayesLMError

PENALTIES = ("ridge", "lasso", "group_lasso")
MOST_NODES = 100
MOST_FOLDS = 100


@dataclass(frozen=True)
class Options:
    """See `Model.mle`."""

    reml: bool = False
    quadrature: int = 1
    algorithm: str = "newton"
    penalty: str | None = None
    strength: float | str | None = None
    smoothing: float | str | Mapping[str, float] | None = None
    robust: str | None = None
    cost: float | None = None
    folds: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.reml, bool | np.bool_):
            raise BayesLMError(f"reml must be True or False, not {self.reml!r}.")
        _whole("quadrature", self.quadrature, 1, MOST_NODES)
        _whole("folds", self.folds, 2, MOST_FOLDS)
        _whole("seed", self.seed, 0, 2**63)
        _among("algorithm", self.algorithm, ["newton", "em"])
        _among("penalty", self.penalty, [None, *PENALTIES])
        _among("robust", self.robust, [None, "mad", "joint", "mm"])
        if self.strength is not None and self.penalty is None:
            raise BayesLMError(f"strength is that of a penalty. Add penalty= one of {', '.join(map(repr, PENALTIES))}.")
        _positive("strength", self.strength, ["cv", "reml"])
        for value in self.smoothing.values() if isinstance(self.smoothing, Mapping) else ():
            _positive("smoothing", value, [])
        _positive("smoothing", None if isinstance(self.smoothing, Mapping) else self.smoothing, ["cv", "reml"])
        _positive("cost", None if self.cost == np.inf else self.cost, [])
        if self.strength == "reml" and self.penalty != "ridge":
            raise BayesLMError("REML can choose only a quadratic penalty. Use strength='cv', or penalty='ridge'.")
        if self.cost is not None and self.penalty is not None:
            raise BayesLMError("cost is a ridge penalty of strength 1 / (n * cost). Give either it or a penalty.")

    def holding(self, lambdas: Mapping[str, float]) -> Self:
        """The options with the lambdas of a penalised fit, so that a refit need not cross-validate again."""
        smooths = {name: min(value, 1e100) for name, value in lambdas.items() if name not in PENALTIES}
        held = replace(self, smoothing=smooths) if smooths and self.smoothing in (None, "cv") else self
        return replace(held, strength=lambdas[self.penalty]) if self.penalty and self.strength != "reml" else held


def _whole(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise BayesLMError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _among(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise BayesLMError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _positive(name: str, value: Any, words: Sequence[str]) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf
    if not (value is None or number or (isinstance(value, str) and value in words)):
        raise BayesLMError(f"{name} must be {' or '.join(['a positive number', *map(repr, words)])}, not {value!r}.")
