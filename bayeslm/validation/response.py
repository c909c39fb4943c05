"""What a model predicts of each row, and by what measure, so that unlike scores are never compared."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in
from bayeslm.factory.spec import Spec
from bayeslm.families.cox import CoxLikelihood
from bayeslm.families.losses import LossLikelihood
from bayeslm.formula import Frame, display

DENSITY, MASS = "log density", "log probability"
STEP = 1e-6


@dataclass(frozen=True)
class Response:
    """The response as cross-validation scores it.

    Attributes
    ----------
    measure : a density, a mass, or the loss that stands in for them.
    keys : a hash of each row's index label and of what is predicted of it.
    log_jacobian : what takes each row's density from the formula's left side to the data's own column.
    """

    measure: str
    keys: np.ndarray
    log_jacobian: np.ndarray
    notes: tuple[str, ...]

    @property
    def is_likelihood(self) -> bool:
        return self.measure in (DENSITY, MASS)


def read_response(spec: Spec) -> Response:
    frame, likelihood = spec.frame, spec.likelihood
    observed = np.asarray(likelihood.observed)  # a Cox model has none
    log_jacobian, notes = np.zeros(len(frame)), []
    if isinstance(likelihood, CoxLikelihood):
        measure = f"log partial likelihood ({likelihood.family.ties} ties"
        measure += ")" if likelihood.strata is None else f", strata of {likelihood.strata.name})"
        values = [likelihood.spells.start, likelihood.spells.stop, likelihood.spells.event]
    elif isinstance(likelihood, LossLikelihood):
        measure, values = f"negative {spec.family} loss", list(observed)
    elif spec.family.is_discrete:
        measure, values = MASS, [observed[k] for k in np.argsort(likelihood.outcomes)]
    else:
        measure, columns = DENSITY, {}
        for expression, transformed in zip(spec.formula.response.arguments, observed, strict=True):
            seen, names = np.flatnonzero(~np.isnan(transformed)), names_in(expression)
            name = next((name for name in names if name not in spec.formula.predictors), names[0])
            plain = display(expression) == name
            change = None if plain or name in columns else _change(frame.take(seen), expression, name)
            if change is None:
                columns[display(expression)] = transformed
                notes += [f"The density is that of {expression}, not of {name}: it has no Jacobian."] * (not plain)
                continue
            columns[name] = np.full(len(frame), np.nan)
            columns[name][seen] = change[0]
            log_jacobian[seen] += change[1]
            notes.append(f"The density is that of {name}: it includes the Jacobian of {expression}.")
        values = [columns[name] for name in sorted(columns)]
    table = pd.DataFrame(np.array(values, dtype=float).T + 0.0, frame.index)  # -0.0 becomes 0.0
    return Response(measure, pd.util.hash_pandas_object(table).to_numpy(), log_jacobian, tuple(notes))


def _change(frame: Frame, expression: str, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """A column y and log |d expression / dy|, or None unless the expression rises, or falls, at every row."""

    def slope(step: np.ndarray) -> np.ndarray:
        above, below = (frame.new(frame.table.assign(**{name: at})).numeric(expression) for at in (y + step, y - step))
        return (above - below) / ((y + step) - (y - step))

    try:
        y = frame.numeric(name)
        typical = np.abs(y[y != 0]).mean() if y.any() else 1.0
        step = STEP * np.where(y == 0, STEP**0.5 * typical, np.abs(y))
        # In log(y + 1), a step in proportion to a tiny y is lost to rounding.
        step = np.where(np.abs(slope(step) * step) < 1e-12, np.maximum(step, STEP**1.5 * typical), step)
        slopes, wider = slope(step), slope(2 * step)
    except BayesLMError:  # the expression is undefined just beside a row, as sqrt(y) is at 0
        return None
    if not (((slopes > 0).all() or (slopes < 0).all()) and np.allclose(slopes, wider, rtol=1e-2, atol=0)):
        return None
    return y, np.log(np.abs(slopes))
