"""The options of a classical fit, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bayeslm.classical.problem import Problem
from bayeslm.errors import BayesLMError
from bayeslm.families.losses import Loss
from bayeslm.families.robust import Huber, Tukey
from bayeslm.families.svm import Hinge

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

    @property
    def is_penalised(self) -> bool:
        return self.penalty is not None or self.smoothing not in (None, "reml")

    def check_against(self, problem: Problem) -> None:
        """Refuse an option that this model would ignore."""
        likelihood, family = problem.likelihood, problem.likelihood.family
        is_loss, penalised = isinstance(family, Loss), self.is_penalised
        by_reml = self.reml or "reml" in (self.strength, self.smoothing)
        refusals = [
            (
                by_reml and is_loss,
                f"The {family.name} family is a loss, with no likelihood for REML. Use 'cv' for a lambda.",
            ),
            (
                self.reml and not (likelihood.is_gaussian or problem.smooths or penalised),
                f"REML is for a Gaussian response or for smooths, not for this {family.name} model. Use reml=False.",
            ),
            (
                self.reml and penalised and not problem.latents and self.strength != "reml",
                "A penalised fit has no restricted likelihood. To choose a ridge by REML, write strength='reml'.",
            ),
            (
                self.quadrature > 1 and (not problem.groups or is_loss or penalised),
                "quadrature is for the likelihood of a model with a group term. Leave it at 1.",
            ),
            (
                self.algorithm == "em" and (not likelihood.is_gaussian or penalised),
                "EM is for Gaussian mixed models and unstructured covariances. Leave `algorithm` at 'newton'.",
            ),
            (self.smoothing is not None and not problem.smooths, "smoothing needs an s() or a gp() in the formula."),
            (
                penalised and likelihood.unit == "subject",
                "A penalty, or a lambda that is given or cross-validated, needs independent rows. Under a residual "
                "covariance use reml=True for smooths, or model.fit() with a shrinkage prior.",
            ),
            (
                self.strength == "reml" and likelihood.is_gaussian and len(likelihood.predictors) > 1,
                "REML cannot choose one strength for responses with different variances. Use strength='cv'.",
            ),
            (
                self.cost is not None and not isinstance(family, Hinge),
                "cost is for the hinge and huberized_hinge families.",
            ),
            (
                self.robust is not None
                and not isinstance(family, {"mad": Huber | Tukey, "joint": Huber, "mm": Tukey}[self.robust or "mad"]),
                "robust='joint' is for the huber family, 'mm' for tukey, and 'mad' for either.",
            ),
            (
                self.robust in ("joint", "mm") and (penalised or bool(problem.latents)),
                f"robust={self.robust!r} takes no penalty, smooth or group term. Use robust='mad'.",
            ),
        ]
        for applies, message in refusals:
            if applies:
                raise BayesLMError(message)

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
