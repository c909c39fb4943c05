"""Hamiltonian Monte Carlo with many walkers in step, so that one batched call gives all their gradients.

The walkers share a step size, a path length and a metric, all learnt from the whole ensemble during a short
warm-up and then frozen. From there on they are independent, and each reported chain is several of them end to end.

The moves are reversible, so two runs from where the warm-up ends, one of them read backwards, are one run of twice the
length. These two arms can be made on two cores.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayeslm.factory.target import Target
from bayeslm.inference.laplace import Approximation
from bayeslm.inference.run import Effort, Request, Run
from bayeslm.inference.screening import PROBES, Screen
from bayeslm.numerics.fork import Report, run_both

WINDOWS = (12, 20, 24, 24)
SETTLING = 20
MOST_STEPS = 128
# Steps and lengths are angles of a standard normal's orbit.
FIRST_STEP, LARGEST_STEP = 0.4, 1.0
DIVERGENCE = 1000.0

type Record = dict[str, np.ndarray]


@dataclass
class _Ensemble:
    target: Target
    metric: Approximation
    rng: np.random.Generator
    points: np.ndarray
    step_size: float
    length: float = 1.8  # a quarter of a standard normal's orbit, and a little more
    least_step: float = 0.0
    steps_taken: int = 0

    def __post_init__(self) -> None:
        self.heights, self.gradients = self.target.log_density_and_gradient(self.points)

    @property
    def work_per_step(self) -> float:
        return self.target.slope.overhead + len(self.points) * self.target.slope.cost

    @property
    def work_per_move(self) -> float:
        return self.work_per_step * float(np.clip(self.length / self.step_size, 1, MOST_STEPS))

    def move(self, most_steps: int = MOST_STEPS) -> Record:
        """One transition of every walker."""
        count, metric = len(self.points), self.metric
        # Paths of varied length avoid resonance, and short steps free a walker where the full one is too long.
        length = self.length * self.rng.uniform(0.65, 1.25)
        steps = int(np.clip(round(length / self.step_size), 1, most_steps))
        size = self.step_size * self.rng.uniform(0.75, 1.25, (count, 1))
        size *= np.where(self.rng.random((count, 1)) < 0.05, 0.3, 1.0)
        # With these in place of size and size / 2, a leapfrog step is an exact rotation of a standard normal.
        drift, kick = np.sin(size), np.tan(size / 2)
        momentum = self.rng.standard_normal(self.points.shape)
        energy = np.einsum("ij,ij->i", momentum, momentum) / 2 - self.heights
        with np.errstate(all="ignore"):
            momentum += kick * metric.pull_back(self.gradients)
            points = self.points + drift * metric.spread(momentum)
            for _ in range(steps - 1):
                momentum += 2 * kick * metric.pull_back(self.target.gradient(points))
                points += drift * metric.spread(momentum)
            heights, gradients = self.target.log_density_and_gradient(points)
            momentum += kick * metric.pull_back(gradients)
            error = np.einsum("ij,ij->i", momentum, momentum) / 2 - heights - energy
        error[np.isnan(error)] = np.inf
        moved = self.rng.standard_exponential(count) > error
        self.points = np.where(moved[:, None], points, self.points)
        self.heights, self.gradients[moved] = np.where(moved, heights, self.heights), gradients[moved]
        self.steps_taken += steps
        return {
            "acceptance_rate": np.exp(-np.maximum(error, 0)),
            "diverging": error > DIVERGENCE,
            "energy": np.where(moved, energy + error, energy),
            "n_steps": np.full(count, steps),
        }

    def tune(self, iterations: int, acceptance: float, gain: float, most_steps: int) -> tuple[np.ndarray, float]:
        """Adapt the step size over a window. Returns the points visited and the share of moves accepted."""
        visited, accepted = [self.points], np.zeros(len(self.points))
        for _ in range(iterations):
            record = self.move(most_steps)
            # A divergence counts as several rejections: it marks a region that this step cannot enter.
            shortfall = record["acceptance_rate"].mean() - acceptance - 4 * record["diverging"].mean()
            wanted = self.step_size * np.exp(gain * max(shortfall, -0.5))
            self.step_size = float(np.clip(wanted, self.least_step, LARGEST_STEP))
            accepted += record["acceptance_rate"] / iterations
            visited.append(self.points)
        stuck, moving = accepted < 0.15, np.flatnonzero(accepted >= 0.15)
        if stuck.any() and len(moving):  # a walker that began far out in a tail restarts beside another
            self.points = self.points.copy()
            self.points[stuck] = self.points[self.rng.choice(moving, stuck.sum())]
            self.__post_init__()
        return np.stack(visited)[:, ~stuck if len(moving) else stuck], float(accepted.mean())

    def learn(self, visited: np.ndarray, accepted: float, rescale: bool) -> None:
        """Match the metric to the variances seen, and the path to the slowest coordinates."""
        variances = visited.var(axis=(0, 1)) + 1e-300
        correlation = 1 - np.square(np.diff(visited, axis=0)).mean(axis=(0, 1)) / (2 * variances * max(accepted, 0.5))
        leading = self.target.leading
        # A normal coordinate's correlation after a path of length T is cos(T / sd); aim a little past zero.
        wanted = 1.7 / np.arccos(np.clip(correlation, -0.9, 0.95))
        ratio = np.clip((variances / self.metric.variances) ** 0.4, 0.25, 4.0) if rescale else np.ones(len(variances))
        self.metric = replace(self.metric, scale=self.metric.scale * ratio)
        wanted /= np.maximum(ratio, 1)
        slowest = max(np.quantile(part, 0.9) for part in (wanted[:leading], wanted[leading:]) if len(part))
        self.length = float(np.clip(self.length * np.clip(slowest, 0.8, 2.0), 1.5, 12.0))


def _walkers_per_chain(target: Target, request: Request, warmup: int) -> int:
    """More walkers share the cost of a call, but each needs its own warm-up."""
    program = target.slope
    best = np.sqrt(request.chains * request.draws * program.overhead / (warmup * (program.cost + 20 * target.size)))
    return int(np.clip(round(np.clip(best, 12, 48) / request.chains), 1, max(request.draws // 50, 1)))


class Sampler:
    """Asked for more thinning and nothing else, it carries on from where it stopped."""

    _ensemble: _Ensemble

    def __init__(self, target: Target, modes: list[Approximation], request: Request) -> None:
        # Gradients only steer the paths, so rounding them cannot change what is sampled.
        probes = modes[0].mean + modes[0].spread(request.rng.standard_normal((PROBES, target.size)))
        if Screen(target, probes, request.chains * request.draws).margin:
            target = target.with_single_gradients()
        self.target, self.modes, self.request = target, modes, request
        self._effort: Effort | None = None

    def _warm_up(self, effort: Effort) -> None:
        target, request, modes = self.target, self.request, self.modes
        self._per_chain = _walkers_per_chain(target, request, effort.warmup * (sum(WINDOWS) + SETTLING))
        count = self._per_chain * request.chains
        # Walkers start in every mode that matters, so that R-hat shows it if they cannot cross.
        homes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - 4]
        starts = [homes[walker * len(homes) // count] for walker in range(count)]
        points = np.array([home.mean + 0.7 * home.spread(request.rng.standard_normal(target.size)) for home in starts])
        points[~np.isfinite(target.log_density(points))] = modes[0].mean
        # Where gradients round a kink, no step is short enough for an acceptance near 1.
        least = 0.0 if self._effort is None else self._ensemble.step_size / 4
        self._ensemble = ensemble = _Ensemble(target, modes[0], request.rng, points, FIRST_STEP, least_step=least)
        for number, window in enumerate(WINDOWS):
            request.progress.show("Warming up", number, len(WINDOWS) + 1)
            visited, accepted = ensemble.tune(
                window * effort.warmup, effort.acceptance, 1.0, min(16 << number, MOST_STEPS)
            )
            if number:
                ensemble.learn(visited, accepted, rescale=number < len(WINDOWS) - 1)
        ensemble.tune(SETTLING * effort.warmup, effort.acceptance, 0.3, MOST_STEPS)
        self._work = ensemble.steps_taken * ensemble.work_per_step
        self._ends = [ensemble.points, ensemble.points]
        self._arms: list[list[Record]] = [[], []]

    def _extend(self, thinning: int, length: int) -> None:
        """Bring the two arms to `length` kept draws in all."""
        request, streams = self.request, self.request.rng.spawn(2)
        wanted = [(length + side) // 2 - len(arm) for side, arm in enumerate(self._arms)]

        def walk(side: int, report: Report) -> list[Record]:
            ensemble, records = replace(self._ensemble, points=self._ends[side], rng=streams[side]), []
            for done in range(wanted[side]):
                report(done / wanted[side])
                moves = [ensemble.move() for _ in range(thinning)]
                diverging = np.any([move["diverging"] for move in moves], axis=0)
                records.append(moves[-1] | {"diverging": diverging, "points": ensemble.points})
            return records

        work = sum(wanted) * thinning * self._ensemble.work_per_move
        for side, records in enumerate(run_both(walk, work, partial(request.progress.show, "Sampling", total=1))):
            self._arms[side] += records
            self._ends[side] = records[-1]["points"] if records else self._ends[side]
        self._work += work

    def run(self, effort: Effort) -> Run:
        if self._effort is not None and replace(self._effort, thinning=effort.thinning) == effort:
            step = effort.thinning // self._effort.thinning
            self._arms, self._work = [arm[step - 1 :: step] for arm in self._arms], 0.0
        else:
            self._warm_up(effort)
        self._effort, request = effort, self.request
        self._extend(effort.thinning, -(-request.draws // self._per_chain))
        records = self._arms[0][::-1] + self._arms[1]

        def as_chains(name: str) -> np.ndarray:
            values = np.stack([record[name] for record in records], axis=1)
            return values.reshape(request.chains, -1, *values.shape[2:])[:, : request.draws]

        statistics = {name: as_chains(name) for name in records[0]}
        return Run("Hamiltonian Monte Carlo", statistics.pop("points"), statistics, work=self._work)
