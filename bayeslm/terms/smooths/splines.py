"""s(x): a natural cubic spline whose roughness, the integral of f''^2, is penalised.

The spline is a straight line, which has no roughness, plus a curved part whose weights are independent normals.
Their standard deviation, `sd(s(x))`, is the prior root mean square of the curved part over the training rows.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.interpolate import CubicSpline
from scipy.linalg import solve_triangular

from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in
from bayeslm.formula import Special
from bayeslm.numerics.matrices import Matrix, compact, dense
from bayeslm.priors.book import POSITIVE
from bayeslm.priors.parameters import Scalars, Symbols, Values, scale_prior
from bayeslm.priors.scale import WIDTH, moments
from bayeslm.terms.base import Population, Site, Term
from bayeslm.terms.smooths.base import Layout, Points, Smooth, by_expression

DEFAULT_KNOTS = 10
MOST_KNOTS = 200
MOST_WEIGHTS = 2000


def spline(special: Special, site: Site) -> list[Term]:
    layout = Layout(special, site, ["k"])
    if len(layout.inputs) > 1:
        raise BayesLMError(
            f"{layout.text} takes one input. Give the number of knots as k=..., add one s() for each input, "
            "or use gp() for a surface."
        )
    curve, line = Curve(layout), Line(layout)
    return [curve, line] if line.size else [curve]


def natural_spline(knots: np.ndarray, heights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The natural cubic splines through each column of `heights`. Beyond the end knots they are straight."""
    splines, inside = CubicSpline(knots, heights, bc_type="natural"), np.clip(x, knots[0], knots[-1])
    result, outside = splines(inside), np.flatnonzero(x != inside)
    result[outside] += splines(inside[outside], 1) * (x - inside)[outside, None]
    return result


def _unit_roughness(knots: np.ndarray) -> np.ndarray:
    """Heights at the knots of splines whose second derivatives are orthonormal: (knots, knots - 2)."""
    gaps = np.diff(knots)
    # f'' is piecewise linear and zero at the ends, so its integrated square is a tridiagonal form in its values.
    form = np.diag((gaps[:-1] + gaps[1:]) / 3) + np.diag(gaps[1:-1] / 6, 1) + np.diag(gaps[1:-1] / 6, -1)
    second = solve_triangular(np.linalg.cholesky(form).T, np.eye(len(form)))
    slopes = np.cumsum(np.pad(form @ second, ((1, 0), (0, 0))), axis=0)
    return np.cumsum(np.pad(gaps[:, None] * slopes, ((1, 0), (0, 0))), axis=0)


