"""Coordinates for the parameters other than the coefficients, in which a variance can reach 0.

A standard deviation is unit * sinh(x), where `unit` is the size that the data can just detect. It is logarithmic
above that size and linear below, and the likelihood is even in x, so the boundary is an ordinary stationary point.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import solve_triangular

from bayeslm.classical.newton import Maximum, Objective, inverse_curvature
from bayeslm.classical.problem import NoEstimateError, listed
from bayeslm.errors import BayesLMError
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Parameter, Scalars, Values
from bayeslm.terms.groups import GroupTerm

# A standard deviation below this many units is 0.
NEGLIGIBLE = 1e-4
# A kernel matrix of zeros has no Cholesky factor.
LEAST_AMPLITUDE = 1e-100
# The family that remains when a parameter grows without limit.
LIMITS = {"theta": "poisson", "nu": "gaussian"}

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


class Variance(Factor):
    """A factor that may be singular: L = sinh(x)."""

    def is_ambiguous(self, x: np.ndarray) -> bool:
        """Whether other coordinates give the same covariance, as they do below a zero on the diagonal."""
        return self.full and bool((np.abs(self.lower(x).diagonal()[:-1]) < 0.01).any())

    def expectation_step(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return np.arcsinh(self.updated(np.sinh(x), slope / np.cosh(x)))


class GroupVariance(Variance):
    """The covariance of a group term. `score` and `information` are those of eta without the latent terms."""

    def __init__(self, term: GroupTerm, score: np.ndarray, information: np.ndarray) -> None:
        rows = slice(term.site.index * len(term.codes), (term.site.index + 1) * len(term.codes))
        score, information, full = score[rows], information[rows], term.correlation is not None
        products = (term.columns.T * information) @ term.columns / term.levels
        diagonal = np.diag(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
        upper = np.linalg.cholesky(products + 1e-12 * diagonal if full else diagonal).T
        super().__init__(solve_triangular(upper, np.eye(term.width)), full, term.levels)
        self.term, self.names = term, [term.sd.names[row] for row in self.cells[0].tolist()]
        # The start is a moment estimate, kept away from the stationary point at 0.
        columns = (term.columns @ self.unit).T
        totals = np.array([np.bincount(term.codes, column * score) for column in columns])
        sizes = np.array([np.bincount(term.codes, column**2 * information) for column in columns])
        variances = (totals**2 - sizes).sum(axis=1) / np.maximum((sizes**2).sum(axis=1), 1e-300)
        most = 4 * term.site.scale.spread**2 * information.sum() / term.levels
        self.start = np.diag(np.arcsinh(np.sqrt(np.maximum(np.minimum(variances, most), 0.25))))[self.cells]

    def symbols(self, x: TensorVariable) -> Symbolic:
        term = self.term
        if term.correlation is None:
            return {term.sd.key: self.unit.diagonal() * pt.sinh(x)}
        return {term.sd.key: pt.as_tensor(np.ones(self.order)), term.correlation.key: self.factor(pt.sinh(x))}

    def reported(self, x: TensorVariable) -> Symbolic:
        sd, correlation = self.split(self.factor(pt.sinh(x)))
        return {self.term.sd.key: sd} | ({self.term.correlation.key: correlation} if self.term.correlation else {})

    def on_boundary(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        if np.linalg.svd(self.lower(np.sinh(x)), compute_uv=False)[-1] > NEGLIGIBLE:
            return x, []
        x = np.where(np.abs(x) > NEGLIGIBLE, x, 0.0)
        sds = np.linalg.norm(self.unit @ self.lower(np.sinh(x)), axis=1)
        names = [name for name, sd in zip(self.term.sd.names, sds, strict=True) if sd == 0]
        return x, [*names, *(self.term.correlation.names if self.term.correlation else ())]


class Amplitude(Variance):
    """Standard deviations that each scale their own `weights` weights of a smooth or of a ridge penalty."""

    optional = True

    def __init__(self, parameter: Scalars, unit: np.ndarray, weights: float) -> None:
        super().__init__(unit * np.eye(parameter.size), False, weights)
        self.parameter, self.names, self.start = parameter, parameter.names, np.full(parameter.size, 3.0)

    def symbols(self, x: TensorVariable) -> Symbolic:
        sd = self.unit.diagonal() * pt.abs(pt.sinh(x)) + LEAST_AMPLITUDE
        return {self.parameter.key: sd if self.parameter.vector else sd[0]}

    def on_boundary(self, x: np.ndarray) -> tuple[np.ndarray, list[str]]:
        zero = np.abs(x) <= NEGLIGIBLE
        return np.where(zero, 0.0, x), [name for name, flag in zip(self.names, zero, strict=True) if flag]


class Known(Piece):
    """Values that were not estimated along with the coefficients."""

    def __init__(self, values: Values) -> None:
        self.known, self.names, self.start = values, [], np.zeros(0)

    def symbols(self, x: TensorVariable) -> Symbolic:
        return {key: pt.as_tensor(draws[0]) for key, draws in self.known.items()}


@dataclass(frozen=True)
class Settled:
    """An accepted maximum, the inverse of its curvature, and the parameters that have no standard error."""

    x: np.ndarray
    covariance: np.ndarray
    boundary: list[str]


class Chart:
    """All the pieces, end to end."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        edges = np.cumsum([0, *(len(piece.start) for piece in pieces)])
        self.spans = [slice(int(first), int(last)) for first, last in pairwise(edges)]
        self.start = np.concatenate([np.zeros(0), *(piece.start for piece in pieces)])
        self.size = len(self.start)

    def __iter__(self) -> "zip[tuple[Piece, slice]]":
        return zip(self.pieces, self.spans, strict=True)

    @cached_property
    def x(self) -> TensorVariable:
        return pt.tensor("x", dtype="float64", shape=(self.size,))

    @cached_property
    def symbols(self) -> Symbolic:
        return {key: value for piece, span in self for key, value in piece.symbols(self.x[span]).items()}

    @cached_property
    def _reporting(self) -> tuple[list[str], Program]:
        reported = {key: value for piece, span in self for key, value in piece.reported(self.x[span]).items()}
        return list(reported), Program([self.x], list(reported.values()))

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters at these points, by key."""
        keys, program = self._reporting
        return dict(zip(keys, program(points), strict=True))

    def settle(self, objective: Objective, maximum: Maximum) -> Settled:
        """Put negligible variances at 0, and refuse a point that is not a single maximum.

        The objective may have further coordinates after the chart's.
        """
        x, boundary, unidentified = maximum.x.copy(), list[str](), list[str]()
        covariance, flat = inverse_curvature(objective, maximum)
        lost = (np.abs(flat) > 0.1).any(axis=1)
        height = maximum.path[-1]
        for piece, span in self:  # far from the start, rounding can pass for curvature
            for position in span.start + np.flatnonzero((np.abs(x[span]) > 4) & isinstance(piece, Natural)):
                outward = np.sign(x) * (np.arange(len(x)) == position)
                further, nearer = height - objective.values(np.array([x + 2 * outward, x - outward]))
                lost[position] |= further < 1e-5 or nearer < 1e-3 + 1e-6 * abs(height)
        for piece, span in self:
            x[span], names = piece.on_boundary(x[span])
            undetermined = [*dict.fromkeys(np.array(piece.names, dtype=object)[lost[span]])]
            if names and isinstance(piece, Variance) and piece.is_ambiguous(x[span]):
                undetermined = []
            unidentified += undetermined * (not piece.optional)
            boundary += dict.fromkeys([*names, *undetermined])
        if unidentified:
            raise _undetermined(unidentified, far=lost.sum() == 1 and bool(np.abs(x[lost]).max() > 4))
        if not maximum.converged and not (boundary and lost.any()):
            raise NoEstimateError.because(
                "the search found no maximum, as happens when the likelihood rises without limit towards a "
                "singular covariance or an exact fit",
                "Simplify the model",
            )
        return Settled(x, covariance, boundary)


def _undetermined(names: Sequence[str], far: bool) -> NoEstimateError:
    if far and names[0] in LIMITS:
        cause = f"the likelihood keeps rising with {names[0]}, whose limit is the {LIMITS[names[0]]} family"
        return NoEstimateError.because(cause, f"Fit family={LIMITS[names[0]]!r}")
    if far:
        return NoEstimateError.because(f"{listed(names)} runs to the edge of its range", "Simplify the model")
    return NoEstimateError.because(f"the data do not identify {listed(names)}", "Simplify the covariance")


def starting_values(parameters: Sequence[Parameter]) -> dict[str, np.ndarray]:
    """Each parameter at the origin of its own coordinates, as one draw."""
    chart = Chart([Natural(parameter) for parameter in parameters])
    return chart.values(chart.start[None])
