"""The checks that every sampled fit must pass, and what to say when it does not."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import softmax

from bayeslm.inference.run import Run
from bayeslm.numerics.ranks import normal_scores

# The thresholds of Vehtari and others (2021, 2024) and Betancourt (2016).
R_HAT_LIMIT, ESS_NEEDED, PARETO_K_LIMIT, BFMI_NEEDED = 1.01, 400, 0.7, 0.3
# Pareto k is blind to scale, so it says nothing of weights that all lie within this multiple of their mean.
HARMLESS_WEIGHT = 8.0
WATCHED_EFFECTS = 6


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """How a fit was made and whether it can be trusted.

    Attributes
    ----------
    problems : what failed, and what to do about it.
    history : what was tried first, and why it was set aside.
    r_hat, ess_bulk, ess_tail, bfmi : the worst over parameters or chains; None where they do not apply.
    """

    sampler: str
    problems: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    divergences: int = 0
    bfmi: float | None = None
    pareto_k: float | None = None
    largest_weight: float | None = None

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        excused = (self.pareto_k or 0) > PARETO_K_LIMIT and (self.largest_weight or np.inf) < HARMLESS_WEIGHT
        figures = [
            f"{label} {value:{style}}"
            for label, value, style in [
                ("largest R-hat", self.r_hat, ".3f"),
                ("smallest bulk ESS", self.ess_bulk, ".0f"),
                ("smallest tail ESS", self.ess_tail, ".0f"),
                ("divergences", None if self.bfmi is None else self.divergences, "d"),
                ("BFMI", self.bfmi, ".2f"),
                ("Pareto k", self.pareto_k, ".2f"),
                ("harmless, as the largest weight over their mean is", self.largest_weight if excused else None, ".1f"),
            ]
            if value is not None
        ]
        verdict = "All checks passed" if self.ok else "CHECKS FAILED"
        return f"{verdict} ({self.sampler}{': ' if figures else ''}{', '.join(figures)})."

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.problems])


@dataclass(frozen=True)
class Verdict:
    """A run's diagnostics, and which kind of mending would help."""

    diagnostics: Diagnostics
    table: pd.DataFrame
    bad_geometry: bool
    slow_mixing: bool

    @property
    def badness(self) -> float:
        found = self.diagnostics
        slow = ESS_NEEDED / max(min(found.ess_bulk or np.inf, found.ess_tail or np.inf), 1)
        return slow + found.divergences / 10 + 50 * ((found.r_hat or 1) - 1) + self.bad_geometry


def convergence(draws: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Bulk and tail ESS and rank-normalised R-hat of (quantities, chains, draws)."""
    if draws.shape[1] == 1:  # the halves of a lone chain are compared
        draws = draws[:, 0, : draws.shape[2] // 2 * 2].reshape(len(draws), 2, -1)
    table = pd.DataFrame(np.nan, index=names, columns=["ess_bulk", "ess_tail", "r_hat"])
    varying = np.ptp(draws, axis=(1, 2)) > 0
    if varying.any():
        draws = draws[varying]
        with np.errstate(all="ignore"):
            tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
            # ArviZ's own "bulk" and "rank" give the same figures, but spend three times as long on ranking.
            halves = np.delete(draws, draws.shape[2] // 2, axis=2) if draws.shape[2] % 2 else draws
            scores = normal_scores(halves)
            folded = normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
            r_hat = np.maximum(*(array_stats.rhat(each, method="split") for each in (scores, folded)))
            table.loc[varying] = np.column_stack([array_stats.ess(scores, method="mean"), tail, r_hat])
    return table


def pareto_k(log_weights: np.ndarray) -> float:
    finite = np.maximum(log_weights - log_weights.max(), -700)
    with np.errstate(all="ignore"):
        return float(array_stats.psislw(-finite)[1]) if np.ptp(finite) > 1e-9 else 0.0


def judge(run: Run, reported: Mapping[str, np.ndarray], leading: int) -> Verdict:
    """Check the reported parameters, and the sampled weights that mix worst."""
    chains, draws, _ = run.points.shape
    others = run.points[:, :, leading:]
    jumps = np.square(np.diff(others[:, :200], axis=1)).mean(axis=(0, 1)) / (others[:, ::5].var(axis=(0, 1)) + 1e-300)
    watched = np.argsort(jumps)[: WATCHED_EFFECTS if others.shape[2] > len(reported) else 0]
    stacked = np.array([*(values.reshape(chains, draws) for values in reported.values()), *others.T[watched].mT])
    table = convergence(stacked, [*reported, *["a group or smooth effect"] * len(watched)])

    total, problems = chains * draws, []
    r_hat, bulk, tail = table.r_hat.max(), table.ess_bulk.min(), table.ess_tail.min()
    stuck = not np.isfinite(stacked).all() or not np.ptp(run.points, axis=1).all()
    # R-hat is noisy in a short run even for independent draws.
    unmixed = stuck or r_hat > max(R_HAT_LIMIT, 1 + 20 / total)
    if stuck:
        problems.append("A chain never moved or left the finite numbers. Check that the priors suit the data.")
    elif unmixed:
        problems.append(
            f"The chains disagree about {table.r_hat.idxmax()} (R-hat {r_hat:.3f}). The posterior may have several "
            "modes or be weakly identified: ask for more draws, simplify the model or tighten its priors."
        )
    if min(bulk, tail) < ESS_NEEDED:
        name = table[["ess_bulk", "ess_tail"]].min(axis=1).idxmin()
        problems.append(
            f"{name} has only {min(bulk, tail):.0f} effective draws; {ESS_NEEDED} are needed. Ask for more draws."
        )
    slow = unmixed or min(bulk, tail) < min(ESS_NEEDED, total / 2)

    mixing_problems, divergences, bfmi, k, largest = len(problems), 0, None, None, None
    if run.statistics:
        divergences = int(run.statistics["diverging"].sum())
        bfmi = float(array_stats.bfmi(run.statistics["energy"]).min())
        if divergences:
            problems.append(
                f"{divergences} of {total} draws diverged, so part of the posterior may be missed. "
                "Tighten the priors of the scale parameters, or remove a term that the data barely inform."
            )
        if bfmi < BFMI_NEEDED:
            problems.append(f"The sampler explores the tails poorly (BFMI {bfmi:.2f}). Use priors with lighter tails.")
    if run.log_weights is not None:
        k = pareto_k(run.log_weights)
        largest = float(softmax(run.log_weights).max() * len(run.log_weights))
        if not (k <= PARETO_K_LIMIT or largest < HARMLESS_WEIGHT):
            problems.append(
                f"The proposal does not cover the posterior (Pareto k {k:.2f}). Use method='auto' or 'nuts'."
            )
    r_hat, bulk, tail = (None if np.isnan(figure) else float(figure) for figure in (r_hat, bulk, tail))
    diagnostics = Diagnostics(run.sampler, tuple(problems), (), r_hat, bulk, tail, divergences, bfmi, k, largest)
    return Verdict(diagnostics, table.iloc[: len(reported)], len(problems) > mixing_problems, bool(slow))
