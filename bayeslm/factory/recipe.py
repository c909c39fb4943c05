"""A plain description of a model, from which it is built again: in another process, or on other data."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeslm.expressions import quote_name
from bayeslm.factory.spec import Spec, specify
from bayeslm.families.base import Family
from bayeslm.formula import Formula, display
from bayeslm.priors.book import FROZEN_DEFAULTS
from bayeslm.priors.prior import Prior


@dataclass(frozen=True, eq=False)
class Recipe:
    """What `specify` needs, as values that can be sent to a worker. Change any with `dataclasses.replace`.

    Attributes
    ----------
    table : the columns that the model uses, with the rows that it dropped.
    priors : the user's own.
    memory : the levels, knots, centring and default priors of the original rows, which then hold for any others.
        With an empty memory they are all learnt afresh.
    """

    formula: Formula
    table: pd.DataFrame
    family: Family
    priors: Mapping[str, Prior]
    weights: str | None
    memory: Mapping[str, Any]
    kernels: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, spec: Spec) -> Self:
        defaults = {name: prior.text() for name, prior in spec.book.in_force.items() if name in spec.book.defaults}
        memory = deepcopy(spec.frame.memory) | {FROZEN_DEFAULTS: defaults}
        return cls(spec.formula, spec.frame.source, spec.family, spec.book.given, spec.weights, memory, spec.kernels)

    def build(self) -> Spec:
        frame = self.family.frame(self.formula, self.table, self.weights, deepcopy(dict(self.memory)))
        return specify(self.formula, frame, self.family, self.priors, self.weights, self.kernels)

    def on_rows(self, positions: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """The model on these rows of `table`, and with these frequency weights if any are given.

        `spec.frame.kept` holds the positions of the rows in use. A level left with no rows keeps its prior.
        """
        table = self.table.iloc[positions]
        if weights is None:
            return replace(self, table=table)
        name = "weights"
        while name in table.columns:
            name += "_"
        return replace(self, table=table.assign(**{name: weights}), weights=name)

    def with_response(self, *columns: Any) -> Self:
        """The model with other values on its left side: a column for each expression there, as long as `table`.

        They are values of the expressions, so for `log(y) ~ x` give logarithms.
        """
        response, table = self.formula.response, self.table.copy()
        names = [display(expression) for expression in response.arguments]
        for name, column in zip(names, columns, strict=True):
            table[name] = column
        response = replace(response, arguments=tuple(map(quote_name, names)))
        memory = {key: value for key, value in self.memory.items() if key not in {f"kind:{name}" for name in names}}
        return replace(self, formula=replace(self.formula, response=response), table=table, memory=memory)
