"""The likelihood of subjects that are independent of each other: y_i ~ Normal(eta_i, Sigma[seen_i, seen_i])."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.base import CorrelatedLikelihood, Family, Observed, Working
from bayeslm.families.covariance.layout import Layout, Pattern, first_alike, leading_rows, split_by
from bayeslm.families.covariance.precision import Inverse, Precision, SerialPrecision, SweptPrecision
from bayeslm.families.covariance.structures import Arm, Structure, Unstructured
from bayeslm.formula import Frame
from bayeslm.numerics import linalg
from bayeslm.numerics.matrices import gram
from bayeslm.numerics.predictor import Predictor
from bayeslm.priors.parameters import Symbols, Values
from bayeslm.priors.scale import Scale, moments

FACTOR_ELEMENTS = 2**22


class SubjectLikelihood(CorrelatedLikelihood):
    """What repeated measures and `cbind` share. In `cbind` a row is a subject, and its responses are the visits.

    Attributes
    ----------
    visits, arms : labels; one empty arm where all subjects share a covariance, and no visits in continuous time.
    is_ordered : whether the order of `visits` is known to be their order in time.
    structures : one for each arm.
    present : the positions in eta of the measurements that were made.
    layout : their subjects, arms and visits.
    units : the subject of each row.
    """

    observed: np.ndarray
    visits: Sequence[str]
    arms: Sequence[str] = ("",)
    is_ordered = False

    def __init__(self, family: Family, data: Observed, observed: np.ndarray) -> None:
        self.family, self.formula, self.frame, self.observed = family, data.formula, data.frame, observed
        self.present = np.flatnonzero(~np.isnan(observed))
        everything = self.locate(data.frame)
        self.layout, self.units = everything[self.present], everything.subject[: len(data.frame)]
        self.weights = np.tile(data.frame.weights, len(observed))[self.present]
        shifted = observed - data.offset
        self.scales = [_scale(y[~np.isnan(y)], data.frame.weights[~np.isnan(y)]) for y in shifted]
        self.is_constant = bool((np.nanmin(shifted, axis=1) == np.nanmax(shifted, axis=1)).any())

    def _build(self, data: Observed, kind: type[Structure], by_visit: bool, subject: str, spreads: np.ndarray) -> None:
        """Give each arm its structure."""
        unstructured = kind is Unstructured
        if by_visit and not (unstructured and data.book.find("Sigma")):  # an inverse Wishart keeps Sigma definite
            self._refuse_singular(unstructured)
        if not unstructured:
            self._refuse_copies(subject)
        design = data.frame.columns(data.formula.fixed).matrix
        residuals = np.concatenate([_least_squares(y - data.offset, design, data.frame.weights) for y in self.observed])
        arms = [
            Arm(data.book, label, subject, self.visits, spreads, self.layout[own], residuals[own], self.weights[own])
            for label, own in zip(self.arms, split_by(self.layout.arm), strict=True)
        ]
        self.structures = [kind(arm, by_visit) for arm in arms]
        self.parameters = [parameter for structure in self.structures for parameter in structure.parameters]
        predictor = self.present // len(data.frame)
        squares, counts = (np.bincount(predictor, self.weights * residuals**power) for power in (2, 0))
        self._rough_variance = (squares / counts + [1e-6 * scale.spread**2 for scale in self.scales])[predictor]
        self._inverted: tuple[list[TensorVariable], Inverse] | None = None

    def _refuse_copies(self, subject: str) -> None:
        """A response that never changes within a subject takes the correlation to 1."""
        y, codes = self.observed.ravel()[self.present], self.layout.subject
        own = np.zeros(codes.max() + 1)
        own[codes] = y
        if len(y) > len(own) + 3 and np.ptp(y) and (own[codes] == y).all():
            raise BayesLMError(
                f"The response never changes within a level of {subject}, so its rows are not repeated measures. "
                "Keep one row of each, and remove the residual covariance."
            )

    def _refuse_singular(self, unstructured: bool) -> None:
        """A visit that is constant, or follows from the others, makes Sigma singular and the likelihood unbounded."""
        y, grid = self.observed.ravel()[self.present], self.layout.grid(len(self.visits))
        for visit, members in zip(self.visits, grid.T, strict=True):
            if len(seen := y[members[members >= 0]]) > 3 and not np.ptp(seen):
                raise BayesLMError(
                    f"The response at {visit} is constant ({seen[0]:g}), so it has no variance. Leave {visit} out."
                )
        complete = y[grid[(grid >= 0).all(axis=1)]]
        if unstructured and len(complete) > 2 * len(self.visits) and np.ptp(complete, axis=0).all():
            values, vectors = np.linalg.eigh(np.corrcoef(complete.T))
            if values[0] < 1e-12:
                involved = ", ".join(np.array(self.visits)[np.abs(vectors[:, 0]) > 1e-5])
                raise BayesLMError(f"The responses at {involved} are collinear. Leave one of them out.")

    @abstractmethod
    def locate(self, frame: Frame) -> Layout:
        """The subject, arm and visit of each element of eta at these rows."""

    @cached_property
    def _precision(self) -> Precision:
        if self.structures[0].is_serial:
            return SerialPrecision(self.layout, self.weights, self.structures[0].is_stationary)
        return SweptPrecision(self.layout, self.weights, len(self.visits))

    def _inverse(self, symbols: Symbols) -> Inverse:
        """R^-1, kept so that the cross-products and the determinant share one graph."""
        own, last = [symbols[parameter.key] for parameter in self.parameters], self._inverted
        if last is None or any(new is not old for new, old in zip(own, last[0], strict=True)):
            last = self._inverted = own, self._precision.invert(self.structures, symbols)
        return last[1]

    def matrices(self, values: Symbols | Values, visits: np.ndarray | None = None) -> list[Any]:
        """Each arm's covariance among `visits`, by default all: (V, V) from symbols, (draws, V, V) from draws."""
        visits = np.arange(len(self.visits)) if visits is None else visits
        return [structure.matrix(values, visits) for structure in self.structures]

    def residuals(self, eta: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.observed.ravel() - eta)

    def cross_products(self, columns: np.ndarray, symbols: Symbols) -> TensorVariable:
        if len(self.present) < len(columns):
            columns = columns[self.present]
        if (self.weights != 1).any():
            columns = columns * np.sqrt(self.weights)[:, None]
        return self._precision.cross_products(columns, self._inverse(symbols))

    def solve(self, columns: np.ndarray, symbols: Symbols) -> tuple[TensorVariable, np.ndarray]:
        """R^-1 columns for one copy of each distinct subject, (columns, rows), and each measurement's row in it."""
        columns, order = columns[self.present], self.layout.order
        layout = self.layout[order]
        sizes = np.bincount(layout.subject)
        leading, kinds = leading_rows(sizes, first_alike(sizes, layout.arm, layout.visit, columns[order]))
        return self._precision.solve(columns, order[leading], self._inverse(symbols)), kinds[np.argsort(order)]

    def log_determinant(self, symbols: Symbols) -> TensorVariable:
        return self._inverse(symbols).log_determinant + self.weights.sum() * np.log(2 * np.pi)

    def log_density(self, predictor: Predictor, symbols: Symbols) -> TensorVariable:
        return self._log_density(self.observed.ravel()[self.present] - predictor.eta[self.present], symbols)

    def _log_density(self, residuals: TensorVariable, symbols: Symbols) -> TensorVariable:
        squares = self._precision.squares(residuals * np.sqrt(self.weights), self._inverse(symbols))
        return -(self.log_determinant(symbols) + squares) / 2

    def working(self, eta: np.ndarray) -> Working:
        """As if the residuals were independent."""
        information, residuals = np.zeros(len(eta)), self.residuals(eta)
        information[self.present] = self.weights / self._rough_variance
        return Working(-information @ residuals**2 / 2, information * residuals, information)

    def declare(self, eta: TensorVariable, symbols: Symbols, name: str) -> None:
        keys = [parameter.key for parameter in self.parameters]
        own = [symbols[key] for key in keys]

        def log_density(y: TensorVariable, mean: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
            return self._log_density(y - mean, dict(zip(keys, parameters, strict=True)))

        def draw(mean: np.ndarray, *parameters: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
            values = {key: np.asarray(value)[None] for key, value in zip(keys, parameters, strict=True)}
            return mean + self.complete(self.layout, values, rng.standard_normal((len(mean), 1)))[:, 0]

        cores = [f"({','.join(f'p{i}_{axis}' for axis in range(value.ndim))})" for i, value in enumerate(own)]
        pm.CustomDist(
            name,
            eta[self.present],
            *own,
            logp=log_density,
            random=draw,
            support_point=lambda variable, size, mean, *parameters: mean,
            signature=f"(n),{','.join(cores)}->(n)",
            observed=self.observed.ravel()[self.present],
            dims="row" if len(self.observed) == 1 else None,
        )

    def mean(self, eta: np.ndarray, values: Values) -> np.ndarray:
        return eta

    def simulate(self, eta: np.ndarray, values: Values, frame: Frame, rng: np.random.Generator) -> np.ndarray:
        """Whole new subjects: rows of `frame` that share a subject are correlated, and no fitted row is used."""
        layout = self.locate(frame)
        codes, firsts = layout.distinct()
        noise = rng.standard_normal((len(firsts), eta.shape[2]))
        return eta + self.complete(layout[firsts], values, noise)[codes].reshape(eta.shape)

    def _factors(self, pattern: Pattern, values: Values, draws: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The Cholesky factors of a pattern's covariance, for a span of draws at a time."""
        structure, step = self.structures[pattern.arm], max(FACTOR_ELEMENTS // len(pattern.visits) ** 2, 1)
        for span in (slice(first, first + step) for first in range(0, draws, step)):
            own = {parameter.key: values[parameter.key][span] for parameter in structure.parameters}
            yield span, linalg.cholesky(structure.matrix(own, pattern.visits))

    def complete(
        self, layout: Layout, values: Values, entries: np.ndarray, known: np.ndarray | None = None
    ) -> np.ndarray:
        """Residuals, (measurements, draws), given each subject's `known` ones.

        `entries` holds the known residuals, and standard normals for the others. Zeros give conditional means.
        """
        known = np.zeros(len(layout), dtype=bool) if known is None else known
        result = entries.copy()
        for pattern in layout.patterns(last=~known):
            given = int(known[pattern.members[0]].sum())
            for span, factor in self._factors(pattern, values, entries.shape[1]):
                standard = entries[pattern.members, span].T.copy()  # (draws, visits, subjects)
                if given:
                    standard[:, :given] = linalg.solve_triangular(factor[:, :given, :given], standard[:, :given], True)
                result[pattern.members[:, given:], span] = (factor[:, given:] @ standard).T
        return result

    def unit_log_density(self, eta: np.ndarray, values: Values, rows: np.ndarray) -> np.ndarray:
        """The log density of one copy of each subject in these training rows, in order of code: (subjects, draws)."""
        chosen = (np.arange(len(eta))[:, None] * len(self.frame) + rows).ravel()
        y = self.observed.ravel()[chosen]
        made = ~np.isnan(y)
        layout = self.layout[np.searchsorted(self.present, chosen[made])]
        residuals, subjects = y[:, None] - eta.reshape(len(y), -1), np.unique(layout.subject)
        residuals = residuals if made.all() else residuals[made]
        result = np.empty((len(subjects), eta.shape[2]))
        for pattern in layout.patterns():
            own = np.searchsorted(subjects, layout.subject[pattern.members[:, 0]])
            for span, factor in self._factors(pattern, values, eta.shape[2]):
                standard = linalg.solve_triangular(factor, residuals[pattern.members, span].T, lower=True)
                constant = np.log(2 * np.pi * factor.diagonal(axis1=1, axis2=2) ** 2).sum(axis=1)
                result[own, span] = -(np.einsum("dvs,dvs->sd", standard, standard) + constant) / 2
        return result

    def attendance(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each subject: whether it was seen at each visit, its arm and its frequency weight."""
        grid = self.layout.grid(len(self.visits))
        return grid >= 0, self.layout.arm[grid.max(axis=1)], self.weights[grid.max(axis=1)]

    def pair_counts(self) -> np.ndarray:
        """The subjects seen at both of two visits: (arms, V, V)."""
        seen, arms, weights = self.attendance()
        return np.array([(seen[own].T * weights[own]) @ seen[own] for own in split_by(arms)]).round().astype(int)

    def unidentified(self) -> list[str]:
        return [
            f"{gap}{arm and f' in {arm}'}, so {parameter} rests on the prior."
            for arm, structure, own in zip(self.arms, self.structures, split_by(self.layout.arm), strict=True)
            for gap, parameter in structure.unsupported(self.layout[own], self.visits)
        ]


def _scale(y: np.ndarray, weights: np.ndarray) -> Scale:
    center, spread = moments(y, weights)
    return Scale(float(center), float(spread or abs(center) or 1.0))


def _least_squares(y: np.ndarray, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rough residuals of the observed `y`. They are about its mean where the design leaves too few."""
    seen = ~np.isnan(y)
    y, weights = np.nan_to_num(y), weights * seen
    y = y - np.average(y, weights=weights)
    if 0 < design.shape[1] < weights.sum() / 2:
        design = design - weights @ design / weights.sum()
        squares = np.asarray(gram(design, design, weights))
        scale = np.where(squares.diagonal() > 0, squares.diagonal(), 1) ** -0.5
        scaled = squares * np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
        y = y - design @ (scale * np.linalg.solve(scaled, scale * (weights * y @ design)))
    return y[seen]
