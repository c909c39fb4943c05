"""Refit with Bambi and nutpie under each prior of one coefficient."""

import bambi
import nutpie  # noqa: F401  (imported off the clock)

from benchmarks.workers.job import emit, read_data, read_job, timed, warmup


def sweep(job, data):
    settings = {key: job[key] for key in ("chains", "draws", "cores")} | {"tune": warmup(job, 400)}
    draws = []
    for mu, sigma in job["priors"]:
        model = bambi.Model(job["formula"], data, priors={job["term"]: bambi.Prior("Normal", mu=mu, sigma=sigma)})
        idata = model.fit(inference_method="nutpie", random_seed=1, progressbar=False, **settings)
        draws.append(idata["posterior"][job["term"]])
    return draws


def main():
    job = read_job()
    draws, cost = timed(sweep, job, read_data(job["data"]))
    moments = {"means": [float(each.mean()) for each in draws], "sds": [float(each.std()) for each in draws]}
    emit(job, {"step": "sweep", **cost, "note": f"{len(draws)} refitted", **moments})


if __name__ == "__main__":
    main()
