"""The models of the calibration suite: every likelihood family and kind of term, and the hard cases."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import bayeslm as bl

COEFFICIENTS = {"Intercept": "Normal(0, 1)", "coef": "Normal(0, 1)"}
SIGMA = {"sigma": "LogNormal(0, 0.5)"}
SD = {"sd": "HalfNormal(1)"}
PROCESS = {"Intercept": "Normal(0, 1)", "amplitude": "HalfNormal(1)", "lengthscale": "LogNormal(-0.3, 0.5)"}
# Equal mass near 0.4 and near 3, and little between.
TWO_PEAKS = "Interpolated([0.3, 0.4, 0.5, 2, 3, 4], [0.001, 5, 0.001, 0.001, 0.5, 0.001])"


@dataclass(frozen=True)
class Case:
    """A model on `groups` groups of `visits` rows. A prior that is not given is the default on the invented data."""

    formula: str
    family: str = "gaussian"
    priors: dict = field(default_factory=dict)
    groups: int = 8
    visits: int = 4
    dropout: bool = False

    def model(self) -> bl.Model:
        return bl.model(self.formula, self.data(), self.family, self.priors)

    def data(self) -> pd.DataFrame:
        """Predictors, and responses that only say which kind is wanted."""
        rng, rows = np.random.default_rng(0), np.arange(self.groups * self.visits)
        data = pd.DataFrame({name: rng.standard_normal(len(rows)) for name in ("x", "u", "v", "w", "y", "y2")})
        data = data.assign(g=rows // self.visits, visit=rows % self.visits, site=rows // (2 * self.visits))
        data = data.assign(t=np.linspace(-2, 2, len(rows)), z=rng.permutation(rows % 2), k=rng.permutation(rows % 5))
        data = data.assign(size=rng.uniform(0.5, 2, len(rows)), label=np.array(["a", "b", "c"])[rows % 3])
        if self.dropout:
            data = data[(data.visit < 2) | (data.g % 4 > data.visit - 2)]
        return data


CASES = {
    # Families
    "conjugate normal": Case(
        "y ~ x", priors={"Intercept": "ScaledNormal(0, 1)", "x": "ScaledNormal(0, 1)", "sigma**2": "InverseGamma(3, 2)"}
    ),
    "beta-bernoulli": Case("z ~ 1", "bernoulli", {"p": "Beta(1, 1)"}),
    "gaussian, default priors": Case("y ~ x + label"),
    "known standard errors": Case(
        "y ~ 1 + (1 | g)", "gaussian(se='size')", {"Intercept": "Normal(0, 1)"} | SD, visits=1
    ),
    "student_t": Case("y ~ x", "student_t", COEFFICIENTS | SIGMA),
    "bernoulli": Case("z ~ x + u", "bernoulli", COEFFICIENTS),
    "binomial, probit": Case("cbind(k, 6 - k) ~ x", "binomial(link='probit')", COEFFICIENTS),
    "poisson, offset": Case("k ~ x + offset(log(size))", "poisson", COEFFICIENTS),
    "negative_binomial": Case("k ~ x", "negative_binomial", COEFFICIENTS),
    "gamma": Case("size ~ x", "gamma", COEFFICIENTS | {"shape": "LogNormal(1, 0.5)"}),
    "multinomial": Case("label ~ x", "multinomial", COEFFICIENTS),
    "cox, strata": Case("Surv(size, z) ~ x + u + strata(label)", "cox(robust=False)", {"coef": "Normal(0, 1)"}),
    "multivariate": Case("cbind(y, y2) ~ x", priors=COEFFICIENTS | SIGMA),
    # Terms
    "correlated slopes": Case("y ~ x + (x | g)", priors=COEFFICIENTS | SIGMA | SD),
    "nested groups": Case("y ~ x + (1 | site / g)", priors=COEFFICIENTS | SIGMA | SD, groups=12, visits=3),
    "crossed groups": Case("y ~ x + (1 | g) + (1 | visit)", priors=COEFFICIENTS | SIGMA | SD, groups=6, visits=6),
    "binomial, groups": Case("cbind(k, 6 - k) ~ x + (1 | g)", "binomial", COEFFICIENTS | SD),
    "bernoulli, 20 groups": Case("z ~ x + (1 | g)", "bernoulli", COEFFICIENTS | SD, groups=20, visits=3),
    "poisson, correlated slopes": Case("k ~ x + (x | g)", "poisson", COEFFICIENTS | {"sd": "HalfNormal(0.5)"}),
    "us, dropout": Case("y ~ x + us(visit | g)", priors=COEFFICIENTS | SIGMA, groups=20, visits=3, dropout=True),
    "ar1, dropout": Case("y ~ x + ar1(visit | g)", priors=COEFFICIENTS | SIGMA, groups=12, dropout=True),
    "cs": Case("y ~ x + cs(visit | g)", priors=COEFFICIENTS | SIGMA),
    "toep": Case("y ~ x + toep(visit | g)", priors=COEFFICIENTS | SIGMA, groups=12, visits=3),
    "sp_exp": Case("y ~ x + sp_exp(size | g)", priors=COEFFICIENTS | SIGMA),
    "spline": Case("y ~ s(t, k=6)", priors={"Intercept": "Normal(0, 1)"} | SIGMA | SD),
    "poisson, spline": Case("k ~ s(t, k=5)", "poisson", {"Intercept": "Normal(1, 0.5)", "sd": "HalfNormal(0.5)"}),
    "exact process": Case("y ~ gp(t)", priors=PROCESS | SIGMA, groups=4),
    "process on a basis": Case("y ~ gp(t, method='basis')", priors=PROCESS | SIGMA),
    "bernoulli, process": Case("z ~ gp(t)", "bernoulli", PROCESS, groups=3),
    "ridge": Case("y ~ x + u + v + w", priors=COEFFICIENTS | SIGMA | {"coef": "Ridge()"}),
    "lasso": Case("y ~ x + u + v", priors=COEFFICIENTS | SIGMA | {"coef": "Lasso()"}),
    "horseshoe": Case("y ~ x + u + v", priors=COEFFICIENTS | SIGMA | {"coef": "Horseshoe()"}),
    "group horseshoe": Case("y ~ x + label", priors=COEFFICIENTS | SIGMA | {"coef": "GroupHorseshoe()"}),
    # Hard cases
    "five groups": Case("k ~ x + (1 | g)", "poisson", COEFFICIENTS | SD, groups=5),
    "variance near zero": Case("y ~ x + (1 | g)", priors=COEFFICIENTS | SIGMA | {"sd": "Gamma(0.5, 5)"}),
    "near separation": Case("z ~ x + u", "bernoulli", COEFFICIENTS | {"coef": "Normal(0, 10)"}, groups=5),
    "ten rows": Case("y ~ x + u", "student_t", groups=5, visits=2),
    "two length scales": Case(
        "y ~ gp(t)", priors=PROCESS | {"lengthscale": TWO_PEAKS, "sigma": "LogNormal(-1, 0.7)"}, groups=3
    ),
}
