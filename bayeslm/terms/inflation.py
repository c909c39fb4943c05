"""How much wider a coefficient's default prior must be, because it cancels others by construction.

In `g * year` the coefficient of g is its effect in the year 0, which can be huge; so are the means in `0 + g + year`,
and the coefficients of raw powers. The factor is the root of a variance inflation factor: the column's length over
what is left of it after regression on the related columns. Columns that merely happen to be correlated are not
related, since holding those apart is what a prior is for.
"""

from collections import Counter

import numpy as np

from bayeslm.formula import Columns
from bayeslm.numerics.matrices import triangle
from bayeslm.priors.scale import moments

# What is left of a column of length 1 is an exact dependence below this, and no width of prior would help.
EXACT = 1e-9


def inflation(columns: Columns, matrix: np.ndarray, weights: np.ndarray, centered: bool) -> np.ndarray:
    """A factor for each column. Unless they are `centered`, all are related, for together they carry the mean."""
    factors, terms = np.ones(len(columns.names)), np.array(columns.terms)
    if not centered and len(terms) > 1:
        return _factors(_standard_rows(matrix, weights, centered), jointly=True)
    by_term = dict(zip(columns.terms, columns.variables, strict=True))
    uses = Counter(name for variables in by_term.values() for name in variables)
    # The columns of a numeric term, such as g:year, are related to each other. A factor's indicators are not.
    bases = {term for term, width in Counter(columns.terms).items() if width > 1 and term in columns.numeric_terms}
    entangled = [term for term in by_term if term in bases or any(uses[name] > 1 for name in by_term[term])]
    if not entangled:
        return factors
    chosen = np.isin(terms, entangled)
    products = _standard_rows(matrix[:, chosen], weights, centered)
    for term in entangled:
        related = [other for other in entangled if other != term and by_term[other] & by_term[term]]
        own, others = products[:, terms[chosen] == term], products[:, np.isin(terms[chosen], related)]
        left = own - others @ np.linalg.lstsq(others, own, rcond=1e-11)[0]
        factors[terms == term] = _factors(left, jointly=term in bases)
    return factors


def _standard_rows(matrix: np.ndarray, weights: np.ndarray, centered: bool) -> np.ndarray:
    """A few rows with the inner products of the columns, each scaled to length 1."""
    shifted = matrix - moments(matrix, weights)[0] if centered else matrix
    rows = shifted * np.sqrt(weights)[:, None]
    rows = triangle(rows) if len(rows) > rows.shape[1] else rows
    lengths = np.linalg.norm(rows, axis=0)
    return rows / np.where(lengths > 0, lengths, 1)


def _factors(left: np.ndarray, jointly: bool) -> np.ndarray:
    """One over the length of each column, or `jointly` of its residual on the others."""
    if not jointly:
        lengths = np.linalg.norm(left, axis=0)
        return 1 / np.where(lengths > EXACT, lengths, 1)
    _, sizes, axes = np.linalg.svd(left, full_matrices=False)
    return np.maximum(np.linalg.norm(axes[sizes > EXACT] / sizes[sizes > EXACT, None], axis=0), 1)
