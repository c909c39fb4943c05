"""The front door: `model`, `fit`, and the two classes that they return."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pymc as pm

from bayeslm.classical.methods import ClassicalMethods
from bayeslm.classical.side_by_side import SideBySideMethods
from bayeslm.conjugate.methods import ConjugateMethods
from bayeslm.errors import BayesLMWarning, ConvergenceWarning
from bayeslm.factory.description import as_text, describe
from bayeslm.factory.spec import specify
from bayeslm.factory.textbook import pymc_model
from bayeslm.families import Family, as_family
from bayeslm.formula import parse_formula
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.inference.routes import sample_posterior
from bayeslm.presentation.methods import PresentationMethods
from bayeslm.presentation.model_page import ModelPresentation
from bayeslm.priors.book import GivenPriors
from bayeslm.priors.prior import Prior
from bayeslm.results.attendance import AttendanceMethods
from bayeslm.results.imputation import ImputationMethods
from bayeslm.results.losses import LossMethods
from bayeslm.results.marginal import MarginalMethods
from bayeslm.results.smooths import SmoothMethods
from bayeslm.results.survival import SurvivalMethods
from bayeslm.storage import StorageMethods, read_sample
from bayeslm.tables import read_table
from bayeslm.validation.calibration import CalibrationMethods
from bayeslm.validation.methods import ValidationMethods
from bayeslm.workbench.methods import WorkbenchMethods
from bayeslm.workbench.prior_predictive import PriorMethods


class Posterior(
    PresentationMethods,
    StorageMethods,
    SideBySideMethods,
    ValidationMethods,
    WorkbenchMethods,
    ImputationMethods,
    MarginalMethods,
    SurvivalMethods,
    LossMethods,
    SmoothMethods,
):
    """A fitted model. Each base class holds one group of its methods."""

    @property
    def model(self) -> "Model":
        return Model(self.spec)

    def __repr__(self) -> str:
        title = f"{self.spec.formula.text}  [{self.spec.family}, {self.nobs:,} rows]"
        return f"{title}\n{self.summary()}\n{self.diagnostics.verdict}"


class Model(ModelPresentation, CalibrationMethods, PriorMethods, ClassicalMethods, ConjugateMethods, AttendanceMethods):
    """A formula, a family and priors, checked against the data. Nothing has been sampled."""

    @cached_property
    def pymc(self) -> pm.Model:
        """The model as a textbook states it, for PyMC to sample, extend or draw."""
        return pymc_model(self.spec, calibrated_likelihood(self.spec))

    @property
    def priors(self) -> dict[str, Prior]:
        """Every prior in force, defaults included, in the data's own units."""
        return dict(self.spec.book.in_force)

    @property
    def nobs(self) -> int:
        return self.spec.nobs

    def fit(
        self,
        seed: int | None = None,
        chains: int = 4,
        draws: int = 1000,
        cores: int | None = None,
        method: str = "auto",
        progress: bool | None = None,
    ) -> Posterior:
        """Draw from the posterior, and check the draws.

        Parameters
        ----------
        seed : gives the same draws on any number of `cores`.
        draws : for each chain.
        method : "auto" takes the fastest route that passes its checks. "exact", "batch" and "nuts" force one.
        progress : whether to show a bar. By default a long run shows one in a terminal or a notebook.
        """
        posterior = Posterior(sample_posterior(self.spec, seed, chains, draws, cores, method, progress))
        if not posterior.diagnostics.ok:
            warnings.warn(" ".join(posterior.diagnostics.problems), ConvergenceWarning, stacklevel=2)
        return posterior

    def __repr__(self) -> str:
        return as_text({f"{self.spec.formula.text}  [{self.spec.family}]": []} | describe(self.spec))


def model(
    formula: str,
    data: Any,
    family: Family | str = "gaussian",
    priors: GivenPriors | None = None,
    weights: str | None = None,
    kernels: Mapping[str, Any] | None = None,
) -> Model:
    """Build a model and check it against the data.

    Parameters
    ----------
    formula : such as "Reaction ~ Days + (Days | Subject)".
    data : a pandas or polars frame, or the path of a CSV, TSV, Parquet or Excel file.
    family : such as "poisson" or "binomial(link='probit')".
    priors : by parameter, term or class, such as {"Days": "Normal(10, 2)", "sd": "Exponential(0.1)"}.
    weights : the column of frequency weights, which mean repeated rows.
    kernels : `pm.gp.cov` objects, under the names by which `gp(x, kernel="name")` refers to them.
    """
    parsed, family, table = parse_formula(formula), as_family(family), read_table(data)
    spec = specify(parsed, family.frame(parsed, table, weights), family, priors, weights, kernels)
    for note in spec.notes:
        warnings.warn(note, BayesLMWarning, stacklevel=2)
    return Model(spec, table.copy(deep=False))


def fit(
    formula: str,
    data: Any,
    family: Family | str = "gaussian",
    priors: GivenPriors | None = None,
    weights: str | None = None,
    kernels: Mapping[str, Any] | None = None,
    **options: Any,
) -> Posterior:
    """Build the model and draw from its posterior. The `options` are those of `Model.fit`."""
    return model(formula, data, family, priors, weights, kernels).fit(**options)


def load(path: str | Path) -> Posterior:
    """Open a fit that `Posterior.save` wrote. Nothing in the file is run."""
    return Posterior(read_sample(path))
