"""Sample a logistic regression, with or without group intercepts, in NumPyro's default single precision."""

import jax
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from benchmarks.workers.job import divergence_note, read_job, serve_sampler, warmup
from benchmarks.workers.standardized import Standardized


def logistic(X, y, groups):
    slopes = numpyro.sample("slopes", dist.Normal(0, 2.5).expand([X.shape[1]]))
    eta = numpyro.sample("intercept", dist.Normal(0, 2.5)) + X @ slopes
    for name, (codes, levels) in groups.items():
        sd = numpyro.sample(f"sd_{name}", dist.Exponential(1))
        # Centred, because every level has dozens of rows.
        eta += numpyro.sample(f"effects_{name}", dist.Normal(0, sd).expand([levels]))[codes]
    numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)


def sample(job, data, seed):
    design = Standardized(job["formula"], data)
    factors = {name: data[name].cat for name in job.get("groups", [])}
    groups = {name: (factor.codes.to_numpy(int), len(factor.categories)) for name, factor in factors.items()}
    mcmc = MCMC(
        NUTS(lambda: logistic(design.X, design.y, groups), dense_mass=job.get("dense_mass", False)),
        num_warmup=warmup(job, 500),
        num_samples=job["draws"],
        num_chains=job["chains"],
        chain_method="parallel" if job["cores"] > 1 else "sequential",
        # Without the bar a whole chain is one compiled call, which held gigabytes on 100,000 rows.
        progress_bar=True,
    )
    mcmc.run(jax.random.key(seed))
    return design, jax.device_get(mcmc.get_samples(group_by_chain=True)), mcmc.get_extra_fields()["diverging"]


def describe(fit):
    design, samples, diverging = fit
    coefficients = design.coefficients(samples["slopes"], samples["intercept"])
    scales = {name: values for name, values in samples.items() if name.startswith("sd_")}
    return coefficients | scales, {"coefficients": list(coefficients), "note": divergence_note(diverging)}


if __name__ == "__main__":
    if (settings := read_job())["cores"] > 1:
        numpyro.set_host_device_count(settings["chains"])
    serve_sampler(sample, describe)
