"""Sample with Bambi and nutpie."""

import itertools

import bambi
import nutpie  # noqa: F401  (imported off the clock)

from benchmarks.workers.job import divergence_warning, serve_sampler, warmup


def sample(job, data, seed):
    model = bambi.Model(job["formula"], data, family=job["family"])
    idata = model.fit(
        inference_method="nutpie",
        chains=job["chains"],
        draws=job["draws"],
        tune=warmup(job, 400),
        cores=job["cores"],
        random_seed=seed,
        progressbar=False,
    )
    return model, idata


def element_name(term, labels, class_dimension):
    """bayeslm's spelling: `term[level]`, after `class~` where the response has classes."""
    prefix = f"{labels[class_dimension]}~" if class_dimension in labels else ""
    return prefix + term + "".join(f"[{label}]" for dimension, label in labels.items() if dimension != class_dimension)


def describe(fit):
    model, idata = fit
    posterior = idata["posterior"].to_dataset()
    class_dimension = next((name for name in posterior.dims if name.endswith("_reduced_dim")), None)
    draws, coefficients = {}, []
    for term, values in posterior.data_vars.items():
        if "|" in term and not term.endswith("_sigma"):  # group effects
            continue
        dimensions = [name for name in values.dims if name not in ("chain", "draw")]
        for combination in itertools.product(*(values[name].to_numpy() for name in dimensions)):
            labels = dict(zip(dimensions, combination, strict=True))
            name = element_name(term, labels, class_dimension)
            draws[name] = values.sel(labels).to_numpy()
            if "|" not in term and term not in model.family.likelihood.params:
                coefficients.append(name)
    return draws, {"coefficients": coefficients, "warning": divergence_warning(idata["sample_stats"]["diverging"])}


if __name__ == "__main__":
    serve_sampler(sample, describe)
