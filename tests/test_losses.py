"""Robust, quantile and SVM fits against R and against their definitions."""

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from bayeslm.families import as_family
from bayeslm.families.quantile import hall_sheather
from bayeslm.formula import weighted_quantiles

STACKLOSS = "`stack.loss` ~ `Air.Flow` + `Water.Temp` + `Acid.Conc.`"
WIDE = {"coef": "Normal(0, 1000)", "Intercept": "Normal(0, 100000)"}
U = np.array([-6.0, -1.5, -0.5, 0.25, 3.0])


@pytest.mark.parametrize(
    ("family", "expected"),
    [  # worked by hand from the definitions
        ("quantile(tau=0.9)", [0.6, 0.15, 0.05, 0.225, 2.7]),
        ("huber(k=1)", [5.5, 1.0, 0.125, 0.03125, 2.5]),
        ("tukey(k=3)", [1.5, 1.5 * (1 - 0.75**3), 1.5 * (1 - (35 / 36) ** 3), 1.5 * (1 - (143 / 144) ** 3), 1.5]),
        ("hinge", [0, 0, 0, 0.25, 3]),
        ("huberized_hinge", [0, 0, 0, 0.015625, 2]),
    ],
)
def test_losses_and_their_derivatives(family, expected):
    loss = as_family(family)
    assert loss.rho(U) == pytest.approx(expected)
    assert loss.psi(U) == pytest.approx((loss.rho(U + 1e-6) - loss.rho(U - 1e-6)) / 2e-6, abs=1e-6)
    assert loss.psi_slope(U, 1e-3) == pytest.approx((loss.psi(U + 1e-7) - loss.psi(U - 1e-7)) / 2e-7, abs=1e-5)


def test_weighted_quantiles_are_those_of_repeated_values():
    rng = np.random.default_rng(0)
    values, counts, levels = rng.normal(size=9), rng.integers(1, 4, 9), np.linspace(0, 1, 14)
    assert weighted_quantiles(values, counts, levels) == pytest.approx(np.quantile(np.repeat(values, counts), levels))


@pytest.mark.parametrize(
    ("family", "coef", "se", "scale"),
    [  # MASS 7.3-66: rlm(stack.loss ~ ., stackloss, psi = psi.huber or psi.bisquare, scale.est = "MAD")
        ("huber", [-41.026, 0.8294, 0.9261, -0.1278], [9.807, 0.1112, 0.3034, 0.1288], 2.4405),
        ("tukey", [-42.285, 0.9276, 0.6507, -0.1123], [9.531, 0.1081, 0.2949, 0.1252], 2.2819),
    ],
)
def test_robust_fits_centre_on_rlm(dataset, family, coef, se, scale):
    fit = bl.fit(STACKLOSS, dataset("datasets", "stackloss"), family, WIDE, seed=1)
    assert np.abs((fit.summary()["median"][:4] - coef) / se).max() < 0.3
    assert fit.sample.likelihood.scale == pytest.approx(scale, rel=0.02)
    assert set(fit.row_weights()["weight"].nsmallest(2).index) == {3, 20}  # the well-known days 4 and 21


def test_quantiles_centre_on_rq_alone_and_together(dataset):
    # quantreg 6.1: summary(rq(foodexp ~ income, c(0.1, 0.5, 0.9), engel), se = "nid")
    slopes, se = np.array([0.4018, 0.5602, 0.6863]), np.array([0.0402, 0.0283, 0.0285])
    engel = dataset("quantreg", "engel")
    together = bl.fit("foodexp ~ income", engel, "quantile(tau=[0.9, 0.1, 0.5])", WIDE, seed=1).summary()
    assert together.index[1::2].tolist() == ["q0.1~income", "q0.5~income", "q0.9~income"]
    assert np.abs((together["median"][1::2] - slopes) / se).max() < 0.5
    assert together["sd"][1::2].to_numpy() == pytest.approx(se, rel=0.2)
    alone = bl.fit("foodexp ~ income", engel, "quantile(tau=0.9)", seed=1).summary().loc["income"]
    assert alone[["lower", "median", "upper"]].tolist() == pytest.approx([0.632, 0.686, 0.736], abs=0.012)  # bootstrap
    assert hall_sheather(0.9, 235) == pytest.approx(0.05606778491)


