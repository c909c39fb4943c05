"""A correlation matrix with an LKJ prior, held as its lower Cholesky factor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.numerics.program import Program
from bayeslm.priors.book import PriorBook
from bayeslm.priors.parameters import Parameter, variable_name
from bayeslm.priors.prior import Prior


def log_sech_squared(x: TensorVariable) -> TensorVariable:
    """log(1 - tanh(x)^2), which keeps its digits where tanh(x) rounds to 1."""
    return 2 * (np.log(2) + x - pt.softplus(2 * x))


@dataclass(frozen=True, eq=False)
class Correlation(Parameter):
    """p(R) proportional to det(R)^(eta - 1).

    The coordinates are the inverse hyperbolic tangents of the C-vine's partial correlations. Under the LKJ
    prior those in column k are independent Beta(b, b) on (-1, 1), with b = eta + (order - 2 - k) / 2
    (Lewandowski, Kurowicka and Joe, 2009). `start` is a correlation matrix for the origin of the coordinates.
    """

    key: str
    order: int
    names: Sequence[str]
    prior: Prior
    start: np.ndarray | None = None

    @classmethod
    def between(
        cls,
        book: PriorBook,
        key: str,
        labels: Sequence[str],
        name: Callable[[str, str], str],
        classes: Sequence[str] = ("cor",),
    ) -> Self:
        prior = book.choose(key, Prior("LKJ", 2), classes, accepts=["LKJ"])
        return cls(key, len(labels), [name(*pair) for pair in combinations(labels, 2)], prior)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def _beta_shape(self) -> np.ndarray:
        return self.prior["eta"] + (self.order - 2 - np.triu_indices(self.order, 1)[0]) / 2

    def constrain(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        if self.start is not None:
            squares = np.linalg.cholesky(self.start).T
            remaining = np.cumsum(squares[::-1] ** 2, axis=0)[::-1]
            upper = np.triu_indices(self.order, 1)
            x = x + np.arctanh(squares[upper] / np.sqrt(remaining[upper]))
        factor, log_complement = self._factor(x)
        exponent = self.prior["eta"] - 1
        return factor, exponent * log_complement.sum(), ((self._beta_shape - exponent) * log_complement).sum()

    def _factor(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """The factor, and log(1 - r^2) of each partial correlation r."""
        columns, rows = np.triu_indices(self.order, 1)
        log_complement = log_sech_squared(x)
        partial = pt.as_tensor(np.eye(self.order))[rows, columns].set(pt.tanh(x))
        logs = pt.as_tensor(np.zeros((self.order, self.order)))[rows, columns].set(log_complement)
        before = np.triu(np.full((self.order, self.order), 0.5), 1)
        return partial * pt.exp(logs @ before), log_complement

    def declare(self) -> TensorVariable:
        factor = pm.LKJCorr(variable_name(f"{self.key}_cholesky"), n=self.order, eta=self.prior["eta"])
        for name, (row, column) in zip(self.names, combinations(range(self.order), 2), strict=True):
            pm.Deterministic(variable_name(name), factor[row] @ factor[column])
        return factor

    def report(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, (draws @ draws.mT)[:, *np.triu_indices(self.order, 1)].T, strict=True))

    def log_prior(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        return {self.key: 2 * (self.prior["eta"] - 1) * np.log(draws.diagonal(axis1=1, axis2=2)).sum(axis=1)}

    def sample_prior(self, size: int, rng: np.random.Generator) -> np.ndarray:
        partial = 2 * rng.beta(self._beta_shape, self._beta_shape, (size, self.size)) - 1
        x = pt.vector(shape=(self.size,))
        return Program([x], [self._factor(x)[0]])(np.arctanh(partial))[0]
