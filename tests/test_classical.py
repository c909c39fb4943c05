"""Classical fits against closed forms, other libraries and second routes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, optimize, stats
from scipy.special import expit

import bayeslm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")
SLOPES = "Reaction ~ Days + (Days | Subject)"


def close(actual, expected, relative=1e-6, absolute=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)


@pytest.fixture(scope="module")
def sleep(dataset):
    return dataset("lme4", "sleepstudy")


@pytest.fixture(scope="module")
def cars(dataset):
    return dataset("datasets", "mtcars")


@pytest.fixture(scope="module")
def slopes(sleep):
    return bl.model(SLOPES, sleep).mle(reml=True)


@pytest.fixture(scope="module")
def mixed():
    """Invented rows of every kind of response, in 15 groups at 4 visits, with some visits missed."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(120) // 8, "id": np.arange(120) // 4, "v": np.arange(120) % 4})
    data["x"], data["u"] = rng.normal(size=(2, 120))
    eta = 0.5 * data.x + 0.8 * rng.normal(size=15)[data.g]
    data["y"], data["z"] = eta + rng.standard_t(4, 120), 1 * (rng.random(120) < expit(eta))
    data["k"], data["t"] = rng.poisson(np.exp(eta)), np.ceil(10 * rng.exponential(np.exp(-eta)))
    return data.assign(c=np.array(list("abc"))[data.k % 3], w=1 + data.id % 3).drop(index=[3, 6, 7, 50, 99])


def test_exact_pivots(cars):
    theirs, estimate = smf.ols("mpg ~ wt + hp", cars).fit(), bl.model("mpg ~ wt + hp", cars).mle()
    summary = estimate.summary(0.9)
    assert list(summary) == ["estimate", "se", "lower", "upper"]
    close(summary.iloc[:3, 2:], theirs.conf_int(0.1))
    close(summary.loc["sigma", ["lower", "upper"]], np.sqrt(theirs.ssr / stats.chi2.ppf([0.95, 0.05], 29)))
    close(estimate.tests()["p"], theirs.pvalues)
    close([estimate.aic, estimate.bic], [theirs.aic + 2, theirs.bic + np.log(32)])  # sigma counts here
    rows = theirs.get_prediction(cars).summary_frame()
    close(estimate.predict(), rows.iloc[:, :4])
    close(estimate.predict(kind="response")[["lower", "upper"]], rows.iloc[:, 4:])

    known = bl.model("mpg ~ 1", cars, priors={"sigma": 6}).mle().summary()
    close(known.loc["Intercept", ["lower", "upper"]], stats.norm.interval(0.95, cars.mpg.mean(), 6 / np.sqrt(32)))


def test_no_interval_is_called_credible(slopes):
    for table in (slopes.summary(), slopes.predict(), slopes.tests(), slopes.derive("Days / sigma"), slopes):
        assert "confidence" in repr(table) and "credible" not in repr(table)


def test_priors_change_nothing_unless_they_fix_a_value(sleep, slopes, cars):
    priors = {"Days": "Uniform(-2, -1)", "sd": "Uniform(0, 1)", "Intercept": "Normal(0, 1)", "cor": "LKJ(50)"}
    close(bl.model(SLOPES, sleep, priors=priors).mle(reml=True).summary(), slopes.summary())
    fixed = bl.model("mpg ~ wt + hp", cars, priors={"wt": -3}).mle().summary()
    close(fixed.drop("wt"), bl.model("mpg ~ hp + offset(-3 * wt)", cars).mle().summary())


def test_delta_method_and_glm_predictions(cars):
    theirs, estimate = smf.logit("am ~ wt", cars).fit(disp=False), bl.model("am ~ wt", cars, "bernoulli").mle()
    a, b = theirs.params
    slope = np.array([-1 / b, a / b**2])
    close(estimate.derive("-Intercept / wt").iloc[0, :2], [-a / b, np.sqrt(slope @ theirs.cov_params() @ slope)])
    close(estimate.predict(), theirs.get_prediction(cars).summary_frame(), 1e-5)


def test_a_probability_is_reported_as_the_posterior_reports_it(small):
    table = bl.fit("z ~ 1", small, "bernoulli", {"p": "Beta(1, 1)"}, seed=1).compare_mle()
    close(table.loc["p", ["mean", "estimate", "se"]], [0.5, 0.5, np.sqrt(0.25 / 12)])
    assert "credible" in table.notes[0] and "ci_lower, ci_upper: 95% confidence" in repr(table)


def test_cluster_sandwich_on_a_column_outside_the_formula(sleep):
    options = {"groups": sleep.Subject, "use_correction": False}
    theirs = smf.ols("Reaction ~ Days", sleep).fit(cov_type="cluster", cov_kwds=options)
    close(bl.model("Reaction ~ Days", sleep).mle().summary(se="sandwich", cluster="Subject")["se"][:2], theirs.bse)