class Curve(Smooth):
    """The curved part. Over the training rows its columns are orthogonal to each other, to 1 and to x.

    Attributes
    ----------
    roughness : the integral of f''(x)^2 is this times the sum of the squared weights. The smoothing parameter of
        `deviance + lambda * integral` is therefore dispersion / (roughness * sd**2).
    """

    width = 1

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        site, count = self.site, len(layout.labels)
        state = site.frame.recall(f"spline:{layout.special.text}", self._learn)
        self.knots, self.heights = np.array(state["knots"]), np.array(state["heights"])
        self.roughness: float = state["roughness"]
        self.levels = count * self.heights.shape[1]
        self.basis = site.place(compact(self._columns(layout.points)))
        self.method = f"penalised cubic spline with {len(self.knots)} knots, straight beyond the data"

        name = layout.parameter("sd")
        names = [name] if layout.by is None else [f"{name}[{label}]" for label in layout.labels]
        default = scale_prior(WIDTH * site.scale.spread)
        priors = [site.book.choose(each, default, layout.classes("sd"), POSITIVE) for each in names]
        self.sd = Scalars(name, names, priors, site.scale.spread)
        self.parameters = [self.sd]

    def _learn(self) -> dict[str, Any]:
        layout, weights = self.layout, self.site.frame.weights
        x = layout.points.x[:, 0]
        distinct = np.unique(x)
        count = layout.size_option(3, MOST_KNOTS) or max(min(DEFAULT_KNOTS, len(distinct)), 3)
        if count > len(distinct):
            way_out = f"Use k={len(distinct)} or less" if len(distinct) > 2 else "Use it as a plain term"
            raise BayesLMError(
                f"{layout.text} needs {count} distinct values of {layout.inputs[0]}, but there are {len(distinct)}. "
                f"{way_out}."
            )
        layout.check_size(count, MOST_WEIGHTS)
        knots = np.quantile(distinct, np.linspace(0, 1, count))
        span = knots[-1] - knots[0]
        unit = (knots - knots[0]) / span
        heights = np.column_stack([np.ones(count), unit, _unit_roughness(unit)])
        rows = natural_spline(knots, heights, x) * np.sqrt(weights / weights.sum())[:, None]
        triangle = np.linalg.qr(rows, mode="r")
        curved = heights[:, 2:] - heights[:, :2] @ solve_triangular(triangle[:2, :2], triangle[:2, 2:])
        _, sizes, rotation = np.linalg.svd(triangle[2:, 2:])
        heights = curved @ rotation.T / np.linalg.norm(sizes)
        heights *= np.where(heights[0] < 0, -1, 1)
        return {"knots": knots.tolist(), "heights": heights.tolist(), "roughness": float(span**-3 / (sizes @ sizes))}

    def _columns(self, points: Points) -> Matrix:
        return self.layout.by_level(natural_spline(self.knots, self.heights, points.x[:, 0]), points.level)

    def factor(self, symbols: Symbols) -> TensorVariable:
        sd = symbols[self.sd.key]
        if self.layout.by is not None:
            sd = sd[np.arange(self.levels) // self.heights.shape[1]]
        return sd[None, None, :]

    def at(self, points: Points, values: Values, population: Population) -> np.ndarray:
        return self._columns(points) @ self.weights(values)


class Line(Smooth):
    """The straight part: each level's slope and mean, less any that the rest of the formula already has."""

    width = 1
    penalised = False
    parameters = ()
    method = ""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, "line")
        site, weights = self.site, self.site.frame.weights
        self.sd = float(layout.recall("slope sd", lambda: WIDTH * site.scale.spread))
        self.center, self.spread = layout.recall("moments", lambda: moments(layout.points.x[:, 0], weights))
        self.kept = layout.recall("line", self._new_columns).astype(int)
        self.means = layout.recall("means", lambda: weights @ self._candidates(layout.points) / weights.sum())
        self.levels = len(self.kept)
        self.basis = site.place(self._columns(layout.points))

    def _candidates(self, points: Points) -> np.ndarray:
        columns = np.column_stack([np.ones(len(points.x)), (points.x[:, 0] - self.center) / self.spread])
        return dense(self.layout.by_level(columns, points.level))

    def _columns(self, points: Points) -> np.ndarray:
        return (self._candidates(points) - self.means)[:, self.kept]

    def _new_columns(self) -> list[int]:
        """The candidates that add something to the constant, the fixed terms and the earlier splines."""
        layout, frame, formula = self.layout, self.site.frame, self.site.formula
        candidates, fixed = self._candidates(layout.points), frame.columns(formula.fixed)
        own = {name for text in (*layout.special.arguments, layout.by or "None") for name in names_in(text)}
        related = [bool(variables) and variables <= own for variables in fixed.variables]
        present = [np.ones((len(frame), 1)), fixed.matrix[:, related] - fixed.matrix[:, related].mean(axis=0)]
        splines = [special for special in formula.specials if special.name == "s"]
        shares_means = any(by_expression(other) == layout.by for other in splines[: splines.index(layout.special)])
        if shares_means or any(group.terms.intercept and group.factors == (layout.by,) for group in formula.groups):
            present.append(candidates[:, ::2])
        for other in layout.earlier:
            by, slope = by_expression(other), candidates[:, 1::2].sum(axis=1, keepdims=True)
            present.append(
                slope if by is None else slope * np.eye(len(frame.factor(by).levels))[frame.factor(by).codes]
            )
        columns = np.hstack([*present, candidates])
        first, spanned, kept = columns.shape[1] - candidates.shape[1], np.zeros((min(columns.shape), 0)), []
        for position, column in enumerate(np.linalg.qr(columns, mode="r").T):
            left = column - spanned @ (spanned.T @ column)
            if np.linalg.norm(left) > 1e-7 * np.linalg.norm(column):
                spanned = np.column_stack([spanned, left / np.linalg.norm(left)])
                kept.append(position - first)
        return [position for position in kept if position >= 0]

    def factor(self, symbols: Symbols) -> TensorVariable:
        return pt.as_tensor(np.full((1, 1, 1), self.sd))

    def at(self, points: Points, values: Values, population: Population) -> np.ndarray:
        return self._columns(points) @ self.weights(values)

    def describe(self) -> list[str]:
        name, sd = self.layout.name, self.sd
        return [name, f"{name}: its slope for one standard deviation of {self.layout.inputs[0]} ~ Normal(0, {sd:.4g})"]
