"""The kinds of coordinates in which a parameter other than a coefficient is searched for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.expressions import listed
from bayeslm.priors.parameters import Parameter, Values

type Symbolic = dict[str, TensorVariable]


class Piece(ABC):
    """The coordinates of one or two parameters. `names` has a name for each coordinate.

    `optional` says that an estimate stands even if the data cannot determine the piece, as with the length scale
    of a flat smooth.
    """

    names: Sequence[str]
    start: np.ndarray
    optional = False

    @abstractmethod
    def symbols(self, x: TensorVariable) -> Symbolic:
        """Values that give the right factor or density, and are smooth in x."""

    def reported(self, x: TensorVariable) -> Symbolic:
        """The values as they are reported."""
        return self.symbols(x)

    def on_boundary(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """x with negligible entries at 0, and the names of the parameters that are then on their boundary."""
        return x, []

    def is_ambiguous(self, x: np.ndarray) -> bool:
        """Whether other coordinates give the same values."""
        return False

    def expectation_step(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The EM update, from the slope of the marginal log likelihood (Fisher's identity)."""
        raise BayesLMError(f"EM has no update for {listed(self.names)}. Leave `algorithm` at 'newton'.")


class Natural(Piece):
    """A parameter in the coordinates in which it is sampled."""

    def __init__(self, parameter: Parameter, optional: bool = False) -> None:
        self.parameter, self.optional, self.start = parameter, optional, np.zeros(parameter.size)
        names = getattr(parameter, "names", ())
        self.names = names if len(names) == parameter.size else [parameter.key] * parameter.size

    def symbols(self, x: TensorVariable) -> Symbolic:
        return {self.parameter.key: self.parameter.constrain(x)[0]}

    def expectation_step(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return super().expectation_step(x, slope) if len(x) else x


class Factor(Piece):
    """A covariance F F' shared by `copies` independent vectors, with F = unit @ L and L triangular or diagonal."""

    def __init__(self, unit: np.ndarray, full: bool, copies: float) -> None:
        self.unit, self.copies, self.order = unit, copies, len(unit)
        self.cells = np.tril_indices(self.order) if full else np.diag_indices(self.order)
        self.full = full and self.order > 1

    def lower(self, entries: np.ndarray) -> np.ndarray:
        matrix = np.zeros((self.order, self.order))
        matrix[self.cells] = entries
        return matrix

    def factor(self, entries: TensorVariable) -> TensorVariable:
        spread = np.array([self.unit @ self.lower(row) for row in np.eye(len(self.cells[0]))])
        return (entries @ spread.reshape(len(spread), -1)).reshape((self.order, self.order))

    def split(self, factor: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Standard deviations, and a factor of the correlations."""
        sd = pt.sqrt(pt.square(factor).sum(axis=1))
        return sd, pt.switch(sd[:, None] > 0, factor / sd[:, None], np.eye(self.order))

    def updated(self, entries: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """L after F F' becomes the mean over the copies of E[w w' | y], given the slope in L's entries."""
        lower = self.lower(entries)
        excess = np.tril(lower.T @ self.lower(slope)) / self.copies
        return (lower @ np.linalg.cholesky(np.eye(self.order) + excess + np.tril(excess, -1).T))[self.cells]


class Known(Piece):
    """Values that were not estimated along with the coefficients."""

    def __init__(self, values: Values) -> None:
        self.known, self.names, self.start = values, [], np.zeros(0)

    def symbols(self, x: TensorVariable) -> Symbolic:
        return {key: pt.as_tensor(draws[0]) for key, draws in self.known.items()}
