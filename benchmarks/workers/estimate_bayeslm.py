"""Maximise a likelihood with bayeslm."""

from benchmarks.workers import library
from benchmarks.workers.job import serve_estimator


def estimate(job, data):
    fit = library.build(job["formula"], data, family=job["family"]).mle(reml=job["reml"])
    return fit.loglik, fit.summary()


if __name__ == "__main__":
    serve_estimator(estimate)
