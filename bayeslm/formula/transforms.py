"""Functions of a whole column: centring, scaling, polynomials and splines.

Each learns its constants from the training rows, counting a row as often as its frequency
weight says, and reuses them on any other rows.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslm import limits
from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.expressions import FUNCTIONS, Functions, shorten


@dataclass(frozen=True, eq=False)
class Basis:
    """Several columns from one call. It is not an array, so no arithmetic applies to it."""

    matrix: np.ndarray


def check_design_size(rows: int, columns: int, what: str) -> None:
    """Refuse a matrix past the limits, before it is allocated."""
    if columns > limits.MAX_COLUMNS or rows * columns > limits.MAX_DESIGN_CELLS:
        raise BayesLMError(
            f"With {shorten(what)} the design has {columns:,} columns for {rows:,} rows. The limits are "
            f"{limits.MAX_COLUMNS:,} columns and {limits.MAX_DESIGN_CELLS:,} cells. "
            "A factor with many levels fits as a group term, (1 | factor)."
        )


def weighted_quantiles(x: np.ndarray, weights: np.ndarray, probabilities: Any) -> np.ndarray:
    """``np.quantile(np.repeat(x, weights), probabilities)``, without the repeating."""
    order = np.argsort(x)
    counts = np.cumsum(weights[order])
    rank = (counts[-1] - 1) * np.clip(probabilities, 0.0, 1.0)
    below, above = (x[order[np.searchsorted(counts, step(rank), side="right")]] for step in (np.floor, np.ceil))
    return below + (rank - np.floor(rank)) * (above - below)


class Transforms:
    """The functions for one evaluation of one expression.

    ``recall(key, compute)`` keeps the constants. An expression always makes its calls in the
    same order, so a call's number identifies it.
    """

    def __init__(self, expression: str, weights: np.ndarray, recall: Callable[[str, Callable[[], Any]], Any]) -> None:
        self._expression = expression
        self._weights = weights
        self._recall = recall
        self._calls = itertools.count()

    def functions(self) -> Functions:
        learning = (self.scale, self.center, self.poly, self.bs, self.mean, self.sd, self.var)
        ranking = (self.min, self.max, self.median, self.quantile)
        return {
            "I": lambda x: x,
            **{method.__name__: method for method in (*learning, *ranking)},
            "standardize": self.scale,
            **FUNCTIONS,
        }

    def _learn(self, compute: Callable[[], Any]) -> Any:
        def checked() -> Any:
            constants = np.asarray(compute(), dtype=float)
            if not np.isfinite(constants).all():
                raise ValueError("a constant that it takes from the data is not finite")
            return constants.tolist()

        return self._recall(f"transform:{next(self._calls)}:{self._expression}", checked)

    def _column(self, x: Any) -> np.ndarray:
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf" or x.shape != self._weights.shape:
            raise TypeError("it needs a column of numbers")
        return require_finite(x.astype(float, copy=False))

    def _average(self, x: np.ndarray) -> float:
        return np.average(x, weights=self._weights)

    def _mean_square(self, x: np.ndarray) -> float:
        return np.sum(self._weights * x**2) / (self._weights.sum() - 1)

    def mean(self, x: Any) -> float:
        return self._learn(lambda: self._average(self._column(x)))

    def var(self, x: Any) -> float:
        return self._learn(lambda: self._mean_square(self._column(x) - self._average(x)))

    def sd(self, x: Any) -> float:
        return self.var(x) ** 0.5

    def min(self, x: Any) -> float:
        return self._learn(lambda: self._column(x).min())

    def max(self, x: Any) -> float:
        return self._learn(lambda: self._column(x).max())

    def median(self, x: Any) -> float:
        return self.quantile(x, 0.5)

    def quantile(self, x: Any, probability: float) -> float:
        if not isinstance(probability, int | float) or not 0 <= probability <= 1:
            raise ValueError("the probability must be one number from 0 to 1")
        return self._learn(lambda: weighted_quantiles(self._column(x), self._weights, probability))

    def center(self, x: Any) -> np.ndarray:
        return self.scale(x, scale=False)

    def scale(self, x: Any, center: bool | float = True, scale: bool | float = True) -> np.ndarray:
        """(x - mean) / sd. As in R, either constant can be switched off or given."""
        x = self._column(x)
        shifted = x - (self.mean(x) if center is True else float(center))

        def spread() -> float:
            if center is True and np.ptp(x) == 0:
                raise ValueError("the column is constant")
            return self._mean_square(shifted) ** 0.5

        return shifted / (self._learn(spread) if scale is True else 1.0 if scale is False else float(scale))

    def poly(self, x: Any, degree: int = 1, raw: bool = False) -> Basis:
        """Orthonormal polynomials, by p[k+1] = ((x - a[k]) p[k] - b[k] p[k-1]) / b[k+1]."""
        x = self._column(x)
        degree = _whole(degree, "degree", 1, limits.MAX_POLYNOMIAL_DEGREE)
        check_design_size(len(x), degree, self._expression)
        if raw:
            return Basis(x[:, None] ** np.arange(1, degree + 1))
        x = x - self.mean(x)

        def recurrence() -> list[list[float]]:
            if len(np.unique(x)) <= degree:
                raise ValueError(f"degree {degree} needs more than {len(np.unique(x))} distinct values")
            b = self._weights.sum() ** 0.5
            steps = [[0.0, b]]
            previous, current = np.zeros_like(x), np.full_like(x, 1 / b)
            for _ in range(degree):
                a = np.sum(self._weights * x * current**2)
                following = (x - a) * current - b * previous
                b = np.sum(self._weights * following**2) ** 0.5
                previous, current = current, following / b
                steps.append([a, b])
            return steps

        (_, b), *steps = self._learn(recurrence)
        columns = [np.zeros_like(x), np.full_like(x, 1 / b)]
        for a, following_b in steps:
            columns.append(((x - a) * columns[-1] - b * columns[-2]) / following_b)
            b = following_b
        return Basis(np.column_stack(columns[2:]))

    def bs(
        self, x: Any, df: int | None = None, knots: Any = None, degree: int = 3, intercept: bool = False, **options: Any
    ) -> Basis:
        """B-splines with knots at quantiles. Past the boundary knots, the end polynomials continue."""
        from scipy.interpolate import BSpline

        x = self._column(x)
        boundary = options.pop("Boundary.knots", None)
        if options:
            raise TypeError(f"bs() takes df, knots, degree, intercept and Boundary.knots, not {', '.join(options)}")
        degree = _whole(degree, "degree", 1, limits.MAX_POLYNOMIAL_DEGREE)
        least = degree + bool(intercept)
        count = 0 if df is None else _whole(df, "df", least, limits.MAX_BASIS_SIZE) - least
        if knots is not None:
            if df is not None and np.size(knots) != count:
                raise ValueError("df and knots disagree; give one of them")
            count = _whole(np.size(knots), "the number of knots", 0, limits.MAX_BASIS_SIZE - least)
        check_design_size(len(x), count + least, self._expression)

        def place_knots() -> np.ndarray:
            if boundary is not None and np.shape(boundary) != (2,):
                raise ValueError("Boundary.knots takes two numbers")
            low, high = (x.min(), x.max()) if boundary is None else boundary
            inside = (low <= x) & (x <= high)
            if not inside.any():
                raise ValueError("no value lies between the boundary knots")
            spaced = np.linspace(0, 1, count + 2)[1:-1]
            inner = (
                weighted_quantiles(x[inside], self._weights[inside], spaced) if knots is None else np.sort(knots, None)
            )
            if not (low < high and np.all((low < inner) & (inner < high))):
                raise ValueError(f"the knots must lie strictly between {low:g} and {high:g}; lower df or give knots")
            return np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]

        sequence = np.array(self._learn(place_knots))
        if outside := np.count_nonzero((x < sequence[0]) | (x > sequence[-1])):
            warnings.warn(
                f"{self._expression} was built on [{sequence[0]:g}, {sequence[-1]:g}], and {outside:,} value(s) lie "
                "outside. There the end polynomial continues, with no data to support it.",
                BayesLMWarning,
                stacklevel=2,
            )
        matrix = BSpline.design_matrix(x, sequence, degree, extrapolate=True).toarray()
        return Basis(matrix if intercept else matrix[:, 1:])


class NotFinite(Exception):
    """A transform met NaN or infinity at the row ``position``, which only the frame can name."""

    def __init__(self, position: int) -> None:
        self.position = position


def require_finite(values: np.ndarray) -> np.ndarray:
    finite = np.isfinite(values)
    if not finite.all():
        raise NotFinite(int(np.argwhere(~finite)[0, 0]))
    return values


def _whole(value: Any, name: str, low: int, high: int) -> int:
    if not isinstance(value, int | float) or not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)
