"""Losses and penalties against scikit-learn, SciPy, R and their own optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit
from sklearn import linear_model, svm

import bayeslm as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")
COLUMNS = list("abcde")
RIGHT = " + ".join(COLUMNS)
STACK = "loss ~ air + water + acid"


def close(actual, expected, relative=1e-6, absolute=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)


def coefficients(estimate):
    return estimate.tests()["estimate"].to_numpy()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 5)) + rng.normal(size=(80, 1)), columns=COLUMNS)
    eta = table.a - 0.7 * table.b
    table["y"], table["z"] = eta + rng.normal(size=80), 1 * (rng.random(80) < expit(eta))
    table["t"], table["f"] = rng.exponential(np.exp(-eta)), rng.choice(list("pqrs"), 80)
    return table.assign(k=rng.poisson(np.exp(eta / 2)), wave=np.sin(2 * table.a) + rng.normal(0, 0.3, 80))


@pytest.fixture(scope="module")
def stack(dataset):
    return dataset("datasets", "stackloss").iloc[:, 1:].set_axis(["air", "water", "acid", "loss"], axis=1)


@pytest.mark.parametrize(
    ("response", "family", "penalty", "theirs"),
    [
        ("y", "gaussian", "lasso", linear_model.Lasso(0.1, tol=1e-12)),
        ("k", "poisson", "ridge", linear_model.PoissonRegressor(alpha=0.1, tol=1e-12, solver="newton-cholesky")),
        ("t", "gaussian", "ridge", linear_model.Ridge(80 * 0.1)),
        ("y", "quantile(tau=0.3)", "lasso", linear_model.QuantileRegressor(quantile=0.3, alpha=0.1)),
    ],
)
def test_penalties_against_scikit_learn(data, response, family, penalty, theirs):
    estimate = bl.model(f"{response} ~ {RIGHT}", data, family).mle(penalty=penalty, strength=0.1)
    theirs.fit(data[COLUMNS], data[response])
    close(coefficients(estimate), np.append(theirs.intercept_, theirs.coef_))


def test_lasso_with_more_columns_than_rows():
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(rng.normal(size=(30, 90))).add_prefix("x")
    y = wide.x0 - wide.x1 + rng.normal(size=30)
    estimate = bl.model(f"y ~ {' + '.join(wide)}", wide.assign(y=y)).mle(penalty="lasso", strength=0.01)
    close(coefficients(estimate)[1:], linear_model.Lasso(0.01, tol=1e-13, max_iter=10**6).fit(wide, y).coef_)
    assert estimate.summary()["se"].isna().all()


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "group_lasso"])
@pytest.mark.parametrize("family", ["bernoulli", "cox", "huber", "quantile", "hinge", "huberized_hinge"])
def test_no_nearby_point_has_a_lower_objective(data, family, penalty):
    """Each objective as the manual states it."""
    response = {"cox": "Surv(t, z)", "huber": "y", "quantile": "y"}.get(family, "z")
    estimate = bl.model(f"{response} ~ a + b + f", data, family).mle(penalty=penalty, strength=0.03)
    X = np.column_stack([np.ones(80), data.a, data.b, pd.get_dummies(data.f).iloc[:, 1:]])[:, family == "cox" :]
    y, z, t, sigma = *(data[name].to_numpy() for name in "yzt"), estimate.parameters.get("sigma", 1)

    def objective(beta):
        eta, b = X @ beta, beta[-5:]
        r, u, k = np.abs(y - eta), np.maximum(1 - (2 * z - 1) * eta, 0), 1.345 * sigma
        losses = {
            "bernoulli": np.logaddexp(0, eta) - z * eta,
            "cox": z * (np.log((t[:, None] <= t) @ np.exp(eta)) - eta),
            "huber": np.where(r < k, r**2 / 2, k * (r - k / 2)),
            "quantile": r / 2,
            "hinge": u,
            "huberized_hinge": np.where(u < 2, u**2 / 4, u - 1),
        }
        grouped = np.abs(b[:2]).sum() + np.sqrt(3) * np.linalg.norm(b[2:])
        return losses[family].mean() + 0.03 * {"ridge": b @ b / 2, "lasso": np.abs(b).sum()}.get(penalty, grouped)

    best = coefficients(estimate)
    close(estimate.objective, objective(best))
    steps = np.vstack([np.eye(len(best)), -np.eye(len(best)), np.random.default_rng(0).normal(size=(50, len(best)))])
    assert min(objective(best + 1e-4 * step) for step in steps) > objective(best) - 1e-10


def test_quantile_regression_on_many_rows_is_exact():
    rng = np.random.default_rng(2)
    x = rng.exponential(size=6000)
    y = x + (1 + x) * rng.standard_t(3, 6000)
    estimate = bl.model("y ~ x", pd.DataFrame({"x": x, "y": y}), "quantile(tau=0.8)").mle()
    X = np.column_stack([np.ones(6000), x])
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=0.2 * X.sum(axis=0), bounds=(0, 1))
    close(list(estimate.parameters.values()), -dual.eqlin.marginals)


@pytest.mark.parametrize("shift", [0, -3])
def test_a_support_vector_machine_on_many_rows_is_exact(shift):
    """With a rare class the best is the constant classifier, which has most rows on the kink."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=6000)
    t = np.sign(x + shift + rng.logistic(size=6000))
    estimate = bl.model("z ~ x", pd.DataFrame({"x": x, "z": t > 0}), "hinge").mle(cost=np.inf)
    dual = optimize.linprog(-np.ones(6000), A_eq=[t, t * x], b_eq=[0, 0], bounds=(0, 1))
    close(estimate.objective, -dual.fun)


