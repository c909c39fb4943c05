"""gp(): choose between the exact process and a basis."""

from typing import Any

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.formula import Special
from bayeslm.terms.base import Site, Term
from bayeslm.terms.smooths.base import Layout
from bayeslm.terms.smooths.covariance import Covariance
from bayeslm.terms.smooths.hilbert import Hilbert
from bayeslm.terms.smooths.inducing import Inducing
from bayeslm.terms.smooths.kernels import Linear
from bayeslm.terms.smooths.markov import MOST_NODES, Markov
from bayeslm.terms.smooths.process import MOST_EXACT, Exact

METHODS = ("auto", "exact", "basis")
MOST_INPUTS = 20
# Distinct inputs up to which an exact fit takes a few seconds. Under another family than the Gaussian the process is
# sampled, and every gradient pays for its factorisation.
EXACT_GAUSSIAN = 200
EXACT_OTHER = 40


def gaussian_process(special: Special, site: Site) -> list[Term]:
    layout = Layout(special, site, ["kernel", "isotropic", "method", "k"])
    method = layout.option("method", "auto")
    if method not in METHODS:
        raise BayesLMError(f"In {layout.text}, method must be one of {', '.join(map(repr, METHODS))}, not {method!r}.")
    if len(layout.inputs) > MOST_INPUTS:
        raise BayesLMError(f"{layout.name} has {len(layout.inputs)} inputs, but the limit is {MOST_INPUTS}.")
    if "k" in special.options:
        if method == "exact":
            raise BayesLMError(
                f"In {layout.text}, k is the size of a basis, which an exact process has not. Remove one."
            )
        method = "basis"
    plan: dict[str, Any] = site.frame.recall(layout.memory_key, dict)
    covariance = Covariance(layout, plan.get("starts", {}))
    distinct = int(layout.recall("distinct", lambda: len(layout.points.distinct()[0].x)))
    if Markov.suits(covariance) and distinct > EXACT_OTHER and not (method == "exact" and distinct > MOST_NODES):
        exact = method != "basis" and distinct <= MOST_NODES
        if exact:
            _refuse_interpolation(layout)
        return [Markov(covariance, plan, exact)]
    kind = Hilbert if Hilbert.suits(covariance) else Inducing
    if method == "auto":
        functions = plan.get("count", 24) * (len(layout.labels) if kind is Hilbert else 1)
        method = "exact" if distinct <= _exact_up_to(covariance, functions) else "basis"
    if method == "basis" and covariance.learns_period:
        raise BayesLMError(
            f"{layout.text} would use a basis, which cannot follow an unknown period. State the period, as in "
            f'kernel="periodic(period=12)", or use method="exact" on up to {MOST_EXACT:,} distinct inputs.'
        )
    if method == "basis":
        return [kind(covariance, plan)]
    if not all(isinstance(kernel, Linear) for kernel in covariance.kernels):
        _refuse_interpolation(layout)
    return [Exact(covariance)]


def _exact_up_to(covariance: Covariance, functions: int) -> int:
    """The most distinct inputs at which the exact process is preferred to a basis of this many functions."""
    layout = covariance.layout
    small = EXACT_GAUSSIAN if layout.site.is_gaussian else EXACT_OTHER
    if covariance.learns_period:  # which no basis can follow
        small = MOST_EXACT // 2
    elif len(layout.inputs) > 1 or any(kernel.is_rough for kernel in covariance.kernels):
        small *= 2  # these need nearly as many basis functions as there are inputs
    return min(max(small, functions), MOST_EXACT)


def _refuse_interpolation(layout: Layout) -> None:
    """A process can pass through every distinct point. If repeats agree exactly, sigma then has its mass at zero."""
    site = layout.site

    def only_copies() -> bool:
        points, rows = layout.points.distinct()
        y, by_point = site.frame.numeric(site.formula.response.arguments[0]), np.zeros(len(points.x))
        by_point[rows] = y
        # A few chance copies leave that spike far too narrow to be found.
        return bool((by_point[rows] == y).all() and site.frame.weights.sum() > 1.1 * len(by_point) + 1)

    if site.is_gaussian and "sigma" in site.book.defaults and layout.recall("only copies", only_copies):
        raise BayesLMError(
            f"Rows with the same inputs of {layout.text} all have the same response, as copies or frequency weights "
            "give. The process can pass through them all, so sigma has no posterior above zero. Remove the copies, "
            "use s(), or give sigma a value or a prior that is bounded away from zero."
        )
