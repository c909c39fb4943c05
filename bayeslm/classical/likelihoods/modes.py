"""The latent weights that maximise the joint density at given parameters, by Newton's method."""

from dataclasses import dataclass

import numpy as np

from bayeslm.classical.coordinates.chart import Chart
from bayeslm.classical.derivatives import Surface
from bayeslm.classical.likelihoods.elimination import Layout, Precision
from bayeslm.classical.problem import Problem
from bayeslm.numerics.program import Program
from bayeslm.priors.parameters import Values


@dataclass(frozen=True)
class Mode:
    """The standardised weights that maximise the joint density, and what follows from them."""

    standard: np.ndarray
    weights: np.ndarray
    eta: np.ndarray
    own: Values
    precision: Precision


class Modes:
    """Finds the mode for any x, starting from the last one. With `coefficients` those are weights too."""

    def __init__(self, problem: Problem, surface: Surface, chart: Chart, coefficients: bool) -> None:
        self.surface = surface
        self.layout = Layout(problem.latents, problem.design[:, : problem.size * coefficients], surface.by_row)
        self._keys = [parameter.key for parameter in problem.likelihood.parameters]
        outputs = [*(chart.symbols[key] for key in self._keys), *(t.factor(chart.symbols) for t in self.layout.latents)]
        self._program = Program([chart.x], outputs)
        self.standard = self.origin = np.zeros(self.layout.size)
        self._x = np.full(chart.size, np.inf)
        self._last: Precision | None = None

    @np.errstate(all="ignore")
    def find(self, offset: np.ndarray, x: np.ndarray) -> Mode:
        """Raises LinAlgError where there is none."""
        layout, outputs = self.layout, self._program(x[None])
        own, factors = dict(zip(self._keys, outputs, strict=False)), [f[0] for f in outputs[len(self._keys) :]]

        def at(standard: np.ndarray) -> tuple:
            eta = offset + layout.eta(layout.scaled(factors, standard))
            expansion = self.surface.expand(eta, own)
            return expansion.value - layout.prior @ standard**2 / 2, eta, expansion

        standard, precision, previous = self.standard, self._last, np.inf
        # The mode of distant parameters can saturate the likelihood here, which leaves it no slope to follow.
        if np.abs(x - self._x).max(initial=0) > 0.01 and not at(standard)[0] > at(self.origin)[0]:
            standard, precision = self.origin, None
        value, eta, expansion = at(standard)
        for _ in range(200):
            slope = layout.scaled(factors, layout.products(expansion.score), True) - layout.prior * standard
            # An earlier factorisation serves for as long as its steps shrink fast.
            step = None if precision is None else precision.solve(slope)
            if step is None or not slope @ step < min(previous / 100, 1.0):
                try:
                    precision = Precision(layout, factors, expansion)
                except np.linalg.LinAlgError:
                    precision = Precision(layout, factors, self.surface.expand(eta, own, expected=True))
                step = precision.solve(slope)
            previous = slope @ step
            for _ in range(40):
                if (trial := at(standard + step))[0] >= value - 1e-13 * abs(value) - 1e-12:
                    break
                step = step / 2
            else:
                break
            standard, (value, eta, expansion) = standard + step, trial
            if previous < 1e-17 * max(1.0, abs(value) / 100):
                self.standard, self._last = standard, Precision(layout, factors, self.surface.expand(eta, own, True))
                self._x = x
                return Mode(standard, layout.scaled(factors, standard), eta, own, self._last)
        raise np.linalg.LinAlgError("The latent weights have no mode")

    def log_likelihood(self, mode: Mode) -> float:
        penalty = self.layout.prior @ mode.standard**2 + mode.precision.log_determinant
        return self.surface.log_likelihood(mode.eta, mode.own) - penalty / 2
