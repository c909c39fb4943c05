"""What every posterior can answer: summaries, draws, probabilities and predictions."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslm.conjugate import closed_form
from bayeslm.errors import BayesLMError
from bayeslm.expressions import FUNCTIONS, evaluate, suggest
from bayeslm.factory.spec import Spec
from bayeslm.inference.arguments import as_seed
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.sample import Sample
from bayeslm.intervals import Table, check_interval, credible
from bayeslm.priors.parameters import variable_name
from bayeslm.results.prediction import Prediction
from bayeslm.results.summary import summarise
from bayeslm.results.tree import data_tree
from bayeslm.terms.groups import GroupTerm


class Estimates:
    """Posterior draws, and the questions that need nothing else. `Posterior` adds the rest."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.spec = sample, sample.spec

    @property
    def method(self) -> str:
        """The route that gave the draws: "exact", "batch" or "nuts"."""
        return self.sample.method

    @property
    def diagnostics(self) -> Diagnostics:
        return self.sample.diagnostics

    @property
    def nobs(self) -> int:
        return self.spec.nobs

    @property
    def seed(self) -> int:
        return self.sample.seed

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, under the summary's names."""
        return data_tree(self.sample)

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        """The draws of each row of the summary, with the chains end to end."""
        return self.spec.report(self.sample.values)

    def notes(self) -> list[str]:
        """What a reader of any table from this fit must know."""
        problems = (f"Warning: {problem}" for problem in self.diagnostics.problems)
        return [*problems, *self.spec.notes, *self.spec.likelihood.notes()]

    def summary(self, prob: float = 0.95, interval: str = "eti", effects: bool = False) -> Table:
        """One row for each parameter, and with `effects` for each level of each group term.

        `interval` is "eti" (equal-tailed) or "hdi" (highest-density).
        """
        check_interval(prob, interval)
        sample, notes = self.sample, self.notes()
        draws = np.array(list(self.parameters.values()))
        tables = [summarise(draws, list(self.parameters), sample.chains, prob, interval, sample.convergence)]
        if self.method == "exact" and (solution := closed_form(self.spec)) is not None:
            tables[0].update(solution.summary(prob, interval)[["mean", "sd", "median", "lower", "upper"]])
            notes.insert(0, "From the closed form; mcse, ESS and R-hat describe the stored draws.")
        for name, term in self.spec.effects(sample.values).items() if effects else ():
            labels = [f"{name}[{level}]" for level in term.levels]
            tables.append(summarise(term.draws.T, labels, sample.chains, prob, interval))
        return credible(pd.concat(tables), prob, interval, notes)

    def table(self, quantities: Mapping[Any, np.ndarray], prob: float = 0.95, interval: str = "eti") -> Table:
        """The summary of any quantities, from their draws."""
        check_interval(prob, interval)
        draws = np.array([np.ravel(values) for values in quantities.values()])
        table = summarise(draws, list(map(str, quantities)), self.sample.chains, prob, interval)
        return credible(table.set_axis(pd.Index(list(quantities))), prob, interval, self.notes())

    def draws(self, expression: str) -> xr.DataArray:
        """The draws, (chain, draw), of a parameter or a function of parameters, such as "exp(Days)".

        Within a function, a name that is not a plain word goes in backticks: "`sd(Intercept|Subject)` / sigma".
        """
        values = named_draws(self.spec, self.sample.values, expression)
        by_chain = self.sample.by_chain(np.broadcast_to(values, (self.sample.size, *np.shape(values)[1:])).copy())
        coords = {"chain": np.arange(by_chain.shape[0]), "draw": np.arange(by_chain.shape[1])}
        if by_chain.ndim > 2:
            raise BayesLMError(f"{expression!r} does not give one number for each draw.")
        return xr.DataArray(by_chain, coords, name=variable_name(expression))

    def probability(self, expression: str) -> float:
        """The posterior probability of a statement, such as "Days > 5"."""
        holds = self.draws(expression)
        if holds.dtype != bool:
            raise BayesLMError(f"{expression!r} is a quantity, not a statement. Compare it, as in 'x > 0'.")
        return float(holds.mean())

    def predict(
        self, data: Any = None, kind: str = "mean", groups: str = "fitted", prob: float = 0.95, seed: int | None = None
    ) -> Table:
        """Predictions with equal-tailed intervals, at new rows or at those that were fitted.

        Parameters
        ----------
        kind : "linear" for eta, "mean" for the expected response, "response" for a new observation.
        groups : "fitted" uses each level's effects, and draws those of an unseen level from the population;
            "zero" sets them to zero; "average" averages over the population of levels.
        seed : of whatever must be drawn; by default, the fit's.
        """
        check_interval(prob)
        table = credible(self._prediction(data, kind, groups, seed).table(prob), prob, notes=self.notes())
        return self.spec.likelihood.annotated(table, kind)

    def predict_draws(
        self, data: Any = None, kind: str = "mean", groups: str = "fitted", prob: float = 0.95, seed: int | None = None
    ) -> xr.DataArray:
        """The draws behind `predict`: (chain, draw, row), and `outcome` if there are several classes or responses."""
        prediction = self._prediction(data, kind, groups, seed)
        draws = self.sample.by_chain(prediction.draws().T)
        axes = map(np.arange, draws.shape[:2])
        coords: dict[str, Any] = dict(zip(("chain", "draw"), axes, strict=True))
        coords |= {"row": prediction.frame.index.to_flat_index().to_numpy(), "outcome": list(prediction.outcomes)}
        array = xr.DataArray(draws, coords, dims=list(coords), name=kind)
        return array.squeeze("outcome", drop=True) if prediction.outcomes == ("",) else array

    def _prediction(self, data: Any, kind: str, groups: str, seed: int | None) -> Prediction:
        return Prediction(
            self.spec, self.sample.values, data, kind, groups, self.seed if seed is None else as_seed(seed)
        )

    def icc(self, prob: float = 0.95, interval: str = "eti") -> Table:
        """Each grouping factor's share of the variance that the fixed effects leave: the intraclass correlation.

        The shares are on the scale of eta, and slopes' variances are averaged over the rows (Johnson, 2014).
        """
        terms, values = [term for term in self.spec.terms if isinstance(term, GroupTerm)], self.sample.values
        if not terms:
            raise BayesLMError("The model has no group terms, so it has no intraclass correlation.")
        variances: dict[str, Any] = {}
        for term in terms:
            name = f"icc({term.spec.name})"
            variances[name] = variances.get(name, 0) + term.mean_variance(values)
        total = sum(variances.values()) + self.spec.likelihood.residual_variance(values)
        return self.table({name: variance / total for name, variance in variances.items()}, prob, interval)


