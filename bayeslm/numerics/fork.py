"""Two jobs at once, for work that is too many short NumPy calls for threads to share."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from bayeslm.numerics.threads import cores_in_use, use_cores

# The least work, in `Program.cost`'s unit, that repays a second process: about a third of a second.
FORK_WORK = 3e8

type Report = Callable[[float], None]


def run_both[Result](job: Callable[[int, Report], Result], work: float, report: Report) -> list[Result]:
    """The results of job 0 and job 1. With a core to spare on Linux, job 1 runs in a forked process.

    A job tells its second argument what share of it is done. Its result must not depend on the other job.
    """

    def in_turn(side: int) -> Result:
        return job(side, lambda share: report((side + share) / 2))

    cores = cores_in_use() // 2
    # Elsewhere a process must import everything afresh, which takes longer than most fits.
    if work < FORK_WORK or not cores or sys.platform != "linux":
        return [in_turn(0), in_turn(1)]
    with _forked(partial(job, 1, lambda _: None), cores) as receiver, use_cores(cores):
        began = time.monotonic()
        first = job(0, report)
        # A child that died, or hangs on a lock that another thread held at the fork, costs only time.
        with suppress(EOFError, OSError):
            if receiver.poll(1 + time.monotonic() - began):
                return [first, receiver.recv()]
    return [first, in_turn(1)]


@contextmanager
def _forked(job: Callable[[], object], cores: int) -> Iterator[Connection]:
    """The pipe on which a child process sends the job's result. The child does not outlive the context."""
    (receiver, sender), parent, child = Pipe(duplex=False), os.getpid(), None
    try:
        with suppress(OSError), warnings.catch_warnings(action="ignore"):  # Python warns of those locks
            child = os.fork()
        if child == 0:
            receiver.close()
            with use_cores(cores):
                sender.send(job())
        else:
            sender.close()
            yield receiver
    finally:
        if os.getpid() != parent:
            os._exit(0)
        receiver.close()
        if child:
            with suppress(ProcessLookupError, ChildProcessError):  # the host program may reap its children itself
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
