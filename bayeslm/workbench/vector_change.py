"""The distribution of eta = g(theta) for a one-to-one map of vectors: p(eta) = p(theta) / |det dg / dtheta|."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats
from scipy.spatial import KDTree
from scipy.special import expit, gammaln, xlogy

from bayeslm.errors import BayesLMError
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.intervals import check_interval, describe
from bayeslm.workbench.maps import Map, as_numbers

MOST_VARIABLES = 20
PROBES, RESTARTED_PROBES, STARTS, NEWTON_STEPS, HALVINGS = 4000, 300, 6, 80, 30
INTERVAL_DRAWS = 200_000


class Joint(NamedTuple):
    """A distribution of vectors. `probe` gives points that cover its support, further out than draws if it can."""

    logpdf: Callable[[np.ndarray], np.ndarray]
    sample: Callable[[int, np.random.Generator], np.ndarray]
    probe: Callable[[int, np.random.Generator], np.ndarray]

    @classmethod
    def independent(cls, parts: Sequence[Any]) -> Self:
        def at(levels: np.ndarray) -> np.ndarray:
            return np.column_stack([part.ppf(column) for part, column in zip(parts, levels, strict=True)])

        return cls(
            lambda x: np.sum([part.logpdf(column) for part, column in zip(parts, x.T, strict=True)], axis=0),
            lambda size, rng: at(rng.random((len(parts), size))),
            lambda size, rng: at(expit(np.clip(rng.normal(0, 5, (len(parts), size)), -18, 18))),
        )

    @classmethod
    def dirichlet(cls, a: np.ndarray) -> Self:
        """All the shares but the last, which they determine."""

        def logpdf(x: np.ndarray) -> np.ndarray:
            shares = np.column_stack([x, 1 - x.sum(axis=1)])
            density = xlogy(a - 1, shares).sum(axis=1) + gammaln(a.sum()) - gammaln(a).sum()
            return np.where((shares > 0).all(axis=1), density, -np.inf)

        return cls(logpdf, *(lambda size, rng, b=b: rng.dirichlet(b, size)[:, :-1] for b in (a, np.ones(len(a)))))

    @classmethod
    def of_scipy(cls, distribution: Any) -> Self:
        def sample(size: int, rng: np.random.Generator) -> np.ndarray:
            return distribution.rvs(size, random_state=rng).reshape(size, -1)

        return cls(lambda x: np.reshape(distribution.logpdf(x), len(x)), sample, sample)

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> Self:
        """A Gaussian kernel estimate, within the range of the draws."""
        try:
            density = stats.gaussian_kde(draws.T)
        except np.linalg.LinAlgError:
            raise BayesLMError("One variable's draws are a linear function of the others. Leave it out.") from None

        def logpdf(x: np.ndarray) -> np.ndarray:
            inside, result = ((x >= draws.min(axis=0)) & (x <= draws.max(axis=0))).all(axis=1), np.full(len(x), -np.inf)
            result[inside] = density.logpdf(x[inside].T)
            return result

        def sample(size: int, rng: np.random.Generator) -> np.ndarray:
            return draws[rng.integers(len(draws), size=size)]

        return cls(logpdf, sample, sample)


class ReparameterizedVector:
    """eta = g(theta). Values have the variables on their last axis."""

    def __init__(self, source: Joint, g: Map) -> None:
        self.source, self._map, self.expression = source, g, g.text
        rng = np.random.default_rng(0)  # whether a map is refused must not be a matter of chance
        points = np.vstack([source.sample(PROBES, rng), source.probe(PROBES, rng)])
        with np.errstate(all="ignore"):
            self._points = points[np.isfinite(source.logpdf(points))] if source.probe is not source.sample else points
            self._images = g(self._points)
            if np.isnan(self._images).any():
                raise BayesLMError(f"{g.text} is not defined on all of the support. Narrow the distributions.")
            self._scale, self._image_scale = (stats.iqr(x[:PROBES], axis=0) for x in (self._points, self._images))
            self._check_one_to_one()
        self._ordered = np.sort(self._images, axis=0)
        self._tree = KDTree(self._ranks(self._images))

    def _check_one_to_one(self) -> None:
        """The determinant must keep one sign, and Newton's method from elsewhere must find no second preimage."""
        slopes = self._map.jacobian(self._points) * self._scale
        relative = np.linalg.det(slopes / np.linalg.norm(slopes, axis=2, keepdims=True))
        signs = np.sign(relative[np.abs(relative) > 1e-11])
        singular = 0.0 if self._map.is_piecewise else 0.5  # the share that underflow could explain
        if 1 - len(signs) / len(relative) <= singular and len({*signs}) == 1 and self._image_scale.all():
            own = slice(RESTARTED_PROBES)
            found = self._newton(self._images[own], self._points[-RESTARTED_PROBES:])
            # Between two true preimages g takes other values; where it has merely saturated it does not.
            between = self._misfit((found + self._points[own]) / 2, self._images[own])
            if not (between > 1e-5).any():
                return
        raise BayesLMError(
            f"{self.expression} is not one-to-one on the support of ({', '.join(self._map.names)}), so the change of "
            "variables does not apply. Narrow the distributions, or transform their draws."
        )

    def _ranks(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.searchsorted(a, b) for a, b in zip(self._ordered.T, values.T, strict=True)])

    def _misfit(self, theta: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.linalg.norm((self._map(theta) - target) / (self._image_scale + np.abs(target)), axis=1)

    def _newton(self, target: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Solve g(theta) = target by damped steps. NaN where they find no solution in the support."""
        theta, misfit = start.copy(), self._misfit(start, target)
        active = np.flatnonzero(misfit > 1e-14)
        for _ in range(NEWTON_STEPS):
            slopes = self._map.jacobian(theta[active])
            usable = np.isfinite(np.linalg.slogdet(slopes)[1])
            trying = active[usable]
            step = np.linalg.solve(slopes[usable], (target[trying] - self._map(theta[trying]))[..., None])[..., 0]
            moved = [trying[:0]]
            for halving in range(HALVINGS):
                if not len(trying):
                    break
                trial = theta[trying] + step / 2**halving
                new = self._misfit(trial, target[trying])
                better = new < misfit[trying]
                if self.source.probe is not self.source.sample:
                    better &= self.source.logpdf(trial) > -np.inf
                theta[trying[better]], misfit[trying[better]] = trial[better], new[better]
                moved.append(trying[better])
                trying, step = trying[~better], step[~better]
            active = np.concatenate(moved)
            active = active[misfit[active] > 1e-14]
            if not len(active):
                break
        solved = np.flatnonzero(misfit < 1e-8)
        solved = solved[self.source.logpdf(theta[solved]) > -np.inf] if len(solved) else solved
        return np.where(np.isin(np.arange(len(theta)), solved)[:, None], theta, np.nan)

    def _vectors(self, values: Any) -> np.ndarray:
        values = as_numbers(values)
        if values.shape[-1:] != (len(self._scale),):
            raise BayesLMError(f"values need a last axis of length {len(self._scale)}, not the shape {values.shape}.")
        return values

    def transform(self, theta: Any) -> np.ndarray:
        """g(theta)."""
        return self._map(self._vectors(theta))

    def inverse(self, values: Any) -> np.ndarray:
        """g^-1, which is NaN outside the image of the support."""
        values = self._vectors(values)
        target = values.reshape(-1, values.shape[-1])
        theta = np.full(target.shape, np.nan)
        for neighbours in self._tree.query(self._ranks(target), 4 ** np.arange(STARTS))[1].T:
            if (open_ := np.isnan(theta[:, 0])).any():
                with np.errstate(all="ignore"):
                    starts = self._points[np.minimum(neighbours[open_], len(self._points) - 1)]
                    theta[open_] = self._newton(target[open_], starts)
        return theta.reshape(values.shape)

    def jacobian(self, values: Any) -> np.ndarray:
        """|det d theta / d eta| at these values of eta."""
        with np.errstate(all="ignore"):
            return 1 / np.abs(np.linalg.det(self._map.jacobian(self.inverse(values))))

    def logpdf(self, values: Any) -> np.ndarray:
        theta = self.inverse(values)
        inside, density = ~np.isnan(theta[..., 0]), np.where(np.isnan(as_numbers(values)).any(axis=-1), np.nan, -np.inf)
        if inside.any():
            density[inside] = (
                self.source.logpdf(theta[inside]) - np.linalg.slogdet(self._map.jacobian(theta[inside]))[1]
            )
        return density[()]

    def pdf(self, values: Any) -> np.ndarray:
        return np.exp(self.logpdf(values))

    def sample(self, size: int = 4000, seed: int | None = None) -> np.ndarray:
        return self._map(self.source.sample(whole_number("size", size, 1), np.random.default_rng(as_seed(seed))))

    def interval(self, prob: float = 0.95, interval: str = "eti") -> np.ndarray:
        """Each component's interval, (variables, 2), from 200,000 draws."""
        check_interval(prob, interval)
        found = describe(self.sample(INTERVAL_DRAWS, seed=0).T, prob, interval)
        return np.column_stack([found["lower"], found["upper"]])

    def plot(self) -> Any:
        """A matplotlib figure of the first two variables' draws before and after the map, shaded by the Jacobian."""
        from bayeslm import figures

        figure, panels = figures.panels(2, height=2.8)
        theta, eta = self._points[:1500], self._images[:1500]
        stretch = np.linalg.slogdet(self._map.jacobian(theta))[1]
        low, high = np.quantile(stretch, [0.02, 0.98])
        for axes, points, labels in zip(panels, (theta, eta), (self._map.names, self._map.expressions), strict=True):
            dots = axes.scatter(*points.T[:2], c=stretch, s=5, vmin=low - 1e-6, vmax=high + 1e-6, linewidths=0)
            x, y = np.quantile(points[:, :2], [0.002, 0.998], axis=0).T
            axes.set(xlabel=figures.plain(labels[0]), ylabel=figures.plain(labels[1]), xlim=x, ylim=y)
        figure.colorbar(dots, ax=panels, label="log of the stretch in volume")
        figure.caption = "The same draws on both scales. Where the map stretches volume, the density falls."
        return figure

    def __repr__(self) -> str:
        return f"The distribution of {self.expression}"
