"""Simulate one data set, and time its fit or one call after the fit."""

from benchmarks import datasets
from benchmarks.workers import library
from benchmarks.workers.calls import calls_after_fit
from benchmarks.workers.job import emit, read_job, timed


def main():
    job = read_job()
    data = getattr(datasets, job["simulation"])(**job["size"])
    model, building = timed(library.build, job["formula"], data, job["family"])
    fit, sampling = timed(library.sample, model, job)
    if job["then"]:
        _, cost = timed(calls_after_fit(job, data, fit)[job["then"]])
    else:
        cost = sampling | {key: building[key] + sampling[key] for key in ("seconds", "cpu_seconds")}
    sizes = {"rows": len(data), "draws_mb": fit.idata["posterior"].to_dataset().nbytes / 2**20}
    emit(job, {**cost, **sizes, "sampling_seconds": sampling["seconds"], "note": library.route_note(fit)})


if __name__ == "__main__":
    main()
