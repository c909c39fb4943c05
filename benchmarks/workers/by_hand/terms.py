"""Priors of the coefficients, group effects, and the bases of smooths."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.interpolate import CubicSpline

from benchmarks.workers.standardized import column, standardize

KNOTS, BASIS_FUNCTIONS, BOUNDARY = 10, 30, 2.5


def scale(name, shape=(), spread=1.0):
    return numpyro.sample(name, dist.FoldedDistribution(dist.StudentT(4, 0, spread)).expand(shape))


def normal(name, shape=(), sd=1.0):
    return numpyro.sample(name, dist.Normal(0, sd).expand(shape))


def horseshoe(rows, columns, nonzero):
    """The regularised horseshoe, non-centred."""
    tau = numpyro.sample("tau", dist.HalfCauchy(nonzero / (columns - nonzero) / np.sqrt(rows)))
    local = tau * numpyro.sample("_local", dist.HalfCauchy(1).expand([columns]))
    slab = numpyro.sample("slab", dist.InverseGamma(2, 8))
    return numpyro.deterministic("slopes", normal("_unit", [columns]) * local / jnp.sqrt(1 + local**2 / slab))


def group_effects(effect, factor, data, centred):
    """`(1 | factor)`, or `(effect | factor)` with a correlation."""
    codes = data.groupby(factor.split(":"), observed=True).ngroup().to_numpy()
    levels = codes.max() + 1

    def intercepts():
        sd = scale(f"sd_{factor}")
        return (normal(f"_{factor}", [levels], sd) if centred else sd * normal(f"_{factor}", [levels]))[codes]

    if effect == "1":
        return intercepts
    x = standardize(column(effect, data))

    def intercepts_and_slopes():
        sd, cor = scale(f"sd_{factor}", [2]), numpyro.sample(f"cor_{factor}", dist.Uniform(-1, 1))
        L = sd[:, None] * jnp.array([[1, 0], [cor, jnp.sqrt(1 - cor**2)]])
        if centred:
            effects = numpyro.sample(f"_{factor}", dist.MultivariateNormal(scale_tril=L).expand([levels]))
        else:
            effects = normal(f"_{factor}", [levels, 2]) @ L.T
        return effects[codes, 0] + effects[codes, 1] * x

    return intercepts_and_slopes


def spline(x):
    """A natural cubic spline's basis, and its weights' prior SDs: the straight part first, then the penalised ones."""
    cardinal = CubicSpline(np.quantile(np.unique(x), np.linspace(0, 1, KNOTS)), np.eye(KNOTS), bc_type="natural")
    curvature = cardinal(np.linspace(x.min(), x.max(), 2000), 2)
    roughness, directions = np.linalg.eigh(curvature.T @ curvature)
    curved = cardinal(x) @ directions[:, 2:] / np.sqrt(roughness[2:])
    curved -= curved.mean(axis=0) + np.outer(x, x @ curved / len(x))
    curved /= np.sqrt(np.mean(np.sum(curved**2, axis=1)))
    return np.column_stack([x, curved]), lambda: jnp.append(2.5, jnp.full(KNOTS - 2, scale("sd_spline", spread=2.5)))


def process(x):
    """The Hilbert-space basis of an RBF process (Solin and Särkkä, 2020), and its weights' prior SDs."""
    half_width = BOUNDARY * np.ptp(x) / 2
    frequencies = np.pi * np.arange(1, BASIS_FUNCTIONS + 1) / (2 * half_width)
    basis = np.sin(np.outer(x - (x.max() + x.min()) / 2 + half_width, frequencies)) / np.sqrt(half_width)

    def weight_sds():
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal(np.log(np.ptp(x) / 6), 0.9))
        peak = scale("amplitude") * jnp.sqrt(np.sqrt(2 * np.pi) * lengthscale)
        return peak * jnp.exp(-((lengthscale * frequencies) ** 2) / 4)

    return basis, weight_sds


SMOOTHS = {"s": spline, "gp": process}