def test_crossings_are_reported(dataset):
    fit = bl.fit("foodexp ~ income", dataset("quantreg", "engel"), "quantile(tau=[0.1, 0.9])", seed=1)
    rows = pd.DataFrame({"income": [-2000, 1000]})
    assert fit.predict(rows)["crossed"].tolist() == fit.crossings(rows)["crossed"].tolist() == [True, False]
    draws = fit.predict_draws(rows)
    crossed = draws.sel(outcome="q0.9") < draws.sel(outcome="q0.1")
    assert fit.crossings(rows)["p_cross"].to_numpy() == pytest.approx(crossed.mean(["chain", "draw"]).to_numpy())


def test_tukey_ignores_a_fifth_of_the_rows_at_high_leverage():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200)})
    data["y"] = 2 * data.x + rng.normal(size=200)
    data.loc[:39, "x"] += 10
    fit = bl.fit("y ~ x", data, "tukey", seed=1)
    assert fit.summary().loc["x", "mean"] == pytest.approx(np.polyfit(data.x[40:], data.y[40:], 1)[0], abs=0.05)
    assert (fit.row_weights()["weight"][:40] == 0).all()


@pytest.mark.parametrize("family", ["laplace", "huber", "tukey"])
def test_the_size_of_an_outlier_does_not_matter(dataset, family):
    data = dataset("datasets", "cars").astype(float)
    summaries = [
        bl.fit("dist ~ speed", data.assign(dist=data.dist.mask(data.index == 7, wild)), family, WIDE, seed=1).summary()
        for wild in (1e3, 1e15)
    ]
    assert summaries[1]["median"].to_numpy() == pytest.approx(summaries[0]["median"].to_numpy(), rel=0.05)


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("healthy", "ill"), (1, 2)])
def test_svm_takes_any_two_labels_and_gives_them_back(dataset, labels):
    data = dataset("MASS", "Pima.tr")
    data["y"] = data["type"].map(dict(zip(["No", "Yes"], labels, strict=True)))
    fit = bl.fit("y ~ glu + bmi + ped + age", data, "hinge", seed=1, draws=500)
    table = fit.predict()
    # e1071 1.7-17: svm(kernel = "linear", cost = 1) misclassifies 46 of these rows.
    assert abs((table["class"] != data.y).sum() - 46) <= 4
    assert "not probabilities" in repr(table)
    shortfall = 1 - np.where(data["type"] == "Yes", 1, -1) * table["mean"]
    assert fit.loss(data) == pytest.approx(fit.loss())
    assert fit.loss() == pytest.approx(shortfall.clip(lower=0).mean())


def test_held_out_loss_is_the_pinball_loss_with_weights(small):
    data = small.assign(w=1 + np.arange(12) % 3)
    fit, held = bl.fit("y ~ x", data, "quantile(tau=0.7)", weights="w", seed=1), data[5:]
    residual = held.y - fit.predict(held)["mean"]
    assert fit.loss(held) == pytest.approx(np.average(residual * (0.7 - (residual < 0)), weights=held.w))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x", "quantile(tau=90)", "between 0 and 1"),
        ("y ~ x", "quantile(tau=[])", "between 0 and 1"),
        ("y ~ x", "quantile(tau=[0.5, 0.5])", "all different"),
        ("y ~ x", "huber(k=0)", "positive number"),
        ("y ~ x", "huberized_hinge(delta='a')", "positive number"),
        ("g ~ x", "hinge", "needs two"),
        ("I(0 * y) ~ x", "tukey", "constant"),
        ("Surv(y, z) ~ x", "quantile", "family='cox'"),
        ("y ~ x + strata(g)", "huber", "strata"),
    ],
)
def test_bad_input_is_refused(small, formula, family, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, small, family)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x", "quantile"), ("z ~ x", "hinge")])
def test_what_has_no_meaning_is_refused(small, formula, family):
    fit = bl.fit(formula, small, family, seed=1)
    with pytest.raises(bl.BayesLMError, match="no distribution"):
        fit.predict(kind="response")
    with pytest.raises(bl.BayesLMError, match="laplace, huber or tukey"):
        fit.row_weights()
    with pytest.raises(bl.BayesLMError, match="several quantiles"):
        fit.crossings()
