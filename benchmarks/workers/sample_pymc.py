"""Sample hand-written PyMC models with nutpie, where Bambi and rstanarm lack the model.

Each builder runs inside a model context. It returns a function from the posterior to two sets of named draws: the
coefficients to compare with bayeslm's, and the other top-level parameters.
"""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from benchmarks.workers.job import divergence_warning, serve_sampler, warmup
from benchmarks.workers.standardized import Standardized, column


def gaussian_process(job, data):
    """An exact RBF process with a constant mean, its function integrated out."""
    x, y = data[job["x"]].to_numpy(), data[job["y"]].to_numpy()
    lengthscale = pm.InverseGamma("lengthscale", 3, 1.5)
    covariance = pm.HalfNormal("amplitude", 2) ** 2 * pm.gp.cov.ExpQuad(1, ls=lengthscale)
    process = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("intercept", 0, 2.5)), cov_func=covariance)
    inputs = ((x - x.mean()) / x.std())[:, None]
    process.marginal_likelihood("y", X=inputs, y=(y - y.mean()) / y.std(), sigma=pm.Exponential("sigma", 1))
    return lambda posterior: (
        {"Intercept": y.mean() + y.std() * posterior["intercept"], "sigma": y.std() * posterior["sigma"]},
        {name: posterior[name] for name in ("lengthscale", "amplitude")},
    )


def cox(job, data):
    """Breslow's partial likelihood, its risk sets summed in one pass over rows sorted by falling time."""
    data = data.sort_values(job["time"], ascending=False, ignore_index=True)
    design = Standardized(job["terms"], data)
    events, rising = column(job["event"], data) == 1, -data[job["time"]].to_numpy()
    last_at_risk, deaths = np.unique(np.searchsorted(rising, rising[events], side="right") - 1, return_counts=True)
    slopes = pm.Normal("slopes", 0, 2.5, shape=design.X.shape[1])
    risk = pt.cumsum(pt.exp(design.X @ slopes))[last_at_risk]
    pm.Potential("partial_likelihood", design.X[events].sum(axis=0) @ slopes - deaths.astype(float) @ pt.log(risk))
    return lambda posterior: (design.coefficients(posterior["slopes"]), {})


def unstructured(job, data):
    """Repeated measures with an LKJ covariance, decorrelated predictors and missed visits as latent residuals."""
    design, y = Standardized(job["terms"], data, decorrelate=True), column(job["y"], data)
    subject, visit = (data[job[key]].cat.codes.to_numpy(int) for key in ("subject", "visit"))
    subjects, visits, rows = subject.max() + 1, visit.max() + 1, len(data)
    center, scale = y.mean(), y.std()

    # Where each cell of the subject by visit table is among the observed residuals, followed by the latent ones.
    position = np.full((subjects, visits), -1)
    position[subject, visit] = np.arange(rows)
    position[position < 0] = np.arange(rows, position.size)

    eta = pm.Normal("intercept", 0, 2.5) + design.X @ pm.Normal("slopes", 0, 2.5, shape=design.X.shape[1])
    latent = pm.Flat("latent", shape=position.size - rows)
    residuals = pt.concatenate([(y - center) / scale - eta, latent])[position.ravel()].reshape(position.shape)
    L, _, _ = pm.LKJCholeskyCov("covariance", n=int(visits), eta=1, sd_dist=pm.Exponential.dist(1))
    whitened = pt.linalg.solve_triangular(L, residuals.T, lower=True)
    pm.Potential("likelihood", -0.5 * pt.sum(whitened**2) - subjects * pt.sum(pt.log(pt.diag(L))))

    def name_draws(posterior):
        sds = {f"sd[{i}]": posterior["covariance_stds"][..., i] for i in range(visits)}
        cors = {f"cor[{i},{j}]": posterior["covariance_corr"][..., i, j] for i in range(visits) for j in range(i)}
        return design.coefficients(scale * posterior["slopes"], center + scale * posterior["intercept"]), sds | cors

    return name_draws


BUILDERS = {builder.__name__: builder for builder in (gaussian_process, cox, unstructured)}


def sample(job, data, seed):
    with pm.Model() as model:
        name_draws = BUILDERS[job["model"]](job, data)
    idata = nutpie.sample(
        nutpie.compile_pymc_model(model),
        chains=job["chains"],
        draws=job["draws"],
        tune=warmup(job, 400),
        cores=job["cores"],
        seed=seed,
        save_warmup=False,
        progress_bar=False,
    )
    return name_draws, idata


def describe(fit):
    name_draws, idata = fit
    coefficients, others = name_draws({name: values.to_numpy() for name, values in idata["posterior"].items()})
    warning = divergence_warning(idata["sample_stats"]["diverging"])
    return coefficients | others, {"coefficients": list(coefficients), "warning": warning}


if __name__ == "__main__":
    serve_sampler(sample, describe)
