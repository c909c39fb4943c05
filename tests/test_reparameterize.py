"""Changes of variable and elicitation, against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, stats
from scipy.special import digamma, expit, logit

import bayeslm as bl
from bayeslm.priors.prior import as_prior
from bayeslm.workbench.distributions import SCIPY, from_prior
from tests.oracles import pymc_log_density

UNIT, LINE = np.linspace(0.01, 0.99, 15), np.linspace(-6, 6, 13)
LOG_ODDS = "log(theta / (1 - theta))"
FLIPS = pd.DataFrame({"y": [1] * 7 + [0] * 3})


def posterior(prior="Beta(1, 1)"):
    return bl.model("y ~ 1", FLIPS, "bernoulli", {"p": prior}).exact()


@pytest.mark.parametrize(
    ("source", "expression", "expected"),
    [
        ("Beta(1, 1)", "theta**2", stats.beta(0.5, 1)),
        ("Beta(1, 1)", LOG_ODDS, stats.logistic()),
        ("Uniform(0, 1)", "qlogis(theta)", stats.logistic()),
        ("Beta(1, 1)", "probit(theta)", stats.norm()),
        ("Beta(1, 1)", "-log(theta)", stats.expon()),
        ("Beta(2, 5)", "1 - theta", stats.beta(5, 2)),
        ("Beta(8, 4)", "theta / (1 - theta)", stats.betaprime(8, 4)),
        ("Normal(1, 2)", "exp(theta)", stats.lognorm(2, scale=np.e)),
        ("Normal(0, 1e-9)", "theta * 1e12 + 5", stats.norm(5, 1000)),
        ("Logistic(0, 1)", "exp(theta) / (1 + exp(theta))", stats.uniform()),
        ("Cauchy(0, 1)", "arctan(theta)", stats.uniform(-np.pi / 2, np.pi)),
        ("Gamma(3, 2)", "1 / theta", stats.invgamma(3, scale=2)),
        ("HalfNormal(1)", "abs(theta)^2", stats.chi2(1)),
        (bl.Prior("Normal", 0, 1).within(0, np.inf), "theta**2", stats.chi2(1)),
        (stats.expon(), "sqrt(2 * theta)", stats.rayleigh()),
    ],
)
def test_known_changes_of_variable(source, expression, expected):
    changed, points = bl.reparameterize(source, expression), expected.ppf(UNIT)
    np.testing.assert_allclose(changed.pdf(points), expected.pdf(points), rtol=1e-8)
    np.testing.assert_allclose(changed.cdf(points), UNIT, rtol=1e-8)
    assert changed.interval(0.9) == pytest.approx(expected.interval(0.9))
    assert changed.mean() == pytest.approx(expected.mean(), abs=1e-7)


def test_the_density_is_zero_where_g_never_goes():
    assert list(bl.reparameterize("Beta(1, 1)", "theta**2").pdf([-1, 1.5, np.inf])) == [0, 0, 0]
    assert list(bl.reparameterize("Beta(1, 1)", "theta + (theta > 0.5)").pdf([0.3, 1, 1.7])) == [1, 0, 1]


def test_slopes_that_vanish_or_underflow_are_allowed():
    assert bl.reparameterize("Normal(0, 1)", "theta**3").pdf(8) == pytest.approx(stats.norm.pdf(2) / 12)
    assert bl.reparameterize("Normal(0, 100)", "expit(theta)").pdf(0.5) == pytest.approx(4 * stats.norm.pdf(0, 0, 100))


def test_a_mean_that_does_not_exist_is_nan():
    assert np.isnan(bl.reparameterize("Beta(1, 1)", "1 / theta").mean())
    assert np.isnan(bl.reparameterize("Cauchy(0, 1)", "2 * theta").mean())


@pytest.mark.parametrize(
    ("source", "expression", "message"),
    [
        *[
            ("Normal(0, 1)", g, "one-to-one")
            for g in ("theta**2", "abs(theta)", "sin(theta)", "1 / theta", "tan(theta)")
        ],
        *[("Beta(2, 2)", g, "one-to-one") for g in ("3", "0 * theta", "theta > 0.5", "maximum(theta, 0.001)")],
        *[("Beta(1, 1)", g, "one-to-one") for g in ("theta * (1 - theta)", "round(theta, 1)", "(theta - 1e-4)**2")],
        ("Normal(50, 1)", "theta**2", "one-to-one"),
        ("Normal(3, 1)", "log(theta)", "not defined"),
        ("Beta(1, 1)", "x**2", "'x'"),
        ("Flat()", "theta", "improper"),
        ([1.0, 2.0], "theta", "100 or more"),
        (["Normal(0, 1)"] * 2, "theta[0] + theta[1]", "as many expressions"),
        (["Normal(0, 1)"] * 2, ["theta[0] + theta[1]", "2 * (theta[0] + theta[1])"], "one-to-one"),
        (["Normal(0, 1)"] * 2, ["theta[0] + theta[1]", "theta[0] * theta[1]"], "one-to-one"),
        ({"r": "Gamma(2, 1)", "a": "Uniform(0, 9)"}, ["r * cos(a)", "r * sin(a)"], "one-to-one"),
    ],
)
def test_refusals(source, expression, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.reparameterize(source, expression)


@pytest.mark.parametrize("name", SCIPY)
def test_scipy_forms_have_the_density_of_pymc(name):
    special = {"Triangular": "1, 5, 2", "TruncatedNormal": "2, 3, lower=1", "SkewStudentT": "2, 3, 5, 7"}
    special |= dict.fromkeys(["AsymmetricLaplace", "ExGaussian", "SkewNormal", "StudentT"], "2, 3, 5")
    special |= dict.fromkeys(["ChiSquared", "Exponential", "HalfCauchy", "HalfNormal"], "3")
    prior = as_prior(f"{name}({special.get(name, '2, 3')})")
    points = from_prior(prior).ppf(UNIT)
    np.testing.assert_allclose(from_prior(prior).logpdf(points), prior.log_density(points), atol=1e-6)


@pytest.mark.parametrize(("jacobian", "a", "b"), [(True, 8, 4), (False, 7, 3)])
def test_log_odds_sampled_without_the_jacobian_have_the_wrong_posterior(jacobian, a, b):
    with pm.Model() as model:
        theta = pt.sigmoid(pm.Flat("eta"))
        pm.Potential("prior", pm.logp(pm.Beta.dist(1, 1), theta) + float(jacobian) * pt.log(theta * (1 - theta)))
        pm.Binomial("y", 10, theta, observed=7)
    density = np.array([pymc_log_density(model, {"eta": eta}) for eta in LINE[::3]])
    assert np.ptp(density - stats.beta.logpdf(expit(LINE[::3]), a, b) - stats.logistic.logpdf(LINE[::3])) < 1e-9
    assert (np.ptp(density - bl.reparameterize(posterior(), LOG_ODDS).logpdf(LINE[::3])) < 1e-9) == jacobian


def test_the_maximum_likelihood_estimate_carries_over():
    estimate = bl.model("y ~ 1", FLIPS, "bernoulli").mle().summary().loc["Intercept", "estimate"]
    assert estimate == pytest.approx(logit(0.7))


def test_quantiles_carry_over_but_the_mean_mode_and_hdi_do_not():
    table = bl.reparameterize(posterior(), "logit(p)").summary()
    carried = np.isclose(table["g of that"], table["of eta"], atol=1e-3)
    assert list(table.index[carried]) == ["median", "eti lower", "eti upper"]
    assert list(table.loc["mean"]) == pytest.approx([8 / 12, logit(8 / 12), digamma(8) - digamma(4)])
    assert list(table.loc["mode"]) == pytest.approx([0.7, logit(0.7), logit(8 / 12)], abs=1e-6)
    ends = expit(table.loc[["hdi lower", "hdi upper"], "of eta"].to_numpy())
    assert np.diff(stats.beta.cdf(ends, 8, 4)) == pytest.approx(0.95)
    assert np.divide(*stats.beta.pdf(ends, 9, 5)) == pytest.approx(
        1, abs=1e-5
    )  # the log-odds' density, up to a constant


@pytest.mark.parametrize(
    ("expression", "inverse", "ends"),
    [
        (LOG_ODDS, expit, (-30, 30)),
        ("theta**2", np.sqrt, (0, 1)),
        ("arcsin(sqrt(theta))", lambda x: np.sin(x) ** 2, (0, np.pi / 2)),
    ],
)
def test_jeffreys_prior_gives_one_answer_on_every_scale(expression, inverse, ends):
    def unnormalised(eta):
        """The likelihood times the root of the Fisher information, worked out on the scale of eta."""
        theta, slope = inverse(eta), optimize.approx_fprime([eta], lambda x: inverse(x[0]), 1e-8).item()
        return theta**7 * (1 - theta) ** 3 * abs(slope) / np.sqrt(theta * (1 - theta))

    changed = bl.reparameterize(posterior("Beta(0.5, 0.5)"), expression)
    total = integrate.quad(unnormalised, *ends, epsrel=1e-5)[0]
    for eta in changed.ppf([0.1, 0.5, 0.9]):
        assert changed.pdf(eta) == pytest.approx(unnormalised(eta) / total, rel=1e-4)


def test_draws_and_fits():
    fit = bl.fit("y ~ 1", FLIPS, "bernoulli", {"p": "Beta(1, 1)"}, seed=1, draws=5000)
    exact = stats.betaprime(8, 4)
    for changed in (bl.reparameterize(fit, "p / (1 - p)"), bl.reparameterize(fit.draws("p"), "theta / (1 - theta)")):
        assert exact.cdf(changed.interval(0.8)) == pytest.approx([0.1, 0.9], abs=4 * 0.3 / np.sqrt(20000))
        assert changed.pdf(2.0) == pytest.approx(exact.pdf(2.0), rel=0.05)


def test_two_gammas_become_a_gamma_and_a_beta():
    changed = bl.reparameterize({"a": "Gamma(2, 1)", "b": "Gamma(3, 1)"}, ["a + b", "a / (a + b)"])
    total, share = np.meshgrid([0.01, 1, 5, 40], [-0.1, 1e-4, 0.3, 0.999, 1.2])
    expected = stats.gamma.pdf(total, 5) * stats.beta.pdf(share, 2, 3)
    np.testing.assert_allclose(changed.pdf(np.stack([total, share], axis=-1)), expected, rtol=1e-7)
    assert stats.gamma.cdf(changed.interval(0.9)[0], 5) == pytest.approx([0.05, 0.95], abs=0.002)


def test_box_and_muller():
    radius = "sqrt(-2 * log(theta[0]))"
    turn = [f"{radius} * {f}(2 * np.pi * theta[1])" for f in ("cos", "sin")]
    points = np.random.default_rng(0).normal(size=(200, 2)) * 1.5
    np.testing.assert_allclose(bl.reparameterize(["Beta(1, 1)"] * 2, turn).pdf(points), stats.norm.pdf(points).prod(1))


def test_joint_distributions():
    sticks = bl.reparameterize("Dirichlet([2, 3, 4])", ["theta[0]", "theta[1] / (1 - theta[0])"])
    assert sticks.pdf([0.2, 0.6]) == pytest.approx(stats.beta.pdf(0.2, 2, 7) * stats.beta.pdf(0.6, 3, 4))
    normal, turn = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]), ["a + b", "a - b"]
    expected = stats.norm.pdf(1, 0, np.sqrt(3)) * stats.norm.pdf(0.5)
    named = [text.replace("a", "theta[0]").replace(" b", " theta[1]") for text in turn]
    assert bl.reparameterize(normal, named).pdf([1, 0.5]) == pytest.approx(expected)
    draws = pd.DataFrame(normal.rvs(4000, random_state=1), columns=["a", "b"])
    assert bl.reparameterize(draws, turn).pdf([1, 0.5]) == pytest.approx(expected, rel=0.15)


def test_plots_draw_the_density():
    line = bl.reparameterize("Beta(1, 1)", LOG_ODDS).plot().axes[1].lines[0]
    np.testing.assert_allclose(line.get_ydata(), stats.logistic.pdf(line.get_xdata()))
    figure = bl.reparameterize({"a": "Gamma(2, 1)", "b": "Gamma(3, 1)"}, ["a + b", "a / b"]).plot()
    assert figure.axes[1].get_ylabel() == "a / b"


@pytest.mark.parametrize(
    ("lower", "upper", "family"),
    [
        *[(0.001, 0.01, f) for f in ("Beta", "LogitNormal", "Gamma", "InverseGamma", "LogNormal", "Weibull")],
        *[(-2e6, 5e6, f) for f in ("Normal", "StudentT", "Cauchy", "Laplace", "Logistic")],
        (1e-7, 2e-7, "Beta"),
        (0.01, 0.99, "Beta"),
        (1e-3, 1e3, "Gamma"),
    ],
)
def test_an_elicited_interval_has_equal_tails(lower, upper, family):
    prior = bl.elicit(f"90% between {lower} and {upper}", family)
    assert prior.name == family
    assert from_prior(prior).cdf(np.array([lower, upper])) == pytest.approx([0.05, 0.95], abs=1e-7)


def test_elicited_arguments():
    assert bl.elicit("95% between -1.959964 and 1.959964")["sigma"] == pytest.approx(1)
    assert bl.elicit("95% between 0 and 3", "Exponential")["lam"] == pytest.approx(-np.log(0.05) / 3)
    prior = bl.elicit(["mean 40%", "10% above 0.55"], "Beta")
    a, b = prior["alpha"], prior["beta"]
    assert (a / (a + b), stats.beta.sf(0.55, a, b)) == pytest.approx((0.4, 0.1))


def test_statements_that_cannot_all_hold_are_reported():
    with pytest.warns(bl.BayesLMWarning, match="closest"):
        assert bl.elicit("median 2, 90% between 1 and 9")["mu"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("statements", "family", "message"),
    [
        ("about 3", "Normal", "Cannot read"),
        ("100% below 3", "HalfNormal", "Cannot read"),
        ("90% between 5 and 1", "Normal", "contradict"),
        ("90% between 0.5 and 2", "Beta", "another family"),
        ("median 1", "Normal", "needs 2"),
        ("median 1, mean 1", "Normal", "needs 2"),
        ("median 2, mean 1", "Gamma", "another family"),
        ("median 1", "Poisson", "Poisson"),
    ],
)
def test_bad_statements(statements, family, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.elicit(statements, family)
