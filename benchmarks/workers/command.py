"""Run the bayeslm command and record its peak memory. The harness times the whole process."""

import sys

from bayeslm.cli import main
from benchmarks.workers.job import emit, peak_mb, read_job

if __name__ == "__main__":
    job = read_job()
    sys.argv = ["bayeslm", *job["arguments"]]
    try:
        sys.exit(main())
    finally:
        emit(job, {"peak_mb": peak_mb()})
