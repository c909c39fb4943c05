"""The draws of a fit, with what is known of how they were made."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayeslm.factory.spec import Spec
from bayeslm.families.base import Likelihood, Working
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.numerics.program import on_draws
from bayeslm.priors.parameters import Values


@dataclass(frozen=True, eq=False)
class Sample:
    """Posterior draws of a model. Each of `values` has the chains end to end on its first axis."""

    spec: Spec
    values: Values
    chains: int
    method: str
    diagnostics: Diagnostics
    seed: int
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    convergence: pd.DataFrame | None = None  # kept from the checks, for the summary
    calibrated: Likelihood | None = None  # kept from the fit, to save finding it again

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood that was sampled: the model's own, or for a loss, its calibrated form."""
        return self.calibrated or calibrated_likelihood(self.spec)

    @property
    def size(self) -> int:
        return len(self.values["coef"])

    def working(self) -> Working:
        """The likelihood's quadratic approximation at the posterior mean."""
        spec, likelihood = self.spec, self.likelihood
        means = (weights.mean(axis=0) for weights in spec.weights_of(self.values))
        found = likelihood.working(sum((basis @ w for basis, w in zip(spec.bases, means, strict=True)), spec.offset))
        own = {parameter.key: self.values[parameter.key] for parameter in likelihood.parameters}
        precision = on_draws(lambda symbols: [likelihood.precision(symbols)], own)[0].mean()
        return found._replace(score=precision * found.score, information=precision * found.information)

    def by_chain(self, draws: np.ndarray) -> np.ndarray:
        return draws.reshape(self.chains, self.size // self.chains, *draws.shape[1:])
