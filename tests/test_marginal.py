"""Marginal means and contrasts, against the same averages written out from the coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayeslm as bl


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "arm": pd.Categorical(rng.choice(["placebo", "low", "high"], 300), ["placebo", "low", "high"]),
            "sex": rng.choice(["f", "m"], 300, p=[0.8, 0.2]),
            "week": rng.choice([2, 4, 12], 300),
            "age": rng.uniform(20, 70, 300),
            "site": rng.integers(12, size=300),
            "w": rng.integers(1, 4, 300),
        }
    )
    eta = (frame.arm == "high") + 2 * (frame.sex == "m") + rng.normal(size=12)[frame.site] - 1
    return frame.assign(y=eta + rng.normal(size=300), z=rng.random(300) < expit(eta))


@pytest.fixture(scope="module")
def fit(data):
    return bl.fit("y ~ arm * C(week) + sex + log(age)", data, weights="w", seed=1)


@pytest.mark.parametrize("weights", ["equal", "proportional"])
def test_other_factors_are_averaged_and_covariates_held_at_their_means(fit, data, weights):
    beta, age = fit.parameters, np.average(data.age, weights=data.w)
    men = 0.5 if weights == "equal" else np.average(data.sex == "m", weights=data.w)
    expected = beta["Intercept"] + men * beta["sex[m]"] + np.log(age) * beta["log(age)"] + beta["arm[low]"]
    np.testing.assert_allclose(fit.means_draws("arm", "week", weights=weights)["2", "low"], expected)
    table = fit.means("arm", "week", weights=weights)
    assert table.loc[("2", "low"), "mean"] == pytest.approx(expected.mean())
    assert f"age = {age:.5g} (its mean)" in str(table)
    assert ("equal weights" if weights == "equal" else "observed proportions") in str(table)


def test_contrasts_are_ordered_by_level_and_carry_probabilities(fit):
    table = fit.contrast("arm", by="week", benefit="lower")
    assert table.index.tolist() == [(w, f"{arm} - placebo") for w in ("2", "4", "12") for arm in ("low", "high")]
    assert table.index.names == ["week", "arm"]
    difference = fit.parameters["arm[low]"] + fit.parameters["arm[low]:C(week)[12]"]
    expected = [difference.mean(), (difference > 0).mean(), (difference < 0).mean()]
    np.testing.assert_allclose(table.loc[("12", "low - placebo"), ["mean", "p_positive", "p_benefit"]], expected)
    turned = fit.contrast_draws("arm", reference="low", at={"week": 12})
    np.testing.assert_allclose(turned["placebo - low"], -difference)


def test_a_number_can_be_compared_at_chosen_values(fit):
    (draws,) = fit.contrast_draws("age", at={"age": [30, 60]}).values()
    np.testing.assert_allclose(draws, np.log(2) * fit.parameters["log(age)"])


def test_scales_and_groups_of_a_logistic_model(data):
    fit = bl.fit("z ~ arm + sex + (1 | site)", data, "bernoulli", seed=1)
    beta = fit.parameters
    eta = beta["Intercept"] + np.array([[0], [1]]) * beta["sex[m]"]
    np.testing.assert_allclose(fit.means_draws("arm")["placebo"], expit(eta).mean(axis=0))
    np.testing.assert_allclose(fit.contrast_draws("arm", scale="linear")["high - placebo"], beta["arm[high]"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    averaged = expit(eta[..., None] + beta["sd(Intercept|site)"][:, None] * nodes) @ weights / weights.sum()
    np.testing.assert_allclose(fit.means_draws("arm", groups="average")["placebo"], averaged.mean(axis=0), atol=1e-4)


def test_the_classes_of_a_multinomial_model_share_one(data):
    table = bl.fit("arm ~ sex + age", data, "multinomial", seed=1).means("sex")
    assert table.index.names == ["outcome", "sex"]
    np.testing.assert_allclose(table["mean"].groupby("sex").sum(), 1)


def test_values_that_differ_only_by_rounding_keep_their_own_rows(data):
    doses = data.assign(dose=data.week.map({2: 0.3, 4: 0.1 + 0.2, 12: 0.5}))
    fit = bl.fit("y ~ dose", doses, seed=1)
    assert fit.means("dose").index.tolist() == ["0.3", "0.30000000000000004", "0.5"]
    slope = float(fit.draws("dose").mean())
    np.testing.assert_allclose(fit.contrast("dose", reference=0.1 + 0.2)["mean"], [0, 0.2 * slope], atol=1e-12)


def test_a_smooth_by_group_is_evaluated_at_the_mean(data):
    fit = bl.fit("y ~ sex + s(age, by=sex)", data, seed=1)
    rows = pd.DataFrame({"sex": ["f", "m"], "age": data.age.mean()})
    np.testing.assert_allclose(fit.means("sex")["mean"], fit.predict(rows)["mean"])


@pytest.mark.parametrize(
    ("factor", "options", "message"),
    [
        ("armm", {}, "Did you mean 'arm'"),
        ("age", {}, "Choose some"),
        ("arm", {"by": "arm"}, "named twice"),
        ("arm", {"reference": "none"}, "no level 'none'"),
        ("arm", {"at": {"sex": "x"}}, "no level 'x'"),
        ("arm", {"at": {"age": "old"}}, "age"),
        ("arm", {"at": {"age": np.nan}}, "at must give age"),
        ("arm", {"at": {"age": [[30, 40]]}}, "at must give age"),
        ("arm", {"interval": ["hdi"]}, "interval must be"),
        ("arm", {"weights": "cells"}, "'equal' or 'proportional'"),
        ("arm", {"scales": "linear"}, "Unknown option"),
    ],
)
def test_bad_questions_are_refused(fit, factor, options, message):
    with pytest.raises(bl.BayesLMError, match=message):
        fit.contrast(factor, **options)
