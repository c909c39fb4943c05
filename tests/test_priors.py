import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayeslm as bl
from bayeslm.priors.correlation import Correlation
from bayeslm.priors.prior import CONTINUOUS, Prior, as_prior
from tests.oracles import assert_means_agree

# Each of PyMC's continuous distributions, and SciPy's equal.
EQUALS = {
    "AsymmetricLaplace(2, 0.5, 1)": stats.laplace_asymmetric(2, 0.5),
    "Beta(2, 3)": stats.beta(2, 3),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "ChiSquared(3)": stats.chi2(3),
    "ExGaussian(0, 1, 2)": stats.exponnorm(2),
    "Exponential(2)": stats.expon(scale=0.5),
    "Gamma(2, 3)": stats.gamma(2, scale=1 / 3),
    "Gumbel(1, 2)": stats.gumbel_r(1, 2),
    "HalfCauchy(2)": stats.halfcauchy(scale=2),
    "HalfNormal(2)": stats.halfnorm(scale=2),
    "HalfStudentT(1, 2)": stats.halfcauchy(scale=2),
    "Interpolated([0, 1, 2], [0, 1, 0])": stats.triang(0.5, scale=2),
    "InverseGamma(3, 2)": stats.invgamma(3, scale=2),
    "Kumaraswamy(1, 3)": stats.beta(1, 3),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "LogNormal(0, 0.5)": stats.lognorm(0.5),
    "Logistic(1, 2)": stats.logistic(1, 2),
    "LogitNormal(0, 1)": stats.johnsonsb(0, 1),
    "Moyal(1, 2)": stats.moyal(1, 2),
    "Normal(mu=1, tau=4)": stats.norm(1, 0.5),
    "Pareto(3, 0.2)": stats.pareto(3, scale=0.2),
    "Rice(1, 2)": stats.rice(0.5, scale=2),
    "SkewNormal(3, 0, 2)": stats.skewnorm(3, 0, 2),
    "SkewStudentT(3, 5, 0, 2)": stats.jf_skew_t(3, 5, 0, 2),
    "StudentT(3, 1, 2)": stats.t(3, 1, 2),
    "Triangular(-1, 3, 0)": stats.triang(0.25, -1, 4),
    "TruncatedNormal(0, 1, lower=0.5)": stats.truncnorm(0.5, np.inf),
    "Uniform(-1, 2)": stats.uniform(-1, 3),
    "VonMises(0, 2)": stats.vonmises_line(2),
    "Wald(1, 2)": stats.invgauss(0.5, scale=2),
    "Weibull(2, 3)": stats.weibull_min(2, scale=3),
}


def test_every_continuous_distribution_is_listed():
    assert {text.split("(")[0] for text in EQUALS} == {*CONTINUOUS} - {"Flat", "HalfFlat"}


@pytest.mark.parametrize("text", EQUALS)
def test_the_posterior_under_each_prior_matches_quadrature(text):
    fit = bl.fit("y ~ 1", {"y": [0.8], "se": [0.7]}, "gaussian(se='se')", {"Intercept": text}, seed=1, method="batch")
    prior = EQUALS[text]

    def moment(power):
        limits = max(prior.support()[0], -8), min(prior.support()[1], 9)
        return integrate.quad(lambda b: b**power * prior.pdf(b) * stats.norm.pdf(0.8, b, 0.7), *limits)[0]

    assert_means_agree(fit.summary(), {"Intercept": moment(1) / moment(0)})
    assert as_prior(as_prior(text).text()) == as_prior(text)


def test_a_parameter_beats_a_term_which_beats_a_class(small):
    priors = bl.model(
        "y ~ x + g", small, priors={"coef": "Normal(0, 1)", "g": "Normal(0, 2)", "g[c]": Prior("Normal", 0, 3)}
    ).priors
    assert [str(priors[name]) for name in ("x", "g[b]", "g[c]")] == ["Normal(0, 1)", "Normal(0, 2)", "Normal(0, 3)"]
    assert priors["Intercept_centered"]["mu"] == pytest.approx(small.y.mean())


def test_a_prior_applies_to_the_parameter_as_it_is_reported(small):
    shifted = small.assign(x=small.x + 2000)
    for name in ("Intercept", "Intercept_centered"):
        fit = bl.fit("y ~ x", shifted, priors={name: "Normal(3, 0.001)"}, seed=1)
        assert ({"Intercept", "Intercept_centered"} & {*fit.model.priors}) == {name}
        assert fit.draws(name).mean() == pytest.approx(3, abs=1e-4)
        assert fit.draws(name).std() == pytest.approx(0.001, rel=0.06)


def test_a_wide_prior_is_truncated_and_printed_so(small):
    model = bl.model("y ~ x", small, priors={"sigma": "Normal(0, 1)"})
    assert "sigma ~ Normal(0, 1) truncated to (0, inf)" in repr(model)
    expected = bl.fit("y ~ x", small, priors={"sigma": "HalfNormal(1)"}, seed=2).summary()
    assert_means_agree(model.fit(seed=1).summary(), expected["mean"], expected["mcse"])


def test_skewed_columns_under_a_log_link_are_not_held_near_zero(dataset):
    model = bl.model("trips ~ quality + ski + costC + costS", dataset("AER", "RecreationDemand"), "negative_binomial")
    posterior, classical = model.fit(seed=1).summary(), model.mle().summary(se="observed")
    assert ((posterior["mean"] - classical["estimate"]).abs() < classical["se"]).all()


