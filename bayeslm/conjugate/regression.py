"""Gaussian regression of K responses, Y ~ Normal(X B, I (x) Sigma), with normal priors on B.

The prior is a few more rows of data: with precisions Lambda and means M it adds the rows sqrt(Lambda) [I, M] to
[X, Y]. One QR factorisation of that stack gives the posterior, with no cross-product to lose digits in.
"""

from abc import abstractmethod
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import solve_triangular
from scipy.special import multigammaln

from bayeslm.conjugate.base import ClosedForm, Statistics, standard_arguments, weight_table
from bayeslm.conjugate.marginals import root_inverse_gamma, wishart_correlation
from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.intervals import Table
from bayeslm.numerics.matrices import triangle
from bayeslm.priors.prior import Prior
from bayeslm.priors.wishart import InverseWishart
from bayeslm.terms.base import Population


class _Solution(NamedTuple):
    """B | Sigma ~ MatrixNormal(mean, factor factor', Sigma), for the stated coefficients."""

    mean: np.ndarray  # (columns, K)
    factor: np.ndarray
    squares: np.ndarray  # the residual cross-products, the prior's rows included


def _known_sigma(spec: Spec) -> float | None:
    """The residual standard deviation if a prior fixes it."""
    prior = spec.book.in_force.get("sigma") or spec.book.in_force.get("sigma**2")
    if prior is None or prior.name != "Fixed" or [parameter.key for parameter in spec.parameters] != ["sigma"]:
        return None
    return prior["value"] ** (1 / prior.power)


