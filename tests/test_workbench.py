"""Power-scaling, swaps, sweeps and prior checks, against closed forms and refits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import bayeslm as bl
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from bayeslm.workbench.likelihood import log_likelihood
from tests.oracles import assert_means_agree

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")

FLIPS = pd.DataFrame({"y": [1] * 7 + [0] * 3})
# Four rows with sigma = 2 amount to one estimate, 3, with a standard error of 1.
ESTIMATE = pd.DataFrame({"y": [1.0, 2.0, 4.0, 5.0]})


def normal_mean(prior, **options):
    return bl.fit("y ~ 1", ESTIMATE, priors={"Intercept": prior, "sigma": 2}, seed=1, **options)


@pytest.fixture(scope="module")
def cbpp(dataset):
    herds = dataset("lme4", "cbpp").astype({"period": "category"})
    return bl.fit("cbind(incidence, size - incidence) ~ period + (1 | herd)", herds, "binomial", seed=1)


@pytest.fixture(scope="module")
def btheb(dataset):
    wide = dataset("HSAUR", "BtheB").rename(columns={"bdi.pre": "before"})
    long = wide.melt(["rownames", "treatment", "before"], ["bdi.2m", "bdi.4m", "bdi.6m", "bdi.8m"], "visit", "bdi")
    return bl.fit("bdi ~ before + treatment * visit + us(visit | rownames)", long, seed=1)


def slope_of_distance(fit, scaled):
    """The sensitivity of Kallioinen and others (2024), by quadrature, from the posterior at each power.

    Its integrals run over the range of the draws.
    """
    draws = next(iter(fit.parameters.values()))
    x = np.linspace(draws.min(), draws.max(), 1000)

    def distance(p, q):
        divergence = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
        return np.sqrt(np.trapezoid(divergence, x) / np.trapezoid(p + q, x))

    slopes = [
        max(distance(scaled(1).cdf(x), scaled(power).cdf(x)), distance(scaled(1).sf(x), scaled(power).sf(x)))
        / abs(np.log2(power))
        for power in (0.99, 1.01)
    ]
    return np.mean(slopes)


def test_power_scaling_matches_the_beta_posterior():
    fit = bl.fit("y ~ 1", FLIPS, "bernoulli", {"p": "Beta(5, 15)"}, seed=1, draws=5000)
    row = fit.sensitivity().loc["p"]
    assert row["prior"] == pytest.approx(slope_of_distance(fit, lambda a: stats.beta(4 * a + 8, 14 * a + 4)), rel=0.1)
    assert row["likelihood"] == pytest.approx(
        slope_of_distance(fit, lambda a: stats.beta(5 + 7 * a, 15 + 3 * a)), rel=0.1
    )
    assert ("conflict" in row["diagnosis"], row["driver"], row["reliable"]) == (True, "p", True)


@pytest.mark.parametrize("method", ["exact", "batch"])
def test_power_scaling_matches_the_normal_posterior(method):
    def scaled(prior, likelihood):
        return stats.norm(3 * likelihood / (prior + likelihood), (prior + likelihood) ** -0.5)

    fit = normal_mean("Normal(0, 1)", draws=5000, method=method)
    row = fit.sensitivity().loc["Intercept"]
    expected = slope_of_distance(fit, lambda a: scaled(a, 1)), slope_of_distance(fit, lambda a: scaled(1, a))
    assert (row["prior"], row["likelihood"]) == pytest.approx(expected, rel=0.1)


def test_diagnoses():
    assert normal_mean("Normal(0, 100)").sensitivity().loc["Intercept", "diagnosis"] == "ok"
    assert "strong prior" in normal_mean("Normal(3, 0.05)").sensitivity().loc["Intercept", "diagnosis"]
    flat = bl.fit("y ~ 1", FLIPS, "bernoulli", {"p": "Beta(1, 1)"}, seed=1).sensitivity()
    assert flat.loc["p", "prior"] == pytest.approx(0, abs=1e-9)


def test_a_prior_is_scaled_where_it_was_stated(small):
    near, far = (bl.fit("y ~ x", small.assign(x=small.x + shift), seed=1).sensitivity() for shift in (0, 2000))
    assert far["prior"].max() < 0.05
    assert far.loc["x", "prior"] == pytest.approx(near.loc["x", "prior"], abs=0.01)


def test_unstable_weights_are_flagged():
    table = normal_mean("Normal(1000, 1)").sensitivity()
    assert not table["reliable"].any()
    assert "unreliable" in repr(table)


def test_sensitivity_on_cbpp_matches_refits_at_other_powers(cbpp):
    """HalfNormal(s) to the power a is HalfNormal(s / sqrt(a)), so refits give the slope of the mean."""
    name = "sd(Intercept|herd)"
    fit, weaker, stronger = (cbpp.with_priors({name: f"HalfNormal({0.4 / a**0.5})"}, refit=True) for a in (1, 0.7, 1.3))
    density = fit.spec.log_prior(fit.sample.values)
    assert {*density} == {*fit.model.priors}  # no group effect is among them
    ends = pd.DataFrame([refit.summary().loc[name] for refit in (weaker, stronger)])
    slope = np.cov(fit.parameters[name], density[name])[0, 1]
    assert slope * 0.6 == pytest.approx(ends["mean"].diff().iloc[1], abs=4 * np.hypot(*ends["mcse"]))
    table = fit.sensitivity(by_prior=True)
    assert table.loc[name, "driver"] == name
    assert table.loc[name, f"prior({name})"] == pytest.approx(table.loc[name, "prior"], rel=0.15)


def test_sensitivity_takes_any_quantity(btheb):
    table = btheb.sensitivity(
        {
            "twice": "2 * before",
            "effect": lambda fit: fit.contrast_draws("treatment", by="visit"),
            "fitted": btheb.predict_draws().isel(row=[0, 1]),
        }
    )
    assert len(table) == 1 + 4 + 2
    assert table.loc["twice", "prior"] == pytest.approx(btheb.sensitivity().loc["before", "prior"])
    with pytest.raises(bl.BayesLMError, match="shape"):
        btheb.sensitivity(np.zeros(7))


@pytest.mark.parametrize("formula", ["y ~ x + offset(z) + (1 | g)", "y ~ 1 + ar1(visit | id)"])
def test_cross_products_give_the_log_likelihood_of_the_rows(formula):
    rng, i = np.random.default_rng(0), np.arange(90)
    rows = pd.DataFrame({"x": i, "z": i % 2, "g": i % 5, "id": i // 3, "visit": i % 3, "w": 1 + i // 3 % 2})
    fit = bl.fit(formula, rows.assign(y=1e6 + rng.normal(size=90)), weights="w", seed=1, draws=50)
    spec, weights = fit.spec, {str(k): w for k, w in enumerate(fit.spec.weights_of(fit.sample.values))}
    (expected,) = on_draws(
        lambda s: [spec.likelihood.log_density(Predictor(spec.offset, spec.bases, [s[k] for k in weights]), s)],
        {**fit.sample.values, **weights},
    )
    np.testing.assert_allclose(log_likelihood(fit.sample), expected, rtol=1e-8)


def test_a_conjugate_swap_is_exact():
    swapped = bl.fit("y ~ 1", FLIPS, "bernoulli", seed=1).with_priors({"p": "Beta(30, 2)"})
    assert swapped.update == swapped.method == "exact"
    assert tuple(swapped.summary().loc["p", ["lower", "upper"]]) == pytest.approx(stats.beta.interval(0.95, 37, 5))


@pytest.mark.parametrize(
    ("old", "new", "density", "update"),
    [
        ("Normal(0, 10)", "StudentT(3, 0, 5)", stats.t(3, 0, 5), "reweighted"),
        ("Normal(0, 10)", "Uniform(1.5, 20)", stats.uniform(1.5, 18.5), "reweighted"),
        ("Normal(0, 10)", "StudentT(30, -5, 1)", stats.t(30, -5, 1), "refitted"),
        ("Normal(0, 0.3)", "Cauchy(0, 10)", stats.cauchy(0, 10), "refitted"),
        ("Uniform(2, 9)", "Uniform(-9, 9)", stats.uniform(-9, 18), "refitted"),
        ("Normal(0, 10)", "Uniform(30, 31)", stats.uniform(30, 1), "refitted"),
    ],
)
def test_swaps_match_quadrature(old, new, density, update):
    swapped = normal_mean(old).with_priors({"Intercept": new})
    x = np.linspace(*np.clip(density.support(), -12, 31), 40001)
    mass = density.pdf(x) * stats.norm.pdf(x, 3)
    assert swapped.update == update
    assert update in repr(swapped.summary())
    assert_means_agree(swapped.summary(), {"Intercept": integrate.simpson(x * mass) / integrate.simpson(mass)})


def test_a_spike_that_no_draw_reaches_forces_a_refit():
    # The weights on the draws are mild, yet the spike holds nearly all of the new posterior.
    swapped = normal_mean("Normal(0, 10)").with_priors({"Intercept": "Cauchy(-5, 1e-18)"})
    assert swapped.update == "refitted"
    assert "beyond the draws" in swapped.diagnostics.history[0]


def test_the_mcse_of_reweighted_draws_is_honest():
    model = bl.model("y ~ 1", ESTIMATE, priors={"Intercept": "Normal(0, 10)", "sigma": 2})
    swaps = [model.fit(seed=seed).with_priors({"Intercept": "Uniform(2.2, 9)"}) for seed in range(30)]
    assert {swap.update for swap in swaps} == {"reweighted"}
    rows = pd.DataFrame([swap.summary().loc["Intercept"] for swap in swaps])
    z = (rows["mean"] - stats.truncnorm.mean(-0.8, 6, 3)) / rows["mcse"]
    assert stats.chi2.ppf(0.0005, 30) < (z**2).sum() < stats.chi2.ppf(0.9995, 30)


@pytest.mark.parametrize(
    ("model", "priors", "update"),
    [
        ("cbpp", {"coef": "Normal(0, 2)"}, "reweighted"),
        ("cbpp", {"Intercept": "Normal(-1, 1)"}, "reweighted"),
        ("cbpp", {"sd**2": "Exponential(1)"}, "reweighted"),
        ("cbpp", {"coef": "Normal(0, 100)"}, "reweighted"),
        ("cbpp", {"coef": "Normal(2, 0.2)"}, "refitted"),
        ("cbpp", {"sd": 0.5}, "refitted"),
        ("btheb", {"treatment": "Normal(0, 5)"}, "reweighted"),
        ("btheb", {"before": "Flat()"}, "reweighted"),
        ("btheb", {"treatment": "Normal(-10, 0.5)"}, "refitted"),
    ],
)
def test_swaps_match_refits(model, priors, update, request):
    fit = request.getfixturevalue(model)
    swapped = fit.with_priors(priors)
    fresh = bl.Model(fit.spec.with_priors(priors)).fit(seed=2).summary().query("sd > 1e-9")
    assert (swapped.update, swapped.diagnostics.ok) == (update, True)
    assert_means_agree(swapped.summary(), fresh["mean"], fresh["mcse"])
    np.testing.assert_allclose(swapped.summary().loc[fresh.index, "sd"], fresh["sd"], rtol=0.1)


def test_widening_a_tight_prior_gives_back_the_first_fit(cbpp):
    back = cbpp.with_priors({"coef": "Normal(0, 0.1)"}).with_priors({"coef": "Normal(0, 5)"})
    assert back.update == "refitted"
    assert_means_agree(back.summary(), cbpp.summary()["mean"], cbpp.summary()["mcse"])


def test_a_sweep_matches_the_closed_form():
    fit, scales = normal_mean("Normal(0, 10)"), np.array([0.5, 1, 4])
    table = fit.sweep({"Intercept": [f"Normal(0, {s})" for s in scales]}, {"m": "Intercept"})
    assert list(table["prior"]) == [f"Intercept ~ Normal(0, {s:g})" for s in scales]
    assert (abs(table["mean"] - 3 / (1 + scales**-2)) < 4 * table["mcse"]).all()
    assert len(table.plot().axes[0].get_yticklabels()) == 3


def test_named_sets_give_one_result_on_any_executor(cbpp):
    sets = {"sceptical": {"coef": "Normal(0, 0.2)"}, "neutral": {}}
    table = cbpp.sweep(sets, "exp(`period[2]`)")
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(cbpp.sweep(sets, "exp(`period[2]`)", executor=pool), table)
    assert list(table["update"]) == ["refitted", "reweighted"]
    assert table["mean"][1] == pytest.approx(float(cbpp.draws("exp(`period[2]`)").mean()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.sweep({"coef": "Normal(0, 1)"}), "grid"),
        (lambda fit: fit.sweep({"x": ["Normal(0, 1)"]}), "'x'"),
        (lambda fit: fit.sweep({"a": {}}, fit.draws("Intercept")), "function of the fit"),
        (lambda fit: fit.sweep({key: ["Flat()"] * 30 for key in "abc"}), "limit"),
        (lambda fit: fit.prior_tipping_point("Intercept"), "true or false"),
        (lambda fit: fit.prior_tipping_point("period[2] < period[3]"), "whose prior"),
    ],
)
def test_bad_requests(cbpp, call, message):
    with pytest.raises(bl.BayesLMError, match=message):
        call(cbpp)


def test_the_tipping_point_matches_the_closed_form():
    fit = normal_mean("Normal(0, 10)", draws=5000)
    expected = optimize.brentq(lambda s: stats.norm.cdf(3 / np.sqrt(1 + s**-2)) - 0.95, 0.1, 10)
    # The probability's standard error, 0.0015, moves the scale by 1.3%.
    assert fit.prior_tipping_point("Intercept > 0").scale == pytest.approx(expected, rel=0.05)
    assert normal_mean("Normal(0, 10)").prior_tipping_point("Intercept > 4").scale is None


def test_contraction_matches_the_closed_form():
    row = normal_mean("Normal(0, 2)").contraction().loc["Intercept"]
    assert (row["contraction"], row["shift"]) == pytest.approx((0.8, 1.2), abs=0.06)


def test_contraction_leaves_out_what_rests_on_an_improper_prior(small):
    table = bl.fit("y ~ x + z", small, priors={"x": "Flat()"}, seed=1).contraction()
    assert list(table.index[table["contraction"].isna()]) == ["Intercept", "x"]


def test_the_summary_warns_only_where_a_default_prior_drives(small, cbpp):
    separated = small.assign(z=(small.x > 3).astype(int))
    assert "default prior of x drives" in repr(bl.fit("z ~ x", separated, "bernoulli", seed=1).summary())
    chosen = bl.fit("z ~ x", separated, "bernoulli", {"x": "Normal(0, 1)", "Intercept": "Normal(0, 1)"}, seed=1)
    assert "default prior" not in repr(chosen.summary()) + repr(cbpp.summary())


def test_what_priors_imply_for_a_derived_quantity(small):
    prior = bl.model("z ~ f", small, "bernoulli", {"f": "Normal(0, 1)"}).prior_draws(seed=1)
    assert prior.probability("exp(`f[lo]`) > 2") == pytest.approx(stats.norm.sf(np.log(2)), abs=4 * 0.007)
    with pytest.raises(bl.BayesLMError, match="improper"):
        bl.model("y ~ x", small, priors={"x": "Flat()"}).prior_draws()


def test_the_prior_predictive_of_a_uniform_proportion_is_uniform():
    model = bl.model("y ~ 1", FLIPS, "bernoulli", {"p": "Beta(1, 1)"})
    totals = model.prior_predictive(draws=4000, seed=1).sum("row").to_numpy().astype(int).ravel()
    assert stats.chisquare(np.bincount(totals)).pvalue > 0.001
    row = model.prior_check(draws=4000, seed=1).loc["mean"]
    assert (row["observed"], row["p_below"]) == pytest.approx((0.7, 7.5 / 11), abs=4 * 0.007)
    assert len(model.plot_prior_predictive(20).axes[0].lines) == 21


def test_a_prior_check_names_what_the_priors_find_surprising():
    model = bl.model("y ~ 1", ESTIMATE, priors={"Intercept": "Normal(100, 1)", "sigma": 2})
    assert "observed mean, min, max surprising" in repr(model.prior_check(seed=1))
