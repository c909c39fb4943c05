"""Repeated measures as users meet them: fits against mmrm, visit order, refusals and predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from bayeslm.errors import BayesLMWarning
from bayeslm.factory import collapsed
from bayeslm.families.covariance.schedule import natural_order
from bayeslm.results import prediction
from tests.oracles import assert_means_agree
from tests.trials import subject_covariance, trial, with_gaps

BTHEB = Path(__file__).parents[1] / "models" / "data" / "btheb.csv"
WIDE = {"coef": "Normal(0, 1000)", "Intercept": "Normal(0, 1000)", "sigma": "HalfNormal(1000)"}


def assert_close_to_mmrm(table, estimates, errors):
    assert (np.abs(table["mean"] - estimates) < 0.25 * np.array(errors)).all()
    np.testing.assert_allclose(table["sd"], errors, rtol=0.1)


@pytest.mark.parametrize("priors", [None, WIDE])
def test_btheb_agrees_with_mmrm(priors):
    # mmrm 0.3.18, emmeans 2.0.4: emmeans(mmrm(formula, reml = TRUE), ~ treatment | visit), BtheB - TAU
    fit = bl.fit(
        "bdi ~ bdi_pre + drug + length + treatment * visit + us(visit | subject)", BTHEB, priors=priors, seed=1
    )
    table = fit.contrast("treatment", by="visit", reference="TAU")
    assert_close_to_mmrm(table, [-3.106938, -2.650377, -1.784655, -0.192524], [1.785705, 2.148318, 2.230517, 2.205217])
    assert fit.diagnostics.ok
    assert "missing at random" in str(table)


@pytest.mark.parametrize(
    "case", ["us_reml_fev", "ar1_reml_fev", "toep_ml_fev", "us_bygroup_reml_fev", "cs_reml_btheb", "us_reml_bcva"]
)
def test_contrasts_and_means_agree_with_mmrm(reference, case):
    (case,) = (each for each in json.loads((reference / "classical.json").read_text()) if each["id"] == f"mmrm_{case}")
    options = case["options"]
    given = " / ".join(options[key] for key in ("group", "subject") if key in options)
    formula = f"{case['formula']} + {options['covariance']}({options['visit']} | {given})"
    fit = bl.fit(formula, reference / case["data"]["csv"], priors=WIDE, seed=1)
    assert fit.diagnostics.ok
    contrasts = fit.contrast(options["treatment"], options["visit"], options["control"])
    for table, key in [(contrasts, "contrasts"), (fit.means(options["treatment"], options["visit"]), "lsmeans")]:
        expected = pd.DataFrame(case["expect"][key])
        assert_close_to_mmrm(table, expected.estimate.to_numpy(), expected.se.to_numpy())


def test_default_priors_leave_many_high_correlations_alone():
    wide = np.random.default_rng(0).multivariate_normal(np.zeros(10), 0.95 + 0.05 * np.eye(10), 100)
    data = pd.DataFrame(wide).melt(var_name="visit", value_name="y", ignore_index=False).reset_index(names="id")
    model = bl.model("y ~ 0 + C(visit) + us(visit | id)", data)
    summary = model.fit(seed=1).summary()
    assert model.priors["cor(residual)"].name == "UniformMarginals"
    np.testing.assert_allclose(summary["sd"][:10], wide.std(axis=0, ddof=1) / 10, rtol=0.06)
    found = summary.filter(like="cor[", axis=0)
    assert (np.abs(found["mean"] - np.corrcoef(wide.T)[np.triu_indices(10, 1)]) < found["sd"]).all()
    assert bl.model("y ~ visit + us(visit | id)", trial()).priors["cor(residual)"].name == "LKJ"


def test_compound_symmetry_is_a_random_intercept():
    data, flat = with_gaps(trial(80, rho=0.9)), {"coef": "Flat()", "Intercept": "Flat()"}
    symmetric = bl.fit("y ~ arm + cs(visit | id)", data, priors=flat | {"sigma": 2, "rho": 0.75}, seed=1).summary()
    grouped = bl.fit("y ~ arm + (1 | id)", data, priors=flat | {"sigma": 1, "sd": 3**0.5}, seed=2).summary()[:2]
    assert_means_agree(symmetric, grouped["mean"], grouped["mcse"])
    np.testing.assert_allclose(symmetric["sd"][:2], grouped["sd"], rtol=0.07)


def test_other_units_only_rescale():
    data = with_gaps(trial())
    formula = "y ~ x + arm + sp_exp(time | id)"
    plain = bl.fit(formula, data, seed=1).summary()
    scaled = bl.fit(formula, data.assign(y=1e6 * data.y, time=2000 + 1e3 * data.time), seed=2).summary()
    units = np.where(plain.index == "range", 1e3, 1e6)
    assert_means_agree(scaled, plain["mean"] * units, plain["mcse"] * units)


@pytest.mark.parametrize(
    "ordered",
    [
        ["W2", "W4", "W8", "W12"],
        ["2m", "3m", "12m"],
        ["Baseline", "Week 2", "Week 10"],
        ["Day -7", "Day 1", "Day 14"],
        ["V-1", "V-2", "V-10"],
        ["1 month", "6 months", "12 months"],
        ["C1D8", "C1D15", "C2D1"],
        ["0.5h", "2h", "12h"],
        ["2020-12-30", "2021-01-05"],
    ],
)
def test_an_evident_order_is_found(ordered):
    assert natural_order(sorted(ordered)) == natural_order(ordered[::-1]) == ordered


@pytest.mark.parametrize(
    "labels", [["early", "late"], ["2w", "1m"], ["W1", "W01"], ["01/02/2020", "02/01/2020"], ["W2", "W4", "End"]]
)
def test_no_order_is_guessed(labels):
    assert natural_order(labels) is None


@pytest.mark.parametrize("dtype", [str, "category"])
def test_weeks_are_in_order_and_the_order_is_shown(dtype):
    data = trial()
    weeks = data.assign(visit=data.visit.map({"V1": "W2", "V2": "W4", "V3": "W8", "V4": "W12"}).astype(dtype))
    model = bl.model("y ~ arm + ar1(visit | id)", weeks)
    assert "W2, W4, W8, W12" in repr(model)
    pd.testing.assert_frame_equal(
        model.fit(seed=1).summary(), bl.fit("y ~ arm + ar1(visit | id)", data, seed=1).summary()
    )


def test_labels_without_an_order_serve_only_where_order_does_not_matter():
    words = ["start", "early", "late", "end"]
    data = trial().assign(visit=words * 60)
    for structure in ("ar1", "toep"):
        with pytest.raises(bl.BayesLMError, match="no evident order"):
            bl.model(f"y ~ {structure}(visit | id)", data)
    with pytest.raises(bl.BayesLMError, match="no evident order"):
        bl.fit("y ~ cs(visit | id)", data, seed=1).impute(1, delta=1)
    assert bl.model(f"y ~ ar1(C(visit, levels={words}) | id)", data).spec.likelihood.visits == words
    declared = data.assign(visit=pd.Categorical(data.visit, words))
    assert bl.model("y ~ ar1(visit | id)", declared).spec.likelihood.visits == words


@pytest.mark.parametrize("form", ["declared", "empty rows"])
def test_a_visit_that_nobody_attended_keeps_its_place_in_the_lags(form):
    data = trial()
    if form == "declared":
        data = data.astype({"visit": "category"}).query("visit != 'V2'")
    else:
        data = data.assign(y=data.y.mask(data.visit == "V2"))
    likelihood = bl.model("y ~ visit + ar1(visit | id)", data).spec.likelihood
    (matrix,) = likelihood.matrices({"sigma": np.ones(1), "rho": np.full(1, 0.5)}, likelihood.layout.visit[:3])
    np.testing.assert_allclose(matrix[0, 0], [1, 0.25, 0.125])


def test_a_correlation_that_rests_on_the_prior_is_named():
    data = trial().query("not (visit == 'V1' and id < 30) and not (visit == 'V4' and id >= 30)")
    with pytest.warns(BayesLMWarning, match=r"cor\[V1,V4\] rests on the prior"):
        fit = bl.fit("y ~ visit + us(visit | id)", data, seed=1)
    assert "rests on the prior" in str(fit.summary())
    assert fit.visit_pairs().loc["V1"].tolist() == [30, 30, 30, 0]
    assert fit.missingness()[["subjects", "kind"]].to_dict("index") == {
        "xxx.": {"subjects": 30, "kind": "dropout"},
        ".xxx": {"subjects": 30, "kind": "intermittent"},
    }


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ us(visit | site)", {}, "site '0' has two rows for visit 'V1', with index 0 and 20"),
        ("y ~ us(time | id)", {}, "240 visits, past the limit of 50"),
        ("y ~ us(visit | id / arm)", {}, "60 covariances"),
        ("y ~ cs(visit | time)", {}, "No time has more than one row"),
        ("y ~ us(visit | id) + ar1(visit | id)", {}, "Keep one"),
        ("y ~ us(visit | id) + (1 | id)", {}, "already holds the variance between subjects"),
        ("I(y * (visit != 'V1')) ~ csh(visit | id)", {}, "at V1 is constant"),
        ("cbind(y, x) ~ us(visit | id)", {}, "Keep one"),
        ("y ~ ar1(visit | id, p=2)", {}, "Cannot read"),
        ("y ~ sp_exp(visit | id)", {}, "must hold numbers"),
        ("y ~ us(visit | id)", {"weights": "w"}, "varies within id '0'"),
        ("y ~ us(visit | id)", {"family": "student_t"}, "cannot use"),
        ("y ~ us(visit | id)", {"priors": {"cor": "Normal(0, 1)"}}, "takes LKJ"),
        ("y ~ cs(visit | id)", {"priors": {"rho": -0.5}}, "has no mass"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, trial().assign(w=lambda d: 1 + d.index % 3), **options)


def test_subjects_may_be_numbered_within_a_site():
    data = trial().assign(number=lambda d: d.id // 5)
    assert len(bl.model("y ~ us(visit | site:number)", data).spec.likelihood.subjects) == 60


@pytest.fixture(scope="module")
def known():
    """A fit whose only unknown is the intercept, and the data."""
    data = with_gaps(trial(200))
    return bl.fit("y ~ 1 + ar1(visit | id)", data, priors={"sigma": 2, "rho": 0.7}, seed=1), data


def test_a_missed_visit_is_predicted_from_the_subjects_observed_ones(known):
    fit, data = known
    rows, intercept = data[data.id == 1], fit.parameters["Intercept"]
    seen, covariance = rows.y.notna().to_numpy(), subject_covariance("ar1", {"sigma": 2, "rho": 0.7}, rows)
    slopes = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, ~seen]).T
    means = intercept + slopes @ (rows.y[seen].to_numpy()[:, None] - intercept)
    np.testing.assert_allclose(fit.predict(rows[~seen])["mean"], means.mean(axis=1))
    noise = fit.predict_draws(rows[~seen], kind="response").to_numpy().reshape(-1, 2).T - means
    expected = covariance[~seen][:, ~seen] - slopes @ covariance[seen][:, ~seen]
    np.testing.assert_allclose(np.cov(noise), expected, rtol=0.12)
    assert (np.abs(noise.mean(axis=1)) < 4 * np.sqrt(expected.diagonal() / 4000)).all()
    for unconditional in (
        fit.predict(rows, groups="zero"),
        fit.predict(rows.drop(columns="id")),
        fit.predict(rows[seen]),
    ):
        np.testing.assert_allclose(unconditional["mean"], intercept.mean())


def test_a_new_subjects_rows_are_correlated_wherever_they_lie(known, monkeypatch):
    fit, rows = known[0], trial(2).assign(id=lambda d: d.id + 1000)
    together = fit.predict_draws(rows, kind="response")
    one = subject_covariance("ar1", {"sigma": 2, "rho": 0.7}, rows[:4])
    noise = together.to_numpy().reshape(-1, 8).T - fit.parameters["Intercept"]
    np.testing.assert_allclose(np.cov(noise), np.kron(np.eye(2), one), atol=0.36)  # 4 SEs of a variance
    monkeypatch.setattr(prediction, "BLOCK_ELEMENTS", 8000)
    shuffled = fit.predict_draws(rows.sample(frac=1, random_state=1), kind="response")
    np.testing.assert_allclose(shuffled.sortby("row"), together)


def test_an_autoregression_forecasts_beyond_evenly_numbered_visits():
    data = trial().assign(week=lambda d: 2 * d.visit.str[1].astype(int))
    fit = bl.fit("y ~ 1 + ar1(week | id)", data, priors={"Intercept": 0, "rho": 0.5}, seed=1)
    forecast = fit.predict(pd.DataFrame({"id": 0, "week": [10, 12]}))
    np.testing.assert_allclose(forecast["mean"], data.y[3] * np.array([0.5, 0.25]))
    with pytest.raises(bl.BayesLMError, match="has no week '9'"):
        fit.predict(pd.DataFrame({"id": [0], "week": 9}))


def test_sampled_group_effects_agree_with_integrated_ones(monkeypatch):
    data = with_gaps(trial(120)).assign(rater=lambda d: d.index % 21, y=lambda d: d.y + 2 * np.sin(7 * d.rater))
    model = bl.model("y ~ arm + x + ar1h(visit | id) + (1 | rater)", data)
    integrated = model.fit(seed=1).summary()
    monkeypatch.setattr(collapsed, "DENSE_LIMIT_GAUSSIAN", 5)
    assert collapsed.build_target(model.spec).size > 20
    assert_means_agree(model.fit(seed=2).summary(), integrated["mean"], integrated["mcse"])


@pytest.mark.parametrize("structure", ["cs", "ar1"])
def test_a_response_that_never_changes_within_a_subject_is_refused(structure):
    rows = np.arange(40)
    data = {"id": rows // 4, "visit": rows % 4, "y": np.random.default_rng(0).normal(size=10)[rows // 4]}
    with pytest.raises(bl.BayesLMError, match="never changes within a level of id"):
        bl.model(f"y ~ 1 + {structure}(visit | id)", data)
