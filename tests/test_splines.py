"""s(): the basis, its penalty, and fits against mgcv."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline

import bayeslm as bl
from bayeslm.terms.smooths.splines import natural_spline

# mgcv 1.9-4: gam(accel ~ s(times, bs = "cr", k = 20), method = "REML"), at every third point of a grid of 25
MCYCLE = {
    "times": [2.4, 9.3, 16.2, 23.1, 30, 36.9, 43.8, 50.7, 57.6],
    "fit": [
        -1.073212066,
        -1.072088057,
        -49.57421893,
        -105.4105592,
        29.55428232,
        11.2840362,
        2.022050547,
        -7.218920445,
        10.12324255,
    ],
    "se": [
        12.47351091,
        7.229908602,
        4.433055795,
        6.83429509,
        7.542988422,
        7.002115514,
        7.385712904,
        10.10695889,
        16.70560037,
    ],
}
MCYCLE_SIGMA, MCYCLE_LAMBDA, MCYCLE_EDF = 22.56129666, 9.794077631, 12.7849041
# mgcv 1.9-4: gam(value ~ s(time, bs = "cr", k = 10), family = poisson, method = "REML")
DISCOVERIES = {
    "time": [1860, 1872.38, 1884.75, 1897.12, 1909.5, 1921.88, 1934.25, 1946.62, 1959],
    "fit": [
        0.7496083601,
        1.094099508,
        1.41656415,
        1.432250344,
        1.347204095,
        1.251491494,
        0.9875543059,
        0.6187583992,
        0.1413624663,
    ],
    "se": [
        0.2380721341,
        0.1190002607,
        0.1028089967,
        0.09873225756,
        0.1007531261,
        0.1068818035,
        0.1195613627,
        0.1478014531,
        0.291645554,
    ],
}


@pytest.fixture(scope="module")
def mcycle(dataset):
    return bl.fit("accel ~ s(times, k=20)", dataset("MASS", "mcycle"), seed=1)


@pytest.fixture(scope="module")
def curves():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 6, 300), rng.choice(["a", "b"], 300)
    truth = np.where(g == "a", np.sin(x), 2 + x / 4)
    return pd.DataFrame({"x": x, "g": g, "truth": truth, "y": truth + 0.3 * rng.standard_normal(300)})


def test_gaussian_smooth_lies_within_one_standard_error_of_mgcv(mcycle):
    predicted = mcycle.predict(pd.DataFrame(MCYCLE))
    assert (np.abs(predicted["mean"] - MCYCLE["fit"]) < MCYCLE["se"]).all()
    assert predicted["sd"].to_numpy() == pytest.approx(MCYCLE["se"], rel=0.1)
    assert mcycle.diagnostics.ok


def test_poisson_smooth_lies_within_one_standard_error_of_mgcv(dataset):
    fit = bl.fit("value ~ s(time)", dataset("datasets", "discoveries"), "poisson", seed=1)
    predicted = fit.predict(pd.DataFrame(DISCOVERIES), kind="linear")
    assert (np.abs(predicted["mean"] - DISCOVERIES["fit"]) < DISCOVERIES["se"]).all()


def test_at_mgcvs_lambda_the_fit_and_degrees_of_freedom_are_mgcvs(dataset):
    formula, data = "accel ~ s(times, k=20)", dataset("MASS", "mcycle")
    sd = MCYCLE_SIGMA / np.sqrt(MCYCLE_LAMBDA * bl.model(formula, data).spec.terms[0].roughness)
    fit = bl.fit(formula, data, priors={"sigma": MCYCLE_SIGMA, "sd(s(times))": sd}, seed=1)
    predicted = fit.predict(pd.DataFrame(MCYCLE))
    assert (np.abs(predicted["mean"] - MCYCLE["fit"]) < 4 * predicted["sd"] / np.sqrt(4000)).all()
    # mgcv counts the intercept. The Monte Carlo error of a trace of 4000 draws is at most sqrt(2 edf / 4000).
    assert fit.smooths().loc["s(times)", "edf"] == pytest.approx(MCYCLE_EDF - 1, abs=4 * np.sqrt(2 * 12 / 4000))


@pytest.mark.parametrize("seed", range(4))
def test_the_penalty_is_the_integrated_squared_second_derivative(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": 10.0**seed * rng.lognormal(size=50), "y": rng.standard_normal(50)})
    curve = bl.model(f"y ~ s(x, k={4 + 3 * seed})", data).spec.terms[0]
    weights = rng.standard_normal(curve.size)
    spline = CubicSpline(curve.knots, curve.heights @ weights, bc_type="natural")
    pieces = np.linspace(curve.knots[:-1], curve.knots[1:], 3)  # Simpson's rule is exact for each quadratic piece
    assert simpson(spline(pieces, 2) ** 2, x=pieces, axis=0).sum() == pytest.approx(curve.roughness * weights @ weights)
    assert np.abs(curve.basis.mean(axis=0)).max() < 1e-10
    assert np.square(curve.basis).sum(axis=1).mean() == pytest.approx(1)


def test_a_spline_is_straight_beyond_its_knots():
    knots, heights = np.array([0.0, 1, 3, 4]), np.array([[0.0], [2], [1], [3]])
    beyond = natural_spline(knots, heights, np.array([4 - 1e-6, 4, 5, 9]))[:, 0]
    assert np.diff(beyond) / [1e-6, 1, 4] == pytest.approx(np.full(3, beyond[2] - beyond[1]))


def test_a_row_predicts_the_same_alone_and_among_others(mcycle):
    rows = pd.DataFrame({"times": [70.0, 12.3, 30.0]})
    assert mcycle.predict(rows.iloc[[1]]).to_numpy() == pytest.approx(mcycle.predict(rows).iloc[[1]].to_numpy())


def test_a_saved_fit_keeps_its_basis_where_signs_flip(mcycle, tmp_path, monkeypatch):
    mcycle.save(tmp_path / "fit.nc")
    svd = np.linalg.svd
    monkeypatch.setattr(
        np.linalg, "svd", lambda *a, **k: [s * p for s, p in zip((-1, 1, -1), svd(*a, **k), strict=True)]
    )
    rows = pd.DataFrame(MCYCLE)
    assert bl.load(tmp_path / "fit.nc").predict(rows).to_numpy() == pytest.approx(mcycle.predict(rows).to_numpy())
    assert json.loads(json.dumps(mcycle.spec.frame.memory))


def test_the_smooth_and_the_intercept_add_up_to_the_prediction(mcycle):
    rows = pd.DataFrame({"times": [5.0, 21.0]}, index=["early", "dip"])
    total = mcycle.smooth_draws("s(times)", rows) + mcycle.draws("Intercept")
    assert total.to_numpy() == pytest.approx(mcycle.predict_draws(rows).to_numpy())
    table = mcycle.smooth()
    assert list(table.columns) == ["times", "mean", "sd", "lower", "upper"]
    assert table["times"].iloc[[0, -1]].tolist() == [2.4, 57.6]
    with pytest.raises(bl.BayesLMError, match=r"s\(times\)"):
        mcycle.smooth("s(time)")


@pytest.mark.parametrize("formula", ["y ~ g + s(x, by=g)", "y ~ s(x, by=g)", "y ~ g * x + s(x) + s(x, by=g)"])
def test_by_gives_each_level_its_own_curve(curves, formula):
    fit = bl.fit(formula, curves, seed=1)
    assert np.sqrt(np.mean((fit.predict()["mean"] - curves["truth"]) ** 2)) < 0.08
    spec = fit.spec
    unpenalised = np.hstack([spec.coefficients.basis, *(term.basis for term in spec.terms if not term.penalised)])
    assert np.linalg.matrix_rank(unpenalised) == unpenalised.shape[1] == 4


def test_each_level_learns_its_own_smoothness(curves):
    fit = bl.fit("y ~ g + s(x, by=g)", curves, seed=1)
    assert fit.probability("`sd(s(x))[a]` > `sd(s(x))[b]`") > 0.9
    assert fit.smooth(points=5)["g"].tolist() == ["a"] * 5 + ["b"] * 5


@pytest.mark.parametrize("term", ["s(x, k=6)", "gp(x)"])
def test_frequency_weights_are_repeated_rows(small, term):
    small["w"] = 1 + np.arange(12) % 3
    small["x"] = small["x"].round()
    weighted = bl.fit(f"y ~ {term}", small, weights="w", seed=1)
    repeated = bl.fit(f"y ~ {term}", small.loc[small.index.repeat(small["w"])], seed=1)
    assert {k: str(v) for k, v in weighted.model.priors.items()} == {
        k: str(v) for k, v in repeated.model.priors.items()
    }
    first, second = weighted.smooth(points=6), repeated.smooth(points=6)
    assert (np.abs(first["mean"] - second["mean"]) < 0.15 * first["sd"]).all()


@pytest.mark.parametrize("term", ["s(x)", "gp(x)", "gp(x, method='basis')"])
def test_other_units_only_rescale_the_fit(curves, term):
    data = curves.query("g == 'a'").iloc[:40]
    moved = data.assign(x=2000 + 1e6 * data["x"], y=2000 + 1e6 * data["y"])
    first, second = (bl.fit(f"y ~ {term}", each, seed=1).predict() for each in (data, moved))
    assert (np.abs((second["mean"] - 2000) / 1e6 - first["mean"]) < 0.15 * first["sd"]).all()


@pytest.mark.parametrize("term", ["s(x, k=6)", "bs(x, df=5)", "poly(x, 4)", "gp(x)"])
@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "student_t"), ("y", "quantile(tau=0.5)"), ("y > 0", "bernoulli"), ("Surv(exp(-y))", "cox")],
)
def test_every_kind_of_family_finds_a_curve(term, response, family):
    rng = np.random.default_rng(1)
    x = (2 * rng.uniform(0, 6, 200)).round() / 2
    data = pd.DataFrame({"x": x, "y": 1.5 * np.sin(x) + rng.standard_normal(200), "event": 1})
    response = {"y > 0": "I(y > 0)", "Surv(exp(-y))": "Surv(exp(-y), event)"}.get(response, response)
    fit = bl.fit(f"{response} ~ {term}", data, family, seed=1)
    assert np.corrcoef(fit.predict(kind="linear")["mean"], np.sin(x))[0, 1] > 0.95


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(x, k=13)", "13 distinct values of x, but there are 12"),
        ("s(z)", "plain term"),
        ("s(x, k=2.5)", "whole number"),
        ("s(x, k=1e9)", "whole number from 3 to 200"),
        ("s(x, df=4)", "no option 'df'"),
        ("s(x, k)", "one input"),
        ("s(g)", "must hold numbers"),
        ("s(x, by=z)", r"by=C\(z\)"),
        ("s(x, by='g')", "without quotes"),
        ("s(0 * x)", "constant"),
    ],
)
def test_bad_splines_are_refused(small, term, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(f"y ~ {term}", small)
