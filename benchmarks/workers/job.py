"""A worker's side of the harness: read the job, time the work, append records."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Job = dict[str, Any]


def read_job() -> Job:
    return json.loads(Path(sys.argv[1]).read_text())


def read_data(path: str) -> pd.DataFrame:
    data = pd.read_csv(path, engine="pyarrow")
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number").columns, "category"))


def peak_mb() -> float:
    # getrusage would start from the peak of the process that launched this one.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def timed[Result](work: Callable[..., Result], *arguments: Any) -> tuple[Result, dict[str, float]]:
    """The result, with the seconds that it took and the process's peak memory so far."""
    Path(sys.argv[1]).touch()  # the time limit counts from here
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work(*arguments)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return result, {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": peak_mb()}


def emit(job: Job, record: dict[str, Any]) -> None:
    with open(job["records"], "a") as records:
        print(json.dumps(record), file=records)


def warmup(job: Job, full: int) -> int:
    return job["draws"] if job["quick"] else full


def emit_fit(job: Job, request: Job, draws: dict[str, np.ndarray], record: dict[str, Any]) -> None:
    path = Path(job["folder"], f"{request['state']}.csv")
    pd.DataFrame({name: np.ravel(values) for name, values in draws.items()}).to_csv(path, index=False)
    emit(job, {**record, "draws_file": str(path)})


def serve_sampler[Fit](
    sample: Callable[[Job, pd.DataFrame, int], Fit],
    describe: Callable[[Fit], tuple[dict[str, np.ndarray], dict[str, Any]]],
) -> None:
    """Time `sample` on each of the job's data sets.

    Off the clock, `describe` gives the (chain, draw) arrays of the top-level parameters and more fields for the record.
    """
    job = read_job()
    for request in job["fits"]:
        fit, cost = timed(sample, job, read_data(request["data"]), request["seed"])
        draws, details = describe(fit)
        emit_fit(job, request, draws, cost | details)
        del fit


def serve_estimator(estimate: Callable[[Job, pd.DataFrame], tuple[float, pd.DataFrame]]) -> None:
    """Time `estimate`, which gives the log-likelihood and a table with the columns `estimate` and `se`."""
    job = read_job()
    (loglik, table), cost = timed(estimate, job, read_data(job["data"]))
    estimates = table[["estimate", "se"]].set_axis(["mean", "sd"], axis="columns").to_dict("index")
    emit(job, {**cost, "loglik": float(loglik), "estimates": estimates})


def divergence_warning(diverging: np.ndarray) -> str:
    count = int(np.sum(np.asarray(diverging)))
    return f"{count} divergences" if count else ""
