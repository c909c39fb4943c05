"""Refit a model to resamples of its independent units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.classical.optimum import Optimum
from bayeslm.classical.units import Units, groupings
from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in
from bayeslm.factory.recipe import Recipe
from bayeslm.factory.spec import Spec
from bayeslm.parallel import run_many

# Replicates with no estimate are not a random few, so more than this share would distort the interval.
MOST_FAILURES = 0.2
MOST_REPLICATES = 10**6


@dataclass(frozen=True)
class Replicates:
    """The model's values in each replicate, as draws. Group effects are left out, as their levels differ."""

    values: dict[str, np.ndarray]
    label: str
    notes: list[str]


def resample(
    spec: Spec, solve: Callable[[Spec], Optimum], units: Units, count: int, seed: int | None, executor: Any
) -> Replicates:
    if not (isinstance(count, int | np.integer) and 20 <= count <= MOST_REPLICATES):
        raise BayesLMError(f"replicates must be a whole number from 20 to {MOST_REPLICATES:,}, not {count!r}.")
    task = partial(_replicate, Recipe.of(spec), solve, spec.frame.kept, spec.frame.weights, units, _relabelled(spec))
    outcomes = run_many(task, range(count), seed, executor, label="Bootstrap")
    results, notes = outcomes.results, outcomes.notes("replicates")
    if len(results) < (1 - MOST_FAILURES) * count:
        raise BayesLMError(f"The bootstrap gives no interval here: {notes[0]}")
    values = {key: np.concatenate([result[key] for result in results]) for key in results[0]}
    over = "rows" if units.name is None else f"levels of {units.name}"
    return Replicates(values, f"percentiles of {len(results):,} resamples of the {over} (seed {outcomes.seed})", notes)


def _relabelled(spec: Spec) -> list[str]:
    """The grouping columns whose levels get new labels, so that a unit drawn twice is two units."""
    if not spec.formula.groups:
        return []
    fixed = replace(spec.formula, groups=(), specials=tuple(s for s in spec.formula.specials if not s.given)).variables
    chosen = []
    for factors in groupings(spec):
        free = [name for factor in factors for name in names_in(factor) if name not in fixed]
        if not free:
            raise BayesLMError(f"{':'.join(factors)} is also a predictor, so its levels cannot be resampled.")
        chosen.append(free[-1])
    return list(dict.fromkeys(chosen))


def _replicate(
    recipe: Recipe,
    solve: Callable[[Spec], Optimum],
    kept: np.ndarray,
    weights: np.ndarray,
    units: Units,
    relabelled: list[str],
    _: int,
    seed: int,
) -> dict[str, np.ndarray]:
    total = units.copies.sum()
    drawn = np.random.default_rng(seed).multinomial(int(total), units.copies / total)[units.codes]
    if relabelled:
        rows = np.repeat(np.arange(len(kept)), drawn)
        copy = np.arange(len(rows)) - np.repeat(np.cumsum(drawn) - drawn, drawn)
        recipe = recipe.on_rows(kept[rows], weights[rows])
        labels = {name: pd.factorize(recipe.table[name])[0] * drawn.max() + copy for name in relabelled}
        memory = {key: value for key, value in recipe.memory.items() if not _mentions(key, relabelled)}
        recipe = replace(recipe, table=recipe.table.assign(**labels), memory=memory)
    else:
        recipe = recipe.on_rows(kept[drawn > 0], (drawn * weights / units.copies[units.codes])[drawn > 0])
    optimum = solve(recipe.build())
    groups = {term.key for term in optimum.problem.groups}
    return {key: value for key, value in optimum.estimates.items() if key not in groups}


def _mentions(key: str, columns: list[str]) -> bool:
    """Whether an entry of a frame's memory holds the kind or the levels of one of these columns."""
    what, _, subject = key.partition(":")
    if what == "levels":
        return any(name in columns for expression in subject.split(" : ") for name in names_in(expression))
    return what == "kind" and subject in columns
