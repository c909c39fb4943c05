"""The No-U-Turn sampler, by nutpie, in the coordinates that the normal approximation whitens."""

from contextlib import suppress

import numpy as np

from bayeslm.factory.target import Target
from bayeslm.inference.laplace import Approximation
from bayeslm.inference.run import Effort, Request, Run

WARMUP = 300
# After a hand-over, trees are kept shallow enough to end within this much work: a minute or two.
HANDOVER_WORK = 1.2e11
STATISTICS = ("diverging", "energy", "n_steps", "depth", "maxdepth_reached", "step_size")


def sample(target: Target, modes: list[Approximation], request: Request, effort: Effort, bounded: bool) -> Run:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    metric, size = modes[0], target.size
    warmup, draws = WARMUP * effort.warmup, request.draws * effort.thinning
    unwhiten = np.linalg.inv(metric.spread(np.eye(size))) if len(modes) > 1 and size <= 1000 else None
    homes = [mode for mode in modes if mode.log_mass > metric.log_mass - 4]
    finished, work_per_step = 0, request.chains * (warmup + draws) * (target.slope.overhead + target.slope.cost)

    def log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = target.log_density_and_gradient(metric.mean + metric.spread(z[None]))
        return float(values[0]), metric.pull_back(gradients[0])

    def record(z: np.ndarray) -> dict[str, np.ndarray]:
        nonlocal finished
        finished += 1
        return {"x": metric.mean + metric.spread(z)}

    def start(seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        z = rng.uniform(-1, 1, size)
        return z if unwhiten is None else z + (homes[rng.integers(len(homes))].mean - metric.mean) @ unwhiten

    model = from_pyfunc(
        size, lambda: log_density, lambda *_: record, [np.dtype(float)], [(size,)], ["x"], make_initial_point_fn=start
    )
    # One thread, since the density holds the GIL. Not blocking, since nutpie would swallow Ctrl-C.
    sampler = nutpie.sample(
        model,
        draws=draws,
        tune=warmup,
        chains=request.chains,
        cores=1,
        seed=int(request.rng.integers(2**31)),
        target_accept=effort.acceptance,
        maxdepth=int(np.clip(np.log2(HANDOVER_WORK / work_per_step), 5, 10)) if bounded else 10,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    trace = None
    try:
        while trace is None:
            request.progress.show("Sampling by NUTS", finished, request.chains * (warmup + draws))
            with suppress(TimeoutError):
                trace = sampler.wait(timeout=0.1)
    finally:
        if trace is None:  # its thread must not outlive an interruption of any kind
            with suppress(ValueError):  # after an error of its own it has stopped already
                sampler.cancel()

    def grouped(values: np.ndarray) -> np.ndarray:
        return values.reshape(request.chains, request.draws, effort.thinning, *values.shape[2:])

    statistics = {name: grouped(trace["sample_stats"][name].to_numpy()) for name in STATISTICS}
    work = statistics["n_steps"].mean() * work_per_step
    kept = {
        name: values.any(axis=2) if values.dtype == bool else values[:, :, -1] for name, values in statistics.items()
    }
    return Run("NUTS", grouped(trace["posterior"]["x"].to_numpy())[:, :, -1], kept, work=work)
