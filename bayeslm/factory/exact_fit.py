"""Refuse a response that the effects fit exactly: its likelihood grows without limit as the noise goes to 0."""

import numpy as np
from scipy.linalg import lstsq
from scipy.stats import median_abs_deviation

from bayeslm.errors import BayesLMError
from bayeslm.factory.spec import Spec
from bayeslm.priors.parameters import Values
from bayeslm.terms.groups import GroupTerm

# A sigma this far below the response's spread is rounding error.
VANISHED = 1e-9


def refuse_exact_fit(spec: Spec) -> None:
    if (eta := spec.likelihood.noiseless()) is None:
        return
    design, wanted = spec.coefficients.basis, eta - spec.offset
    rounding, rows = 1e-13 * np.abs(eta).max() + 1e-11 * np.ptp(eta), np.arange(len(eta))
    remedy = f"fix the noise, as in priors={{{spec.likelihood.parameters[0].key!r}: 1}}"
    if _is_exact(design, wanted, rounding, rows):
        raise BayesLMError(
            "The predictors fit the response exactly, so there is no noise to estimate. Check that the response is "
            f"not among them, or {remedy}."
        )
    for term in spec.terms:
        if isinstance(term, GroupTerm) and term.spec.terms.intercept:
            anchors = np.zeros(term.levels, int)
            anchors[term.codes] = rows  # any one row of each level
            others = np.flatnonzero(anchors[term.codes] != rows)
            if _is_exact(design, wanted, rounding, others, anchors[term.codes[others]]):
                raise BayesLMError(
                    f"The response has no noise within a level of {term.spec.name}, so {term.text} fits it exactly. "
                    f"If it was measured once for each level, keep one row of each and remove the term. Or {remedy}."
                )


def refuse_vanished_noise(spec: Spec, mode: Values) -> None:
    """Heavy tails can set the other rows aside, so they need only many rows to be fitted exactly."""
    eta = spec.likelihood.noiseless()
    if eta is None or "sigma" not in mode:
        return
    some = eta[:: len(eta) // 10_000 + 1]
    if mode["sigma"].item() > VANISHED * (median_abs_deviation(some) or some.std()):
        return
    values, counts = np.unique(eta, return_counts=True)
    tied = f", such as the {counts.max():,} where it is {values[counts.argmax()] + 0:g}" if counts.max() > 2 else ""
    raise BayesLMError(
        f"The model fits {spec.formula.response.text} exactly in so many rows{tied}, that sigma has no posterior: it "
        "goes to 0. Model those rows apart, choose another family, or fix the noise, as in priors={'sigma': 1}."
    )


def _is_exact(
    design: np.ndarray, wanted: np.ndarray, rounding: float, rows: np.ndarray, less: np.ndarray | None = None
) -> bool:
    """Whether the design fits these rows, or their differences from the rows `less`, with rows to spare."""
    if len(rows) <= design.shape[1] + 1:
        return False
    few = slice(None, None, max(len(rows) // (2 * design.shape[1] + 20), 1))  # these settle it for any noisy response
    for some in (few, slice(None)):
        x, y = design[rows[some]], wanted[rows[some]]
        if less is not None:
            x, y = x - design[less[some]], y - wanted[less[some]]
        x /= np.maximum(np.abs(x).max(axis=0), 1e-300)
        if np.abs(y - x @ lstsq(x, y, lapack_driver="gelsy")[0]).max() > rounding:
            return False
    return True
