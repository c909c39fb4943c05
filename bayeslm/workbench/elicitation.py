"""A prior from statements about it, such as "90% between 0.001 and 0.01"."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import logit, ndtri

from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.expressions import shorten, suggest
from bayeslm.limits import MAX_EXPRESSION_LENGTH
from bayeslm.priors.prior import Prior
from bayeslm.workbench.distributions import from_prior

NUMBER = r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?%?)"
EXAMPLES = "'90% between 1 and 5', '95% below 5', '80% above 0', 'median 2' or 'mean 2'"
SCALES: dict[tuple[float, float], Callable] = {(-np.inf, np.inf): np.asarray, (0, np.inf): np.log, (0, 1): logit}
REAL, POSITIVE, UNIT = SCALES


class _Shape(NamedTuple):
    """A family's arguments, from a centre m and a spread s on the scale where its support is the whole line.

    Each is near enough to normal there for (m, s) to be a good start, and well scaled for the search.
    """

    support: tuple[float, float]
    arguments: Callable[[float, float], tuple[float, ...]]
    free: int = 2


SHAPES = {
    **dict.fromkeys(["Normal", "Cauchy", "Laplace", "Logistic"], _Shape(REAL, lambda m, s: (m, s))),
    "StudentT": _Shape(REAL, lambda m, s: (4, m, s)),
    "LogNormal": _Shape(POSITIVE, lambda m, s: (m, s)),
    "Gamma": _Shape(POSITIVE, lambda m, s: (s**-2, np.exp(-m) / s**2)),
    "InverseGamma": _Shape(POSITIVE, lambda m, s: (s**-2, np.exp(m) / s**2)),
    "Weibull": _Shape(POSITIVE, lambda m, s: (1 / s, np.exp(m))),
    "Exponential": _Shape(POSITIVE, lambda m, s: (np.exp(-m),), 1),
    **dict.fromkeys(["HalfNormal", "HalfCauchy"], _Shape(POSITIVE, lambda m, s: (np.exp(m),), 1)),
    "Beta": _Shape(UNIT, lambda m, s: ((1 + np.exp(m)) / s**2, (1 + np.exp(-m)) / s**2)),
    "LogitNormal": _Shape(UNIT, lambda m, s: (m, s)),
}


def elicit(statements: str | Sequence[str], family: str = "Normal") -> Prior:
    """The prior of this family that agrees with some statements, given as a list or separated by commas.

    A statement is "90% between a and b" (with equal tails), "95% below b", "80% above a", "median m" or "mean m".
    If they ask for more than the family can give, the result is the closest, with a warning. StudentT has nu = 4.
    """
    if not isinstance(family, str) or family not in SHAPES:
        raise BayesLMError(f"Cannot elicit a prior of the family {family!r}. {suggest(family, SHAPES)}")
    shape, scale = SHAPES[family], SCALES[SHAPES[family].support]
    levels, values = _read(statements, family, shape.support)
    if len(values) < shape.free:
        raise BayesLMError(f"{family} needs {shape.free} facts to fix it. Add a statement, such as {EXAMPLES}.")
    targets, scores, is_mean = scale(values), ndtri(np.nan_to_num(levels, nan=0.5)), np.isnan(levels)
    spread = np.ptp(targets) / (np.ptp(scores) or 1) or 1.0
    center = np.mean(targets - spread * scores)

    def prior_at(x: np.ndarray) -> Prior:
        return Prior(family, *shape.arguments(center + spread * x[0], spread * np.exp(x[-1])))

    def implied(x: np.ndarray) -> np.ndarray:
        distribution = from_prior(prior_at(x))
        return np.where(is_mean, distribution.mean(), distribution.ppf(np.nan_to_num(levels, nan=0.5)))

    def misfit(x: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num((scale(implied(x)) - targets) / spread, nan=1e3), -1e3, 1e3)

    with np.errstate(all="ignore"):
        solution = least_squares(misfit, np.zeros(shape.free), bounds=(-30, 30), xtol=1e-12, ftol=1e-12, gtol=1e-12)
        prior, closest = prior_at(solution.x), implied(solution.x)
    if (worst := np.abs(solution.fun).max()) > 1e-4:
        facts = ("mean" if np.isnan(level) else f"{100 * level:.4g}% point" for level in levels)
        gives = ", ".join(
            f"{fact} {got:.4g} for {value:g}" for fact, got, value in zip(facts, closest, values, strict=True)
        )
        message = f"No {family} prior meets every statement. The closest, {prior}, has {gives}."
        if len(values) == shape.free or worst >= 1e3:
            raise BayesLMError(f"{message} Choose another family.")
        warnings.warn(message, BayesLMWarning, stacklevel=2)
    return prior


def _read(statements: str | Sequence[str], family: str, support: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The probability below each stated value, NaN for a mean, and the values."""
    text = ",".join(map(str, statements)) if isinstance(statements, list | tuple) else statements
    if not isinstance(text, str) or len(text) > MAX_EXPRESSION_LENGTH:
        raise BayesLMError(f"Statements are short texts, such as {EXAMPLES}.")
    facts = sorted({fact for part in re.split("[,;]", text) for fact in _facts(part, support)}, key=lambda f: f[1])
    levels, values = np.array(facts, dtype=float).reshape(-1, 2).T
    if outside := [value for value in values if not support[0] < value < support[1]]:
        raise BayesLMError(f"{family} lies within {support}, which {outside[0]:g} does not. Choose another family.")
    stated = ~np.isnan(levels)
    if (np.diff(levels[stated]) <= 0).any() or (np.diff(values[stated]) <= 0).any() or (~stated).sum() > 1:
        raise BayesLMError("The statements contradict each other: a larger value must have more probability below it.")
    if len(values) > 1 and not np.ptp(values) and not np.ptp(np.nan_to_num(levels, nan=0.5)):
        return levels[stated], values[stated]  # a mean that equals the median says nothing of the spread
    return levels, values


def _facts(statement: str, support: tuple[float, float]) -> list[tuple[float, float]]:
    def number(text: str) -> float:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)

    words = " ".join(statement.lower().split())
    if match := re.fullmatch(rf"(mean|median) {NUMBER}", words):
        return [(0.5 if match[1] == "median" else np.nan, number(match[2]))]
    match = re.fullmatch(rf"{NUMBER} (?:(below|above) {NUMBER}|between {NUMBER} and {NUMBER})", words)
    if not match or not 0 < (mass := number(match[1])) < 1:
        raise BayesLMError(f"Cannot read '{shorten(statement.strip())}'. Write, with a share below 100%, {EXAMPLES}.")
    if match[2]:
        return [(mass if match[2] == "below" else 1 - mass, number(match[3]))]
    lower, upper = number(match[4]), number(match[5])
    if lower == support[0] or upper == support[1]:  # there is no tail beyond the end of the support
        return [(mass, upper) if lower == support[0] else (1 - mass, lower)]
    return [((1 - mass) / 2, lower), ((1 + mass) / 2, upper)]
