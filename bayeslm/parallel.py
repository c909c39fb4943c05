"""Many fits: on this machine's cores, on any `concurrent.futures` executor, or on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.inference.arguments import as_seed
from bayeslm.inference.progress import ProgressBar
from bayeslm.numerics.threads import available_cores, use_cores

# What a fit can raise. Anything else, such as a TypeError, is a mistake in the call and ends the run.
FAULTS = (ArithmeticError, AssertionError, LookupError, MemoryError, OSError, RuntimeError, ValueError)
# The seconds that a new process spends importing PyMC and filling its caches.
START_UP = 4.0
# Tasks travel in at most this many parcels, each with one copy of the function and its data.
PARCELS = 64

type _Job = tuple[int, Any, int]  # a task's position, the task and its seed


@dataclass(frozen=True)
class Failure:
    """What stands in the place of a task's result when the task raised, or its worker was lost."""

    position: int
    message: str


@dataclass(frozen=True)
class Outcomes[Result]:
    """The result or the `Failure` of each task, in the tasks' order, and the seed that gives them again."""

    each: Sequence[Result | Failure]
    seed: int

    @property
    def results(self) -> list[Result]:
        return [outcome for outcome in self.each if not isinstance(outcome, Failure)]

    @property
    def failures(self) -> list[Failure]:
        return [outcome for outcome in self.each if isinstance(outcome, Failure)]

    def notes(self, things: str = "fits") -> list[str]:
        """A line on the failures, if there are any."""
        count = f"{len(self.failures):,} of {len(self.each):,} {things} failed"
        return [f"{count}; the first with {failure.message}" for failure in self.failures[:1]]


def run_many[Task, Result](
    function: Callable[[Task, int], Result],
    tasks: Iterable[Task],
    seed: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    label: str = "Fitting",
) -> Outcomes[Result]:
    """`function(task, seed)` for each task, with a seed of its own that depends only on `seed` and its position.

    Parameters
    ----------
    function : it and the tasks must be fit to send to another process. Bind what the tasks share, such as a
        `Recipe`, with `functools.partial`.
    executor : a `concurrent.futures.Executor` or a `dask.distributed.Client`, which is left running. By default
        the work starts in this process, and moves to one process a core if that would save time.
    """
    seed, tasks = as_seed(seed), list(tasks)
    streams = np.random.SeedSequence(seed).spawn(len(tasks))
    seeds = [int(stream.generate_state(1, np.uint64)[0]) >> 1 for stream in streams]
    jobs = list(zip(range(len(tasks)), tasks, seeds, strict=True))
    running = _locally(function, jobs) if executor is None else _on(_as_executor(executor), function, jobs)
    done: dict[int, Any] = {}
    # Tasks on threads share BLAS's one setting, which none of them may restore while another is at work.
    with use_cores(1), ProgressBar(progress) as bar:
        for position, outcome in running:
            done[position] = outcome
            bar.show(label, len(done), len(jobs))
    return Outcomes([done[position] for position in range(len(jobs))], seed)


def _as_executor(given: Any) -> Executor:
    if isinstance(given, Executor):
        return given
    if hasattr(given, "get_executor"):
        return given.get_executor(pure=False)
    raise BayesLMError(
        f"executor must be a concurrent.futures executor or a dask.distributed.Client, not {type(given).__name__}."
    )


def _attempt(function: Callable[[Any, int], Any], jobs: Sequence[_Job]) -> list[tuple[int, Any]]:
    outcomes = []
    with use_cores(1):
        for position, task, seed in jobs:
            try:
                outcomes.append((position, function(task, seed)))
            except FAULTS as error:
                outcomes.append((position, Failure(position, f"{type(error).__name__}: {error}")))
    return outcomes


class _Lost(Failure):
    """The worker died before it answered."""


def _on(executor: Executor, function: Callable[[Any, int], Any], jobs: Sequence[_Job]) -> Iterator[tuple[int, Any]]:
    def lost(parcel: Sequence[_Job], error: BaseException) -> list[tuple[int, Any]]:
        return [(job[0], _Lost(job[0], f"a lost worker ({type(error).__name__})")) for job in parcel]

    futures = {}
    try:
        for parcel in (jobs[start::PARCELS] for start in range(min(PARCELS, len(jobs)))):
            try:
                futures[executor.submit(_attempt, function, parcel)] = parcel
            except BrokenExecutor as error:
                yield from lost(parcel, error)
        for future in as_completed(futures):
            fault = future.exception()
            # Dask moves a lost worker's tasks by itself, and gives up only on one that kills several in turn.
            died = isinstance(fault, BrokenExecutor) or type(fault).__name__ == "KilledWorker"
            yield from lost(futures[future], fault) if fault and died else future.result()
    finally:
        for future in futures:
            future.cancel()


def _locally(function: Callable[[Any, int], Any], jobs: Sequence[_Job]) -> Iterator[tuple[int, Any]]:
    seconds: list[float] = []
    for position, job in enumerate(jobs):
        left = len(jobs) - position
        workers = min(available_cores(), left)
        # The first task also fills this process's caches, so a short one says little about the rest.
        typical = median(seconds[-9:]) if sum(seconds) > START_UP / 4 else 0.0
        if typical * left * (1 - 1 / workers) > START_UP:
            yield from _in_processes(function, jobs[position:], workers)
            return
        began = time.monotonic()
        yield from _attempt(function, [job])
        seconds.append(time.monotonic() - began)


def _in_processes(function: Callable[[Any, int], Any], jobs: Sequence[_Job], workers: int) -> Iterator[tuple[int, Any]]:
    """Run the jobs in new processes. Those lost with a worker are tried again, in the end one at a time."""
    # Unlike the standard library's, these processes do not run the user's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    pool, lost = ProcessPoolExecutor(workers), {}
    try:
        for position, outcome in _on(pool, function, jobs):
            if isinstance(outcome, _Lost) and len(jobs) > 1:
                lost[position] = outcome
            else:
                yield position, outcome
    finally:
        pool.shutdown(kill_workers=True)
    again = [job for job in jobs if job[0] in lost]
    # With no progress some job kills whoever runs it, and halving finds it.
    for part in (again,) if len(again) < len(jobs) else (again[::2], again[1::2]):
        if part:
            yield from _in_processes(function, part, min(workers, len(part)))
