"""Independence Metropolis from a fitted heavy-tailed proposal. All proposals are evaluated in one batch."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from bayeslm.factory.target import Target
from bayeslm.inference.laplace import Approximation
from bayeslm.inference.proposal import SPLIT_SIZE, Proposal
from bayeslm.inference.run import Effort, Request, Run
from bayeslm.inference.screening import PROBES, Screen, metropolis
from bayeslm.numerics.fork import Report, run_both

# Below this share of effective proposals, Hamiltonian moves are both cheaper and safer.
EFFICIENCY_NEEDED = 0.2
# Work that is not worth saving: about a twentieth of a second.
SPARE_WORK = 6e7
# A curved posterior in few dimensions can take several trials to be found at all, and is cheap to try.
TRIALS, TRIALS_IF_SMALL = 5, 10
# Each half of the proposals is weighed in this many pieces, so that progress can be shown.
PIECES = 2


class Sampler:
    """Fits a proposal in a few trials. Each run after the first refits it to the draws of the one that failed."""

    def __init__(self, target: Target, modes: list[Approximation], request: Request) -> None:
        self.target, self.request = target, request
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self.proposal = proposal = Proposal.at(modes, target.leading)
        self._screen = Screen(target, proposal.sample(PROBES, request.rng), request.chains * request.draws)
        count = int(np.clip(SPARE_WORK / 4 / target.density.cost, 300, 2000))
        small = target.size <= SPLIT_SIZE
        trials = TRIALS_IF_SMALL if small else TRIALS
        for trial in range(trials):
            request.progress.show("Fitting a proposal", trial, trials)
            points = proposal.sample(count, request.rng)
            log_weights = self._log_weights(proposal, points)
            if not np.isfinite(log_weights).any():
                break
            weights = softmax(log_weights)
            efficiency = 1 / np.square(weights).sum() / count
            gained = efficiency > 1.15 * self.proposal.efficiency
            # A high efficiency can be luck, and a low one a tail just found, so later fits win close calls.
            if efficiency > 0.7 * self.proposal.efficiency:
                self.proposal = replace(proposal, efficiency=efficiency)
            # Where even heavy tails leave the weights this even, they are nearly all that is wrong with the proposal.
            if trial == 0 and efficiency > 0.88 and not proposal.wide:
                self.proposal = self.proposal.lightened()
            # A scale's skew hardly shows in the efficiency, but chains stick in its tail: it gets two refits.
            good = efficiency > 0.75 and (trial >= 2 or not proposal.wide or weights.max() * count < 1.5)
            stalled = (trial >= 2 and not gained) or (trial > 0 and efficiency < 0.02)
            if good or (stalled and not (small and efficiency < 2 * EFFICIENCY_NEEDED)):
                break
            proposal, count = proposal.refitted(points, weights), max(count, min(25 * target.size, 1500), 600)

    def run(self, effort: Effort) -> Run:
        """Chains that keep every few steps: as many as a weak proposal needs, and more where they are cheap."""
        target, request, efficiency = self.target, self.request, self.proposal.efficiency
        if self._last is not None:
            refitted = self.proposal.refitted(self._last[0], softmax(self._last[1]))
            self.proposal = replace(refitted, efficiency=efficiency, defensive=min(2 * refitted.defensive, 0.4))
        # Extra steps are worth as much work as each kept draw costs anyway.
        fixed = SPARE_WORK / (request.chains * request.draws) + target.expansion.cost
        affordable = 1 + fixed // (target.density.cost + 100 + 20 * target.size)
        thinning = int(max(1, round(0.55 / efficiency), min(np.ceil(2.2 / efficiency), affordable)))
        thinning *= effort.thinning
        burn = 15 * thinning
        steps = burn + request.draws * thinning
        points = self.proposal.sample(request.chains * steps, request.rng)
        work = len(points) * target.density.cost
        pieces = np.array_split(points, 2 * PIECES)

        def weigh(side: int, report: Report) -> np.ndarray:
            logs = []
            for done, piece in enumerate(pieces[side * PIECES : (side + 1) * PIECES]):
                report(done / PIECES)
                logs.append(self._log_weights(self.proposal, piece))
            return np.concatenate(logs)

        def exact(positions: np.ndarray) -> np.ndarray:
            return target.log_density(points[positions]) - self.proposal.log_density(points[positions])

        log_weights = np.concatenate(run_both(weigh, work, partial(request.progress.show, "Sampling", total=1)))
        slack = request.rng.standard_exponential((request.chains, steps))
        held = metropolis(log_weights.reshape(slack.shape), slack, self._screen.margin, exact)
        self._last = points, log_weights
        kept = points[held[:, burn + thinning - 1 :: thinning]]
        return Run("independence Metropolis", kept, log_weights=log_weights, work=work)

    def _log_weights(self, proposal: Proposal, points: np.ndarray) -> np.ndarray:
        return self._screen.log_density(points) - proposal.log_density(points)
