"""Survival curves, concordance and the check of proportional hazards."""

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from bayeslm.results.concordance import harrell
from tests.test_cox import random_spells

PATIENTS = pd.DataFrame({"age": [60, 70], "sex": [1, 2], "ph.ecog": [1, 0]}, index=["a", "b"])


@pytest.fixture(scope="module")
def lung(dataset):
    return bl.fit("Surv(time, status) ~ age + sex + `ph.ecog`", dataset("survival", "cancer"), "cox", seed=1)


@pytest.fixture(scope="module")
def veteran(dataset):
    formula = "Surv(time, status) ~ C(trt) + karno + age + strata(celltype)"
    return bl.fit(formula, dataset("survival", "veteran"), "cox", seed=1)


def test_curves_and_their_uncertainty_match_survfit(lung):
    # survival 3.8-12: summary(survfit(coxph(...), newdata), times = c(100, 365))
    curves = lung.survival(PATIENTS, [100, 365])
    assert curves["row"].tolist() == ["a", "a", "b", "b"]
    assert curves["mean"].to_numpy() == pytest.approx([0.8509, 0.3359, 0.9368, 0.6433], abs=0.008)
    assert curves["sd"].to_numpy() == pytest.approx([0.02640, 0.04337, 0.01660, 0.05978], rel=0.06)


def test_each_stratum_has_its_own_baseline(veteran, dataset):
    # survival 3.8-12: summary(survfit(coxph(...), veteran[c(1, 41), ]), times = c(50, 100))
    curves = veteran.survival(dataset("survival", "veteran").iloc[[0, 40]], [50, 100])
    assert curves["stratum"].tolist() == ["squamous"] * 2 + ["smallcell"] * 2
    assert curves["mean"].to_numpy() == pytest.approx([0.7633, 0.7075, 0.7552, 0.4759], abs=0.015)
    assert curves["sd"].to_numpy() == pytest.approx([0.07462, 0.08325, 0.06243, 0.08936], rel=0.07)
    with pytest.raises(bl.BayesLMError, match="celltype is 'other'"):
        veteran.survival(pd.DataFrame({"trt": [1], "karno": 50, "age": 60, "celltype": "other"}))


def test_curves_fall_from_one_and_end_with_the_follow_up(lung):
    assert lung.survival()["mean"].is_monotonic_decreasing
    assert lung.survival(times=[0, 5000])["mean"].tolist() == pytest.approx([1, np.nan], nan_ok=True)
    hazard, alive = lung.baseline_hazard(365), lung.survival(times=365)
    assert np.exp(-hazard["upper"].item()) == pytest.approx(alive["lower"].item(), rel=1e-4)


def test_the_baseline_band_counts_clusters_not_their_copies(dataset):
    data, formula = dataset("survival", "veteran").assign(copies=4), "Surv(time, status) ~ karno"
    once = bl.fit(formula, data, "cox(ties='breslow')", seed=1)
    copied = bl.fit(formula + " + cluster(rownames)", data, "cox(ties='breslow')", weights="copies", seed=1)
    assert copied.survival(times=100)["sd"].item() == pytest.approx(once.survival(times=100)["sd"].item(), rel=0.15)


def test_averaging_over_frailties_matches_drawing_new_groups(dataset):
    fit = bl.fit("Surv(time, status) ~ sex + (1 | id)", dataset("survival", "kidney"), "cox", seed=1)
    strangers = pd.DataFrame({"sex": 1, "id": 100 + np.arange(20)})
    drawn = fit.survival(strangers, 150)["mean"].mean()
    assert fit.survival(strangers.head(1), 150, groups="average")["mean"].item() == pytest.approx(drawn, abs=0.003)


def test_hazard_ratios_are_the_exponentials(lung):
    row, draws = lung.hazard_ratios().loc["sex"], np.exp(lung.parameters["sex"])
    assert [row["lower"], row["upper"]] == pytest.approx(np.quantile(draws, [0.025, 0.975]))
    assert row["p_above_one"] == lung.probability("sex > 0")


@pytest.mark.parametrize("seed", range(8))
def test_concordance_matches_counting_pairs(seed):
    spells, rng = random_spells(seed)
    eta, time = rng.integers(0, 12, 90), spells.stop[:, None]
    outlasts = (spells.stop > time) | ((spells.stop == time) & ~spells.event)
    pairs = outlasts & (spells.start < time) & (spells.strata[:, None] == spells.strata) & spells.event[:, None]
    weights = pairs * np.outer(spells.weights, spells.weights)
    assert harrell(spells, eta) == pytest.approx(np.average(np.sign(eta[:, None] - eta) / 2 + 0.5, weights=weights))


def test_concordance_and_drift_match_r(veteran, dataset):
    # survival 3.8-12: concordance(fit) and cox.zph(fit), at the maximum where these are at the posterior mean
    assert veteran.concordance() == pytest.approx(0.6986, abs=0.003)
    assert veteran.concordance(dataset("survival", "veteran")[::-1]) == pytest.approx(veteran.concordance())
    table = veteran.proportional_hazards()
    assert table["chi_square"].to_numpy() == pytest.approx([0.0047, 6.720, 2.523, 12.184], abs=0.05)
    assert table["df"].tolist() == [1, 1, 1, 3]


def test_start_stop_rows_match_r(dataset):
    # survival 3.8-12: cox.zph(coxph(Surv(start, stop, event) ~ age + year + surgery + transplant, heart))
    formula = "Surv(start, stop, event) ~ age + year + surgery + transplant"
    fit = bl.fit(formula, dataset("survival", "heart"), "cox", seed=1)
    expected = [0.867, 1.716, 0.097, 0.203, 3.473]
    assert fit.proportional_hazards()["chi_square"].to_numpy() == pytest.approx(expected, abs=0.05)
    first = fit.schoenfeld().query("time == 1")["residual"]
    assert first.to_numpy() == pytest.approx([0.0934, -1.119, 9.348, -0.801], rel=0.08)


def test_what_has_no_meaning_is_refused(lung, small):
    with pytest.raises(bl.BayesLMError, match="survival"):
        lung.predict(kind="response")
    with pytest.raises(bl.BayesLMError, match="times must be"):
        lung.survival(times=["soon"])
    with pytest.raises(bl.BayesLMError, match="too many"):
        lung.survival(pd.concat([PATIENTS] * 5000))
    with pytest.raises(bl.BayesLMError, match="family='cox'"):
        bl.fit("y ~ x", small, seed=1).hazard_ratios()
