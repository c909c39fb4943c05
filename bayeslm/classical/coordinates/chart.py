"""The coordinates x of all the parameters but the coefficients, and whether a maximum in them is an estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.classical.coordinates.pieces import Natural, Piece, Symbolic
from bayeslm.classical.newton import Maximum, Objective, inverse_curvature
from bayeslm.classical.problem import NoEstimateError
from bayeslm.expressions import listed
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Parameter

# A natural coordinate this far from its start may be running off to infinity.
FAR = 4.0
# The family that remains when a parameter grows without limit.
LIMITS = {"theta": "poisson", "nu": "gaussian"}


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

    @classmethod
    def natural(cls, parameters: Sequence[Parameter]) -> Self:
        return cls([Natural(parameter) for parameter in parameters])

    def __iter__(self) -> Iterator[tuple[Piece, slice]]:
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
        lost = (np.abs(flat) > 0.1).any(axis=1) | self._on_plateau(objective, maximum)
        for piece, span in self:
            x[span], names = piece.on_boundary(x[span])
            undetermined = [*dict.fromkeys(np.array(piece.names, dtype=object)[lost[span]])]
            if names and piece.is_ambiguous(x[span]):
                undetermined = []
            unidentified += undetermined * (not piece.optional)
            boundary += dict.fromkeys([*names, *undetermined])
        if unidentified:
            raise _undetermined(unidentified, far=lost.sum() == 1 and bool(np.abs(x[lost]).max() > FAR))
        if not maximum.converged and not (boundary and lost.any()):
            raise NoEstimateError.because(
                "the search found no maximum, as happens when the likelihood rises without limit towards a "
                "singular covariance or an exact fit",
                "Simplify the model",
            )
        return Settled(x, covariance, boundary)

    def _on_plateau(self, objective: Objective, maximum: Maximum) -> np.ndarray:
        """The far coordinates along which the objective is level. There rounding can pass for curvature."""
        x, height, level = maximum.x, maximum.path[-1], np.zeros(len(maximum.x), dtype=bool)
        for piece, span in self:
            for position in span.start + np.flatnonzero((np.abs(x[span]) > FAR) & isinstance(piece, Natural)):
                outward = np.sign(x) * (np.arange(len(x)) == position)
                further, nearer = height - objective.values(np.array([x + 2 * outward, x - outward]))
                level[position] = further < 1e-5 or nearer < 1e-3 + 1e-6 * abs(height)
        return level


def _undetermined(names: Sequence[str], far: bool) -> NoEstimateError:
    if far and names[0] in LIMITS:
        cause = f"the likelihood keeps rising with {names[0]}, whose limit is the {LIMITS[names[0]]} family"
        return NoEstimateError.because(cause, f"Fit family={LIMITS[names[0]]!r}")
    if far:
        return NoEstimateError.because(f"{listed(names)} runs to the edge of its range", "Simplify the model")
    return NoEstimateError.because(f"the data do not identify {listed(names)}", "Simplify the covariance")


def starting_values(parameters: Sequence[Parameter]) -> dict[str, np.ndarray]:
    """Each parameter at the origin of its own coordinates, as one draw."""
    chart = Chart.natural(parameters)
    return chart.values(chart.start[None])
