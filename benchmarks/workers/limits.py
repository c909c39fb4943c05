"""Time one large model from its formula to its draws, and then the refusal of one past the limit."""

import bayeslm as bl
from benchmarks.limits import LIMITS
from benchmarks.workers import library
from benchmarks.workers.job import emit, read_job, timed


def refuse(arguments):
    try:
        library.build(*arguments)
    except bl.BayesLMError:
        return
    raise RuntimeError("a model past the limit was accepted")


def main():
    job = read_job()
    limit = LIMITS[job["name"]]
    arguments = limit.arguments(limit.large)
    fit, cost = timed(lambda: library.sample(library.build(*arguments), job))
    _, refusal = timed(refuse, limit.arguments(limit.past))
    emit(job, {**cost, "refusal_seconds": refusal["cpu_seconds"], "note": library.route_note(fit)})


if __name__ == "__main__":
    main()
