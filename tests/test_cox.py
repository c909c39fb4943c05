"""The partial likelihood against a sum over risk sets, and Cox posteriors against R."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, logsumexp

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.families.risk_sets import RiskSets, Spells
from bayeslm.inference.calibration import calibrated_likelihood
from tests.oracles import pymc_log_density

TIES = pd.DataFrame({"t": [1, 1, 1, 2, 2, 3, 3, 4], "e": [1, 1, 1, 1, 0, 1, 1, 0], "x": [1, 1, 0, 1, 0, 0, 1, 0]})


def by_definition(spells, eta, efron):
    start, stop, event, strata, eta = (
        np.repeat(column, spells.weights.astype(int))
        for column in (spells.start, spells.stop, spells.event, spells.strata, eta)
    )
    total = eta[event].sum()
    for stratum, time in {*zip(strata[event], stop[event], strict=True)}:
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        dying = (event & (stop == time))[at_risk]
        for gone in range(dying.sum()):
            total -= logsumexp(eta[at_risk], b=1 - efron * dying * gone / dying.sum())
    return total


def random_spells(seed, rows=90):
    rng = np.random.default_rng(seed)
    stop = rng.integers(1, [4, 30, 1000][seed % 3], rows).astype(float)
    start = stop - rng.integers(1, 1 + stop) if seed % 2 else np.full(rows, -np.inf)
    strata = rng.permutation(np.arange(rows) % [1, 3, 1, 20][seed % 4])
    return Spells(start, stop, rng.random(rows) < 0.7, strata, rng.integers(1, 5, rows).astype(float)), rng


@pytest.mark.parametrize("efron", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_value_matches_the_definition_even_at_extreme_eta(seed, efron):
    spells, rng = random_spells(seed)
    eta = rng.uniform(-1, 1, (90, 3)) * [1, 40, 400] + 1000 * spells.strata[:, None] * [0, 0, 1]
    expected = [by_definition(spells, column, efron) for column in eta.T]
    assert RiskSets(spells, efron).log_likelihood(eta) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_derivatives_match_differences(seed):
    spells, rng = random_spells(seed)
    sets, eta, columns = RiskSets(spells, True), rng.normal(size=90), rng.normal(size=(90, 2))
    ahead, behind = eta[:, None] + 1e-5 * columns, eta[:, None] - 1e-5 * columns
    score = (sets.log_likelihood(ahead) - sets.log_likelihood(behind)) / 2e-5
    assert (sets.events - sets.expected(eta)) @ columns == pytest.approx(score, rel=1e-6)
    assert spells.weights @ sets.score_residuals(eta, columns) == pytest.approx(score, rel=1e-6)
    curvature = (sets.expected(ahead) - sets.expected(behind)) / 2e-5
    assert sets.curvature(eta, columns) == pytest.approx(curvature, abs=1e-6)


def test_a_billion_tied_events_have_the_closed_form():
    # With eta = 0 the denominators are n, n - 1, ..., n - d + 1.
    spells = Spells(np.zeros(2), np.ones(2), np.array([True, False]), np.zeros(2, int), np.array([1e9, 5.0]))
    assert RiskSets(spells, True).log_likelihood(np.zeros(2)) == pytest.approx(gammaln(6) - gammaln(1e9 + 6), rel=1e-12)


@pytest.mark.parametrize(("ties", "peak"), [("efron", 1.13389), ("breslow", 1.00780)])  # survival::coxph
def test_ties_peak_where_r_says_and_the_posterior_matches_quadrature(ties, peak):
    model = bl.model("Surv(t, e) ~ x", TIES, f"cox(ties='{ties}')", {"x": "Normal(0, 2)"})
    spells, x = model.spec.likelihood.spells, TIES.x.to_numpy()
    found = minimize_scalar(lambda beta: -model.spec.likelihood.risk_sets.log_likelihood(beta * x)).x
    assert found == pytest.approx(peak, abs=1e-5)
    grid = np.linspace(-6, 9, 101)
    density = np.exp([by_definition(spells, beta * x, ties == "efron") - beta**2 / 8 for beta in grid])
    row = model.fit(seed=1).summary().loc["x"]
    assert abs(row["mean"] - grid @ density / density.sum()) < 4 * row["mcse"]


@pytest.mark.parametrize(
    ("item", "formula", "coef", "se"),
    [  # survival 3.8-12: coxph(formula, ties = "efron"); robust standard errors where there is a cluster
        ("cancer", "Surv(time, status) ~ age + sex + `ph.ecog`", [0.01107, -0.5526, 0.4637], [0.00927, 0.1677, 0.1136]),
        (
            "veteran",
            "Surv(time, status) ~ C(trt) + karno + age + strata(celltype)",
            [0.2914, -0.0375, -0.01183],
            [0.2074, 0.005743, 0.009745],
        ),
        (
            "heart",
            "Surv(start, stop, event) ~ age + year + surgery + transplant + cluster(id)",
            [0.02717, -0.1463, -0.6372, -0.01025],
            [0.01389, 0.07308, 0.3582, 0.3169],
        ),
    ],
)
def test_posteriors_centre_on_coxph(dataset, item, formula, coef, se):
    summary = bl.fit(formula, dataset("survival", item), "cox", {"coef": "Normal(0, 100)"}, seed=1).summary()
    assert np.abs((summary["median"] - coef) / se).max() < 0.2
    assert summary["sd"].to_numpy() == pytest.approx(se, rel=0.12)


def test_smooth_follows_mgcv(dataset):
    # mgcv 1.9-4: gam(rfstime ~ hormon + s(age, bs = "cr", k = 10), family = cox.ph, weights = status, method = "REML")
    ages = [25.9167, 33.2917, 40.6667, 48.0417, 55.4167, 62.7917, 70.1667, 77.5417]
    curve = [1.5041, 0.5218, -0.1148, -0.2780, 0.0989, 0.1372, -0.0131, 0.1962]
    se = [0.3595, 0.1689, 0.1205, 0.0822, 0.0933, 0.0897, 0.1720, 0.4299]
    data = dataset("survival", "gbsg")
    fit = bl.fit("Surv(rfstime, status) ~ hormon + s(age)", data, "cox(ties='breslow')", seed=1)
    found = fit.predict(pd.DataFrame({"age": ages, "hormon": data.hormon.mean()}), kind="linear")
    assert np.abs((found["mean"] - curve) / se).max() < 0.5
    assert found["sd"].to_numpy() == pytest.approx(se, rel=0.25)


def test_a_process_gives_hazard_ratios_against_its_mean_like_a_spline():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 400)
    data = pd.DataFrame({"x": x, "t": rng.exponential(np.exp(-np.sin(3 * x))), "e": 1})
    process, spline = (
        bl.fit(f"Surv(t, e) ~ {term}(x)", data, "cox", seed=1).predict(kind="linear") for term in ("gp", "s")
    )
    assert np.abs((process["mean"] - spline["mean"]) / spline["sd"]).mean() < 0.5
    assert process["sd"].mean() == pytest.approx(spline["sd"].mean(), rel=0.25)


def test_copies_within_a_cluster_add_nothing(dataset):
    data = dataset("survival", "veteran").assign(copies=4)
    formula, family = "Surv(time, status) ~ karno + age + cluster(rownames)", "cox(ties='breslow')"
    once, copied = (bl.fit(formula, data, family, weights=weights, seed=1).summary() for weights in (None, "copies"))
    assert copied["sd"].to_numpy() == pytest.approx(once["sd"].to_numpy(), rel=0.07)


def standard_errors(formula, data, family="cox", **options):
    """From the curvature of the sampled likelihood at the partial likelihood's peak, with no Monte Carlo error."""
    model = bl.model(formula, data, family, **options)
    likelihood, design = calibrated_likelihood(model.spec), model.spec.coefficients.columns.matrix
    eta, stretch = design @ model.mle().summary()["estimate"].to_numpy(), likelihood.adjustment
    moves = design if stretch is None else design + stretch.moves @ (stretch.readings.T @ design)
    return np.sqrt(np.linalg.inv(moves.T @ likelihood.risk_sets.curvature(eta, moves)).diagonal())


