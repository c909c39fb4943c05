"""The fixed part of the linear predictors, X beta, and its priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.families.base import Likelihood
from bayeslm.formula import Columns, Frame, Terms
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Parameter, Scalars, Symbols, Values, variable_name
from bayeslm.priors.prior import CONTINUOUS, Prior
from bayeslm.priors.scale import WIDTH
from bayeslm.terms.base import CENTERED, Site
from bayeslm.terms.inflation import inflation
from bayeslm.terms.shrinkage import SHRINKAGE, Covered, shrinkage_terms

ACCEPTED = (*CONTINUOUS, "Fixed", "ScaledNormal")


class Coefficients:
    """beta, for all K linear predictors end to end.

    Priors sit on the *stated* coefficients, which differ from beta only where an intercept's prior is on
    `Intercept_centered`, the linear predictor at the columns' means. Each stated coefficient is in one of:

    - `gaussian`: a normal or flat prior, so it can be integrated out;
    - `free`: any other prior, so it is sampled directly;
    - `latents`: Gaussian given further parameters, as under a shrinkage prior.

    Attributes
    ----------
    basis : the design of the stated coefficients, (K * rows, K * columns).
    to_reported : beta = to_reported @ stated.
    """

    key = "coef"

    def __init__(self, terms: Terms, sites: Sequence[Site], likelihood: Likelihood, alone: bool) -> None:
        self.terms, self.sites, self.likelihood = terms, sites, likelihood
        frame, book = sites[0].frame, sites[0].book
        self.has_intercept = terms.intercept and likelihood.has_intercept
        self.columns = self.columns_at(frame)
        self.width = len(self.columns.names)
        self.names = [site.prefix + name for site in sites for name in self.columns.names]
        design = self.columns.build()
        self.means = frame.weights @ design / frame.weights.sum()
        self.mean = likelihood.mean_parameter(book) if alone and self.has_intercept and self.width == 1 else None
        self.parameters: list[Parameter] = [] if self.mean is None else [self.mean.parameter]

        self.stated_names: list[str] = []
        self.priors: list[Prior] = []
        self.defaults: list[Prior] = []
        self.to_reported = np.eye(len(self.names))
        shift_free = self.has_intercept or not likelihood.has_intercept
        widths = WIDTH * inflation(self.columns, design, frame.weights, shift_free)
        steps = [site.scale.per_unit(design, frame.weights, shift_free) for site in sites]
        shifts = [self._choose_priors(site, widths * step) for site, step in zip(sites, steps, strict=True)]
        if len(sites) == 1:
            self.basis = np.subtract(design, shifts[0], out=design)
        else:
            self.basis = np.hstack([site.place(design - shift) for site, shift in zip(sites, shifts, strict=True)])
        units = np.concatenate(steps)
        if any(prior.name in SHRINKAGE for prior in self.priors):
            units = np.array(frame.recall("shrinkage units", units.tolist))
        counts, labels = np.tile(frame.weights, len(sites)), self.columns.terms * len(sites)
        every = Covered(self.basis, units, labels, counts, frame.weights.sum(), sites[0].has_plain_rows)
        self.latents = shrinkage_terms(self.priors, every, book)  # each with the positions of its coefficients

        integrable = [prior.gaussian is not None or prior.name == "ScaledNormal" for prior in self.priors]
        self.gaussian = np.flatnonzero(integrable) if self.mean is None else np.arange(0)
        self.free = np.setdiff1d(np.flatnonzero([prior.name not in SHRINKAGE for prior in self.priors]), self.gaussian)
        self._scaled = np.array([prior.name == "ScaledNormal" for prior in self.priors], dtype=bool)
        by_predictor = self._scaled.reshape(len(sites), self.width)
        if (by_predictor != by_predictor[0]).any():
            raise BayesLMError("A ScaledNormal prior must cover a predictor's coefficients for all the responses.")

    def columns_at(self, frame: Frame) -> Columns:
        if self.likelihood.has_intercept:
            return frame.columns(self.terms)
        return frame.columns(self.terms, intercept=True).without_first()

    def _choose_priors(self, site: Site, sds: np.ndarray) -> np.ndarray:
        """Add one linear predictor's priors, and return what its stated coefficients take off each column."""
        columns, book, first = self.columns, site.book, site.index * self.width
        centered = not self.likelihood.has_intercept
        for position, (name, term) in enumerate(zip(columns.names, columns.terms, strict=True)):
            default, classes = Prior("Normal", 0, sds[position]), [name, site.prefix + term, term, "coef"]
            accepts = (*ACCEPTED, *SHRINKAGE)
            if self.has_intercept and position == 0:
                default = Prior("Normal", site.scale.center, WIDTH * site.scale.spread)
                if self.mean is None:
                    plain, moved = (book.find(site.prefix + key, key) for key in ("Intercept", CENTERED))
                    if plain and moved:
                        raise BayesLMError(f"Both 'Intercept' and {CENTERED!r} have a prior. Keep one.")
                    centered = plain is None
                name = CENTERED if centered else name
                classes, accepts = [name], ACCEPTED
            self.stated_names.append(site.prefix + name)
            self.defaults.append(default)
            self.priors.append(
                default if self.mean else book.choose(site.prefix + name, default, classes, accepts=accepts)
            )
        shift = self.means * centered
        if self.has_intercept:
            shift[0] = 0
            self.to_reported[first, first : first + self.width] -= shift
        return shift

    def stated(self, beta: np.ndarray) -> np.ndarray:
        """The inverse of `to_reported`, which is I - N with N @ N = 0."""
        return beta @ (2 * np.eye(len(self.names)) - self.to_reported).T

    def rough_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """A normal stand-in for every prior, as means and precisions, for finding a starting point."""
        pairs = [prior.gaussian or default.gaussian for prior, default in zip(self.priors, self.defaults, strict=True)]
        mean, precision = np.array(pairs, dtype=float).reshape(-1, 2).T
        return mean, precision

    def gaussian_prior(self, symbols: Symbols) -> tuple[np.ndarray, Any, Any]:
        """The mean, the precision matrix Q and log det(Q / 2 pi) over its range, for the `gaussian` coefficients."""
        priors = [self.priors[position] for position in self.gaussian]
        pairs = [prior.gaussian or (prior["mu"], prior["sigma"] ** -2) for prior in priors]
        mean, precision = np.array(pairs, dtype=float).reshape(-1, 2).T
        log_determinant = np.log(precision[precision > 0] / (2 * np.pi)).sum()
        scaled = self._scaled[self.gaussian]
        if not scaled.any():
            return mean, np.diag(precision), log_determinant
        covariance = self.likelihood.covariance(symbols)
        predictor, column = np.divmod(self.gaussian, self.width)
        coupled = np.sqrt(np.outer(precision, precision)) * np.outer(scaled, scaled) * (column[:, None] == column)
        matrix = np.diag(precision * ~scaled) + coupled * pt.linalg.inv(covariance)[predictor[:, None], predictor]
        log_volume = 2 * pt.log(pt.diagonal(pt.linalg.cholesky(covariance))).sum()
        return mean, matrix, log_determinant - scaled.sum() / len(self.sites) * log_volume

    def free_parameter(self, start: np.ndarray, spread: np.ndarray) -> Scalars | None:
        """The `free` coefficients as a parameter, given a rough estimate of all the stated ones."""
        if self.mean is not None or not len(self.free):
            return None
        names, priors = [self.stated_names[i] for i in self.free], [self.priors[i] for i in self.free]
        return Scalars("coef:free", names, priors, start[self.free], spread[self.free])

    def free_values(self, symbols: Symbols) -> TensorVariable:
        if self.mean is not None:
            return self.mean.intercepts(symbols[self.mean.parameter.key])
        return symbols["coef:free"] if len(self.free) else pt.as_tensor(np.zeros(0))

    def assemble(self, gaussian: TensorVariable, symbols: Symbols) -> TensorVariable:
        """The stated coefficients, from their three kinds."""
        parts = [gaussian, self.free_values(symbols), *(latent.coefficients(symbols) for latent, _ in self.latents)]
        positions = np.concatenate([self.gaussian, self.free, *(positions for _, positions in self.latents)])
        return pt.concatenate(parts)[np.argsort(positions)]

    def _scaled_values(self, standard: TensorVariable, symbols: Symbols) -> TensorVariable:
        """The coefficients with ScaledNormal priors, from standard normals."""
        mu, sigma = (np.array([p[key] for p in self.priors if p.name == "ScaledNormal"]) for key in ("mu", "sigma"))
        factor = pt.linalg.cholesky(self.likelihood.covariance(symbols))
        return mu + sigma * (factor @ standard.reshape((len(self.sites), -1))).flatten()

    def _from_priors(self, plain: Any, standard: Any, symbols: Symbols) -> TensorVariable:
        """The stated coefficients, given those with plain priors and standard normals for the ScaledNormal ones."""
        if self.mean is not None:
            return self.free_values(symbols)
        stated = pt.as_tensor(np.zeros(len(self.names)))
        if len(self._plain):
            stated = stated[self._plain].set(plain)
        if self._scaled.any():
            stated = stated[np.flatnonzero(self._scaled)].set(self._scaled_values(standard, symbols))
        for latent, positions in self.latents:
            stated = stated[positions].set(latent.coefficients(symbols))
        return stated

    @property
    def _plain(self) -> np.ndarray:
        """The coefficients whose priors depend on no other parameter."""
        own = [prior.name in (*CONTINUOUS, "Fixed") and self.mean is None for prior in self.priors]
        return np.flatnonzero(own)

    def _plain_parameter(self) -> Scalars:
        names, priors = [self.stated_names[i] for i in self._plain], [self.priors[i] for i in self._plain]
        return Scalars("coef:plain", names, priors, 0, [self.defaults[i]["sigma"] / 10 for i in self._plain])

    def declare(self, symbols: Symbols) -> TensorVariable:
        """Add the coefficients to the current PyMC model, and return the stated ones."""
        plain = self._plain_parameter().declare() if len(self._plain) else None
        standard = pm.Normal("coef_standard", shape=int(self._scaled.sum())) if self._scaled.any() else None
        stated = self._from_priors(plain, standard, symbols)
        beta, model = self.to_reported @ stated, pm.modelcontext(None)
        for position, name in enumerate(map(variable_name, self.names)):
            if name not in model.named_vars:
                pm.Deterministic(name, beta[position])
        return stated

    def sample_prior(self, values: Values, size: int, rng: np.random.Generator) -> np.ndarray:
        plain = self._plain_parameter().sample_prior(size, rng) if len(self._plain) else np.zeros((size, 0))
        inputs = {**values, "coef:plain": plain, "coef:standard": rng.standard_normal((size, self._scaled.sum()))}
        (stated,) = on_draws(lambda s: [self._from_priors(s["coef:plain"], s["coef:standard"], s)], inputs)
        return stated @ self.to_reported.T

    def log_prior(self, values: Values) -> dict[str, np.ndarray]:
        stated = self.stated(values[self.key])
        densities = self._plain_parameter().log_prior(stated[:, self._plain]) if len(self._plain) else {}
        if self._scaled.any():
            scaled = self._scaled[self.gaussian]

            def joint(symbols: Symbols) -> list[TensorVariable]:
                mean, precision, log_determinant = self.gaussian_prior(symbols)
                deviation = (symbols["coef:stated"][self.gaussian] - mean) * scaled
                return [(log_determinant - deviation @ precision @ deviation) / 2]

            densities["coef"] = on_draws(joint, {**values, "coef:stated": stated})[0]
        return densities

    def report(self, values: Values) -> dict[str, np.ndarray]:
        return {} if self.mean is not None else dict(zip(self.names, values[self.key].T, strict=True))

    def derived(self, values: Values) -> dict[str, np.ndarray]:
        """Coefficients that users can ask for by name but that the summary leaves out."""
        beta = values[self.key]
        if not self.has_intercept:
            return {}
        if self.mean is not None:
            return dict(zip(self.names, beta.T, strict=True))
        at_means = beta.reshape(len(beta), len(self.sites), self.width) @ self.means
        return {site.prefix + CENTERED: at_means[:, site.index] for site in self.sites}

    def predict(self, frame: Frame, values: Values) -> np.ndarray:
        """X beta at these rows: (K, rows, draws). Without an intercept in the family, X is centred."""
        matrix = self.columns_at(frame).matrix
        beta = values[self.key].T.reshape(len(self.sites), self.width, len(values[self.key]))
        return (matrix if self.likelihood.has_intercept else matrix - self.means) @ beta
