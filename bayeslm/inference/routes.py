"""Choose a route, check its draws, mend what can be mended, and hand over when that fails."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from numbers import Integral

import numpy as np
import pandas as pd

from bayeslm.conjugate import closed_form
from bayeslm.errors import BayesLMError
from bayeslm.factory.collapsed import build_target
from bayeslm.factory.identifiability import refuse_exact_fit
from bayeslm.factory.spec import Spec, specify
from bayeslm.factory.target import Target
from bayeslm.families.base import Likelihood, Working
from bayeslm.inference import hamiltonian, independence, nuts
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.inference.diagnostics import Diagnostics, Verdict, judge
from bayeslm.inference.laplace import Approximation, approximate, has_full_curvature
from bayeslm.inference.proposal import SPLIT_SIZE
from bayeslm.inference.run import Effort, ProgressBar, Request, Run
from bayeslm.inference.tails import shorten_tails
from bayeslm.numerics.program import on_draws
from bayeslm.numerics.threads import use_cores
from bayeslm.priors.parameters import Values

METHODS = ("auto", "exact", "batch", "nuts")
# A sampler is not run again once it has spent this much work, about half a minute, and thrice its first run's.
MENDING_WORK = 3e10
# A standardised weight this far out at the mode shows that the coordinates were made at a poor first guess.
FAR_FROM_CENTRE = 3.0
REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """Posterior draws of a model. Each of `values` has the chains end to end on its first axis."""

    spec: Spec
    values: Values
    chains: int
    method: str
    diagnostics: Diagnostics
    seed: int
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    convergence: pd.DataFrame | None = None  # kept from the checks, for the summary
    calibrated: Likelihood | None = None  # kept from the fit, to save finding it again

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood that was sampled: the model's own, or for a loss, its calibrated form."""
        return self.calibrated or calibrated_likelihood(self.spec)

    @property
    def size(self) -> int:
        return len(self.values["coef"])

    def working(self) -> Working:
        """The likelihood's quadratic approximation at the posterior mean."""
        spec, likelihood = self.spec, self.likelihood
        means = (weights.mean(axis=0) for weights in spec.weights_of(self.values))
        found = likelihood.working(sum((basis @ w for basis, w in zip(spec.bases, means, strict=True)), spec.offset))
        own = {parameter.key: self.values[parameter.key] for parameter in likelihood.parameters}
        precision = on_draws(lambda symbols: [likelihood.precision(symbols)], own)[0].mean()
        return found._replace(score=precision * found.score, information=precision * found.information)

    def by_chain(self, draws: np.ndarray) -> np.ndarray:
        return draws.reshape(self.chains, self.size // self.chains, *draws.shape[1:])


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise BayesLMError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def as_seed(seed: int | np.random.Generator | None) -> int:
    """A seed that can be recorded: the one given, or a fresh one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    return whole_number("seed", seed, 0)


def sample_posterior(
    spec: Spec,
    seed: int | None = None,
    chains: int = 4,
    draws: int = 1000,
    cores: int | None = None,
    method: str = "auto",
    progress: bool | None = None,
) -> Sample:
    if method not in METHODS:
        raise BayesLMError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    seed, chains, draws = as_seed(seed), whole_number("chains", chains, 1), whole_number("draws", draws, 10)
    with use_cores(None if cores is None else whole_number("cores", cores, 1)), ProgressBar(progress) as bar:
        request = Request(chains, draws, np.random.default_rng(seed), bar)
        for remaining in reversed(range(REFINEMENTS + 1)):
            likelihood = calibrated_likelihood(spec)
            sample = replace(_sample(spec, likelihood, request, method, seed), calibrated=likelihood)
            working = cache(sample.working)
            finer = {key: value for term in spec.terms for key, value in term.refined(sample.values, working).items()}
            if not finer or not remaining:
                break
            frame = replace(spec.frame, memory=spec.frame.memory | finer)
            spec = specify(spec.formula, frame, spec.family, spec.book.given, spec.weights, spec.kernels)
    problems = [problem for term in spec.terms for problem in term.problems(sample.values, working)]
    return replace(sample, diagnostics=replace(sample.diagnostics, problems=(*sample.diagnostics.problems, *problems)))


def _sample(spec: Spec, likelihood: Likelihood, request: Request, method: str, seed: int) -> Sample:
    total = request.chains * request.draws
    exact = partial(
        Sample, spec, chains=request.chains, method="exact", diagnostics=Diagnostics("exact draws"), seed=seed
    )
    if method in ("auto", "exact") and (solution := closed_form(spec)) is not None:
        return exact(values=solution.sample(total, request.rng))
    refuse_exact_fit(likelihood, spec.coefficients, spec.offset)
    build = partial(build_target, spec, likelihood)
    target = build()
    if not target.size and method in ("batch", "nuts"):
        target = build(integrate=False)
    if not target.size:
        return exact(values=target.expand(np.zeros((total, 0)), request.rng))
    if method == "exact":
        raise BayesLMError("This model and its priors are not conjugate, so it has no exact route. Use method='auto'.")
    request.progress.show("Finding the mode", 0, 1)
    modes = approximate(target, request.rng)
    if target.leading and np.abs(modes[0].mean[target.leading :]).max(initial=0) > FAR_FROM_CENTRE:
        target = build(around=target.expand(modes[0].mean[None], None))
        modes = approximate(target, request.rng)
    target, modes = shorten_tails(target, modes)
    return _Attempts(spec, target, request, seed).settle(modes, method)


class _Attempts:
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
