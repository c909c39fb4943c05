"""Calibrated losses have the width that theory gives, whatever the priors, units and coding."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import Program
from tests.oracles import assert_means_agree, pymc_log_density

FAMILIES = ["quantile(tau=0.8)", "laplace", "huber", "tukey", "hinge", "huberized_hinge"]


def simulated(rows, family="huber"):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, rows)
    y = x - 1 + (0.25 + x) * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": y > 0 if "hinge" in family else y, "g": np.arange(rows) % 40})


def log_likelihood(model, coefficients, sigma=1.0):
    """The calibrated log likelihood at reported coefficients."""
    spec = model.spec
    predictor = Predictor(spec.offset, spec.bases, [pt.as_tensor(spec.coefficients.stated(np.array(coefficients)))])
    return Program(
        [], [calibrated_likelihood(spec).log_density(predictor, {"sigma": pt.as_tensor(np.float64(sigma))})]
    )()[0].item()


def sandwich(design, curvature, variance):
    bread = np.linalg.inv((design.T * curvature) @ design)
    return bread @ (design.T * variance) @ design @ bread


def test_quantiles_have_their_asymptotic_joint_covariance():
    # Koenker (2005), section 3.2, with the true densities.
    data, tau = simulated(6000), np.array([0.5, 0.9])
    fit = bl.fit("y ~ x", data, "quantile(tau=[0.5, 0.9])", seed=1, draws=500)
    unit = sandwich(np.vander(data.x, 2, increasing=True), 1 / (0.25 + data.x.to_numpy()), 1)
    density = stats.norm.pdf(stats.norm.ppf(tau))
    expected = np.kron((np.minimum.outer(tau, tau) - np.outer(tau, tau)) / np.outer(density, density), unit)
    draws, sd = fit.sample.values["coef"], np.sqrt(expected.diagonal())
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.2)
    assert np.corrcoef(draws.T) == pytest.approx(expected / np.outer(sd, sd), abs=0.15)


def test_huber_with_a_large_k_has_whites_covariance():
    data = simulated(1000)
    design = np.vander(data.x, 2, increasing=True)
    residual = data.y.to_numpy() - design @ np.linalg.lstsq(design, data.y)[0]
    summary = bl.fit("y ~ x", data, "huber(k=50)", seed=1).summary()
    assert summary["sd"][:2].to_numpy() == pytest.approx(np.sqrt(sandwich(design, 1, residual**2).diagonal()), rel=0.05)


@pytest.mark.parametrize("family", FAMILIES)
def test_copies_within_a_cluster_add_little(family):
    data = simulated(400, family).assign(copies=6, row=np.arange(400))
    once = bl.fit("y ~ x", data, family, seed=1, draws=500)
    copied = bl.fit("y ~ x + cluster(row)", data, family, weights="copies", seed=1, draws=500)
    assert copied.summary()["sd"].to_numpy() == pytest.approx(once.summary()["sd"].to_numpy(), rel=0.25)
    assert "400 clusters of row" in repr(copied.summary())


def test_clusters_do_not_count_a_group_effect_twice(dataset):
    # The design is balanced, so the standard errors are those of the mean of the 18 subjects' own lines.
    data = dataset("lme4", "sleepstudy")
    lines = np.polyfit(np.arange(10) - 4.5, data.pivot(index="Days", columns="Subject", values="Reaction"), 1)[::-1]
    fit = bl.fit("Reaction ~ I(Days - 4.5) + (1 | Subject) + cluster(Subject)", data, "huber(k=50)", seed=1)
    assert fit.summary()["sd"][:2].to_numpy() == pytest.approx(stats.sem(lines, axis=1), rel=0.15)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_is_the_same_under_any_prior_weighting_or_units(family):
    data = simulated(120, family).assign(w=1 + np.arange(120) % 3)
    repeated, unit = data.loc[data.index.repeat(data.w)], 1.0 if "hinge" in family else 1e6

    def contrast(model, first=(-0.7, 0.9), second=(-1.1, 1.2), sigma=1.0):
        return log_likelihood(model, first, sigma) - log_likelihood(model, second, sigma)

    expected = pytest.approx(contrast(bl.model("y ~ x", repeated, family)), rel=1e-6)
    assert contrast(bl.model("y ~ x", repeated, family, {"x": "Gamma(900, 100)", "Intercept": 7})) == expected
    assert contrast(bl.model("y ~ x", data, family, weights="w")) == expected
    moved = bl.model("y ~ x", repeated.assign(x=1e3 * repeated.x + 2000, y=unit * repeated.y), family)
    stretch = unit * np.array([[1, -2], [0, 1e-3]])
    assert contrast(moved, stretch @ [-0.7, 0.9], stretch @ [-1.1, 1.2], unit) == expected


def test_the_loss_of_a_smooth_is_the_same_under_any_prior():
    data = simulated(200)
    plain, stiff = (
        calibrated_likelihood(bl.model("y ~ s(x)", data, "quantile", priors).spec)
        for priors in (None, {"sd": "HalfNormal(0.001)", "Intercept": "Normal(3, 0.1)"})
    )
    eta = np.sin(3 * data.x.to_numpy())
    assert stiff.adjustment.of_eta(eta) == pytest.approx(plain.adjustment.of_eta(eta))
    assert stiff.tuning.rate == pytest.approx(plain.tuning.rate)


@pytest.mark.parametrize("family", ["quantile(tau=0.8)", "tukey", "hinge"])
def test_priors_keep_their_meaning(family):
    data = simulated(200, family)
    dominant = bl.fit("y ~ x", data, family, {"x": "Normal(1.3, 0.0005)"}, seed=1).summary().loc["x"]
    assert dominant["mean"] == pytest.approx(1.3, abs=1e-4)
    assert dominant["sd"] == pytest.approx(0.0005, rel=0.06)
    bounded = bl.fit("y ~ x", data, family, {"x": "Uniform(0.5, 0.9)"}, seed=1).parameters["x"]
    assert 0.5 < bounded.min() < bounded.max() < 0.9

    flat = bl.fit("y ~ x", data, family, {"x": "Flat()"}, seed=1).parameters["x"]
    center, spread = flat.mean() + flat.std(), flat.std()
    weights = stats.norm.pdf(flat, center, spread)
    refit = bl.fit("y ~ x", data, family, {"x": f"Normal({center}, {spread})"}, seed=2).summary()
    assert_means_agree(refit, {"x": np.average(flat, weights=weights)}, spread / np.sqrt(2000))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_pymc_model_is_the_calibrated_one(family):
    priors = {"x": "Flat()", "Intercept": "Flat()"} | ({"sigma": 1} if family in FAMILIES[1:4] else {})
    model = bl.model("y ~ x + cluster(g)", simulated(120, family), family, priors)
    found = pymc_log_density(model.pymc, {"Intercept": -0.8, "x": 1.2})
    assert found == pytest.approx(log_likelihood(model, [-0.8, 1.2]))


@pytest.mark.parametrize("family", ["laplace", "huber", "tukey"])
def test_a_level_with_one_row_is_as_uncertain_as_one_row(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=200), "alone": np.arange(200) == 0})
    row = bl.fit("y ~ alone", data, family, seed=1).summary().iloc[1]
    assert row["sd"] > 0.7
    # Under a bounded loss the row may be an outlier, which leaves the level to its wide prior.
    assert (row["sd"] > 2.5) == (family == "tukey")


@pytest.mark.parametrize("family", ["quantile(tau=0.9)", "laplace", "huber", "tukey"])
def test_tied_responses_keep_a_scale(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=150), "y": rng.poisson(0.3, 150)})
    fit = bl.fit("y ~ x", data, family, seed=1, draws=500)
    assert fit.diagnostics.ok
    assert fit.summary().loc["x", "lower"] < 0 < fit.summary().loc["x", "upper"]
    assert fit.summary().loc["x", "sd"] > 1e-3


def test_separated_classes_stay_separated():
    data = pd.DataFrame({"x": np.linspace(-1, 1, 40)}).eval("y = x > 0")
    with pytest.warns(bl.BayesLMWarning, match="separation"):
        fit = bl.fit("y ~ x", data, "hinge", seed=1)
    assert (fit.predict()["class"] == data.y).all()


def test_a_hinge_whose_minimum_is_the_constant_classifier_says_so():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    data = pd.DataFrame({"x": x, "rare": rng.logistic(size=3000) < x - 3, "noise": rng.random(3000) < 0.3})
    with pytest.raises(bl.BayesLMError, match=r"every row is classed as False.*huberized_hinge"):
        bl.fit("rare ~ x", data, "hinge", seed=1)
    assert bl.fit("rare ~ x", data, "huberized_hinge", seed=1).probability("x > 0") > 0.99
    summary = bl.fit("noise ~ x", data[:200], "hinge", seed=1).summary()
    assert "every fitted row the same class" in str(summary) and summary.lower["x"] < 0 < summary.upper["x"]


@pytest.mark.parametrize("family", ["quantile(tau=[0.2, 0.8])", "hinge"])
def test_a_kink_is_rounded_in_the_gradient_alone(family):
    spec = bl.model("y ~ x + (1 | g)", simulated(400, family), family).spec
    likelihood = calibrated_likelihood(spec)
    rounded, exact = (build_target(spec, each) for each in (likelihood, likelihood.changed(rounding=None)))
    points = np.random.default_rng(0).normal(size=(20, exact.size)) / 2
    assert rounded.log_density(points) == pytest.approx(exact.log_density(points), rel=1e-12)
    difference = np.linalg.norm(rounded.gradient(points) - exact.gradient(points))
    assert 0 < difference < 0.3 * np.linalg.norm(exact.gradient(points))


def test_a_kink_on_which_many_rows_are_tied_is_hardly_rounded():
    data = simulated(400)
    tunings = (
        calibrated_likelihood(bl.model("y ~ s(x)", data.assign(y=y), "laplace").spec)
        for y in (data.y, data.y.clip(data.y.quantile(0.8)))
    )
    continuous, tied = ((each.rounding / each.tuning.blur).mean() for each in tunings)
    assert tied < 0.1 * continuous
