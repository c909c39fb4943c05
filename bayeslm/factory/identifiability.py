"""Find, before sampling, what the data cannot tell.

Where a proper prior still gives a posterior the finding is a note. Where nothing does, it is an error.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

from bayeslm.errors import BayesLMError
from bayeslm.expressions import listed
from bayeslm.families.base import Likelihood
from bayeslm.formula import Frame
from bayeslm.numerics.matrices import triangle
from bayeslm.terms.base import Term
from bayeslm.terms.coefficients import Coefficients
from bayeslm.terms.groups import GroupTerm

# Exact dependence leaves rounding error, far below this; a cubic in calendar years stays above it.
RANK_TOLERANCE = 1e-10


def review(frame: Frame, likelihood: Likelihood, coefficients: Coefficients, terms: Sequence[Term]) -> list[str]:
    groups = [term for term in terms if isinstance(term, GroupTerm) and term.site.index == 0]
    notes = [*likelihood.unidentified(), *_groups(frame, likelihood, groups), *_aliased_groups(coefficients, groups)]
    if coefficients.mean is None and coefficients.width:
        notes += _dependence(frame, coefficients) or _separation(likelihood, coefficients)
    return notes


def _improper(coefficients: Coefficients) -> np.ndarray:
    """For each column, whether a coefficient of it has an improper prior."""
    flat = np.array([not prior.is_proper for prior in coefficients.priors])
    return flat.reshape(-1, coefficients.width).any(axis=0)


def dependent_columns(matrix: np.ndarray) -> np.ndarray:
    """The columns that take part in an exact linear dependence."""
    products = matrix.T @ matrix
    lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    # Cross-products lose half the digits, but are enough to clear most designs.
    if np.linalg.eigvalsh(products / np.outer(lengths, lengths)).min(initial=1) > 1e-6:
        return np.arange(0)
    directions = null_space(triangle(matrix) / lengths, rcond=RANK_TOLERANCE)
    return np.flatnonzero(np.linalg.norm(directions, axis=1) > 1e-6)


def _dependence(frame: Frame, coefficients: Coefficients) -> list[str]:
    columns = coefficients.columns
    design = coefficients.likelihood.compared(coefficients.basis[: len(frame), : coefficients.width])[0]
    involved = dependent_columns(design)
    if not len(involved):
        return []
    names = listed([columns.names[i] for i in involved])
    cells = [" and ".join(f"{k} = {v}" for k, v in cell.items()) for cell in frame.empty_cells(coefficients.terms)]
    if cells:
        cause = f"No row has {listed(cells)}: the cell is empty, so the data cannot determine {names}"
    elif coefficients.width > len(frame):
        cause = f"There are {coefficients.width} coefficients for {len(frame)} rows"
    elif len(involved) == 1:
        where = " within each risk set" if np.ptp(columns.matrix[:, involved[0]]) else ""
        cause = f"{names} is constant{where}, so the data say nothing of its coefficient"
    else:
        cause = f"The columns {names} are collinear, so the data cannot separate their coefficients"
    if len(dependent_columns(design[:, _improper(coefficients)])):
        raise BayesLMError(f"{cause}. With flat priors there is no posterior: remove a term or give proper priors.")
    if len(involved) <= sum(len(positions) for _, positions in coefficients.latents):
        return []  # a shrinkage prior was chosen for this
    return [f"{cause}. That part of the result rests on the priors."]


def escape_direction(design: np.ndarray, signs: np.ndarray) -> np.ndarray | None:
    """Coefficients along which no row's likelihood falls and some rise for ever, if there are any.

    It is a linear programme: signs * (design @ d) >= 0, with equality where the sign is 0. It is solved on a
    few rows, and those that its solution breaks are added until none is left.
    """
    if not design.shape[1] or not signs.any():
        return None
    sizes = np.maximum(design.max(axis=0), -design.min(axis=0))
    sizes[sizes == 0] = 1
    gain = signs @ design / sizes
    rows = np.unique(np.linspace(0, len(design) - 1, 40 + 6 * design.shape[1]).astype(int))
    while True:
        chosen, fixed = design[rows] / sizes, signs[rows] == 0
        bounded = np.vstack([-signs[rows][~fixed, None] * chosen[~fixed], chosen[fixed], -chosen[fixed]])
        solution = linprog(-gain, A_ub=bounded, b_ub=np.zeros(len(bounded)), bounds=(-1, 1))
        if not solution.success or -solution.fun < 1e-6:
            return None
        moves = design @ (solution.x / sizes)
        broken = np.where(signs == 0, np.abs(moves), -signs * moves)
        broken[rows] = 0
        worst = np.argsort(broken)[-5 * design.shape[1] :]
        if broken[worst[-1]] < 1e-8:
            return solution.x
        rows = np.union1d(rows, worst)


def _separation(likelihood: Likelihood, coefficients: Coefficients) -> list[str]:
    design, signs = likelihood.compared(coefficients.basis[: len(coefficients.sites[0].frame), : coefficients.width])
    if signs is None or coefficients.latents:
        return []
    notes = []
    for site, own in zip(coefficients.sites, signs.reshape(-1, len(design)), strict=True):
        direction = escape_direction(design, own)
        if direction is None:
            continue
        terms = [*dict.fromkeys(np.array(coefficients.columns.terms)[np.abs(direction) > 1e-7])]
        names = listed([site.prefix + term for term in terms if term != "Intercept" or len(terms) == 1])
        cause = f"Perfect separation: {names} can predict some rows exactly, so the likelihood has no maximum"
        if escape_direction(design[:, _improper(coefficients)], own) is not None:
            raise BayesLMError(f"{cause}. With flat priors there is no posterior: give proper priors.")
        notes.append(f"{cause}. The size of that effect rests on the priors.")
    return notes


def _groups(frame: Frame, likelihood: Likelihood, groups: Sequence[GroupTerm]) -> list[str]:
    notes, rows = [], int(frame.weights.sum())
    has_sigma = any(parameter.key == "sigma" and parameter.size for parameter in likelihood.parameters)
    for term in groups:
        if term.levels == 1:
            raise BayesLMError(
                f"{term.text} has one level ({term.labels[0]!r}), so its variance cannot be estimated. Remove the term."
            )
        if has_sigma and term.size >= rows:
            cause = (
                f"{term.text} has {term.size} group effects for {rows} rows, so the data cannot separate their "
                "variance from the residual variance."
            )
            if term.levels >= rows:
                raise BayesLMError(
                    f"{cause} Remove the term, or give known errors with family=\"gaussian(se='column')\"."
                )
            notes.append(f"{cause} The split rests on the priors; try (1 | {term.spec.name}).")
        elif term.levels >= rows and _is_binary(likelihood):
            notes.append(f"{term.text} has one binary row for each level, so its variance rests on the prior.")
        if len(dependent_columns(term.columns)):
            notes.append(f"The effects in {term.text} are collinear, so their variances rest on the priors.")
        elif term.spec.terms.intercept and term.width > 1 and all(_is_function_of(x, term) for x in term.columns.T):
            notes.append(
                f"Nothing in {term.text} varies within a level of {term.spec.name}, so the data cannot separate its "
                f"slopes from its intercepts. Try (1 | {term.spec.name})."
            )
    for first, second in combinations(groups, 2):
        if {*first.names} & {*second.names} and first.levels == second.levels and _is_function_of(second.codes, first):
            notes.append(
                f"{first.text} and {second.text} group the rows alike, so the data cannot separate their variances."
            )
    return notes


def _is_binary(likelihood: Likelihood) -> bool:
    signs = likelihood.escapes()
    return signs is not None and bool((signs != 0).all())


def _is_function_of(values: np.ndarray, term: GroupTerm) -> bool:
    """Whether the rows of one level all have the same value."""
    by_level = np.zeros(term.levels, values.dtype)
    by_level[term.codes] = values
    return bool((by_level[term.codes] == values).all())


def _aliased_groups(coefficients: Coefficients, groups: Sequence[GroupTerm]) -> list[str]:
    notes = []
    for term in groups:
        if term.levels <= coefficients.width and term.spec.terms.intercept:
            design, indicators = coefficients.columns.matrix, np.eye(term.levels)[term.codes]
            if np.abs(indicators - design @ np.linalg.lstsq(design, indicators)[0]).max() < 1e-7:
                notes.append(
                    f"The fixed effects already give each level of {term.spec.name} its own mean, so the variance "
                    f"of {term.text} rests on the prior. Keep {term.spec.name} in one place."
                )
    return notes
