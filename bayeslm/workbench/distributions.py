"""Priors, exact posteriors and draws, as distributions of one number with SciPy's methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from bayeslm.conjugate.base import standard_arguments
from bayeslm.errors import BayesLMError
from bayeslm.priors.prior import Prior, as_prior


class _Kumaraswamy(stats.rv_continuous):
    """x^a ~ Beta(1, b)."""

    def _pdf(self, x: Any, a: float, b: float) -> Any:
        return a * b * x ** (a - 1) * (1 - x**a) ** (b - 1)

    def _cdf(self, x: Any, a: float, b: float) -> Any:
        return stats.beta.cdf(x**a, 1, b)

    def _ppf(self, q: Any, a: float, b: float) -> Any:
        return stats.beta.ppf(q, 1, b) ** (1 / a)


# From the arguments of PyMC's random variable. PyMC has no quantile function for most of these.
SCIPY: dict[str, Callable[..., Any]] = {
    "AsymmetricLaplace": lambda b, kappa, mu: stats.laplace_asymmetric(kappa, mu, 1 / b),
    "Beta": stats.beta,
    "Cauchy": stats.cauchy,
    "ChiSquared": lambda shape, scale: stats.gamma(shape, scale=scale),
    "ExGaussian": lambda mu, sigma, nu: stats.exponnorm(nu / sigma, mu, sigma),
    "Exponential": lambda scale: stats.expon(scale=scale),
    "Gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "Gumbel": stats.gumbel_r,
    "HalfCauchy": lambda scale: stats.halfcauchy(scale=scale),
    "HalfNormal": stats.halfnorm,
    "HalfStudentT": lambda nu, sigma: Truncated(stats.t(nu, scale=sigma), 0, np.inf),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "Kumaraswamy": lambda a, b: _Kumaraswamy(a=0, b=1)(a, b),
    "Laplace": stats.laplace,
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Logistic": stats.logistic,
    "LogitNormal": lambda mu, sigma: stats.johnsonsb(-mu / sigma, 1 / sigma),
    "Moyal": stats.moyal,
    "Normal": stats.norm,
    "Pareto": lambda alpha, m: stats.pareto(alpha, scale=m),
    "Rice": lambda b, sigma: stats.rice(b, scale=sigma),
    "SkewNormal": lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
    "SkewStudentT": stats.jf_skew_t,
    "StudentT": stats.t,
    "Triangular": lambda low, c, high: stats.triang((c - low) / (high - low), low, high - low),
    "TruncatedNormal": lambda mu, sd, low, high: stats.truncnorm((low - mu) / sd, (high - mu) / sd, mu, sd),
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Wald": lambda mu, lam, alpha: stats.invgauss(mu / lam, alpha, lam),
    "Weibull": lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
}


class Truncated:
    """A distribution restricted to an interval."""

    def __init__(self, whole: Any, lower: float, upper: float) -> None:
        self.whole, self.lower, self.upper = whole, lower, upper
        self.below, self.above = whole.cdf(lower), whole.sf(upper)
        self.mass = whole.cdf(upper) - self.below
        if not self.mass > 1e-9:
            raise BayesLMError(f"The distribution has almost no mass between {lower:g} and {upper:g}.")

    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def logpdf(self, x: Any) -> np.ndarray:
        return np.where((x >= self.lower) & (x <= self.upper), self.whole.logpdf(x) - np.log(self.mass), -np.inf)

    def cdf(self, x: Any) -> np.ndarray:
        return np.clip((self.whole.cdf(x) - self.below) / self.mass, 0, 1)

    def ppf(self, q: Any) -> np.ndarray:
        return np.clip(self.whole.ppf(self.below + q * self.mass), self.lower, self.upper)

    def isf(self, q: Any) -> np.ndarray:
        return np.clip(self.whole.isf(self.above + q * self.mass), self.lower, self.upper)


class Empirical:
    """Draws: their own quantiles and range, and ArviZ's kernel estimate of their density."""

    def __init__(self, draws: np.ndarray) -> None:
        self.draws = np.sort(draws)
        self.grid, self.density, _ = array_stats.kde(self.draws)

    def support(self) -> tuple[float, float]:
        return self.draws[0], self.draws[-1]

    def logpdf(self, x: Any) -> np.ndarray:
        inside = (x >= self.draws[0]) & (x <= self.draws[-1])
        with np.errstate(divide="ignore"):
            return np.log(np.interp(x, self.grid, self.density) * inside)

    def cdf(self, x: Any) -> np.ndarray:
        return np.interp(x, self.draws, np.linspace(0, 1, len(self.draws)))

    def ppf(self, q: Any) -> np.ndarray:
        return np.interp(q, np.linspace(0, 1, len(self.draws)), self.draws)

    def isf(self, q: Any) -> np.ndarray:
        return self.ppf(1 - q)


def from_prior(prior: Prior) -> Any:
    if prior.name in ("Flat", "HalfFlat") and prior.is_proper:
        return SCIPY["Uniform"](*prior.support)
    if prior.name not in SCIPY:
        hint = "It is improper: give Uniform(lower, upper)" if not prior.is_proper else "Give draws from it instead"
        raise BayesLMError(f"{prior} has no quantiles here. {hint}.")
    whole = SCIPY[prior.name](*standard_arguments(prior))
    return Truncated(whole, *prior.support) if prior.is_truncated else whole


def checked_draws(given: Any) -> np.ndarray:
    draws = np.asarray(given)
    if draws.dtype.kind not in "iuf" or draws.size < 100 or not np.isfinite(draws).all() or not np.ptp(draws):
        raise BayesLMError(
            "A distribution is a prior such as 'Beta(1, 1)', model.exact(), a fit, a continuous SciPy distribution, "
            "or 100 or more finite draws that vary."
        )
    return draws.astype(float).ravel()


def univariate(given: Any) -> Any:
    if isinstance(given, str | Prior):
        return from_prior(as_prior(given))
    if all(hasattr(given, method) for method in ("support", "logpdf", "cdf", "ppf", "isf")):
        return given
    return Empirical(checked_draws(given))