def test_mixed_model_against_dense_algebra(sleep):
    data = sleep.drop(index=range(0, 180, 7))
    estimate = bl.model(SLOPES, data).mle(reml=True)
    *beta, sigma, first, second, correlation = estimate.parameters.values()
    X, member = np.column_stack([np.ones(len(data)), data.Days]), pd.get_dummies(data.Subject).to_numpy(float)
    Z = np.hstack([member, member * X[:, 1:]])
    G = np.kron([[first**2, first * second * correlation], [first * second * correlation, second**2]], np.eye(18))
    inverse, residuals = np.linalg.inv(Z @ G @ Z.T + sigma**2 * np.eye(len(X))), data.Reaction.to_numpy() - X @ beta
    effects = estimate.summary(effects=True).iloc[6:]
    close(effects["estimate"], G @ Z.T @ inverse @ residuals)

    # Henderson's equations give the errors of the modes and of the fitted values, and the effective size.
    both = np.hstack([X, Z])
    errors = np.linalg.inv(both.T @ both / sigma**2 + np.pad(np.linalg.inv(G), (2, 0)))
    close(effects["se"], np.sqrt(errors.diagonal()[2:]))
    close(estimate.derive("`Days|Subject[308]`")["se"], effects.loc["Days|Subject[308]", "se"])
    close(estimate.predict()["se"], np.sqrt((both @ errors * both).sum(axis=1)))
    close(estimate.edf, np.trace(errors @ both.T @ both) / sigma**2)

    scores = member.T @ (X * (inverse @ residuals)[:, None]) @ np.linalg.inv(X.T @ inverse @ X)
    close(estimate.summary(se="sandwich")["se"][:2], np.linalg.norm(scores, axis=0))
    unseen = estimate.predict(pd.DataFrame({"Days": [2], "Subject": [1]}))
    close(unseen["mean"], beta[0] + 2 * beta[1])


def test_satterthwaite_is_exact_in_a_balanced_design(slopes):
    close(slopes.tests()["df"], 17, 1e-4)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("terms", ["(x | g)", "(1 | g) + (1 | v)", "us(v | id)"])
def test_em_climbs_to_newtons_maximum(mixed, terms, reml):
    model = bl.model(f"I(y + v) ~ x + {terms}", mixed)
    newton, em = model.mle(reml), model.mle(reml, algorithm="em")
    close(list(em.parameters.values()), list(newton.parameters.values()), 1e-3)
    assert len(em.path) > len(newton.path)
    for estimate in (newton, em):
        assert (np.diff(estimate.path) >= 0).all()
        close(estimate.path[-1], newton.loglik, 1e-9)


def test_em_is_the_textbook_iteration(dataset):
    data = dataset("nlme", "Orthodont")
    estimate = bl.model("distance ~ age + us(age | Subject)", data).mle(algorithm="em")
    Y, X = data.distance.to_numpy().reshape(-1, 4), np.column_stack([np.ones(4), [8, 10, 12, 14]])
    start = estimate.optimum.chart
    Sigma, path = start.values(start.start[None])["Sigma"][0], []
    for _ in range(3):
        weighted = np.linalg.solve(Sigma, X).T
        residuals = Y - X @ np.linalg.solve(weighted @ X, weighted @ Y.mean(axis=0))
        path.append(stats.multivariate_normal(cov=Sigma).logpdf(residuals).sum())
        Sigma = residuals.T @ residuals / len(Y)
    close(estimate.path[:3], path, 1e-11)


def test_quadrature_gives_the_integral(mixed):
    estimate = bl.model("z ~ x + (1 | g)", mixed, "bernoulli(link='probit')").mle(quadrature=25)
    intercept, slope, sd = estimate.parameters.values()

    def level(rows):
        signs, eta = 2 * rows.z.to_numpy() - 1, intercept + slope * rows.x.to_numpy()
        u = np.linspace(-8, 8, 801)
        density = stats.norm.cdf(signs * (eta + sd * u[:, None])).prod(axis=1) * stats.norm.pdf(u)
        return np.log(integrate.simpson(density, x=u))

    close(estimate.loglik, sum(level(rows) for _, rows in mixed.groupby("g")), 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_a_parameter_that_runs_to_infinity_is_never_reported(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"y": rng.random(30 * 3**seed), "k": rng.binomial(4 + seed, 0.6, 30 * 3**seed)})
    for formula, family in [("y ~ 1", "student_t"), ("k ~ 1", "negative_binomial")]:
        with pytest.raises(bl.BayesLMError, match="keeps rising"):
            bl.model(formula, data, family).mle()


