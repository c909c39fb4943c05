"""Each smooth term alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import xarray as xr
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.formula.syntax import display
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.intervals import Table, check_interval, credible, mean_and_interval
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Symbols, variable_name
from bayeslm.results.blocks import spans, take_draws
from bayeslm.results.estimates import Estimates
from bayeslm.results.prediction import BLOCK_ELEMENTS
from bayeslm.terms.base import Population
from bayeslm.terms.smooths.base import Layout, Points, Smooth, spaced

# Points of the default grid along each input, by the number of inputs.
GRID = {1: 100, 2: 20}
MOST_GRID_POINTS = 100_000
# Rows times draws spent on the effective degrees of freedom.
EDF_WORK = 40_000_000


class SmoothMethods(Estimates):
    """Each smooth term alone, on the scale of the linear predictor."""

    def smooths(self) -> Table:
        """One row for each smooth: its effective degrees of freedom, its number of weights, and how it is computed."""
        rows = [
            (self._edf[name], sum(part.size for part in parts), parts[0].method)
            for name, parts in self._smooths.items()
        ]
        return Table(rows, pd.Index(list(self._smooths), name="smooth"), ["edf", "size", "method"])

    def smooth(
        self,
        name: str | None = None,
        data: Any = None,
        prob: float = 0.95,
        points: int | None = None,
        centered: bool | None = None,
        seed: int | None = None,
    ) -> Table:
        """One smooth with its pointwise band: the inputs, the level of `by`, then mean, sd, lower and upper.

        `attrs` has its `name`, `edf` and `method`, and the names of the columns of its `inputs` and `by`.

        Parameters
        ----------
        name : such as "s(x)". It may be left out if the model has one smooth.
        data : rows that hold its inputs. By default, a grid of `points` along each input, for each level of `by`.
        centered : whether each draw has mean zero over the fitted rows. By default it has, unless the smooth must
            carry the level because the formula has no intercept.
        """
        check_interval(prob)
        name = self._smooth_name(name)
        parts, centered = self._smooths[name], self._has_level if centered is None else centered
        layout = parts[0].layout
        where, labels = self._smooth_points(layout, data, points)
        blocks = spans(len(labels), self.sample.size, BLOCK_ELEMENTS)
        found = [mean_and_interval(self._curve(parts, where.take(block), centered, seed), prob) for block in blocks]
        columns = dict(zip(("mean", "sd", "lower", "upper"), np.hstack(found), strict=True))
        labels = labels.rename(columns=lambda column: f"{column} (input)" if column in columns else column)
        edf, method, count = self._edf[name], parts[0].method, len(layout.inputs)
        note = f"{name}: {method}; {edf:.1f} effective degrees of freedom{'; centred' * centered}."
        table = credible(labels.assign(**columns), prob, notes=[note, *self.notes()])
        by = None if layout.by is None else labels.columns[count]
        return table.noted(name=name, edf=edf, method=method, inputs=list(labels.columns[:count]), by=by)

    def smooth_draws(
        self,
        name: str | None = None,
        data: Any = None,
        points: int | None = None,
        centered: bool | None = None,
        seed: int | None = None,
    ) -> xr.DataArray:
        """The draws behind `smooth`: (chain, draw, row), with the inputs as coordinates of the rows."""
        name = self._smooth_name(name)
        parts = self._smooths[name]
        where, labels = self._smooth_points(parts[0].layout, data, points)
        draws = self.sample.by_chain(
            self._curve(parts, where, self._has_level if centered is None else centered, seed).T
        )
        axes = np.arange(draws.shape[0]), np.arange(draws.shape[1]), labels.index.to_flat_index().to_numpy()
        coords: dict[str, Any] = dict(zip(("chain", "draw", "row"), axes, strict=True))
        inputs = {
            variable_name(f"{key} (input)" if key in coords else str(key)): ("row", column.to_numpy())
            for key, column in labels.items()
        }
        return xr.DataArray(draws, coords | inputs, dims=list(coords), name=variable_name(name))

    @cached_property
    def _smooths(self) -> dict[str, list[Smooth]]:
        """The parts of each smooth, by its name."""
        found: dict[str, list[Smooth]] = {}
        for term in self.spec.terms:
            if isinstance(term, Smooth):
                found.setdefault(term.site.prefix + term.layout.name, []).append(term)
        return found

    @property
    def _has_level(self) -> bool:
        """Whether a constant added to a smooth would be taken up by the fixed terms, or change nothing."""
        columns = self.spec.coefficients.columns
        sums = (columns.matrix[:, np.array(columns.terms) == term].sum(axis=1) for term in {*columns.terms})
        return not self.spec.likelihood.has_intercept or any(np.allclose(total, 1) for total in sums)

    def _smooth_name(self, name: str | None) -> str:
        if not self._smooths:
            raise BayesLMError("The model has no smooth. Add s(x) or gp(x) to the formula.")
        if name is None and len(self._smooths) == 1:
            return next(iter(self._smooths))
        for known, parts in self._smooths.items():
            spellings = (known, parts[0].site.prefix + parts[0].layout.text)
            if display(str(name)).replace(" ", "") in (each.replace(" ", "") for each in spellings):
                return known
        raise BayesLMError(f"Name one of the model's smooths, not {name!r}. {suggest(name, self._smooths)}")

    def _smooth_points(self, layout: Layout, data: Any, points: int | None) -> tuple[Points, pd.DataFrame]:
        """Where to evaluate a smooth, and the same as a table."""
        count, levels, index = len(layout.inputs), len(layout.labels), None
        if data is not None:
            frame = self.spec.frame.new(data)
            where, index = layout.read(frame), frame.index
        elif count not in GRID and points is None:
            raise BayesLMError(f"{layout.name} has {count} inputs, too many for a grid. Give the rows as data=.")
        else:
            points = GRID[count] if points is None else whole_number("points", points, 2)
            if levels * points**count > MOST_GRID_POINTS:
                raise BayesLMError(f"A grid has at most {MOST_GRID_POINTS:,} points in all. Lower points=.")
            axes = np.meshgrid(np.arange(levels), *np.linspace(layout.low, layout.high, points).T, indexing="ij")
            where = Points(np.column_stack([axis.ravel() for axis in axes[1:]]), axes[0].ravel())
        labels = pd.DataFrame(where.x, index, layout.inputs)
        if layout.by is not None:
            labels[display(layout.by)] = pd.Categorical.from_codes(where.level, pd.Index(layout.labels))
        return where, labels

    def _curve(self, parts: Sequence[Smooth], where: Points, centered: bool, seed: int | None) -> np.ndarray:
        population = Population("fitted", self.seed if seed is None else as_seed(seed))
        curve = np.sum([part.at(where, self.sample.values, population) for part in parts], axis=0)
        return curve - self._mean_height(parts) if centered else curve

    def _mean_height(self, parts: Sequence[Smooth]) -> np.ndarray:
        """Each draw's mean over the fitted rows."""
        weights = np.tile(self.spec.frame.weights, parts[0].site.count) / self.spec.frame.weights.sum()
        return np.sum([(part.basis.T @ weights) @ part.weights(self.sample.values) for part in parts], axis=0)

    @cached_property
    def _edf(self) -> dict[str, float]:
        """-sum_j Cov(w_j, d log likelihood / d w_j) over a smooth's weights, less the part of its mean.

        For a Gaussian response and fixed variances this is the smooth's share of the trace of the hat matrix.
        """
        if not self._smooths:
            return {}
        spec, sample = self.spec, self.sample
        chosen = spaced(sample.size, max(EDF_WORK // len(spec.offset), 500))
        sites, terms = spec.coefficients.sites, [part for parts in self._smooths.values() for part in parts]
        constants = np.hstack([np.asarray(site.place(np.ones((len(spec.frame), 1)))) for site in sites])
        values = dict(take_draws(sample.values, chosen))
        values |= {"coef": spec.coefficients.stated(values["coef"]), "shift": np.zeros((len(chosen), len(sites)))}

        def slopes(symbols: Symbols) -> list[TensorVariable]:
            weights = [symbols["coef"], *(symbols[term.key].flatten() for term in spec.terms), symbols["shift"]]
            density = sample.likelihood.log_density(Predictor(spec.offset, [*spec.bases, constants], weights), symbols)
            return pytensor.grad(density, [symbols["shift"], *(symbols[term.key] for term in terms)])

        def covariance(draws: np.ndarray, scores: np.ndarray) -> float:
            return float(((draws - draws.mean(axis=0)) * scores).sum() / (len(draws) - 1))

        shifts, *scores = on_draws(slopes, values)
        own = {term.key: -covariance(values[term.key], score) for term, score in zip(terms, scores, strict=True)}
        edf = {name: sum(own[part.key] for part in parts) for name, parts in self._smooths.items()}
        for name, parts in self._smooths.items() if self._has_level else ():
            edf[name] += covariance(self._mean_height(parts)[chosen], shifts[:, parts[0].site.index])
        return {name: max(value, 0.0) for name, value in edf.items()}
