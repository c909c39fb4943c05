"""Log-likelihoods of the linear predictor, without their constants, and losses at a fixed learning rate."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from benchmarks.workers.by_hand.terms import scale

HUBER, TUKEY, DELTA = 1.345, 4.685, 2.0


def gaussian(y):
    return lambda eta: dist.Normal(eta, scale("sigma")).log_prob(y).sum()


def student_t(y):
    def log_likelihood(eta):
        sigma, nu = scale("sigma"), numpyro.sample("nu", dist.Gamma(2, 0.1))
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(sigma * jnp.sqrt(nu))
        return len(y) * constant - (nu + 1) / 2 * jnp.log1p(((y - eta) / sigma) ** 2 / nu).sum()

    return log_likelihood


def bernoulli(y):
    return binomial(y, 1 - y)


def binomial(successes, failures):
    trials = successes + failures
    return lambda eta: jnp.sum(successes * eta - trials * jax.nn.softplus(eta))


def poisson(y):
    return lambda eta: jnp.sum(y * eta - jnp.exp(eta))


def negative_binomial(y):
    counts, rows = np.unique(y, return_counts=True)

    def log_likelihood(eta):
        theta = numpyro.sample("theta", dist.LogNormal(1, 2))
        odds = eta - jnp.log(theta)
        return rows @ (gammaln(counts + theta) - gammaln(theta)) + jnp.sum(
            y * odds - (y + theta) * jax.nn.softplus(odds)
        )

    return log_likelihood


def gamma(y):
    def log_likelihood(eta):
        shape, ratio = numpyro.sample("shape", dist.LogNormal(1, 2)), np.log(y) - eta
        return len(y) * (shape * (jnp.log(shape) - 1) - gammaln(shape)) + shape * jnp.sum(ratio - jnp.expm1(ratio))

    return log_likelihood


def multinomial(y):
    """`eta` has a row for each class but the first."""
    chosen = y == np.arange(1, y.max() + 1)[:, None]
    return lambda eta: jnp.sum(jnp.sum(chosen * eta, axis=0) - jnp.log1p(jnp.exp(eta).sum(axis=0)))


def cox(time, event):
    """Efron's partial likelihood, from sums at each distinct time."""
    times, when = np.unique(-time, return_inverse=True)
    died = np.flatnonzero(event)[np.argsort(when[event == 1], kind="stable")]
    at = when[died]
    rows_at_risk = np.cumsum(np.bincount(when))[at]
    share_gone = (np.arange(len(at)) - np.searchsorted(at, at)) / np.bincount(at)[at]

    def log_likelihood(eta):
        hazard = jnp.exp(eta)
        at_risk = jnp.cumsum(jax.ops.segment_sum(hazard, when, len(times)))
        tied = jax.ops.segment_sum(hazard * event, when, len(times))
        # Sums relative to the rows at risk keep the total small enough for single precision.
        return event @ eta - jnp.log((at_risk[at] - share_gone * tied[at]) / rows_at_risk).sum()

    return log_likelihood


def quantile(y, tau):
    """The asymmetric Laplace distribution."""

    def log_likelihood(eta):
        sigma, u = scale("sigma"), y - eta
        return -len(y) * jnp.log(sigma) - jnp.sum(u * (tau - (u < 0))) / sigma

    return log_likelihood


def laplace(y):
    return quantile(y, 0.5)


def robust_fit(y, X):
    """Huber's coefficients, the intercept first, and the scale of their residuals, by iterated least squares."""
    X, weights = np.column_stack([np.ones(len(y)), X]), np.ones(len(y))
    for _ in range(20):
        beta = np.linalg.solve(X.T * weights @ X, X.T * weights @ y)
        distance = np.abs(y - X @ beta)
        sigma = np.median(distance) / 0.6745
        weights = HUBER / np.maximum(distance / sigma, HUBER)
    return beta, sigma


def _huber_loss(u, k):
    inner = jnp.minimum(u, k)
    return jnp.sum(inner * (u - inner / 2))


def huber(y, sigma):
    return lambda eta: -_huber_loss(jnp.abs(y - eta) / sigma, HUBER)


def tukey(y, sigma):
    return lambda eta: -(TUKEY**2) / 6 * jnp.sum(1 - jnp.maximum(1 - ((y - eta) / sigma / TUKEY) ** 2, 0) ** 3)


def hinge(y):
    return lambda eta: -jnp.maximum(1 - (2 * y - 1) * eta, 0).sum()


def huberized_hinge(y):
    return lambda eta: -2 * _huber_loss(jnp.maximum(1 - (2 * y - 1) * eta, 0), DELTA) / DELTA


FAMILIES = {
    family.__name__: family
    for family in (
        *(gaussian, student_t, bernoulli, binomial, poisson, negative_binomial, gamma, multinomial),
        *(cox, quantile, laplace, huber, tukey, hinge, huberized_hinge),
    )
}