def log_normal_times(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pd.DataFrame({"t": np.exp(rng.normal(size=rows) - x), "e": 1, "x": x, "z": rng.normal(size=rows)})


def test_the_default_has_the_sandwich_width_where_hazards_are_not_proportional():
    formula, data = "Surv(t, e) ~ x + z", log_normal_times(3000)
    estimate = bl.model(formula, data, "cox").mle()  # its two standard errors are tested against coxph's
    plain, sandwich = estimate.summary()["se"].to_numpy(), estimate.summary(se="sandwich")["se"].to_numpy()
    assert (sandwich > 1.1 * plain).all()
    assert standard_errors(formula, data) == pytest.approx(sandwich, rel=0.02)
    assert standard_errors(formula, data, "cox(robust=False)") == pytest.approx(plain, rel=1e-4)


def test_the_default_is_never_narrower_and_seldom_wider_where_the_model_holds():
    ratios = []
    for seed in range(12):
        rng, (rows, width) = np.random.default_rng(seed), [(30, 2), (200, 3), (200, 15), (30, 12)][seed % 4]
        design = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
        data = design.assign(t=rng.exponential(np.exp(-design.x0 / 2)), e=rng.random(rows) < 0.6)
        formula = "Surv(t, e) ~ " + " + ".join(design)
        ratios.extend(standard_errors(formula, data) / standard_errors(formula, data, "cox(robust=False)"))
    assert min(ratios) > 0.999 and np.mean(ratios) < 1.03


def test_the_widening_is_the_same_for_split_rows_and_for_weights():
    formula, data = "Surv(t, e) ~ x + z", log_normal_times(400).assign(copies=np.arange(400) % 3 + 1)
    whole = standard_errors(formula, data, weights="copies")
    assert (whole > 1.1 * standard_errors(formula, data, "cox(robust=False)", weights="copies")).any()
    assert standard_errors(formula, data.loc[data.index.repeat(data.copies)]) == pytest.approx(whole, rel=1e-3)
    pieces = [
        data.assign(start=start, t=data.t.clip(upper=stop), e=data.t <= stop)[data.t > start]
        for start, stop in [(0, 0.5), (0.5, 2), (2, np.inf)]
    ]
    split = standard_errors("Surv(start, t, e) ~ x + z", pd.concat(pieces), weights="copies")
    assert split == pytest.approx(whole, rel=0.01)


def test_a_widened_fit_says_so_and_leaves_the_prior_alone():
    formula, data, priors = "Surv(t, e) ~ x + z", log_normal_times(400), {"x": "Normal(1, 0.001)"}
    fit = bl.fit(formula, data, "cox", seed=1)
    assert "widens intervals by up to" in str(fit.summary())
    assert "stands as it is" in str(bl.fit("Surv(t, e) ~ x", TIES, "cox", seed=1).summary())
    swapped, refit = fit.with_priors(priors).summary(), bl.fit(formula, data, "cox", priors, seed=2).summary()
    assert swapped.loc["x", ["mean", "sd"]].tolist() == pytest.approx([1, 0.001], abs=1e-4)
    assert (np.abs(swapped["mean"] - refit["mean"]) < 4 * np.hypot(swapped["mcse"], refit["mcse"])).all()


def test_frailties_alone_can_be_fitted(dataset):
    assert bl.fit("Surv(time, status) ~ (1 | id)", dataset("survival", "kidney"), "cox", seed=1).diagnostics.ok


def test_the_pymc_model_has_the_partial_likelihood():
    spells, rng = random_spells(5)
    data = pd.DataFrame(vars(spells)).assign(x=rng.normal(size=90))
    model = bl.model("Surv(start, stop, event) ~ x + strata(strata)", data, "cox", {"x": "Flat()"}, "weights")
    assert pymc_log_density(model.pymc, {"x": 0.7}) == pytest.approx(by_definition(spells, 0.7 * data.x.to_numpy(), 1))


def test_the_sampled_gradient_with_frailties_matches_differences(dataset):
    target = build_target(bl.model("Surv(time, status) ~ age + (1 | id)", dataset("survival", "kidney"), "cox").spec)
    point, steps = np.random.default_rng(0).normal(size=(1, target.size)), 1e-5 * np.eye(target.size)
    differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-5
    assert target.gradient(point)[0] == pytest.approx(differences, abs=1e-5)


@pytest.mark.parametrize("event", [TIES.e + 1, TIES.e == 1, TIES.e.astype(float)])
def test_event_codings_agree(event):
    spells = bl.model("Surv(t, e) ~ x", TIES.assign(e=event), "cox").spec.likelihood.spells
    assert spells.event.tolist() == (TIES.e == 1).tolist()


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("Surv(t, e) ~ x", {"e": [0, 1, 2, 1, 0, 1, 1, 0]}, "0/1, False/True or 1/2"),
        ("Surv(t, e) ~ x", {"e": ["dead", "alive"] * 4}, "Say which is the event"),
        ("Surv(t, e) ~ x", {"e": 0}, "no events"),
        ("Surv(x, t, e) ~ z", {"z": range(8)}, "must come after 'x'"),
        ("t ~ x", {}, r"needs Surv\(time, event\)"),
        ("Surv(t, e) ~ x + cluster(g)", {"g": 1}, "one level"),
        ("Surv(t, e) ~ x + cluster(t) + cluster(x)", {}, r"one cluster\(\)"),
    ],
)
def test_bad_responses_are_refused(formula, change, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, TIES.assign(**change), "cox")


def test_what_risk_sets_cannot_tell_is_said():
    with pytest.warns(bl.BayesLMWarning, match="x is constant"):
        bl.model("Surv(t, e) ~ x + strata(x)", TIES, "cox")
    with pytest.raises(bl.BayesLMError, match="Perfect separation: z"):
        bl.model("Surv(t, e) ~ z", TIES.assign(z=TIES.e), "cox", {"z": "Flat()"})
