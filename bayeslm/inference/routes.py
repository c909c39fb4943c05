"""From a specification to its draws: in closed form where there is one, and else by a sampler."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from bayeslm.conjugate import closed_form
from bayeslm.errors import BayesLMError
from bayeslm.factory.collapsed import build_target
from bayeslm.factory.exact_fit import refuse_exact_fit, refuse_vanished_noise
from bayeslm.factory.spec import Spec, specify
from bayeslm.families.base import Likelihood
from bayeslm.inference.arguments import as_seed, whole_number
from bayeslm.inference.attempts import Attempts
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.laplace import approximate
from bayeslm.inference.progress import ProgressBar
from bayeslm.inference.run import Request
from bayeslm.inference.sample import Sample
from bayeslm.inference.tails import shorten_tails
from bayeslm.numerics.threads import use_cores

METHODS = ("auto", "exact", "batch", "nuts")
# A standardised weight this far out at the mode shows that the coordinates were made at a poor first guess.
FAR_FROM_CENTRE = 3.0
REFINEMENTS = 3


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
    refuse_exact_fit(spec)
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
    refuse_vanished_noise(spec, target.expand(modes[0].mean[None], None))
    target, modes = shorten_tails(target, modes)
    return Attempts(spec, target, request, seed).settle(modes, method)
