"""Sample a hand-written NumPyro model."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, init_to_value

from benchmarks.workers.by_hand.regression import Regression
from benchmarks.workers.job import divergence_warning, serve_sampler, warmup

MANY_ROWS = 4000


def sample(job, data, seed):
    model = Regression(job, data)
    stepwise = job.get("stepwise", False)
    # NumPyro pulls the mass matrix towards a variance of 0.001, far above that of a posterior from thousands of rows.
    tuning = {"regularize_mass_matrix": stepwise or len(data) < MANY_ROWS}
    tuning |= {key: job[key] for key in ("dense_mass", "target_accept_prob", "regularize_mass_matrix") if key in job}
    kernel = NUTS(model, init_strategy=init_to_value(values=model.start), **tuning)

    def chain(key):
        mcmc = MCMC(kernel, num_warmup=warmup(job, 500), num_samples=job["draws"], progress_bar=stepwise)
        mcmc.run(key)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    keys = [jax.random.key(100 * seed + index) for index in range(job["chains"])]
    run = chain if stepwise else jax.jit(chain).lower(keys[0]).compile()
    with ThreadPoolExecutor(job["cores"]) as pool:
        chains = list(pool.map(lambda key: jax.device_get(run(key)), keys))
    return model, *jax.tree.map(lambda *values: np.stack(values), *chains)


def describe(fit):
    model, samples, diverging = fit
    coefficients = model.coefficients(samples)
    others = {
        f"{name}{list(index)}": values[:, :, *index]
        for name, values in samples.items()
        if name not in ("slopes", "intercept") and not name.startswith("_")
        for index in np.ndindex(values.shape[2:])
    }
    return coefficients | others, {"coefficients": list(coefficients), "warning": divergence_warning(diverging)}


if __name__ == "__main__":
    numpyro.enable_validation(False)
    serve_sampler(sample, describe)