def test_a_process_is_found_from_scattered_starts(dataset):
    data = dataset("carData", "Womenlf")
    flat, curved = (bl.model(f"partic ~ {terms}", data, "multinomial").mle() for terms in ("1", "gp(hincome)"))
    assert curved.loglik > flat.loglik  # an amplitude of 0 gives the flat model
    close(curved.predict(pd.DataFrame({"hincome": [10.5, 70]}))["mean"].sum(axis=1), 1)

    births = dataset("MASS", "birthwt")
    fitted = bl.model("low ~ gp(lwt, age)", births, "bernoulli(link='cloglog')").mle(reml=True).predict()
    close(fitted["mean"].mean(), births.low.mean(), 0.02)


@pytest.mark.parametrize("rare", [30, 3000])
def test_many_rows_have_the_estimate_of_their_counts(rare):
    """The search starts from a few of the rows, in which a rare level may be absent or separated."""
    counts = pd.DataFrame({"x": [0, 0, 1, 1], "z": [0, 1, 0, 1], "n": [150_000, 60_000, rare, 2]})
    estimate = bl.model("z ~ x", counts.loc[counts.index.repeat(counts.n)], "bernoulli").mle()
    close(estimate.summary().loc["x", ["estimate", "se"]], [np.log(2 / rare / 0.4), np.sqrt((1 / counts.n).sum())])


def test_student_t_against_scipy(mixed):
    estimate = bl.model("y ~ 1", mixed, "student_t").mle()
    found = optimize.minimize(lambda p: -stats.t.logpdf(mixed.y, p[2], *p[:2]).sum(), [0, 1, 5], method="Nelder-Mead")
    close(list(estimate.parameters.values()), found.x, 1e-3)
    close(estimate.loglik, -found.fun, 1e-8)


MODELS = [
    ("y ~ x", "gaussian"),
    ("y ~ x + (1 | g)", "gaussian"),
    ("cbind(y, u) ~ x", "gaussian"),
    ("z ~ x", "bernoulli"),
    ("k ~ x", "negative_binomial"),
    ("t ~ x", "gamma"),
    ("k ~ x + (1 | g)", "poisson"),
    ("c ~ x", "multinomial"),
    ("Surv(t, z) ~ x", "cox"),
    ("y ~ x", "huber"),
    ("y ~ x", "tukey"),
    ("y ~ x", "quantile(tau=0.3)"),
    ("z ~ x", "huberized_hinge"),
]


@pytest.mark.parametrize(("formula", "family"), [*MODELS, ("y ~ x + ar1(v | id)", "gaussian")])
def test_weights_are_repeated_rows(mixed, formula, family):
    repeated = mixed.loc[mixed.index.repeat(mixed.w)]
    repeated = repeated.assign(id=10 * repeated.id + repeated.groupby(level=0).cumcount())
    weighted, plain = bl.model(formula, mixed, family, weights="w").mle(), bl.model(formula, repeated, family).mle()
    close(weighted.objective, plain.objective)
    for se in ("model", "observed", "sandwich"):
        close(weighted.summary(se=se), plain.summary(se=se), 1e-4, 1e-6)


@pytest.mark.parametrize(("formula", "family"), [*MODELS[:-1], ("y ~ x + (x | g)", "gaussian")])
def test_the_units_of_a_predictor_do_not_matter(mixed, formula, family):
    plain, moved = (bl.model(formula, mixed.assign(x=x), family).mle() for x in (mixed.x, 1e6 * (mixed.x + 2000)))
    close(moved.objective, plain.objective)
    close(moved.predict(kind="linear"), plain.predict(kind="linear"), 1e-4, 1e-5)


def test_bootstrap_resamples_the_independent_unit(mixed):
    estimate = bl.model("y ~ 1", mixed, weights="w").mle()
    for cluster in (None, "g"):
        bootstrap = estimate.summary(se="bootstrap", cluster=cluster, replicates=200, seed=1)
        sandwich = estimate.summary(se="sandwich", cluster=cluster)
        # The standard error of a standard deviation from B replicates is about 1 / sqrt(2 B) of it.
        close(bootstrap.loc["Intercept", "se"], sandwich.loc["Intercept", "se"], 4 / np.sqrt(400))


def test_bootstrap_of_groups_is_the_same_on_any_executor(dataset):
    model = bl.model("Yield ~ 1 + (1 | Batch)", dataset("lme4", "Dyestuff"))
    alone = model.mle().summary(se="bootstrap", replicates=20, seed=1)
    with ThreadPoolExecutor(2) as pool:
        close(model.mle().summary(se="bootstrap", replicates=20, seed=1, executor=pool), alone, 0)
    assert "levels of Batch" in repr(alone)


