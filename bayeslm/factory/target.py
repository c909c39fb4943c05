"""A log density on the real line, as the samplers see it."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pytensor
from pytensor.tensor import TensorVariable

from bayeslm.numerics.predictor import in_single_precision
from bayeslm.numerics.program import Program
from bayeslm.numerics.threads import map_threads


class Target:
    """log p(x), and the map from x and standard normal `noise` to the model's values.

    The first `leading` coordinates are parameters of unknown scale. The rest are close to standard normal.
    Methods take points as (draws, size).
    """

    def __init__(
        self,
        x: TensorVariable,
        leading: int,
        log_density: TensorVariable,
        noise: TensorVariable,
        outputs: Mapping[str, TensorVariable],
        alternatives: Sequence[tuple[int, np.ndarray]] = (),
    ) -> None:
        self._x, self._log_density, self._noise, self._outputs = x, log_density, noise, outputs
        self.size: int = x.type.shape[0]
        self.leading = leading
        self.alternatives = alternatives  # each parameter's first coordinate, and its `alternatives()`
        self.density = Program([x], [log_density])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        values = self.density(points)[0]
        return np.where(np.isfinite(values), values, -np.inf)

    def in_single_precision(self) -> Self | None:
        """A copy whose `log_density` sums the rows in single precision, or None if it has no such sum."""
        if (log_density := in_single_precision(self._log_density)) is None:
            return None
        single = copy(self)
        single.density = Program([self._x], [log_density])
        return single

    def with_single_gradients(self) -> Self:
        """A copy whose gradients sum the rows in single precision. Its densities are as they were."""
        steered = copy(self)
        if (slope := in_single_precision(self._slope)) is not None:
            steered.slope, steered._both = Program([self._x], [slope]), Program([self._x], [self._log_density, slope])
        return steered

    @cached_property
    def _slope(self) -> TensorVariable:
        return pytensor.grad(self._log_density, self._x, disconnected_inputs="ignore")

    @cached_property
    def slope(self) -> Program:
        return Program([self._x], [self._slope])

    @cached_property
    def _both(self) -> Program:
        return Program([self._x], [self._log_density, self._slope])

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return self.slope(points)[0]

    def log_density_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._both(points)
        return np.where(np.isfinite(values), values, -np.inf), gradients

    @cached_property
    def expansion(self) -> Program:
        return Program([self._x, self._noise], list(self._outputs.values()))

    def expand(self, points: np.ndarray, rng: np.random.Generator | None) -> dict[str, np.ndarray]:
        """The model's values at these points, with integrated-out weights drawn, or at their means if `rng` is None."""
        program, width = self.expansion, self._noise.type.shape[0]
        first = program(points[:1], np.zeros((1, width)))
        results = [np.empty((len(points), *part.shape[1:])) for part in first]
        step = max(16, 2**19 // max(width + self.size, 1))
        pieces = [slice(start, start + step) for start in range(0, len(points), step)]
        streams = [None] * len(pieces) if rng is None else rng.spawn(len(pieces))

        def fill(piece: tuple[slice, np.random.Generator | None]) -> None:
            draws, stream = piece
            shape = (len(points[draws]), width)
            noise = np.zeros(shape) if stream is None else stream.standard_normal(shape)
            for result, part in zip(results, program(points[draws], noise), strict=True):
                result[draws] = part

        map_threads(fill, zip(pieces, streams, strict=True), worthwhile=len(pieces) > 1)
        return dict(zip(self._outputs, results, strict=True))