def test_several_quantiles_are_the_single_ones(data):
    both = bl.model("y ~ a", data, "quantile(tau=[0.21, 0.77])").mle().summary()
    close(both, pd.concat([bl.model("y ~ a", data, f"quantile(tau={tau})").mle().summary() for tau in (0.21, 0.77)]))


def test_mm_estimator(stack):
    # MASS 7.3-66: rlm(stack.loss ~ ., stackloss, method = "MM", acc = 1e-12, lqs.control = list(nsamp = "exact")).
    # Its S step rounds the constant 1.547645 to 1.548, which moves the scale by 2e-4.
    estimate = bl.model(STACK, stack, "tukey").mle(robust="mm")
    close(list(estimate.parameters.values()), [-41.523455, 0.93885318, 0.57946543, -0.11292123, 1.9119548], 1e-3)


def test_mm_estimator_resists_outlying_predictors():
    rng = np.random.default_rng(3)
    x = np.append(rng.normal(size=70), rng.normal(8, 0.3, 30))
    y = np.where(x < 5, 2 * x, -10) + rng.normal(0, 0.5, 100)
    model = bl.model("y ~ x", pd.DataFrame({"x": x, "y": y}), "tukey")
    slope = model.mle(robust="mm").summary().loc["x"]
    assert abs(slope["estimate"] - 2) < 4 * slope["se"] < 1
    assert model.mle().parameters["x"] < 0


def test_hubers_joint_minimum(stack):
    X, y = np.column_stack([np.ones(21), stack.iloc[:, :3]]), stack.loss.to_numpy()

    def objective(point):
        u = np.abs(y - X @ point[:4]) / point[4]
        return np.where(u < 1.345, u**2 / 2, 1.345 * (u - 1.345 / 2)).sum() + 21 * np.log(point[4])

    estimate = bl.model(STACK, stack, "huber").mle(robust="joint")
    point = np.array(list(estimate.parameters.values()))
    close(estimate.objective, objective(point))
    assert optimize.minimize(objective, point + 0.01).fun > estimate.objective - 1e-9


def test_a_process_with_a_given_lambda_is_kernel_ridge_regression(data):
    model = bl.model("wave ~ 0 + gp(a)", data, priors={"lengthscale(gp(a))": 0.8})
    x, new = data.a.to_numpy(), np.array([-1.234, 0.5])
    weights = np.linalg.solve(np.exp(-((x[:, None] - x) ** 2) / 1.28) + 0.3 * np.eye(80), data.wave)
    expected = np.exp(-((new[:, None] - x) ** 2) / 1.28) @ weights
    close(model.mle(smoothing=0.3).predict(pd.DataFrame({"a": new}))["mean"], expected, 1e-5)


def test_beyond_the_data_a_process_has_its_prior_spread(data):
    estimate = bl.model("wave ~ 0 + gp(a)", data).mle()
    far = estimate.predict(pd.DataFrame({"a": [50.0]}))
    close(far["se"], estimate.parameters["amplitude(gp(a))"], 4 / np.sqrt(2 * 500))  # from 500 draws


def test_a_process_under_the_hinge_is_a_kernel_machine(data):
    model = bl.model("z ~ gp(a)", data, "hinge", priors={"lengthscale(gp(a))": 0.8})
    theirs = svm.SVC(C=2, gamma=1 / 1.28, tol=1e-9).fit(data[["a"]], data.z)
    # libsvm keeps its kernel matrix in single precision.
    close(model.mle(cost=2).predict()["mean"], theirs.decision_function(data[["a"]]), 0, 1e-3)


def test_ridge_by_reml_maximises_the_restricted_likelihood(data):
    X, y = (data[COLUMNS] - data[COLUMNS].mean()).to_numpy(), (data.y - data.y.mean()).to_numpy()

    def deviance(log_strength):
        V = np.eye(80) + X @ X.T / (80 * np.exp(log_strength))
        return np.linalg.slogdet(V)[1] + 79 * np.log(y @ np.linalg.solve(V, y))

    estimate = bl.model(f"y ~ {RIGHT}", data).mle(penalty="ridge", strength="reml")
    close(estimate.lambdas["ridge"], np.exp(optimize.minimize_scalar(deviance, (-5, 0)).x), 1e-4)


def test_cross_validation_finds_the_least_held_out_error(data):
    """With a fold for each row, the error has a closed form."""
    X = np.column_stack([np.ones(80), data[COLUMNS]])

    def error(strength):
        hat = X @ np.linalg.solve(X.T @ X + 80 * strength * np.diag([0, 1, 1, 1, 1, 1]), X.T)
        return np.square((data.y - hat @ data.y) / (1 - hat.diagonal())).sum()

    chosen = bl.model(f"y ~ {RIGHT}", data).mle(penalty="ridge", folds=80).lambdas["ridge"]
    assert error(chosen) < min(error(chosen * 1.3), error(chosen / 1.3))


@pytest.mark.parametrize("family", ["gaussian", "quantile", "huber"])
def test_a_cross_validated_smooth_follows_the_curve(data, family):
    fitted = bl.model("wave ~ s(a)", data, family).mle(smoothing="cv", folds=5).predict()
    assert np.sqrt(np.mean((fitted["mean"] - np.sin(2 * data.a)) ** 2)) < 0.2  # a straight line leaves 0.7
    assert ((fitted["lower"] < np.sin(2 * data.a)) & (np.sin(2 * data.a) < fitted["upper"])).mean() > 0.8


def test_separation_has_a_penalised_estimate(data):
    with pytest.raises(bl.BayesLMError, match="finite cost"):
        bl.model("I(a > 0) ~ a", data, "hinge").mle(cost=np.inf)
    assert 0 < bl.model("I(a > 0) ~ a", data, "bernoulli").mle(penalty="ridge", strength=0.1).parameters["a"] < 3
