"""Departures from missing at random: a shift, delta, in the responses that follow a subject's dropout."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bayeslm.errors import BayesLMError
from bayeslm.expressions import quote_name, suggest
from bayeslm.families.covariance.repeated import RepeatedLikelihood
from bayeslm.formula import level_label
from bayeslm.priors.parameters import Values
from bayeslm.results.completion import Completion


def ordered_likelihood(completion: Completion) -> RepeatedLikelihood:
    likelihood = completion.likelihood
    if not isinstance(likelihood, RepeatedLikelihood):
        raise BayesLMError("delta applies after dropout, which needs visits in time, as in us(visit | id).")
    if not likelihood.is_ordered:
        raise BayesLMError(f"delta applies after dropout. {likelihood.unknown_order(likelihood.visits)}")
    if likelihood.kind.is_continuous and not completion.after_dropout.any():
        raise BayesLMError(
            f"{likelihood.term.text} has no schedule from which to tell who dropped out. "
            "Give each planned visit that was missed a row with an empty response."
        )
    return likelihood


def as_delta(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise BayesLMError(f"A delta is a finite number in the response's units, not {value!r}.")
    return float(value)


def as_deltas(deltas: Any) -> list[float]:
    return list(dict.fromkeys(map(as_delta, deltas if pd.api.types.is_list_like(deltas) else [deltas])))


def check_arm(completion: Completion, arm: str) -> None:
    if arm not in (columns := completion.spec.formula.predictors):
        raise BayesLMError(f"The model has no column {arm!r}. {suggest(arm, columns)}")
    if not completion.is_subject_level(arm):
        raise BayesLMError(f"{arm} changes within subjects, so it cannot be the arm.")


def dropouts(completion: Completion, arm: str, levels: list[str]) -> np.ndarray:
    """For each of these levels of the column `arm`, 1 in the rows that follow a dropout: (rows, levels)."""
    factor = completion.frame.factor(quote_name(arm), unseen="extend")
    for level in levels:
        if level not in factor.levels:
            raise BayesLMError(f"{arm} has no level {level!r}. {suggest(level, factor.levels)}")
    inside = factor.codes[:, None] == [factor.levels.index(level) for level in levels]
    return (inside & completion.after_dropout[:, None]).astype(float)


def shifts(completion: Completion, delta: float | Mapping[Any, float], arm: str | None) -> np.ndarray:
    """What is added to each measurement."""
    if not isinstance(delta, Mapping):
        if as_delta(delta):
            ordered_likelihood(completion)
        return as_delta(delta) * completion.after_dropout
    ordered_likelihood(completion)
    levels, frame = [*map(level_label, delta)], completion.spec.frame
    if arm is None:
        named = completion.spec.formula.predictors
        found = [name for name in named if {*levels} <= {*frame.factor(quote_name(name)).levels}]
        if len(found := [name for name in found if completion.is_subject_level(name)]) != 1:
            which = f"Each of {', '.join(found)} has" if found else "No column of the subjects has"
            raise BayesLMError(f"{which} the levels {', '.join(levels)}. Check them, and name the column with arm=.")
        (arm,) = found
    check_arm(completion, arm)
    return dropouts(completion, arm, levels) @ [*map(as_delta, delta.values())]


class Reanalysis:
    """Contrasts `rows @ beta` when delta times each column of `indicators` is added to the imputed responses.

    Each posterior draw gives one completed data set, in which generalised least squares estimates a contrast as
    a'y. The draw less that estimate, -a'e for residuals e, is a draw of the complete-data error. Delta moves the
    estimate by a'd, and stretches the error as it stretches the subjects' scores a_i'e_i. Pooling over the draws
    adds the variance between imputations to that within them, as Rubin's rules do, and at zero changes nothing.
    """

    def __init__(
        self, completion: Completion, values: Values, rows: np.ndarray, indicators: np.ndarray, seed: int
    ) -> None:
        design, layout = completion.spec.coefficients.columns_at(completion.frame).matrix, completion.layout
        # An orthonormal basis keeps the normal equations well conditioned in any units.
        lengths = np.linalg.norm(design, axis=0)
        lengths[lengths == 0] = 1
        basis, singular, right = np.linalg.svd(design / lengths, full_matrices=False)
        kept = singular > 1e-10 * singular[0]
        basis, right, scaled = basis[:, kept], right[kept], rows / lengths
        if not np.allclose(scaled @ right.T @ right, scaled, atol=1e-7 * np.abs(scaled).max()):
            raise BayesLMError("The data do not determine this contrast: a cell is empty or columns are collinear.")
        weighted, some = np.empty_like(basis), slice(None, None, max(len(values["coef"]) // 200, 1))
        for pattern in layout.patterns():
            structure = completion.likelihood.structures[pattern.arm]
            own = {parameter.key: values[parameter.key][some] for parameter in structure.parameters}
            precision = np.linalg.inv(structure.matrix(own, pattern.visits).mean(axis=0))
            weighted[pattern.members] = precision @ basis[pattern.members]
        solver = np.linalg.solve(basis.T @ weighted, weighted.T)
        influence = scaled @ right.T / singular[kept] @ solver  # (contrasts, measurements)
        unexplained = indicators - basis @ (solver @ indicators)

        self.draws = rows @ values["coef"].T
        self.slopes = influence @ indicators
        self.errors, self._squares = np.zeros((2, *self.draws.shape))
        self._crossed = np.zeros((*self.draws.shape, indicators.shape[1]))
        self._added = np.zeros((len(rows), *[indicators.shape[1]] * 2))
        for block in completion.draw(values, seed):
            subjects = pd.factorize(layout.subject[block.positions])[0]
            for contrast, weights in enumerate(influence[:, block.positions]):
                by_subject = sp.csr_array((weights, (subjects, np.arange(len(subjects)))))
                scores, added = by_subject @ block.residuals, by_subject @ unexplained[block.positions]
                self.errors[contrast] -= scores.sum(axis=0)
                self._squares[contrast] += np.square(scores).sum(axis=0)
                self._crossed[contrast] += scores.T @ added
                self._added[contrast] += added.T @ added

    def at(self, delta: np.ndarray) -> np.ndarray:
        """(contrasts, draws)."""
        growth = (2 * self._crossed @ delta + (self._added @ delta @ delta)[:, None]) / self._squares
        return self.draws + (self.slopes @ delta)[:, None] + (np.sqrt(1 + growth) - 1) * self.errors


def side_of_zero(draws: np.ndarray, prob: float) -> np.ndarray:
    """1 where an interval lies above zero, -1 where below, else 0."""
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    return (lower > 0).astype(int) - (upper < 0)


def default_deltas(analysis: Reanalysis, prob: float) -> list[float]:
    """Round steps that carry each contrast to zero, or, if one's interval holds zero already, to either side."""
    slopes, means, sds = analysis.slopes.sum(axis=1), analysis.draws.mean(axis=1), analysis.draws.std(axis=1)
    moves = np.abs(slopes) > 1e-6
    if not moves.any():
        return [0.0]
    margins = np.where(side_of_zero(analysis.draws, prob) == 0, 3 * sds, 0)
    ends = np.append((np.array([margins, -margins]) - means)[:, moves] / slopes[moves], 0)
    rough = np.ptp(ends) / 10
    unit = 10.0 ** np.floor(np.log10(rough))
    step = unit * min(multiple for multiple in (1, 2, 5, 10) if multiple * unit >= rough)
    steps = np.arange(np.floor(ends.min() / step), np.ceil(ends.max() / step) + 1)
    return [float(f"{count * step:z.6g}") for count in (steps[::-1] if ends.max() <= 0 else steps)]
