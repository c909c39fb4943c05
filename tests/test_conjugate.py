"""The closed forms against textbook figures, quadrature, the PyMC model's density and both samplers."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayeslm as bl
from tests.oracles import pymc_log_density

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")

_rng = np.random.default_rng(3)
ROWS = pd.DataFrame(
    {
        "x": np.arange(12) / 2 + 3,
        "y": [1.1, 2.3, 1.9, 3.2, 4.4, 4.1, 5.6, 5.2, 7.3, 6.8, 8.4, 9.1],
        "v": _rng.normal(size=12),
        "u": _rng.normal(size=12),
        "k": [0, 1, 1, 2, 2, 4, 3, 5, 6, 5, 9, 8],
        "z": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1],
        "none": 0,
        "g": list("abcabcaabacb"),
        "t": np.linspace(0.5, 2, 12),
        "w": 1 + np.arange(12) % 3,
    }
)
SCALED = {"Intercept": "ScaledNormal(1, 3)", "coef": "ScaledNormal(0.2, 0.5)"}
NIG = SCALED | {"sigma**2": "InverseGamma(4, 3)"}
CENTERED = {"Intercept_centered": "ScaledNormal(4, 1)", "x": "ScaledNormal(0, 1)", "sigma**2": "InverseGamma(4, 3)"}
WISHART = SCALED | {"Sigma": "InverseWishart(9, [[4, 1, 0], [1, 3, -1], [0, -1, 5]])"}
NORMAL = {"Intercept": "Normal(0, 2)", "x": "Normal(1, 0.1)"}
# formula, rows, family, priors, weights
CASES = {
    "bernoulli": ("z ~ 1", 12, "bernoulli", {"p": "Beta(2, 3)"}, "w"),
    "no successes": ("none ~ 1", 10, "bernoulli", {"p": "Beta(1, 1)"}, None),
    "one flip": ("z ~ 1", 1, "bernoulli(link='probit')", {"p": "Beta(0.5, 0.5)"}, None),
    "binomial": ("cbind(k, w) ~ 1", 12, "binomial", {"p": "Beta(mu=0.3, sigma=0.1)"}, None),
    "poisson": ("k ~ 1 + offset(log(t))", 12, "poisson", {"rate": "Gamma(2, 3)"}, "w"),
    "one zero count": ("k ~ 1", 1, "poisson", {"rate": "Exponential(2)"}, None),
    "labels": ("g ~ 1", 12, "multinomial", {"p": "Dirichlet([1, 2, 3])"}, "w"),
    "one row of counts": ("cbind(k, z, w) ~ 1", 1, "multinomial", {"p": "Dirichlet(1)"}, None),
    "known errors": ("y ~ x + offset(t)", 12, "gaussian(se='t')", NORMAL, "w"),
    "one normal": ("y ~ 1", 1, "gaussian", {"Intercept": "Normal(0, 1)", "sigma": 2}, None),
    "regression": ("y ~ x + offset(t)", 12, "gaussian", NIG, "w"),
    "centered": ("y ~ x", 12, "gaussian", CENTERED, None),
    "one row": ("y ~ x", 1, "gaussian", NIG, None),
    "responses": ("cbind(y, v, u) ~ x", 12, "gaussian", WISHART, "w"),
}


def build(case, rows=None):
    formula, count, family, priors, weights = CASES[case]
    return bl.model(formula, ROWS.head(count) if rows is None else rows, family, priors, weights)


def flips(successes, trials, prior="Beta(1, 1)"):
    data = pd.DataFrame({"y": (np.arange(trials) < successes).astype(int)})
    return bl.model("y ~ 1", data, "bernoulli", {"p": prior})


@pytest.mark.parametrize(
    ("successes", "interval", "expected"),
    # R: qbeta(c(0.025, 0.975), 8, 4), the same for (1, 11), and qbeta(0.95, 1, 11)
    [
        (7, "eti", (0.39026, 0.89074)),
        (0, "eti", (0.00230, 0.28491)),
        (0, "hdi", (0, 0.23840)),
        (10, "hdi", (0.7616, 1)),
    ],
)
def test_beta_intervals(successes, interval, expected):
    model = flips(successes, 10)
    for result in (model.exact(), model.fit(seed=1)):
        assert tuple(result.summary(interval=interval).loc["p", ["lower", "upper"]]) == pytest.approx(
            expected, abs=6e-6
        )


def test_an_inner_hdi_has_its_mass_and_equal_densities():
    ends = flips(7, 10).exact().summary(0.9, "hdi").loc["p", ["lower", "upper"]].to_numpy(float)
    assert np.diff(stats.beta.cdf(ends, 8, 4)) == pytest.approx(0.9)
    assert stats.beta.pdf(ends[0], 8, 4) == pytest.approx(stats.beta.pdf(ends[1], 8, 4), rel=1e-6)


def test_beta_updates_weights_and_predictive():
    exact = bl.model("z ~ 1", ROWS[:6], "bernoulli", {"p": "Beta(1, 1)"}).exact()
    assert list(exact.update(ROWS[6:]).posterior) == list(exact.update(ROWS.z[6:]).posterior) == [7, 7]
    assert list(exact.posterior) == [3, 5]
    assert list(exact.weights.loc["p"]) == pytest.approx([1 / 2, 2 / 8, 2 / 6, 6 / 8, 3 / 8])
    assert exact.predictive(2).pmf(2) == pytest.approx(3 / 8 * 4 / 9)  # the rule of succession, twice
    assert "Posterior: p ~ Beta(3, 5)" in repr(exact)


def test_an_update_keeps_the_first_coding():
    exact = bl.model("y ~ 1", pd.DataFrame({"y": ["no", "yes"]}), "bernoulli", {"p": "Uniform(0, 1)"}).exact()
    assert list(exact.update(["yes", "yes", None]).posterior) == [4, 2]
    with pytest.raises(bl.BayesLMError, match="maybe"):
        exact.update(["maybe"])


@pytest.mark.parametrize(
    "case", ["bernoulli", "binomial", "poisson", "labels", "known errors", "regression", "responses"]
)
def test_updating_equals_one_analysis(case):
    whole, parts = build(case).exact(), build(case, ROWS[:5]).exact().update(ROWS[5:6]).update(ROWS[6:])
    np.testing.assert_allclose(parts.summary(), whole.summary(), rtol=1e-7)
    assert (parts.log_evidence, parts.nobs) == (pytest.approx(whole.log_evidence), whole.nobs)


@pytest.mark.parametrize("case", ["binomial", "poisson", "one normal", "centered"])
def test_the_predictive_is_a_ratio_of_evidences(case):
    exact, row = build(case).exact(), ROWS[7:8].assign(w=1)
    density = {
        "binomial": lambda: exact.predictive(6).logpmf(5),
        "poisson": lambda: exact.predictive(row.t.item()).logpmf(5),
    }.get(case, lambda: exact.predictive(row).logpdf(5.2).item())
    assert density() == pytest.approx(exact.update(row).log_evidence - exact.log_evidence)


@pytest.mark.parametrize("case", ["bernoulli", "no successes", "binomial", "poisson", "one zero count", "labels"])
def test_bayes_theorem_holds_with_the_pymc_density(case):
    model = build(case)
    exact = model.exact()
    if case == "labels":
        point = {"p": [0.2, 0.3, 0.5]}
        posterior = stats.dirichlet.logpdf(point["p"], exact.posterior)
    else:
        point, posterior = dict.fromkeys(exact.marginals, 0.4), exact.distribution().logpdf(0.4)
    assert pymc_log_density(model.pymc, point) == pytest.approx(exact.log_evidence + posterior)


def test_bayes_theorem_holds_with_the_pymc_density_of_a_regression():
    model = build("regression")
    exact, variance, standard = model.exact(), 0.8, np.array([-0.7, 1.5])
    X, scales = np.column_stack([np.ones(12), ROWS.x]), np.array([3, 0.5])
    covariance = np.linalg.inv(X.T * ROWS.w.to_numpy() @ X + np.diag(scales**-2))
    beta, (nu, scale) = [1, 0.2] + scales * np.sqrt(variance) * standard, exact.posterior
    posterior = stats.invgamma.logpdf(variance, nu / 2, scale=scale.item() / 2)
    posterior += stats.multivariate_normal.logpdf(beta, exact.summary()["mean"][:2], variance * covariance)
    joint = pymc_log_density(model.pymc, {"sigma**2": variance, "coef_standard": standard})
    assert joint - np.log(scales * np.sqrt(variance)).sum() == pytest.approx(exact.log_evidence + posterior)


def test_gaussian_evidence_is_the_marginal_density():
    X = np.column_stack([np.ones(12), ROWS.x])
    known = bl.model("y ~ x", ROWS, "gaussian(se='t')", NORMAL).exact()
    covariance = X @ np.diag([4, 0.01]) @ X.T + np.diag(ROWS.t**2)
    assert known.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(ROWS.y, X @ [0, 1], covariance))
    rows = X @ np.diag([9, 0.25]) @ X.T + np.eye(12)
    unknown = bl.model("y ~ x", ROWS, priors=NIG).exact()
    assert unknown.log_evidence == pytest.approx(stats.multivariate_t.logpdf(ROWS.y, X @ [1, 0.2], 3 / 4 * rows, 8))


def test_matrix_evidence_by_bayes_theorem_at_one_point():
    X, Y = np.column_stack([np.ones(12), ROWS.x]), ROWS[["y", "v", "u"]].to_numpy()
    exact = bl.model("cbind(y, v, u) ~ x", ROWS, priors=WISHART).exact()
    rows, Sigma = X @ np.diag([9, 0.25]) @ X.T + np.eye(12), np.eye(3) + 0.2
    joint = stats.matrix_normal.logpdf(Y, np.tile(X @ [1, 0.2], (3, 1)).T, rows, Sigma)
    joint += stats.invwishart.logpdf(Sigma, 9, [[4, 1, 0], [1, 3, -1], [0, -1, 5]])
    assert exact.log_evidence == pytest.approx(joint - stats.invwishart.logpdf(Sigma, *exact.posterior))


def test_flat_coefficients_and_a_vague_variance_give_least_squares(dataset):
    priors = {"Intercept": "Flat()", "coef": "Flat()", "sigma**2": "InverseGamma(1e-9, 1e-9)"}
    exact = bl.model("mpg ~ wt", dataset("datasets", "mtcars"), priors=priors).exact()
    # R: confint(lm(mpg ~ wt, mtcars))
    assert list(exact.summary().loc["wt", ["lower", "upper"]]) == pytest.approx([-6.486308, -4.202635], abs=1e-6)
    with pytest.raises(bl.BayesLMError, match="flat prior"):
        _ = exact.log_evidence


def test_the_normal_mean_is_weighted_by_precision():
    weights = bl.model("y ~ 1", ROWS, priors={"Intercept": "Normal(1, 0.5)", "sigma": 2}).exact().weights
    expected = [1, 4 / 7, ROWS.y.mean(), 3 / 7, (4 + 3 * ROWS.y.mean()) / 7]
    assert list(weights.loc["Intercept"]) == pytest.approx(expected)


def test_sigma_has_the_moments_of_its_density():
    exact = build("one row").exact()
    nu, scale = exact.posterior
    mean = integrate.quad(lambda v: np.sqrt(v) * stats.invgamma.pdf(v, nu / 2, scale=scale.item() / 2), 0, np.inf)[0]
    assert exact.summary().loc["sigma", "mean"] == pytest.approx(mean)


@pytest.mark.parametrize("method", ["exact", "batch", "nuts"])
@pytest.mark.parametrize("case", CASES)
def test_every_route_matches_the_closed_form(case, method):
    model = build(case)
    size = {"chains": 2, "draws": 300} if method == "nuts" else {}
    fit, exact = model.fit(seed=1, method=method, **size), model.exact()
    # Under the exact distribution function the draws are uniform: compare that mean, and the mass of the centre.
    ranks = {name: marginal.cdf(fit.parameters[name]) for name, marginal in exact.marginals.items()}
    table = fit.table(ranks | {f"centre of {name}": abs(rank - 0.5) < 0.25 for name, rank in ranks.items()})
    assert fit.method == method
    assert (abs(table["mean"] - 0.5) < 4 * table["mcse"]).all(), table


@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("z ~ 1", "bernoulli", None),
        ("z ~ 1", "bernoulli", {"p": "Uniform(0.2, 1)"}),
        ("z ~ 1 + offset(t)", "bernoulli", {"p": "Beta(1, 1)"}),
        ("k ~ 1", "poisson", {"rate": "LogNormal(0, 1)"}),
        ("y ~ x", "gaussian", NORMAL | {"sigma**2": "InverseGamma(2, 1)"}),
        ("y ~ x", "gaussian", SCALED | {"sigma": "InverseGamma(2, 1)"}),
        ("y ~ x", "gaussian", {"x": "TruncatedNormal(0, 1, lower=0)", "sigma": 1}),
        ("y ~ x + (1 | g)", "gaussian", NIG),
        ("cbind(y, v) ~ x", "gaussian", {"Intercept": "Flat()", "coef": "Flat()"}),
        ("cbind(y, v, u) ~ x", "gaussian", WISHART | {"v~x": "ScaledNormal(0, 7)"}),
    ],
)
def test_other_models_are_told_the_conjugate_spelling(formula, family, priors):
    with pytest.raises(bl.BayesLMError, match=r"(?s)not conjugate.*priors=\{"):
        bl.model(formula, ROWS, family, priors).exact()
