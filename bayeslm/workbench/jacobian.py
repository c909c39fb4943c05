"""The same distribution on another scale."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.conjugate import ClosedForm
from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in
from bayeslm.priors.prior import Prior, as_prior
from bayeslm.results.estimates import Estimates
from bayeslm.workbench.distributions import checked_draws, univariate
from bayeslm.workbench.maps import Map
from bayeslm.workbench.scalar_change import Reparameterized
from bayeslm.workbench.vector_change import MOST_VARIABLES, Joint, ReparameterizedVector


def reparameterize(distribution: Any, expression: str | Sequence[str]) -> Any:
    """The distribution of a one-to-one function of `theta`, with its Jacobian by automatic differentiation.

    Parameters
    ----------
    distribution : a prior such as "Beta(1, 1)", a SciPy distribution or draws; or `model.exact()` or a fit, whose
        parameters go by their own names. For a vector, with elements `theta[0]`, `theta[1]`, ...: a list of
        independent priors, a Dirichlet prior (without its last share) or a multivariate SciPy distribution; or, by
        name, a mapping of independent priors or a DataFrame of draws.
    expression : such as "theta**2", or for a vector a list with one for each element.

    Returns
    -------
    An object with `pdf(values)`, `interval(prob)`, `jacobian(values)`, `sample(size)` and `plot()`.
    """
    texts = [expression] if isinstance(expression, str) else expression
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        raise BayesLMError("The expression is text such as 'theta**2', or for a vector a list of such texts.")
    if not 1 <= len(texts) <= MOST_VARIABLES:
        raise BayesLMError(f"Give 1 to {MOST_VARIABLES} expressions, not {len(texts)}.")
    # An element such as theta[0] or p[a] is one name.
    texts = [text if "`" in text else re.sub(r"\w+\[[^][]*\]", lambda match: f"`{match[0]}`", text) for text in texts]
    names, source = _read(distribution, list(dict.fromkeys(name for text in texts for name in names_in(text))))
    if len(names) != len(texts):
        raise BayesLMError(
            f"A one-to-one map of {len(names)} variable(s) ({', '.join(names)}) has as many expressions, not "
            f"{len(texts)}. Add the others as they are; or for a function of several parameters use fit.draws()."
        )
    g = Map(names, texts)
    g.text = g.text if isinstance(expression, str) and "`" in expression else g.text.replace("`", "")
    return ReparameterizedVector(source, g) if isinstance(source, Joint) else Reparameterized(source, g)


def _elements(count: int) -> list[str]:
    return [f"theta[{position}]" for position in range(count)]


def _read(given: Any, used: list[str]) -> tuple[list[str], Any]:
    """The variables' names, and their distribution."""
    if isinstance(given, ClosedForm | Estimates):
        known = given.marginals if isinstance(given, ClosedForm) else given.parameters
        own = list(known) if used == ["theta"] and len(known) == 1 else used
        if isinstance(given, Estimates):
            return _read(pd.DataFrame({a: np.ravel(given.draws(b)) for a, b in zip(used, own, strict=True)}), used)
        if len(own) != 1:
            raise BayesLMError("Of an exact posterior, transform one parameter at a time. For several, pass the fit.")
        return used, given.distribution(own[0])
    if isinstance(given, pd.DataFrame):
        names = [name for name in given.columns if name in used]
        if not names:
            raise BayesLMError("The expression must name a parameter, or a column of the draws.")
        columns = [checked_draws(given[name]) for name in names]
        return names, univariate(columns[0]) if len(names) == 1 else Joint.of_draws(np.column_stack(columns))
    if isinstance(given, list | tuple) and given and not isinstance(given[0], Real):
        given = dict(zip(_elements(len(given)), given, strict=True))
    if isinstance(given, Mapping) and given:
        parts = [univariate(part) for part in given.values()]
        return list(map(str, given)), parts[0] if len(parts) == 1 else Joint.independent(parts)
    if isinstance(given, str | Prior) and (prior := as_prior(given)).name == "Dirichlet":
        if np.ndim(prior["a"]) != 1 or len(prior["a"]) < 3:
            raise BayesLMError(
                "Give the Dirichlet prior three or more numbers, as in Dirichlet([1, 1, 1]), or use Beta."
            )
        return _elements(len(prior["a"]) - 1), Joint.dirichlet(np.array(prior["a"]))
    if all(hasattr(given, member) for member in ("dim", "logpdf", "rvs")):
        return _elements(given.dim), Joint.of_scipy(given)
    return ["theta"], univariate(given)