def test_likelihood_ratio(sleep, slopes, cars):
    theirs = smf.ols("mpg ~ wt + hp", cars).fit().compare_lr_test(smf.ols("mpg ~ wt", cars).fit())
    test = bl.model("mpg ~ wt", cars).mle().likelihood_ratio(bl.model("mpg ~ wt + hp", cars).mle())
    close([test.statistic, test.p, test.df], theirs)

    # lme4 2.0-6: REMLcrit is 1786.4651 with (1 | Subject) and 1743.6283 with (Days | Subject). The coding is free.
    for days in ("Days", "I(10 * Days)"):
        test = slopes.likelihood_ratio(bl.model(f"Reaction ~ {days} + (1 | Subject)", sleep).mle(reml=True))
        close([test.statistic, test.df], [42.8368, 2], 1e-5)
        assert "boundary" in test.note
    for formula, data, reml, message in [
        ("Reaction ~ 1 + (1 | Subject)", sleep, True, "different fixed effects"),
        ("Reaction ~ Days", sleep, False, "One fit is by REML"),
        ("Reaction ~ Days", sleep[1:], True, "different responses"),
        (SLOPES, sleep, True, "special case"),
    ]:
        with pytest.raises(bl.BayesLMError, match=message):
            slopes.likelihood_ratio(bl.model(formula, data).mle(reml))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("I(x > 0) ~ x", "bernoulli", "effect of x .*separation"),
        ("I(z * (v > 0)) ~ x + I(v == 0) + (1 | g)", "bernoulli(link='probit')", "separation"),
        ("I(k * (v > 0)) ~ x + C(v)", "poisson", r"C\(v\)\[1\].*separation"),
        ("c ~ I(k % 3 > 0)", "multinomial", "separation"),
        ("I(g % 2) ~ x + (1 | g)", "bernoulli", "never varies within a level of g"),
        ("Surv(t, z) ~ x + I(-t)", "cox", r"I\(-t\).*monotone"),
        ("Surv(t, z) ~ x + v + strata(v)", "cox", "v does not vary within any risk set"),
        ("y ~ x + I(2 * x)", "gaussian", "collinear"),
        ("I(2 * x) ~ x", "gaussian", "exactly"),
        ("I(2 * x + g % 4) ~ x + (1 | g)", "gaussian", "exact fit|edge of its range"),
        ("v ~ x", "negative_binomial", "family='poisson'"),
        ("v ~ x", "student_t", "family='gaussian'"),
        ("y ~ x + (1 | g) + (1 | I(g + 1))", "gaussian", "do not identify"),
        ("y ~ x + (0 + C(v) | id)", "gaussian", "do not identify|edge of its range"),
        ("y ~ x + us(I(v + id % 2) | id)", "gaussian", r"no subject has both 0 and 4"),
    ],
)
def test_where_no_estimate_exists_it_says_so(mixed, formula, family, message):
    with pytest.raises(bl.BayesLMError, match=f"No classical estimate exists: .*({message}).*model.fit"):
        bl.model(formula, mixed, family).mle()


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("z ~ x + (1 | g)", "bernoulli", {"reml": True}, "REML is for"),
        ("z ~ x + (x | g)", "bernoulli", {"quadrature": 5}, "one scalar group term"),
        ("z ~ x", "bernoulli", {"quadrature": 5}, "group term"),
        ("y ~ x", "gaussian", {"quadrature": 0}, "whole number"),
        ("y ~ x + ar1(v | id)", "gaussian", {"algorithm": "em"}, "EM has no update"),
        ("y ~ x", "gaussian", {"strength": 1}, "penalty="),
        ("y ~ x", "gaussian", {"penalty": "lasso", "strength": -1}, "positive number"),
        ("y ~ x", "gaussian", {"penalty": "lasso", "strength": "reml"}, "quadratic"),
        ("y ~ 1", "gaussian", {"penalty": "ridge"}, "nothing to penalise"),
        ("y ~ s(x)", "gaussian", {"smoothing": {"s(u)": 1}}, r"s\(x\)"),
        ("y ~ x", "tukey", {"robust": "joint"}, "for the huber family"),
        ("y ~ x", "gaussian", {"cost": 1}, "hinge"),
    ],
)
def test_options_that_do_not_apply_are_refused(mixed, formula, family, options, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, mixed, family).mle(**options)


def test_bad_requests_for_errors_are_refused(mixed):
    estimate = bl.model("y ~ x + (1 | g) + (1 | v)", mixed).mle()
    for options, message in [
        ({"se": "robust"}, "se must be one of"),
        ({"cluster": "g"}, "no option 'cluster'"),
        ({"se": "sandwich"}, "cut across"),
        ({"se": "sandwich", "cluster": "gg"}, "no single column"),
    ]:
        with pytest.raises(bl.BayesLMError, match=message):
            estimate.summary(**options)


def test_heavy_tails_with_no_clear_mode_give_a_clear_error(dataset):
    model = bl.model("sale.price ~ s(area, k=5) + C(bedrooms)", dataset("DAAG", "houseprices"), "student_t")
    with pytest.raises(bl.BayesLMError):
        model.mle()
