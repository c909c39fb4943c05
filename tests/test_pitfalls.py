"""Inputs that other packages got wrong, and the public interface, through public names alone.

A pitfall that belongs to one feature is tested beside that feature.
"""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayeslm as bl
from benchmarks import datasets

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.ConvergenceWarning")
QUICK = {"seed": 1, "draws": 100}
INTERVAL = ["mean", "sd", "lower", "upper"]


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ g", "gaussian"), ("k ~ x:g", "poisson"), ("y ~ g", "quantile"), ("y ~ s(x, k=3, by=g)", "gaussian")],
)
def test_an_unseen_level_is_named_with_the_known_ones(formula, family, small):
    fit = bl.fit(formula, small, family, **QUICK)
    with pytest.raises(bl.BayesLMError, match=r"\bg\b.*'q'.*a, b, c"):
        fit.predict(pd.DataFrame({"g": ["q"], "x": [1.0]}))


@pytest.mark.parametrize("term", ["poly(x, 2)", "scale(x)", "bs(x, df=4)", "I(x - mean(x))", "gp(x)", "x + (1 | g)"])
def test_a_row_predicts_the_same_alone_among_others_and_after_saving(term, small, tmp_path):
    fit = bl.fit(f"y ~ {term}", small, **QUICK)
    rows = pd.DataFrame({"x": [0.3, 2.2, 5.1], "g": ["c", "new", "a"]}, index=[7, 7, 2])
    together = fit.predict(rows)
    assert list(together.columns) == INTERVAL
    assert together.index.equals(rows.index)
    np.testing.assert_allclose(fit.predict(rows.iloc[[1]]), together.iloc[[1]], rtol=1e-8)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bl.load(tmp_path / "fit.nc").predict(rows[::-1]), together[::-1], rtol=1e-8)


def test_any_coding_of_an_event_has_one_classical_slope(small):
    for z in (small.z, small.z == 1, small.z.map({0: "no", 1: "yes"}), small.z.astype("boolean")):
        estimate = bl.model("z ~ x", small.assign(z=z), "bernoulli").mle().summary()
        assert list(estimate.columns) == ["estimate", "se", "lower", "upper"]
        assert estimate.loc["x", "estimate"] == pytest.approx(0.6598, abs=1e-4)  # R: glm(z ~ x, binomial)


STORAGE = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "objects": lambda data: data.astype({"g": object, "f": object}),
    "narrow": lambda data: data.astype({"x": "float32", "z": "uint8"}),
    "one label": lambda data: data.set_axis(["same"] * len(data)),
    "two levels": lambda data: data.set_index(["g", "f"], drop=False),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_missing_values_in_every_role_share_one_mask_however_they_are_stored(storage, small):
    data = pd.concat([small, small], ignore_index=True).assign(t=2.0, w=2.0, unused=np.nan)
    for row, name in enumerate(["k", "x", "g", "w", "t"]):
        data[name] = data[name].where(data.index != 4 * row)
    formula, stored = "k ~ x + f + offset(log(t)) + (1 | g)", STORAGE[storage](data)
    model = bl.model(formula, stored, "poisson", weights="w")
    clean = bl.model(formula, data.drop(columns="unused").dropna(), "poisson", weights="w")
    assert model.nobs == 2 * 19
    assert str(model.priors) == str(clean.priors)
    estimate = model.mle()
    assert estimate.loglik == pytest.approx(clean.mle().loglik)
    assert len(estimate.predict()) == 19


@pytest.mark.parametrize(
    ("formula", "family", "change", "named"),
    [
        ("y ~ x z + f", "gaussian", {}, "x z"),
        ("k ~ x", "poisson", {"k": [4.7] + [1] * 11}, "'k'"),
        ("y ~ x", "gaussian", {"x": [np.inf, *range(11)]}, "'x'"),
        ("y ~ s(x)", "huber", {"y": [-np.inf, *range(11)]}, "'y'"),
        ("y ~ x", "gaussian", {"y": 3.0}, "'y'"),
        ("y ~ x", "quantile", {"y": 3.0}, "'y'"),
        ("y ~ x", "gaussian", {"x": [str(i / 2) for i in range(12)]}, "'x'"),
        ("y ~ x", "student_t", {"y": [str(i / 2) for i in range(12)]}, "'y'"),
        ("y ~ xx", "gaussian", {}, "'xx'"),
        ("y ~ x + (1 | gg)", "gaussian", {}, "'gg'"),
        ("g ~ x", "bernoulli", {}, "'g'"),
    ],
)
def test_bad_input_is_named_before_sampling(formula, family, change, named, small):
    with pytest.raises(bl.BayesLMError, match=named):
        bl.model(formula, small.assign(**change), family)


