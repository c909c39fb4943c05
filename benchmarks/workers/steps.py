"""Fit one model and time the job's steps in turn."""

from bayeslm import BayesLMError
from benchmarks.workers import library
from benchmarks.workers.calls import calls_after_fit
from benchmarks.workers.job import emit, read_data, read_job, timed


def main():
    job = read_job()
    data = read_data(job["data"])

    def step(name, work, *arguments):
        result, cost = timed(work, *arguments)
        emit(job, {"step": name, **cost})
        return result

    model = step("build", library.build, job["formula"], data, job["family"], job["priors"])
    fit = step("fit", library.sample, model, job)
    calls = calls_after_fit(job, data, model, fit)
    for name in job["steps"][2:]:
        try:
            step(name, calls[name])
        except BayesLMError as refusal:
            print(name, refusal)
            emit(job, {"step": name})


if __name__ == "__main__":
    main()
