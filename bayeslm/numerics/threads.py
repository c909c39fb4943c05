"""Share fixed pieces of work among cores, so that a result never depends on how many there are."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_cores: ContextVar[tuple[int, ThreadPoolExecutor | None]] = ContextVar("cores", default=(1, None))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_in_use() -> int:
    """Those of the enclosing `use_cores`."""
    return _cores.get()[0]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def use_cores(cores: int | None = None) -> Iterator[None]:
    """Let `map_threads` use this many cores. BLAS keeps to one, as its rounding varies with its threads."""
    count = cores or available_cores()
    pool = ThreadPoolExecutor(count) if count > 1 else None
    token = _cores.set((count, pool))
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _cores.reset(token)
        if pool is not None:
            pool.shutdown(cancel_futures=True)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True
) -> list[Result]:
    """`map`, on the cores of the enclosing `use_cores`. Short NumPy calls hold the GIL and are not worthwhile."""
    pool = _cores.get()[1]
    return list(pool.map(function, items) if pool is not None and worthwhile else map(function, items))