@pytest.mark.parametrize(
    ("formula", "family", "name"),
    [
        ("y ~ nu", "student_t", "nu"),
        ("k ~ theta", "negative_binomial", "theta"),
        ("y ~ shape", "gamma", "shape"),
        ("y ~ sigma", "student_t", "sigma"),
        ("y ~ Intercept_centered", "gaussian", "Intercept_centered"),
    ],
)
def test_a_column_named_after_any_familys_parameter_is_refused(formula, family, name, small):
    with pytest.raises(bl.BayesLMError, match=name):
        bl.model(formula, small.assign(**{name: small.x}), family)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x + (1 | g)", lambda scale: datasets.grouped(3000 * scale, 500 * scale)),
        ("wave ~ gp(x0)", lambda scale: datasets.regression(5000 * scale)),
    ],
    ids=["groups", "process"],
)
def test_memory_grows_no_faster_than_the_rows(formula, data):
    def peak(scale):
        rows = data(scale)
        tracemalloc.start()
        try:
            fit = bl.fit(formula, rows, cores=1, **QUICK)
            fit.summary()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small, large = peak(1), peak(10)
    assert large < 12 * small
    assert large < len(data(10)) * 400 * 8  # less than one array of rows by draws


def test_the_interface_keeps_its_names_and_shapes(dataset):
    sleep = dataset("lme4", "sleepstudy").assign(half=lambda data: np.where(data.Days < 5, "early", "late"))
    priors = {"Days": "Normal(10, 2)", "sigma": "HalfNormal(50)", "sd(Days|Subject)": "Exponential(0.1)"}
    model = bl.model("Reaction ~ Days + half + (Days | Subject)", sleep, priors=priors | {"cor(Subject)": "LKJ(2)"})
    assert {"Intercept_centered", "cor(Subject)", *priors} <= set(model.priors)
    fit = model.fit(seed=1, chains=2, draws=500, cores=1, method="auto", progress=False)
    names = ["Intercept", "Days", "half[late]", "sigma", "sd(Intercept|Subject)", "sd(Days|Subject)"]
    names += ["cor(Intercept,Days|Subject)"]
    summary = fit.summary(prob=0.9, interval="hdi")
    assert isinstance(summary, pd.DataFrame)
    assert sorted(summary.index) == sorted(names) == sorted(model.mle(reml=True).summary(se="model").index)
    assert list(summary) == ["mean", "sd", "median", "lower", "upper", "mcse", "ess_bulk", "ess_tail", "r_hat"]
    assert "Days|Subject[308]" in fit.summary(effects=True).index
    assert isinstance(fit.idata, xr.DataTree)
    assert fit.draws("exp(Days) / `sd(Days|Subject)`").sizes == {"chain": 2, "draw": 500}
    assert type(fit.probability("Days > 5")) is float
    assert fit.predict_draws(sleep[:3], kind="response", groups="zero", seed=1).dims == ("chain", "draw", "row")
    assert list(fit.means("half").index) == ["early", "late"]
    assert "p_positive" in fit.means("half")
    assert fit.contrast("half")["mean"].item() == pytest.approx(summary.loc["half[late]", "mean"])
    assert list(fit.sensitivity())[:3] == ["prior", "likelihood", "diagnosis"]
    assert isinstance(fit.with_priors({"Days": "Normal(10, 2.1)"}), bl.Posterior)
    assert (fit.nobs, fit.method, fit.diagnostics.ok) == (180, "batch", True)
    assert issubclass(bl.BayesLMError, ValueError)
