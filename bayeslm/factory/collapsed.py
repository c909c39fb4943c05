"""The model's log posterior in the coordinates that are sampled.

It is the density of the textbook model, built from the same terms and family, after two exact steps: under a
Gaussian response the Gaussian weights are integrated out, and the weights that remain are standardised by their
approximate conditional, which centres each level as far as its own data warrant.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.factory.conditional import Conditional, DiagonalConditional, Products
from bayeslm.factory.coordinates import adapted_to_levels, diagonalised, whitening, without_level
from bayeslm.factory.folding import FoldedConditional, folded_tiers
from bayeslm.factory.levels import Blocks, LevelConditional
from bayeslm.factory.process_forms import ProcessConditional, process_in
from bayeslm.factory.spec import Spec
from bayeslm.factory.start import expanded_factor, rough_fit
from bayeslm.factory.target import Target
from bayeslm.factory.tiers import Tiers
from bayeslm.families.base import Likelihood, Working
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.numerics.matrices import Matrix
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import Program, on_draws
from bayeslm.priors.parameters import Parameter, Values
from bayeslm.terms.base import Latent

# The most weights in the dense tier, whose factorisation is paid for at every step. An integrated-out weight
# saves a dimension; under another family it only improves the geometry, and its gradient costs more.
DENSE_LIMIT_GAUSSIAN = 250
DENSE_LIMIT_OTHER = 100
# Above this many coefficients with no latent term, one eigendecomposition replaces a factorisation for each draw.
DIAGONAL_SIZE = 30
LOG_TWO_PI = np.log(2 * np.pi)


def build_target(
    spec: Spec, likelihood: Likelihood | None = None, integrate: bool = True, around: Values | None = None
) -> Target:
    """The density to sample, under the specification's likelihood unless another is given.

    The approximate conditionals are made at the parameters' starts, or at `around`, which holds one draw.
    """
    likelihood, count = likelihood or spec.likelihood, len(spec.coefficients.gaussian)
    integrate = integrate and likelihood.is_gaussian
    limit = DENSE_LIMIT_GAUSSIAN if integrate else DENSE_LIMIT_OTHER
    if integrate and isinstance(likelihood, SubjectLikelihood):
        tiers = folded_tiers(likelihood, spec.latents, count, limit)
        if tiers.sampled:  # too many columns for cross-products by pattern
            return build_target(spec, likelihood, False, around)
    else:
        tiers = Tiers.split(spec.latents, count, limit, nest=True)
    return _Builder(
        spec, likelihood if around is None else likelihood.restarted(around), tiers, integrate, around
    ).target()


class _Builder:
    """Makes the weights in stages, each from its conditional given the stages before it.

    Weights of later stages are held at a rough fit meanwhile, so only the last stage's conditional can be exact,
    and only it is integrated out.
    """

    def __init__(
        self, spec: Spec, likelihood: Likelihood, tiers: Tiers, integrate: bool, around: Values | None
    ) -> None:
        self.spec, self.likelihood, self.integrate, self.around = spec, likelihood, integrate, around
        self.stages = tiers.stages()
        self.loose = [latent for latent in tiers.sampled if latent.grouping is None]
        coefficients = self.coefficients = spec.coefficients
        free = coefficients.free_parameter(*np.ones((2, len(coefficients.names))))
        self.leading = sum(parameter.size for parameter in spec.parameters) + (0 if free is None else free.size)
        weights = len(coefficients.gaussian) + sum(latent.size for latent in spec.latents)
        last = self.stages[-1].eliminated + len(coefficients.gaussian) * (len(self.stages) == 1)
        independent = integrate and not isinstance(likelihood, SubjectLikelihood)
        self.process = process_in(self.stages[-1]) if independent else None
        extra = 0 if self.process is None else self.process.size
        self.noise = pt.tensor(dtype="float64", shape=(last + extra if integrate else 0,))
        self.alternatives: list[tuple[int, np.ndarray]] = []
        self.x = pt.tensor("x", dtype="float64", shape=(self.leading + weights - (last if integrate else 0),))
        self.used = 0
        self.symbols: dict[str, TensorVariable] = {}
        self.log_terms: list[Any] = []
        # The weights made so far: their bases, and how far they lie from the rough fit.
        self.given: list[tuple[Matrix, TensorVariable]] = []

    def target(self) -> Target:
        spec, coefficients, symbols = self.spec, self.coefficients, self.symbols
        for parameter in spec.parameters:
            self._add_parameter(parameter)
        self._fit_roughly([] if self.integrate and len(self.stages) == 1 and not self.loose else spec.latents)
        self.precision, estimate = self.likelihood.precision(symbols), self.start.weights[0]
        if (free := coefficients.free_parameter(estimate, self.start.spreads[0])) is not None:
            self._add_parameter(free)
        departure = coefficients.free_values(symbols) - estimate[coefficients.free]
        self.given.append((coefficients.basis[:, coefficients.free], departure))
        for latent in self.loose:
            self._add_loose(latent)
        gaussian = self._add_stage(self.stages[0], coefficients.gaussian)
        for stage in self.stages[1:]:
            self._add_stage(stage, np.arange(0))

        stated = coefficients.assemble(gaussian, symbols)
        if not self.integrate:
            weights = [stated, *(symbols[term.key].flatten() for term in spec.terms)]
            self.log_terms.append(self.likelihood.log_density(Predictor(spec.offset, spec.bases, weights), symbols))
        keys = [*(parameter.key for parameter in spec.parameters), *(latent.key for latent in spec.latents)]
        outputs = {key: symbols[key] for key in keys}
        outputs[coefficients.key] = coefficients.to_reported @ stated
        return Target(self.x, self.leading, pt.add(0.0, *self.log_terms), self.noise, outputs, self.alternatives)

    def _take(self, size: int) -> TensorVariable:
        self.used += size
        return self.x[self.used - size : self.used]

    def _add_parameter(self, parameter: Parameter) -> None:
        if len(trials := parameter.alternatives()):
            self.alternatives.append((self.used, trials))
        self.symbols[parameter.key], log_prior, log_jacobian = parameter.constrain(self._take(parameter.size))
        self.log_terms += [log_prior, log_jacobian]

    def _add_weights(self, latent: Latent, weights: TensorVariable) -> None:
        self.symbols[latent.key] = weights
        self.given.append((latent.basis, weights.flatten() - self.rough.get(latent.key, 0.0)))

    def _fit_roughly(self, latents: Sequence[Latent]) -> None:
        if self.around is None:
            program = Program([self.x], [latent.factor(self.symbols) for latent in latents])
            factors, first = program(np.zeros((1, *self.x.type.shape))), None
        else:
            factors = on_draws(lambda symbols: [latent.factor(symbols) for latent in latents], self.around)
            first = self.spec.weights_of(self.around)[0][0]
        pairs = [(each.basis, expanded_factor(f[0], each.levels)) for each, f in zip(latents, factors, strict=True)]
        design = self.coefficients.basis
        own = np.concatenate([self.coefficients.gaussian, self.coefficients.free])
        if len(own) < design.shape[1]:  # the other columns belong to latent terms
            design = design * np.isin(np.arange(design.shape[1]), own)
        self.start = rough_fit(self.likelihood, self.spec.offset, design, self.coefficients.rough_prior(), pairs, first)
        self.rough = {latent.key: weights for latent, weights in zip(latents, self.start.weights[1:], strict=True)}

    def _add_loose(self, latent: Latent) -> None:
        """Standardise each level of a term whose levels share rows, with all other weights at the rough fit."""
        working, shape = self.start.working, (latent.width, latent.levels)
        blocks = Blocks.of(latent.basis, latent.levels, working.information, merge=False)
        products = latent.basis.T @ working.score + blocks.times(self.rough[latent.key].reshape(shape)).ravel()
        levels = LevelConditional(blocks, latent.factor(self.symbols), self.precision)
        whitened = levels.whiten(pt.as_tensor(products) * self.precision) + self._take(latent.size).reshape(shape)
        self._add_weights(latent, levels.weights(whitened))
        squares = pt.square(levels.standard(whitened)).sum()
        self.log_terms.append(-(squares + levels.log_determinant + latent.size * LOG_TWO_PI) / 2)

    def _add_stage(self, tiers: Tiers, chosen: np.ndarray) -> TensorVariable:
        """Add a stage's latent weights and the `chosen` coefficients, and return those coefficients."""
        coefficients, exact = self.coefficients, self.integrate and tiers is self.stages[-1]
        working = (
            self.start.working if exact else adapted_to_levels(self.start.working, tiers, self.likelihood.escapes())
        )
        # The coefficients are `estimate + rotation @ w`: w is small and well conditioned in any units.
        estimate, design = self.start.weights[0][chosen], coefficients.basis
        rotation = whitening(design, chosen, working.information, coefficients.rough_prior()[1])
        mean, prior, twice = coefficients.gaussian_prior(self.symbols) if len(chosen) else (estimate, rotation, 0.0)
        # This is the Jacobian from w to the coefficients, which a further orthogonal turn leaves alone.
        twice += 2 * np.log(rotation.diagonal()).sum()
        alone = not tiers.latents and not isinstance(self.likelihood, SubjectLikelihood)
        if diagonal := alone and len(chosen) > DIAGONAL_SIZE and isinstance(prior, np.ndarray):
            rotation = diagonalised(rotation, design[:, chosen], working.information, prior)
        embedded = np.zeros((design.shape[1], len(chosen)))
        embedded[chosen] = rotation
        columns = [design @ embedded, *(latent.basis for latent in tiers.dense if latent is not self.process)]
        if not (exact or self.likelihood.has_intercept):
            columns[1:] = [without_level(each, working.information) for each in columns[1:]]
        mean, prior = np.linalg.solve(rotation, mean - estimate), rotation.T @ prior @ rotation

        conditional = self._conditional(tiers, columns, working, mean, prior, exact, diagonal)
        draw = conditional.draw(self.noise if exact else self._take(len(chosen) + tiers.eliminated))
        twice -= conditional.log_determinant  # the Jacobian from the noise to w
        if exact:
            twice += len(chosen) * LOG_TWO_PI - self.likelihood.log_determinant(self.symbols) - conditional.squares
        else:
            twice -= draw.penalty + tiers.eliminated * LOG_TWO_PI
        self.log_terms.append(twice / 2)
        self.given.append((columns[0], draw.coefficients))
        for latent in tiers.latents:
            self._add_weights(latent, draw.latents[latent.key])
        return estimate + rotation @ draw.coefficients

    def _conditional(
        self,
        tiers: Tiers,
        columns: list[Matrix],
        working: Working,
        mean: np.ndarray,
        prior: Any,
        exact: bool,
        diagonal: bool,
    ) -> Conditional | DiagonalConditional | ProcessConditional:
        """The stage must explain the rough fit's residuals and its own part of that fit, less earlier departures."""
        start, likelihood, information = self.start, self.likelihood, working.information
        own = sum(latent.basis @ self.rough[latent.key] for latent in tiers.latents if latent.key in self.rough)
        given = [basis for basis, _ in self.given]
        weights = pt.concatenate([*(-departure for _, departure in self.given), np.ones(1)])
        if exact and isinstance(likelihood, SubjectLikelihood):
            given.append(likelihood.residuals(start.eta - own)[:, None])
            return FoldedConditional(likelihood, tiers, self.symbols, columns, given, weights, mean, prior)
        step = np.divide(working.score, information, out=np.zeros(len(information)), where=information > 1e-200)
        given.append((own + step)[:, None])
        products = Products.of_independent_rows(
            columns, tiers.blocked, given, weights, information, self.precision, tiers.outer, self.process
        )
        if diagonal:
            curvature = self.precision * pt.as_tensor(information @ columns[0] ** 2)
            return DiagonalConditional(products, curvature, mean, prior.diagonal())
        parts = tiers, self.symbols, products, mean, prior
        return (
            ProcessConditional(self.process, *parts)
            if exact and self.process
            else Conditional(*parts, invert=not exact)
        )
