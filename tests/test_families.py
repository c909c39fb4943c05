"""Properties that every likelihood family shares, against SciPy and PyMC."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import special, stats

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.numerics.matrices import distinct_rows
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.terms.base import Population
from tests.oracles import assert_means_agree, pymc_log_density


def cloglog(eta):
    return -np.expm1(-np.exp(eta))


# family: response, its own parameters, the column that is observed, and SciPy's distribution given eta
CASES = {
    "gaussian": ("y", {"sigma": 1.3}, lambda d, eta: stats.norm(eta, 1.3)),
    "gaussian(se='t')": ("y", {}, lambda d, eta: stats.norm(eta, d.t)),
    "student_t": ("y", {"sigma": 1.3, "nu": 5.0}, lambda d, eta: stats.t(5, eta, 1.3)),
    "bernoulli": ("z", {}, lambda d, eta: stats.bernoulli(special.expit(eta))),
    "bernoulli(link='probit')": ("z", {}, lambda d, eta: stats.bernoulli(special.ndtr(eta))),
    "binomial(link='cloglog')": ("z", {}, lambda d, eta: stats.bernoulli(cloglog(eta))),
    "binomial": ("cbind(k, 10 - k)", {}, lambda d, eta: stats.binom(10, special.expit(eta))),
    "binomial(link='probit')": ("cbind(k, 10 - k)", {}, lambda d, eta: stats.binom(10, special.ndtr(eta))),
    "poisson": ("k", {}, lambda d, eta: stats.poisson(np.exp(eta))),
    "negative_binomial": ("k", {"theta": 2.5}, lambda d, eta: stats.nbinom(2.5, 2.5 / (2.5 + np.exp(eta)))),
    "gamma": ("y", {"shape": 3.0}, lambda d, eta: stats.gamma(3, scale=np.exp(eta) / 3)),
}
families = pytest.mark.parametrize("family", CASES)


@pytest.fixture
def data(small):
    return small.assign(t=1 + small.x / 4, w=1 + np.arange(12) % 3)


def at_a_point(family, data):
    response, own, distribution = CASES[family]
    priors = dict.fromkeys(["Intercept", "x"], "Flat()") | dict.fromkeys(own, "HalfFlat()")
    model = bl.model(f"{response} ~ x + offset(log(t))", data, family, priors, weights="w")
    values = {"coef": np.array([[-0.9, 0.2]])} | {name: np.array([value]) for name, value in own.items()}
    return model, values, distribution(data, (-0.9 + 0.2 * data.x + np.log(data.t)).to_numpy())


@families
def test_densities_match_scipy(family, data):
    model, values, expected = at_a_point(family, data)
    spec = model.spec
    by_row = (getattr(expected, "logpmf", None) if hasattr(expected.dist, "pmf") else expected.logpdf)(
        spec.likelihood.observed[0]
    )
    (total,) = on_draws(
        lambda s: [spec.likelihood.log_density(Predictor(spec.offset, spec.bases, [s["coef"]]), s)], values
    )
    eta = spec.linear(spec.frame, values, Population("fitted", 0))
    assert total.item() == pytest.approx(data.w @ by_row)
    assert spec.likelihood.pointwise(eta, values, np.arange(12))[:, 0] == pytest.approx(by_row)
    assert pymc_log_density(model.pymc, {"Intercept": -0.9, "x": 0.2} | CASES[family][1]) == pytest.approx(
        data.w @ by_row
    )


@families
def test_simulated_responses_have_scipys_moments(family, data):
    model, values, expected = at_a_point(family, data)
    spec, count = model.spec, 20_000
    values = {key: np.repeat(value, count, axis=0) for key, value in values.items()}
    eta = spec.linear(spec.frame, values, Population("fitted", 0))
    draws = spec.likelihood.simulate(eta, values, spec.frame, np.random.default_rng(0))[0]
    assert (np.abs(draws.mean(axis=1) - expected.mean()) < 4 * expected.std() / np.sqrt(count)).all()
    squares = (draws - expected.mean()[:, None]) ** 2
    assert (np.abs(squares.mean(axis=1) - expected.var()) < 4 * squares.std(axis=1) / np.sqrt(count)).all()


@pytest.mark.parametrize("family", [*CASES, "multinomial"])
def test_gradients_match_differences(family, data):
    response = CASES[family][0] if family in CASES else "g"
    target = build_target(bl.model(f"{response} ~ t + (1 | f)", data, family, weights="w").spec, integrate=False)
    point = 0.3 * np.random.default_rng(0).normal(size=target.size)
    steps = 1e-6 * np.eye(target.size)
    differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-6
    np.testing.assert_allclose(target.gradient(point[None])[0], differences, rtol=1e-4, atol=1e-5)


@families
def test_weights_are_repeated_rows(family, data):
    formula = f"{CASES[family][0]} ~ x + f"
    weighted = bl.model(formula, data, family, weights="w")
    repeated = bl.model(formula, data.loc[data.index.repeat(data.w)], family)
    assert weighted.nobs == repeated.nobs == 24
    assert str(weighted.priors) == str(repeated.priors)
    expected = repeated.fit(seed=2).summary()
    assert_means_agree(weighted.fit(seed=1).summary(), expected["mean"], expected["mcse"])


@families
def test_units_of_a_predictor_only_rescale_the_posterior(family, data):
    formula = f"{CASES[family][0]} ~ x + f"
    plain = bl.fit(formula, data, family, seed=1).summary().drop("Intercept")
    moved = bl.fit(formula, data.assign(x=(data.x + 2000) * 1e6), family, seed=2).summary()
    moved.loc["x"] *= 1e6
    assert_means_agree(moved, plain["mean"], plain["mcse"])


@pytest.mark.parametrize(("family", "shift"), [("gaussian", 2000), ("student_t", 2000), ("gamma", 0)])
def test_units_of_the_response_only_rescale_the_posterior(family, shift, data):
    plain = bl.fit("y ~ x + (1 | f)", data, family, seed=1).summary().drop("Intercept")
    moved = bl.fit("y ~ x + (1 | f)", data.assign(y=(data.y + shift) * 1e6), family, seed=2).summary()
    if shift:
        moved.loc[moved.index != "nu"] /= 1e6
    assert_means_agree(moved, plain["mean"], plain["mcse"])


def test_an_interaction_with_calendar_years_is_not_shrunk(dataset):
    cars = dataset("datasets", "mtcars")
    summary = bl.fit("mpg ~ am * year", cars.assign(year=cars.wt + 2000), seed=1).summary()
    # R 4.5.3: coef(summary(lm(mpg ~ am * wt, mtcars)))["am:wt", ] is -5.298 with standard error 1.445
    assert summary.loc["am:year", "mean"] == pytest.approx(-5.298, abs=0.15 * 1.445)


def test_multinomial_density_matches_scipy(data):
    model = bl.model("g ~ t", data.assign(t=data.z), "multinomial", {"Intercept": "Flat()", "coef": "Flat()"}, "w")
    spec, beta = model.spec, np.array([0.3, -0.4, -0.2, 0.9])
    logits = np.column_stack([np.zeros(12), 0.3 - 0.4 * data.z, -0.2 + 0.9 * data.z])
    expected = data.w @ stats.multinomial(1, special.softmax(logits, axis=1)).logpmf(
        pd.get_dummies(data.g).to_numpy(int)
    )
    (total,) = on_draws(
        lambda s: [spec.likelihood.log_density(Predictor(spec.offset, spec.bases, [s["b"]]), s)], {"b": beta[None]}
    )
    assert total.item() == pytest.approx(expected)
    names = ["b~Intercept", "b~t", "c~Intercept", "c~t"]
    assert pymc_log_density(model.pymc, dict(zip(names, beta, strict=True))) == pytest.approx(expected)


def test_multinomial_predictions_are_probabilities_by_class(dataset):
    women = dataset("carData", "Womenlf")
    fit = bl.fit("partic ~ children", women, "multinomial", seed=1)
    shares = pd.crosstab(women.children, women.partic, normalize="index")
    predicted = fit.predict(pd.DataFrame({"children": shares.index}, index=shares.index))
    assert predicted["mean"].sum(axis=1).to_numpy() == pytest.approx(1)
    assert (np.abs(predicted["mean"] - shares) < 0.25 * predicted["sd"]).all().all()


def test_cloglog_keeps_a_stable_tail(dataset):
    menarche = dataset("MASS", "menarche")
    summary = bl.fit("cbind(Menarche, Total - Menarche) ~ Age", menarche, "binomial(link='cloglog')", seed=1).summary()
    # R 4.5.3: glm(cbind(Menarche, Total - Menarche) ~ Age, binomial("cloglog"), MASS::menarche) gives 0.953 (0.031)
    assert summary.loc["Age", "mean"] == pytest.approx(0.953, abs=0.003)


def test_the_event_is_the_same_however_it_is_coded(data):
    codings = {"1": data.z, "True": data.z == 1, "yes": data.z.map({0: "no", 1: "yes"})}
    models = {event: bl.model("z ~ x", data.assign(z=z), "bernoulli") for event, z in codings.items()}
    assert all(f"Event: z = {event}" in repr(model) for event, model in models.items())
    assert len({model.fit(seed=1).draws("x").mean().item() for model in models.values()}) == 1


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("g ~ x", "bernoulli", "'g' has 3 label"),
        ("k ~ x", "bernoulli", "'k' is 2 in row 3"),
        ("y ~ x", "poisson", "'y' is 1.1 in row 0"),
        ("k ~ x", "gamma", "'k' is 0 in row 0"),
        ("cbind(k, 5 - k) ~ x", "binomial", "'5 - k' is -1"),
        ("cbind(k, z) ~ x", "poisson", "one column"),
        ("I(0 * y) ~ x", "gaussian", "constant"),
        ("I(0 * z) ~ x", "bernoulli", "constant"),
        ("y ~ x", "gausian", "gaussian"),
        ("z ~ x", "binomial(link='log')", "'probit'"),
        ("z ~ x", "binomial(lnk='probit')", "link"),
        ("y ~ x", "gaussian(se='x')", "must be positive"),
        ("k ~ x + strata(g)", "poisson", "cox"),
    ],
)
def test_bad_responses_and_families_are_named(formula, family, message, data):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, data, family)


@pytest.mark.parametrize("size", [1, 300])
def test_the_logistic_kernel_matches_scipy_even_where_exp_overflows(size):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=5003), "g": rng.integers(30, size=5003), "z": rng.random(5003) < 0.3}
    spec = bl.model("z ~ x + offset(x**2) + (1 | g)", data, "bernoulli").spec
    values = {"beta": size * rng.normal(size=(70, 2)), "u": rng.normal(size=(70, 30))}

    def graph(symbols):
        total = spec.likelihood.log_density(Predictor(spec.offset, spec.bases, list(symbols.values())), symbols)
        return [total, *pytensor.grad(total, list(symbols.values()))]

    total, *gradients = on_draws(graph, values)
    eta = spec.offset + values["beta"] @ spec.bases[0].T + values["u"][:, data["g"]]
    np.testing.assert_allclose(total, special.log_expit(np.where(data["z"], eta, -eta)).sum(axis=1))
    for gradient, basis in zip(gradients, spec.bases, strict=True):
        np.testing.assert_allclose(gradient, (data["z"] - special.expit(eta)) @ basis, atol=1e-8)


@pytest.mark.parametrize("size", [1, 300])
@pytest.mark.parametrize("distinct", [7, 4000])
def test_the_multinomial_kernel_matches_scipy_with_weights_and_repeated_rows(size, distinct):
    rng = np.random.default_rng(0)
    data = {"x": rng.integers(distinct, size=4001) / distinct, "g": rng.integers(9, size=4001)}
    data |= {"k": rng.choice([*"abc"], 4001), "w": rng.integers(1, 4, 4001)}
    spec = bl.model("k ~ x + (1 | g)", data, "multinomial", weights="w").spec
    values = {str(i): size * rng.normal(size=(40, basis.shape[1])) for i, basis in enumerate(spec.bases)}

    def graph(symbols):
        total = spec.likelihood.log_density(Predictor(spec.offset, spec.bases, list(symbols.values())), symbols)
        return [total, *pytensor.grad(total, list(symbols.values()))]

    total, *gradients = on_draws(graph, values)
    eta = sum(weights @ basis.T for weights, basis in zip(values.values(), spec.bases, strict=True))
    logs = special.log_softmax(np.pad(eta.reshape(40, 2, -1), [(0, 0), (1, 0), (0, 0)]), axis=1)
    chosen = data["k"] == np.array([*"abc"])[:, None]
    np.testing.assert_allclose(total, (chosen * logs).sum(axis=1) @ data["w"])
    score = (data["w"] * (chosen - np.exp(logs))[:, 1:]).reshape(40, -1)
    for gradient, basis in zip(gradients, spec.bases, strict=True):
        np.testing.assert_allclose(gradient, score @ basis, atol=1e-8)


def test_rows_are_merged_only_where_they_are_equal():
    column = np.tile([1.0, 2.0, 3.0], 20)[:, None]
    kept, codes = distinct_rows([column, 2 * column])
    assert len(kept) == 3
    np.testing.assert_array_equal(column[kept[codes]], column)
    # Beside the first column, the second is lost in rounding.
    assert distinct_rows([1e20 * column, np.arange(60.0)[:, None]]) is None
