"""Sample with bayeslm."""

from benchmarks.workers import library
from benchmarks.workers.job import serve_sampler


def sample(job, data, seed):
    return library.sample(library.build(job["formula"], data, family=job["family"]), job, seed)


def describe(fit):
    draws = {name: fit.draws(f"`{name}`").to_numpy() for name in fit.summary().index}
    return draws, {"note": library.route_note(fit)}


if __name__ == "__main__":
    serve_sampler(sample, describe)
