"""Run the samplers in turn: check the draws, mend what can be mended, and hand over when that fails."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bayeslm.factory.spec import Spec
from bayeslm.factory.target import Target
from bayeslm.inference import hamiltonian, independence, nuts
from bayeslm.inference.diagnostics import Verdict, judge
from bayeslm.inference.laplace import Approximation, has_full_curvature
from bayeslm.inference.proposal import SPLIT_SIZE
from bayeslm.inference.run import Effort, Request, Run
from bayeslm.inference.sample import Sample

# A sampler is not run again once it has spent this much work, about half a minute, and thrice its first run's.
MENDING_WORK = 3e10


class Attempts:
    """The runs made for one fit. The first that passes is kept, or else the least bad."""

    def __init__(self, spec: Spec, target: Target, request: Request, seed: int) -> None:
        self.spec, self.target, self.request, self.seed = spec, target, request, seed
        self.history: list[str] = []
        self.best: tuple[float, Sample] | None = None

    def settle(self, modes: list[Approximation], method: str) -> Sample:
        target, request, passed = self.target, self.request, False
        if method != "nuts" and has_full_curvature(target):
            sampler = independence.Sampler(target, modes, request)
            if sampler.proposal.efficiency >= independence.EFFICIENCY_NEEDED:
                # A refitted proposal cannot follow a funnel among many weights; a second run would pass only by luck.
                refittable = target.size <= max(SPLIT_SIZE, target.leading)
                passed = self._mend("batch", sampler.run, tries=3 if refittable else 1)
        if method != "nuts" and not passed:
            passed = self._mend("batch", hamiltonian.Sampler(target, modes, request).run, tries=4)
        if method != "batch" and not passed:
            self._mend("nuts", partial(nuts.sample, target, modes, request, bounded=method == "auto"), tries=3)
        assert self.best is not None
        sample = self.best[1]
        return replace(sample, diagnostics=replace(sample.diagnostics, history=tuple(self.history)))

    def _mend(self, method: str, sampler: Callable[[Effort], Run], tries: int) -> bool:
        """Run a sampler, with more effort after each failure. Returns whether a run passed."""
        effort = Effort(acceptance=0.95 if self.history and method == "nuts" else 0.85)
        spent: list[float] = []
        for _ in range(tries):
            run = sampler(effort)
            spent.append(run.work)
            verdict = self._keep(method, run)
            if not (verdict.bad_geometry or verdict.slow_mixing):
                return True
            findings = (problem.split(". ")[0] for problem in verdict.diagnostics.problems)
            self.history.append(f"{run.sampler}: {'; '.join(findings)}.")
            if sum(spent) > max(MENDING_WORK, 3 * spent[0] * (method == "batch")):
                break
            if verdict.bad_geometry:
                effort = replace(effort, acceptance=1 - (1 - effort.acceptance) / 4, warmup=2)
            if verdict.slow_mixing:
                effort = replace(effort, thinning=2 * effort.thinning)
        return False

    def _keep(self, method: str, run: Run) -> Verdict:
        values = self.target.expand(run.points.reshape(-1, self.target.size), self.request.rng)
        verdict = judge(run, self.spec.report(values), self.target.leading)
        badness = verdict.badness if verdict.bad_geometry or verdict.slow_mixing else 0.0
        if self.best is None or badness < self.best[0]:
            chains = self.request.chains
            sample = Sample(
                self.spec, values, chains, method, verdict.diagnostics, self.seed, run.statistics, verdict.table
            )
            self.best = badness, sample
        return verdict