@pytest.mark.parametrize("values", [[1], [1, 0.5]])
def test_a_rare_indicator_gets_plausible_prior_predictions(values):
    data = {"k": np.random.default_rng(0).poisson(3, 400), "rare": np.pad(values, (0, 400 - len(values)))}
    draws = bl.model("k ~ rare", data, "poisson").spec.sample_prior(4000, np.random.default_rng(0))
    assert np.exp(np.quantile(draws["coef"].sum(axis=1), 0.975)) < 1e4


def test_lkj_draws_have_the_known_marginals():
    correlation = Correlation("cor", 4, list("abcdef"), Prior("LKJ", 2))
    for draws in correlation.report(correlation.sample_prior(4000, np.random.default_rng(0))).values():
        # Every correlation is Beta(b, b) on (-1, 1), with b = eta - 1 + order / 2.
        assert stats.kstest(draws, stats.beta(3, 3, -1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"xx": "Normal(0, 1)"}, "'xx'.*Valid keys: sigma, Intercept, Intercept_centered, coef, x"),
        ({"x": "Norml(0, 1)"}, "Normal"),
        ({"x": "Normal(0, -1)"}, "sigma > 0"),
        ({"x": "Normal(0, 1, 2, 3)"}, "It takes Normal"),
        ({"x": "Normal(0, inf)"}, "Flat"),
        ({"x": "Uniform(2, 1)"}, "Uniform"),
        ({"x": "LKJ(2)"}, "cannot be the prior of 'x'"),
        ({"x": "__import__('os')"}, "'x'"),
        ({"x": object()}, "text such as"),
        ({"sigma": "Uniform(-2, -1)"}, "no mass"),
        ({"sigma": "HalfNormal(1)", "sigma**2": "HalfNormal(1)"}, "Keep one"),
        ({"Intercept": "Flat()", "Intercept_centered": "Flat()"}, "Keep one"),
        ("Normal(0, 1)", "must map names"),
    ],
)
def test_bad_priors_are_named(priors, message, small):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model("y ~ x", small, priors=priors)


def growth():
    """Ten groups over eight years, centred, whose slopes differ a little."""
    rng = np.random.default_rng(1)
    g, t = np.repeat(np.arange(10), 8), np.tile(np.arange(8) - 3.5, 10)
    y = rng.normal(size=10)[g] + (0.4 + 0.3 * rng.normal(size=10)[g]) * t + 0.1 * t**2 + rng.normal(size=80)
    return pd.DataFrame({"g": g, "f": np.array(list("abc"))[g % 3], "year": t, "y": y})


@pytest.mark.parametrize("terms", ["f * year", "0 + f + year", "f:year", "poly(year, 2, raw=TRUE)"])
def test_default_priors_leave_calendar_years_to_the_likelihood(terms):
    model = bl.model(f"y ~ {terms}", growth().eval("year = year + 2000"))
    design, y = model.spec.coefficients.columns.matrix, growth().y
    basis = np.linalg.qr(design)[0]
    posterior = model.fit(seed=1).predict()
    assert (np.abs(posterior["mean"] - basis @ (basis.T @ y)) < 0.1 * posterior["sd"]).all()  # least squares


def test_group_slopes_do_not_depend_on_a_distant_origin():
    near = bl.fit("y ~ year + (year | g)", growth(), seed=1)
    far = bl.fit("y ~ year + (year | g)", growth().eval("year = year + 2000"), seed=2)
    assert {"sd(Intercept_centered|g)", "cor(Intercept_centered,year|g)"} < far.model.priors.keys()
    assert list(far.parameters) == list(near.parameters)
    # The variance of a + 2000 b, from what is reported of a and b.
    a, b, r = (far.parameters[name] for name in ("sd(Intercept|g)", "sd(year|g)", "cor(Intercept,year|g)"))
    moved = {"sd(Intercept|g)": np.sqrt(a**2 + 4000 * r * a * b + (2000 * b) ** 2), "sd(year|g)": b}
    for name, draws in moved.items():
        expected = near.summary().loc[name]
        assert draws.mean() == pytest.approx(expected["mean"], abs=4 * np.sqrt(2) * expected["mcse"])
    factors = far.spec.terms[0].factors(far.sample.values)
    np.testing.assert_allclose(factors[:, 0], np.column_stack([a, 0 * a]), rtol=1e-9)


@pytest.mark.parametrize("key", ["sd", "sd(Intercept|g)", "sd(g)**2", "cor(g)"])
def test_a_prior_on_reported_group_parameters_stays_on_them(key):
    given = {key: "LKJ(1)" if key.startswith("cor") else "HalfNormal(500)"}
    priors = bl.model("y ~ year + (year | g)", growth().eval("year = year + 2000"), priors=given).priors
    assert "cor(g)" in priors
    assert not any("centered|" in name for name in priors)


def test_a_classical_fit_ignores_where_group_priors_sit():
    near, far = (bl.model("y ~ year + (year | g)", growth().eval(f"year = year + {s}")).mle() for s in (0, 2000))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-6)
    assert far.parameters["sd(year|g)"] == pytest.approx(near.parameters["sd(year|g)"], rel=1e-4)


def test_pymc_reports_centred_group_priors_at_the_origin():
    model = bl.model("y ~ year + (year | g)", growth().eval("year = year + 20")).pymc
    names = ["sd(Intercept_centered|g)", "sd(year|g)", "cor(Intercept_centered,year|g)"]
    inputs, outputs = [model[name] for name in names], [model["sd(Intercept|g)"], model["cor(Intercept,year|g)"]]
    a, b, r, sd, correlation = pm.draw([*inputs, *outputs], random_seed=1, mode="FAST_COMPILE")
    # Of a - 20 b, and between it and b.
    assert sd == pytest.approx(np.sqrt(a**2 - 40 * r * a * b + 400 * b**2))
    assert correlation == pytest.approx((r * a - 20 * b) / sd)
