"""Summaries, expressions, predictions and the printed model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import signal

import bayeslm as bl
from bayeslm.inference.diagnostics import convergence
from bayeslm.results.mixing import mixing
from tests.oracles import assert_means_agree


@pytest.fixture(scope="module")
def cars(dataset):
    return bl.fit("mpg ~ wt + log(hp) + C(cyl)", dataset("datasets", "mtcars"), seed=1)


@pytest.mark.parametrize("interval", ["eti", "hdi"])
def test_summary_matches_arviz(cars, interval):
    found = cars.summary(0.9, interval)
    expected = az.summary(cars.idata, ci_prob=0.9, ci_kind=interval, round_to="none")
    assert list(found.columns) == ["mean", "sd", "median", "lower", "upper", "mcse", "ess_bulk", "ess_tail", "r_hat"]
    names = {f"{interval}90_lb": "lower", f"{interval}90_ub": "upper", "mcse_mean": "mcse"}
    columns = ["mean", "lower", "upper", "mcse", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(found[columns], expected.rename(columns=names).loc[found.index, columns])
    assert f"90% {'equal-tailed' if interval == 'eti' else 'highest-density'} credible" in repr(found)


def test_the_vectorised_diagnostics_match_arviz():
    noise = np.random.default_rng(0).standard_t(5, size=(4, 1001))
    draws = np.array([signal.lfilter([1], [1, -rho], noise) for rho in (-0.5, 0, 0.5, 0.95)])
    draws[2, 0] += 0.5
    found = pd.DataFrame(mixing(draws))
    expected = convergence(draws, list(range(4))).assign(mcse=array_stats.mcse(draws))
    np.testing.assert_allclose(found[expected.columns], expected, rtol=0.02)
    np.testing.assert_allclose(found["r_hat"], expected["r_hat"], atol=1e-3)


def test_expressions_of_parameters(cars):
    wt, power = cars.draws("wt"), cars.draws("log(hp)")
    assert wt.dims == ("chain", "draw")
    assert np.array_equal(cars.draws("exp(wt) / `log(hp)`"), np.exp(wt) / power)
    assert cars.probability("wt > -3 and log(hp) < -4") == ((wt > -3) & (power < -4)).mean()
    for expression, message in [
        ("weight > 0", "no parameter 'weight'"),
        ("wt", "not a statement"),
        ("log(wt) > 0", "log"),
    ]:
        with pytest.raises(bl.BayesLMError, match=message):
            cars.probability(expression)


def test_predictions_follow_the_callers_rows(cars):
    new = pd.DataFrame({"wt": [3.0, 2.0, 4.0], "hp": [100, 90, 200], "cyl": [6, 4, 8]}, index=["c", "a", "a"])
    expected = cars.draws("Intercept + 3 * wt + log(100) * `log(hp)` + `C(cyl)[6]`")
    np.testing.assert_allclose(cars.predict_draws(new).isel(row=0), expected)
    table = cars.predict(new, prob=0.8)
    assert table.iloc[0].to_numpy() == pytest.approx(
        [expected.mean().item(), expected.std(ddof=1).item(), *np.quantile(expected, [0.1, 0.9])]
    )
    reordered = new.iloc[::-1].astype({"cyl": pd.CategoricalDtype([8, 6, 4])})
    pd.testing.assert_frame_equal(cars.predict(reordered, prob=0.8), table.iloc[::-1])
    variance = table["sd"] ** 2 + cars.draws("sigma**2").mean().item()
    assert cars.predict(new, "response")["sd"].to_numpy() == pytest.approx(np.sqrt(variance), rel=0.05)
    with pytest.raises(bl.BayesLMError, match=r"cyl.*'5'.*4.*6.*8"):
        cars.predict(new.assign(cyl=5))


def test_an_offset_scales_predictions_exactly(small):
    data = small.assign(t=1 + small.x)
    fit = bl.fit("k ~ x + offset(log(t))", data, "poisson", seed=1)
    np.testing.assert_allclose(fit.predict(data.assign(t=2 * data.t)), 2 * fit.predict())
    with pytest.raises(bl.BayesLMError, match="'t'"):
        fit.predict(small)


def test_an_empty_cell_is_named_and_the_others_predict(small):
    data = small.query("not (g == 'c' and f == 'lo')")
    with pytest.warns(bl.BayesLMWarning, match="g = c and f = lo"):
        fit = bl.fit("y ~ g * f", data, seed=1)
    predicted = fit.predict()
    assert (np.abs(predicted["mean"] - data.groupby(["g", "f"]).y.transform("mean")) < 0.3 * predicted["sd"]).all()
    assert "cell is empty" in repr(fit.summary())


def test_row_order_changes_nothing(small):
    expected = bl.fit("k ~ x + (1 | g)", small, "poisson", seed=1).summary(effects=True)
    found = bl.fit("k ~ x + (1 | g)", small.sample(frac=1, random_state=0), "poisson", seed=2).summary(effects=True)
    assert_means_agree(found, expected["mean"], expected["mcse"])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x + f + I(2 * x + 1)", "gaussian", r"x, I\(2 \* x \+ 1\) are collinear"),
        ("I(x > 2) ~ x + f", "bernoulli", "separation: x"),
        ("I(k * (g != 'a')) ~ g", "poisson", "separation: g"),
    ],
)
def test_what_the_data_cannot_tell_is_a_note_or_with_flat_priors_an_error(formula, family, message, small):
    with pytest.warns(bl.BayesLMWarning, match=message):
        assert bl.fit(formula, small, family, seed=1).diagnostics.ok
    with pytest.raises(bl.BayesLMError, match=f"{message}.*flat priors"):
        bl.model(formula, small, family, {"coef": "Flat()", "Intercept": "Flat()"})


def test_a_column_never_collides_silently_with_a_parameter(small):
    with pytest.raises(bl.BayesLMError, match=r"I\(sigma\)"):
        bl.model("y ~ sigma", small.assign(sigma=small.x))
    data = small.assign(**{"sigma": small.y, "class": small.x, "draw": small.z, "row": small.k, "a/b": small.x**2})
    fit = bl.fit("sigma ~ class + draw + row + `a/b`", data, seed=1)
    assert list(fit.summary().index) == ["Intercept", "class", "draw", "row", "a/b", "sigma"]
    assert len(fit.idata.posterior.data_vars) == 6
    assert len(fit.model.pymc.free_RVs) == 6


def test_the_printed_model_shows_equations_priors_levels_and_dropped_rows(small):
    data = small.assign(unused=np.nan, f=pd.Categorical(small.f, ["lo", "hi"]))
    data.loc[0, "y"], data.loc[[1, 2], "x"] = np.nan, np.nan
    model = bl.model("y ~ x + f + (1 | g)", data, priors={"x": "Normal(1, 2)"})
    for line in ["y ~ Normal(eta, sigma)", "eta = Intercept + x + f + (1 | g)", "x ~ Normal(1, 2)\n", "f: lo"]:
        assert line in repr(model)
    assert "9 of 12 rows used\n  3 dropped. Missing values: y 1, x 2" in repr(model)
    assert list(model.fit(seed=1).predict().index) == list(range(3, 12))


def test_the_pymc_model_has_named_dimensions_and_can_be_extended(small):
    model = bl.model("y ~ x + (1 | g)", small).pymc
    assert model.coords["g_level"] == ("a", "b", "c")
    with model:
        pm.Deterministic("doubled", 2 * model["x"])
    assert model.named_vars_to_dims["Intercept|g"] == ("g_level",)
    assert "doubled" in model.named_vars