def named_draws(spec: Spec, values: Mapping[str, np.ndarray], expression: str) -> np.ndarray:
    """The draws of a parameter, of one level's effect, or of a function of those."""
    if not isinstance(expression, str):
        raise BayesLMError(f"Give a parameter or a function of parameters as text, not {type(expression).__name__}.")
    scalars, effects = spec.coefficients.derived(values) | spec.report(values), spec.effects(values)

    def find(name: str) -> np.ndarray | None:
        for prefix, term in effects.items():
            level = name[len(prefix) + 1 : -1]
            if name == f"{prefix}[{level}]" and level in term.levels:
                return term.draws[:, term.levels.index(level)]
        return scalars.get(name)

    def lookup(name: str) -> np.ndarray:
        if (found := find(name)) is None:
            raise BayesLMError(f"The model has no parameter {name!r}. {suggest(name, scalars)}")
        return found

    if (found := find(expression.strip())) is not None:
        return found
    # `log(hp) < 0` or `arm[drug] > 0` can mean only the parameter of that name, so backticks may be left out.
    awkward = sorted((name for name in scalars if not name.isidentifier()), key=len, reverse=True)
    if awkward and "`" not in expression:
        names = "|".join(map(re.escape, awkward))
        expression = re.sub(rf"(?<![\w.])(?:{names})(?![\w.])", lambda match: f"`{match[0]}`", expression)

    def defined(result: Any) -> np.ndarray:
        if np.asarray(result).dtype.kind not in "biuf" or np.isnan(result).any():
            raise BayesLMError(f"{expression!r} is not a number in every draw. Check the range of its functions.")
        return np.asarray(result)

    # Each function is checked, since a comparison would turn its NaN quietly into false.
    functions = {name: lambda *args, f=function: defined(f(*args)) for name, function in FUNCTIONS.items()}
    return defined(evaluate(expression, lookup, functions))
