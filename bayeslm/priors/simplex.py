"""Probabilities that sum to one, with a Dirichlet prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.priors.parameters import Parameter, variable_name


@dataclass(frozen=True, eq=False)
class Simplex(Parameter):
    """Its coordinates are the log ratios to the first probability, whose Jacobian is the product of all of them."""

    key: str
    names: Sequence[str]
    concentration: np.ndarray

    @property
    def size(self) -> int:
        return len(self.names) - 1

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        logs = pt.special.log_softmax(pt.concatenate([np.zeros(1), x]), axis=0)
        return pt.exp(logs), ((self.concentration - 1) * logs).sum(), logs.sum()

    def declare(self) -> TensorVariable:
        probabilities = pm.Dirichlet(self.key, self.concentration)
        for position, name in enumerate(self.names):
            pm.Deterministic(variable_name(name), probabilities[position])
        return probabilities

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, draws.T, strict=True))

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return {self.key: np.log(draws) @ (self.concentration - 1)}

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.dirichlet(self.concentration, size)
