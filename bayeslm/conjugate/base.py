"""What every closed-form posterior offers."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayeslm.conjugate.marginals import describe
from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.factory.spec import Spec, specify
from bayeslm.intervals import Table, check_interval, credible
from bayeslm.numerics.program import Program
from bayeslm.priors.prior import Prior
from bayeslm.tables import read_table


class Statistics(NamedTuple):
    """All that the posterior needs of the data. `constant` is the part of the log likelihood with no parameter."""

    sufficient: np.ndarray
    constant: float
    rows: int


class ClosedForm(ABC):
    """A conjugate prior, and the sufficient statistics of all the data that it has seen."""

    families: ClassVar[tuple[str, ...]]
    spelling: ClassVar[str]

    def __init__(self, spec: Spec, statistics: Statistics | None = None) -> None:
        self.spec = spec
        self.statistics = statistics or self._read(spec)

    @classmethod
    @abstractmethod
    def fits(cls, spec: Spec) -> bool:
        """Whether a model of one of its `families`, with no latent term, has this form."""

    @abstractmethod
    def _read(self, batch: Spec) -> Statistics: ...

    @abstractmethod
    def _marginals(self) -> dict[str, Any]: ...

    @abstractmethod
    def _equations(self) -> list[str]: ...

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Independent draws of all the model's values."""

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data seen, with the constants of the model's likelihood."""

    @property
    @abstractmethod
    def weights(self) -> Table:
        """The posterior mean as a weighted average of the prior mean and the sample's estimate."""

    def _pooled(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    @property
    def nobs(self) -> int:
        return self.statistics.rows

    @cached_property
    def marginals(self) -> dict[str, Any]:
        """Each parameter's posterior as a SciPy distribution, with `pdf`, `cdf`, `ppf` and `rvs`."""
        return self._marginals()

    def distribution(self, name: str | None = None) -> Any:
        """One of the `marginals`. The name may be left out if there is only one."""
        if name is None and len(self.marginals) == 1:
            (name,) = self.marginals
        if name not in self.marginals:
            raise BayesLMError(f"Name one of the parameters, not {name!r}. {suggest(name, self.marginals)}")
        return self.marginals[name]

    def summary(self, prob: float = 0.95, interval: str = "eti") -> Table:
        """One row for each parameter, free of Monte Carlo error. `interval` is "eti" or "hdi"."""
        check_interval(prob, interval)
        rows = {name: describe(marginal, prob, interval) for name, marginal in self.marginals.items()}
        return credible(pd.DataFrame.from_dict(rows, orient="index"), prob, interval)

    def update(self, more_data: Any) -> Self:
        """The posterior after these rows too. The priors and the coding stay as the first rows set them."""
        spec, used = self.spec, self.spec.frame.source.columns
        if len(used) == 1 and isinstance(more_data, list | tuple | np.ndarray | pd.Series) and np.ndim(more_data) == 1:
            more_data = pd.DataFrame({used[0]: more_data})
        frame = spec.family.frame(spec.formula, read_table(more_data), spec.weights, dict(spec.frame.memory))
        batch = specify(spec.formula, frame, spec.family, spec.book.in_force, spec.weights)
        if not self.fits(batch):
            raise BayesLMError(
                "The new rows have an offset or a missing response that leaves no closed form. Use fit()."
            )
        old, new = self.statistics, self._read(batch)
        pooled = self._pooled(old.sufficient, new.sufficient)
        return type(self)(spec, Statistics(pooled, old.constant + new.constant, old.rows + new.rows))

    def __repr__(self) -> str:
        rows = f"{self.nobs:,} row" + "s" * (self.nobs != 1)
        lines = [f"{self.spec.formula.text}  [{self.spec.family}, {rows}, exact]", *self._equations()]
        if all(prior.is_proper for prior in self.spec.book.in_force.values()):
            lines.append(f"Log marginal likelihood: {self.log_evidence:.4f}")
        return "\n".join([*lines, "", repr(self.summary()), "", repr(self.weights)])


def weight_table(names: list[str], prior_mean: Any, prior_weight: Any, sample_mean: Any, posterior_mean: Any) -> Table:
    columns = {"prior_mean": prior_mean, "prior_weight": prior_weight, "sample_mean": sample_mean}
    columns |= {"sample_weight": 1 - prior_weight, "posterior_mean": posterior_mean}
    return Table(columns, index=names, dtype=float)


def standard_arguments(prior: Prior) -> list[float]:
    """A prior's arguments as PyMC's random variable holds them, however they were stated."""
    node = prior.distribution().owner
    return [value.item() for value in Program([], node.op.dist_params(node))()]
