"""Sample with bayeslm, and time the calls that follow each fit."""

from bayeslm import BayesLMError
from benchmarks.workers import library
from benchmarks.workers.calls import calls_after_fit
from benchmarks.workers.job import emit, emit_fit, read_data, read_job, timed


def build_and_fit(job, data, seed):
    model, building = timed(library.build, job["formula"], data, job["family"], job["priors"])
    return library.sample(model, job, seed), {"build_seconds": building["seconds"]}


def sceptical_prior(fit):
    """For the first coefficient after the intercept: centred on zero, and about as wide as the estimate is large."""
    table = fit.summary()
    name = table.index[1]
    return {name: f"Normal(0, {abs(table.loc[name, 'mean']) + table.loc[name, 'sd']})"}


def refit_with(priors, fit, seed):
    refit = fit.with_priors(priors, seed, refit=True)
    refit.idata["posterior"].load()
    return refit, {}


def time_calls(job, calls, names):
    for name in names:
        try:
            emit(job, {"call": name, **timed(calls[name])[1]})
        except BayesLMError as refusal:
            emit(job, {"call": name, "seconds": None, "refusal": str(refusal)})


def main():
    job, fit = read_job(), None
    for request in job["fits"]:
        data = read_data(request["data"])
        if request["state"] == "priors":
            (fit, details), cost = timed(refit_with, sceptical_prior(fit), fit, request["seed"])
        else:
            fit = None  # frees the last fit's draws
            (fit, details), cost = timed(build_and_fit, job, data, request["seed"])
        draws = {name: fit.draws(f"`{name}`").to_numpy() for name in fit.summary().index}
        warning = "" if fit.diagnostics.ok else "failed its checks"
        emit_fit(job, request, draws, {**cost, **details, "route": fit.method, "warning": warning})
        time_calls(job, calls_after_fit(job, data, fit), request["calls"])


if __name__ == "__main__":
    main()