class _Regression(ClosedForm):
    families = ("gaussian",)

    @abstractmethod
    def _moments(self, prior: Prior) -> tuple[float, float]:
        """A coefficient's prior mean and precision, the latter relative to Sigma."""

    @abstractmethod
    def _errors(self, frame: Any) -> Any:
        """The known part of each row's standard deviation."""

    @abstractmethod
    def _location_scale(self, mean: Any, variance: Any, response: Any) -> Any:
        """The distribution of something with this mean, and this variance in units of one response's."""

    @property
    def _responses(self) -> int:
        return len(self.spec.coefficients.sites)

    @cached_property
    def _to_reported(self) -> np.ndarray:
        width = self.spec.coefficients.width
        return self.spec.coefficients.to_reported[:width, :width]

    def _read(self, batch: Spec) -> Statistics:
        weights, errors = batch.frame.weights, self._errors(batch.frame) * np.ones(len(batch.frame))
        responses = batch.likelihood.observed - batch.offset.reshape(self._responses, -1)
        rows = np.hstack([batch.coefficients.columns.matrix @ self._to_reported, responses.T])
        rows *= (np.sqrt(weights) / errors)[:, None]
        constant = -self._responses * weights @ np.log(np.sqrt(2 * np.pi) * errors)
        return Statistics(triangle(rows), constant, batch.nobs)

    def _pooled(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return triangle(np.vstack([first, second]))

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The means, (columns, K), and each column's precision."""
        pairs = np.array([self._moments(prior) for prior in self.spec.coefficients.priors])
        mean, precision = pairs.reshape(self._responses, self.spec.coefficients.width, 2).T
        return mean, precision[:, 0]

    @cached_property
    def _solution(self) -> _Solution:
        mean, precision = self._prior
        width = len(mean)
        extra = np.sqrt(precision)[:, None] * np.hstack([np.eye(width), mean])
        upper = self._pooled(self.statistics.sufficient, extra)
        factor = solve_triangular(upper[:width, :width], np.eye(width))
        residual = upper[width:, width:]
        return _Solution(factor @ upper[:width, width:], factor, residual.T @ residual)

    def _coefficients(self) -> dict[str, Any]:
        mean = self._to_reported @ self._solution.mean
        variance = np.square(self._to_reported @ self._solution.factor).sum(axis=1)
        positions = np.ndindex(mean.T.shape)
        return {
            name: self._location_scale(mean[column, response], variance[column], response)
            for name, (response, column) in zip(self.spec.coefficients.names, positions, strict=True)
        }

    def _sample_coefficients(self, roots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws of beta, given a Cholesky factor of Sigma for each."""
        mean, factor, _ = self._solution
        noise = rng.standard_normal((len(roots) * self._responses, len(mean))) @ (self._to_reported @ factor).T
        beta = (self._to_reported @ mean).T + roots @ noise.reshape(len(roots), *mean.T.shape)
        return beta.reshape(len(roots), mean.size)

    @property
    def _log_evidence_given_covariance(self) -> float:
        """The terms of the log evidence that do not hold Sigma."""
        precision = self._prior[1]
        if not precision.all():
            raise BayesLMError("Under a flat prior the marginal likelihood is not defined. Give proper priors.")
        shrinkage = np.log(np.sqrt(precision) * np.abs(self._solution.factor.diagonal())).sum()
        return self.statistics.constant + self._responses * shrinkage

    @property
    def weights(self) -> Table:
        (mean, precision), solution = self._prior, self._solution
        design, responses = np.hsplit(self.statistics.sufficient, [len(mean)])
        lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        estimate, _, rank, _ = np.linalg.lstsq(design / lengths, responses, rcond=1e-10)
        estimate = estimate / lengths[:, None] * (1 if rank == len(mean) else np.nan)
        share = np.tile(np.square(solution.factor).sum(axis=1) * precision, self._responses)
        names = self.spec.coefficients.stated_names
        return weight_table(names, mean.T.ravel(), share, estimate.T.ravel(), solution.mean.T.ravel()).noted(
            "posterior_mean = W prior_mean + (I - W) sample_mean, with sample_mean by least squares; "
            "prior_weight is the diagonal of W."
        )

    def predictive(self, data: Any = None) -> Any:
        """The SciPy distribution of a new response at each row: of shape (rows,), or (rows, K) for K responses."""
        spec, (mean, factor, _) = self.spec, self._solution
        frame = spec.frame if data is None else spec.frame.new(data)
        beta = (self._to_reported @ mean).T.reshape(1, -1)
        center = spec.linear(frame, {"coef": beta}, Population("zero", 0))[:, :, 0].T
        design = spec.coefficients.columns_at(frame).matrix @ self._to_reported
        variance = np.square(design @ factor).sum(axis=1) + np.square(self._errors(frame))
        if self._responses == 1:
            return self._location_scale(center[:, 0], variance, 0)
        return self._location_scale(center, variance[:, None], np.arange(self._responses))


class KnownVariance(_Regression):
    """Normal or flat coefficients and known standard errors give a normal posterior."""

    spelling = "Normal or Flat coefficients with priors={'sigma': 2} or family=\"gaussian(se='column')\""

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        known = not spec.parameters or _known_sigma(spec) is not None
        return known and len(spec.coefficients.gaussian) == len(spec.coefficients.names) > 0

    def _moments(self, prior: Prior) -> tuple[float, float]:
        return prior.gaussian or (prior["mu"], (prior["sigma"] * _known_sigma(self.spec)) ** -2)

    def _errors(self, frame: Any) -> Any:
        family: Any = self.spec.family
        return _known_sigma(self.spec) or family.known(self.spec.formula, frame)[0]

    def _location_scale(self, mean: Any, variance: Any, response: Any) -> Any:
        return stats.norm(mean, np.sqrt(variance))

    def _marginals(self) -> dict[str, Any]:
        return self._coefficients()

    def _equations(self) -> list[str]:
        return ["Posterior: the coefficients are jointly normal"]

    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        fixed = {parameter.key: parameter.sample_prior(size, rng) for parameter in self.spec.parameters}
        return fixed | {"coef": self._sample_coefficients(np.ones((size, 1, 1)), rng)}

    @property
    def log_evidence(self) -> float:
        return float(self._log_evidence_given_covariance - self._solution.squares.item() / 2)


class UnknownCovariance(_Regression):
    """B | Sigma ~ MatrixNormal and Sigma ~ InverseWishart(nu, Psi) give a posterior of the same form.

    One response is the case K = 1, where sigma^2 ~ InverseGamma(nu / 2, Psi / 2).
    """

    spelling = (
        "priors={'Intercept': 'ScaledNormal(0, 10)', 'coef': 'ScaledNormal(0, 1)', 'sigma**2': 'InverseGamma(2, 1)'}, "
        "or for cbind(y1, y2) the same with 'Sigma': 'InverseWishart(4, 1)'"
    )

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        keys, in_force = [parameter.key for parameter in spec.parameters], spec.book.in_force
        if keys == ["sigma"] and "sigma**2" in in_force:
            conjugate = in_force["sigma**2"].name == "InverseGamma"
        else:
            conjugate = "Sigma" in in_force and not np.isnan(np.asarray(spec.likelihood.observed)).any()
        coefficients, count = spec.coefficients, len(spec.coefficients.sites)
        if not conjugate or any(prior.name not in ("ScaledNormal", "Flat") for prior in coefficients.priors):
            return False
        # The responses must share their centring, and the scale of each column's prior.
        layout = [
            (name.removeprefix(coefficients.sites[position // coefficients.width].prefix), prior.get("sigma"))
            for position, (name, prior) in enumerate(zip(coefficients.stated_names, coefficients.priors, strict=True))
        ]
        return layout == layout[: coefficients.width] * count and bool(layout)

    def _moments(self, prior: Prior) -> tuple[float, float]:
        return prior.gaussian or (prior["mu"], prior["sigma"] ** -2)

    def _errors(self, frame: Any) -> Any:
        return 1.0

    @cached_property
    def prior(self) -> tuple[float, np.ndarray]:
        """The prior's nu and Psi."""
        (parameter,) = self.spec.parameters
        if isinstance(parameter, InverseWishart):
            return parameter.nu, parameter.scale
        shape, scale = standard_arguments(self.spec.book.in_force["sigma**2"])
        return 2 * shape, np.array([[2 * scale]])

    @cached_property
    def posterior(self) -> tuple[float, np.ndarray]:
        """The posterior's nu and Psi. A flat coefficient, whose prior does not scale with Sigma, uses up a row."""
        nu, scale = self.prior
        return nu + self.nobs - np.count_nonzero(self._prior[1] == 0), scale + self._solution.squares

    @property
    def _df(self) -> float:
        """The degrees of freedom of one response's margin."""
        return self.posterior[0] - self._responses + 1

    def _location_scale(self, mean: Any, variance: Any, response: Any) -> Any:
        return stats.t(self._df, mean, np.sqrt(variance * self.posterior[1].diagonal()[response] / self._df))

    def _marginals(self) -> dict[str, Any]:
        scale, (parameter,) = self.posterior[1], self.spec.parameters
        roots = np.sqrt(scale.diagonal())
        residual = [root_inverse_gamma(self._df / 2, entry / 2) for entry in scale.diagonal()]
        residual += [
            wishart_correlation(self._df + 1, scale[i, j] / (roots[i] * roots[j]))
            for i, j in combinations(range(self._responses), 2)
        ]
        return self._coefficients() | dict(zip(parameter.report(scale[None]), residual, strict=True))

    def _equations(self) -> list[str]:
        lines = []
        for side, (nu, scale) in {"Prior": self.prior, "Posterior": self.posterior}.items():
            if self._responses == 1:
                lines.append(f"{side}: sigma**2 ~ InverseGamma({nu / 2:.10g}, {scale.item() / 2:.6g})")
            else:
                lines.append(f"{side}: Sigma ~ {Prior('InverseWishart', nu, scale)}")
        return [*lines, f"Each coefficient's posterior is Student's t with {self._df:.10g} degrees of freedom"]

    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        (nu, scale), (parameter,) = self.posterior, self.spec.parameters
        covariance = stats.invwishart.rvs(nu, scale, size, random_state=rng).reshape(size, *scale.shape)
        roots = np.linalg.cholesky(covariance)
        value = roots[:, 0, 0] if parameter.key == "sigma" else covariance
        return {parameter.key: value, "coef": self._sample_coefficients(roots, rng)}

    @property
    def log_evidence(self) -> float:
        before, after = (
            multigammaln(nu / 2, self._responses) - nu / 2 * np.linalg.slogdet(scale / 2)[1]
            for nu, scale in (self.prior, self.posterior)
        )
        return float(self._log_evidence_given_covariance + after - before)
