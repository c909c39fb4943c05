"""Run one worker in a new process, pinned to its cores, with its own caches and a time limit."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Record = dict[str, Any]


@dataclass(frozen=True)
class Worker:
    """A command that takes the path of a job file and appends one JSON record to `records` per measurement."""

    command: tuple[str, ...]
    parallel_chains: bool = False  # it fills the cores with chains, so BLAS threads would only compete


@dataclass(frozen=True)
class Outcome:
    """What a worker recorded, and why it stopped early if it did."""

    records: list[Record]
    error: str | None
    wall_seconds: float
    out_of_time: bool = False  # a measurement's own clock reached the time limit


def python_worker(python: str, module: str, parallel_chains: bool = False) -> Worker:
    return Worker((python, "-m", f"benchmarks.workers.{module}"), parallel_chains)


def r_worker(rscript: str, script: str) -> Worker:
    return Worker((rscript, f"benchmarks/workers/{script}"), parallel_chains=True)


def run(worker: Worker, job: Record, folder: Path, cores: int, time_limit: float) -> Outcome:
    """Run the job in `folder`, which keeps its log, its records and the caches (under `cache`).

    The time limit is for each measurement: a worker touches its job file whenever it starts a clock.
    """
    if not shutil.which(worker.command[0]):
        return Outcome([], f"{worker.command[0]} was not found", 0.0)
    folder.mkdir(parents=True, exist_ok=True)
    job_file, records_file, log_file = folder / "job.json", folder / "records.jsonl", folder / "log.txt"
    job_file.write_text(json.dumps({**job, "cores": cores, "folder": str(folder), "records": str(records_file)}))
    records_file.write_text("")
    pinned = sorted(os.sched_getaffinity(0))[-cores:]

    error, out_of_time, written = None, False, job_file.stat().st_mtime
    start = time.perf_counter()
    with log_file.open("w") as log:
        process = subprocess.Popen(
            [*worker.command, job_file],
            cwd=ROOT,
            env=_environment(folder / "cache", threads=1 if worker.parallel_chains else cores),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, pinned),
        )
        try:
            while process.returncode is None and (left := job_file.stat().st_mtime + time_limit - time.time()) > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(left)
            if process.returncode is None:
                error, out_of_time = f"stopped at {time_limit:g} s", job_file.stat().st_mtime > written
        finally:
            if process.returncode is None:  # the time limit or Ctrl-C; the group holds the worker's children too
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    wall_seconds = time.perf_counter() - start

    if process.returncode and not error:
        lines = [line for line in log_file.read_text(errors="replace").splitlines() if line.strip()]
        complaints = [line for line in lines if "Error" in line] or lines or [""]
        error = f"exit status {process.returncode}: {complaints[-1].strip()[:200]}"
    records = [json.loads(line) for line in records_file.read_text().splitlines()]
    return Outcome(records, error, wall_seconds, out_of_time)


def _environment(cache: Path, threads: int) -> dict[str, str]:
    flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={cache / 'pytensor'}"]
    return {
        **os.environ,
        **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)),
        "PYTENSOR_FLAGS": ",".join(filter(None, flags)),
        "NUMBA_CACHE_DIR": str(cache / "numba"),
        "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
