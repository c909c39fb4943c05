"""Build, fit and sweep the priors of one coefficient, all on the clock."""

from benchmarks.workers import library
from benchmarks.workers.job import emit, read_data, read_job, timed


def sweep(job, data):
    fit = library.sample(library.build(job["formula"], data), job)
    priors = [f"Normal({mu}, {sigma})" for mu, sigma in job["priors"]]
    return fit, fit.sweep({job["term"]: priors}, job["term"], progress=False)


def main():
    job = read_job()
    (fit, table), cost = timed(sweep, job, read_data(job["data"]))
    note = ", ".join(f"{count} {how}" for how, count in table["update"].value_counts().items())
    note += "" if table["ok"].all() else ", SOME FAILED THEIR DIAGNOSTICS"
    emit(job, {"step": "sweep", **cost, "note": note, "means": list(table["mean"]), "sds": list(table["sd"])})
    emit(job, {"step": "sensitivity", **timed(fit.sensitivity)[1], "note": ""})


if __name__ == "__main__":
    main()
