"""Gaussian log-likelihoods whose rows are correlated: repeated measures, several responses and smooths."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular

from benchmarks.workers.by_hand.terms import scale

STRUCTURES = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "sp_exp"]


def _autocorrelations(partial):
    """The Durbin-Levinson recursion, which keeps a Toeplitz matrix positive definite."""
    rho, phi, variance = partial[:1], partial[:1], 1 - partial[0] ** 2
    for step in partial[1:]:
        rho = jnp.append(rho, phi @ rho[::-1] + step * variance)
        phi, variance = jnp.append(phi - step * phi[::-1], step), variance * (1 - step**2)
    return jnp.append(1, rho)


def _correlation(structure, times):
    visits = len(times)
    lag = np.abs(np.subtract.outer(np.arange(visits), np.arange(visits)))
    match structure.removesuffix("h"):
        case "us":
            L = numpyro.sample("_factor", dist.LKJCholesky(visits, 1))
            numpyro.deterministic("cor", (L @ L.T)[np.tril_indices(visits, -1)])
            return L @ L.T
        case "cs":
            return jnp.where(lag == 0, 1, numpyro.sample("rho", dist.Uniform(-1 / (visits - 1), 1)))
        case "ar1":
            return jnp.cumprod(jnp.append(1, jnp.full(visits - 1, numpyro.sample("rho", dist.Uniform(-1, 1)))))[lag]
        case "toep":
            rho = _autocorrelations(numpyro.sample("_partial", dist.Uniform(-1, 1).expand([visits - 1])))
            numpyro.deterministic("rho", rho[1:])
            return rho[lag]
    reach = numpyro.sample("range", dist.LogNormal(np.log(2 * np.diff(times).mean()), 2))
    return jnp.exp(-np.abs(np.subtract.outer(times, times)) / reach)


def _covariance(structure, times):
    sd = scale("sigma", [len(times) if structure == "us" or structure.endswith("h") else 1])
    return _correlation(structure, times) * jnp.outer(sd, sd)


def _log_density(covariance, residuals):
    """Of zero-mean columns."""
    L = jnp.linalg.cholesky(covariance)
    whitened = solve_triangular(L, jnp.eye(len(L)), lower=True) @ residuals
    return -jnp.sum(whitened**2) / 2 - residuals.shape[1] * jnp.log(jnp.diag(L)).sum()


def repeated_measures(y, structure, visit, subject):
    """One factorisation for each pattern of attended visits."""
    times, visit = np.unique(visit, return_inverse=True)
    rows = np.full((subject.max() + 1, len(times)), -1)
    rows[subject, visit] = np.arange(len(y))
    patterns, pattern = np.unique(rows >= 0, axis=0, return_inverse=True)
    blocks = [(np.ix_(seen, seen), rows[pattern == index][:, seen].T) for index, seen in enumerate(patterns)]

    def log_likelihood(eta):
        covariance, residuals = _covariance(structure, times), y - eta
        return sum(_log_density(covariance[seen], residuals[members]) for seen, members in blocks)

    return log_likelihood


def several_responses(Y):
    """`Y` and `eta` have a row for each response."""
    return lambda eta: _log_density(_covariance("us", range(len(Y))), Y - eta)


def smooth(y, basis, weight_sds):
    """With the basis's weights integrated out, which spares the sampler their funnel."""
    gram = basis.T @ basis

    def log_likelihood(eta):
        sigma, residuals = scale("sigma"), y - eta
        ratio = weight_sds() / sigma
        L = jnp.linalg.cholesky(jnp.eye(len(gram)) + gram * jnp.outer(ratio, ratio))
        explained = solve_triangular(L, ratio * (residuals @ basis), lower=True)
        squares = (residuals @ residuals - explained @ explained) / sigma**2
        return -squares / 2 - len(y) * jnp.log(sigma) - jnp.log(jnp.diag(L)).sum()

    return log_likelihood
