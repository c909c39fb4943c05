"""The distribution of eta = g(theta) for a monotone g: p(eta) = p(theta) |d theta / d eta| at theta = g^-1(eta)."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import tanhsinh
from scipy.optimize import minimize_scalar
from scipy.special import expit

from bayeslm.conjugate.marginals import bounds
from bayeslm.errors import BayesLMError
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.intervals import Table, check_interval
from bayeslm.workbench.distributions import Empirical
from bayeslm.workbench.maps import Map, as_numbers

# Levels that are dense in the bulk and reach 1e-10 into each tail.
LEVELS = np.unique([np.linspace(0.0005, 0.9995, 2001), expit(np.linspace(-23, 23, 2001))])
# A log density below this is 0 in double precision, so g may overflow there.
NEGLIGIBLE = -700


class Reparameterized:
    """eta = g(theta), with the methods of a SciPy distribution. `source` is the distribution of theta."""

    def __init__(self, source: Any, g: Map) -> None:
        self.source, self._map, self.expression = source, g, g.text
        with np.errstate(all="ignore"):
            self._nodes, self._sign = self._checked_nodes()

    def transform(self, theta: Any) -> np.ndarray:
        """g(theta)."""
        return self._map(as_numbers(theta)[..., None])[..., 0]

    def _slope(self, theta: np.ndarray) -> np.ndarray:
        return self._map.jacobian(np.asarray(theta)[..., None])[..., 0, 0]

    def _checked_nodes(self) -> tuple[np.ndarray, float]:
        """Points across the whole support at which g is seen to be monotone, and its direction."""
        lower, upper = self.source.support()
        bulk = self.source.ppf(LEVELS)
        steps = np.subtract(*self.source.ppf(np.array([0.75, 0.25]))) * np.logspace(-300, 12, 6000)
        anchors = [lower, upper, 0.0, bulk[len(bulk) // 2]]
        nodes = np.unique(np.concatenate([bulk, *(anchor + sign * steps for anchor in anchors for sign in (-1, 1))]))
        nodes = nodes[(nodes > lower) & (nodes < upper)]
        values, name, text = self.transform(nodes), self._map.names[0], self.expression
        weighty = self.source.logpdf(nodes) > NEGLIGIBLE
        advice = "Narrow the distribution, as with TruncatedNormal, or transform its draws."
        if (undefined := nodes[np.isnan(values) & weighty]).size:
            where = undefined[np.abs(undefined - anchors[-1]).argmin()]
            raise BayesLMError(f"{text} is not defined at {name} = {where:.4g}, which has positive density. {advice}")
        nodes, weighty, values = (array[~np.isnan(values)] for array in (nodes, weighty, values))
        slopes, finite = self._slope(nodes), values[np.isfinite(values)]
        central = bulk[(LEVELS > 0.01) & (LEVELS < 0.99)]
        middle = self.transform(central)
        sign = np.sign(middle[-1] - middle[0]) or np.sign(np.nansum(np.sign(slopes)))
        rounding = 1e-9 * (np.abs(finite[1:]) + np.ptp(middle[np.isfinite(middle)]))
        # Slopes find a turn, and steps find a pole or a jump. Both allow for cancellation, as in exp(x) / (1 + exp(x)).
        backward = sign * slopes < -1e-12 * np.nanmedian(np.abs(self._slope(central)))
        turns = backward[np.isfinite(slopes)].any() or (sign * np.diff(finite) < -rounding).any()
        flat = (slopes == 0) & weighty
        if not sign or turns or not slopes[np.isfinite(slopes)].any() or (self._map.is_piecewise and flat.sum() > 1):
            raise BayesLMError(
                f"{text} is not one-to-one and monotone on the support ({lower:g}, {upper:g}) of {name}, so the change "
                f"of variables does not apply. {advice}"
            )
        return nodes, float(sign)

    def support(self) -> tuple[float, float]:
        ends = self.transform(self.source.support())
        lower, upper = np.sort(np.where(np.isnan(ends), self.transform(self._nodes[[0, -1]]), ends)) + 0.0
        return float(lower), float(upper)

    def inverse(self, values: Any) -> np.ndarray:
        """g^-1, by bisection to the last bit. A value past the range of g gives the end of theta's support."""
        target = self._sign * as_numbers(values)
        lower, upper = self.source.support()
        low, high = (_as_rank(np.full(target.shape, float(end))) for end in (lower, upper))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            theta = _as_float(middle)
            reached = self._sign * self.transform(theta)
            below = np.where(np.isnan(reached), theta < self._nodes[len(self._nodes) // 2], reached < target)
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.where(np.isnan(target), np.nan, _as_float(high))[()]

    def jacobian(self, values: Any) -> np.ndarray:
        """|d theta / d eta| at these values of eta."""
        with np.errstate(divide="ignore"):
            return 1 / np.abs(self._slope(self.inverse(values)))

    def _log_density_at(self, theta: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            density = self.source.logpdf(theta) - np.log(np.abs(self._slope(theta)))
        return np.where(np.isnan(density), -np.inf, density)

    def logpdf(self, values: Any) -> np.ndarray:
        values, (lower, upper) = as_numbers(values), self.support()
        theta = self.inverse(values)
        reached = (values >= lower) & (values <= upper) & np.isfinite(values)
        if self._map.is_piecewise:  # g may jump over a value
            reached &= np.isclose(self.transform(theta), values, rtol=1e-6, atol=0) | (values == 0)
        return np.where(reached, self._log_density_at(theta), np.where(np.isnan(values), np.nan, -np.inf))[()]

    def pdf(self, values: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(values))

    def cdf(self, values: Any) -> np.ndarray:
        below = self.source.cdf(self.inverse(values))
        return below if self._sign > 0 else 1 - below

    def _at_level(self, quantile: Callable[[np.ndarray], np.ndarray], levels: Any, ends: Any) -> np.ndarray:
        levels = as_numbers(levels)
        return np.where(levels == 0, ends[0], np.where(levels == 1, ends[1], self.transform(quantile(levels))))[()]

    def ppf(self, levels: Any) -> np.ndarray:
        return self._at_level(self.source.ppf if self._sign > 0 else self.source.isf, levels, self.support())

    def isf(self, levels: Any) -> np.ndarray:
        return self._at_level(self.source.isf if self._sign > 0 else self.source.ppf, levels, self.support()[::-1])

    def sample(self, size: int = 4000, seed: int | None = None) -> np.ndarray:
        return self.ppf(np.random.default_rng(as_seed(seed)).random(whole_number("size", size, 1)))

    def interval(self, prob: float = 0.95, interval: str = "eti") -> tuple[float, float]:
        """The equal-tailed ("eti") or shortest ("hdi") interval of eta."""
        check_interval(prob, interval)
        return bounds(self.ppf, prob, interval)

    def median(self) -> float:
        return float(self.ppf(0.5))

    def mean(self) -> float:
        """NaN if its integral does not converge."""
        if isinstance(self.source, Empirical):
            return float(self.transform(self.source.draws).mean())
        spread, total = float(self.ppf(0.75) - self.ppf(0.25)), 0.0
        for tail in (self.ppf, self.isf):
            # The outermost nodes are past what some of SciPy's quantile functions can solve, and weigh nothing.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                half = tanhsinh(lambda u, tail=tail: tail(u) - self.median(), 0, 0.5, atol=1e-10 * spread, rtol=1e-9)
            total += half.integral if half.error < 1e-5 * spread + 1e-6 * abs(half.integral) else np.nan
        return float(self.median() + total)

    def mode(self) -> float:
        """Where the density of eta is highest; NaN if it is flat."""
        nodes = np.unique(self.source.ppf(LEVELS))
        density = self._log_density_at(nodes)
        best = int(density.argmax())
        if np.ptp(density[len(nodes) // 4 : -len(nodes) // 4]) < 1e-9:
            return np.nan
        for position, level in ((0, 0), (-1, 1)):
            if density[position] >= density[best] - 1e-12:
                return float(self.ppf(level if self._sign > 0 else 1 - level))
        left, width = nodes[best - 1], nodes[best + 1] - nodes[best - 1]
        share = minimize_scalar(lambda t: -self._log_density_at(left + t * width), bounds=(0, 1), method="bounded").x
        return float(self.transform(left + share * width))

    def summary(self, prob: float = 0.95) -> Table:
        """Each summary of theta, g of it, and the same summary of eta: only quantiles carry over."""
        (name,) = self._map.names
        columns = {}
        for label, side in ((name, Reparameterized(self.source, Map(["x"], ["x"]))), ("eta", self)):
            columns[label] = [
                side.mean(),
                side.mode(),
                side.median(),
                *side.interval(prob),
                *side.interval(prob, "hdi"),
            ]
        carried = self.transform(columns[name])
        carried[3:] = np.sort(carried[3:].reshape(2, 2)).ravel()
        rows = ["mean", "mode", "median", "eti lower", "eti upper", "hdi lower", "hdi upper"]
        table = pd.DataFrame({"of theta": columns[name], "g of that": carried, "of eta": columns["eta"]}, index=rows)
        return Table(table).noted(f"eta = {self.expression}. Intervals hold {100 * prob:g}%.", prob=prob)

    def plot(self) -> Any:
        """A matplotlib figure: theta's density, and eta's with and without the Jacobian, each cut into tenths."""
        from bayeslm import figures

        figure, (left, right) = figures.panels(2, height=2.6)
        tenths = self.source.ppf(np.linspace(0.1, 0.9, 9))
        theta = np.unique([*self.source.ppf(np.linspace(0.002, 0.998, 600)), *tenths])
        plain, eta = np.exp(self.source.logpdf(theta)), self.transform(theta)
        for axes, x, density in ((left, theta, plain), (right, eta, np.exp(self._log_density_at(theta)))):
            (line,) = axes.plot(x, density, color=figures.BLUE)
            for band, part in enumerate(zip([-np.inf, *tenths], [*tenths, np.inf], strict=True)):
                inside = (theta >= part[0]) & (theta <= part[1])
                axes.fill_between(
                    x, density, where=inside, color=figures.BLUE, alpha=(0.12, 0.3)[band % 2], linewidth=0
                )
            # A pole or a long tail must not flatten the rest.
            body = density[np.isin(theta, tenths)].max()
            axes.set_ylim(0, 1.1 * min(np.nanmax(density), 2.5 * body))
            low, high = np.sort(x[np.isin(theta, tenths[[0, -1]])])[[0, -1]]
            axes.set_xlim(max(x.min(), low - 2 * (high - low)), min(x.max(), high + 2 * (high - low)))
        unscaled = plain / abs(np.trapezoid(plain, eta))
        (wrong,) = right.plot(eta, unscaled, color=figures.ORANGE, linestyle="--")
        left.set(xlabel=figures.plain(self._map.names[0]), ylabel="density")
        right.set(xlabel=figures.plain(self.expression))
        figures.legend(figure, [(line, "density, in bands of 10%"), (wrong, "without the Jacobian, rescaled")])
        figure.caption = "Matching bands hold the same probability: where g stretches one, its density falls."
        return figure

    def __repr__(self) -> str:
        return repr(self.summary())


def _as_rank(x: np.ndarray) -> np.ndarray:
    """Each float's place among all floats."""
    bits = np.asarray(np.abs(x)).view(np.int64)
    return np.where(x < 0, -bits, bits)


def _as_float(rank: np.ndarray) -> np.ndarray:
    return np.copysign(np.asarray(np.abs(rank)).view(np.float64), rank)
