"""Completed data sets and tipping points, against conditional normals and Rubin's rules."""

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from tests.trials import trial, with_gaps

FORMULA = "y ~ x * visit + arm * visit + us(visit | id)"


@pytest.fixture(scope="module")
def data():
    return with_gaps(trial(200))


@pytest.fixture(scope="module")
def fit(data):
    return bl.fit(FORMULA, data, seed=1)


def after_dropout(data):
    return data.y.notna()[::-1].groupby(data.id).cumsum()[::-1] == 0


def test_imputations_keep_the_data_and_follow_the_conditional_predictive(fit, data):
    sets = fit.impute(400)
    y, missing = np.array([each.y for each in sets]), data.y.isna()
    assert sets[0].index.equals(data.index)
    assert sets[0].imputed.tolist() == missing.tolist()
    assert (y[:, ~missing] == data.y[~missing].to_numpy()).all()
    predicted = fit.predict(data[missing], kind="response")
    z = (y[:, missing].mean(axis=0) - predicted["mean"]) / predicted["sd"] / np.sqrt(1 / 400 + 1 / 4000)
    assert np.abs(z).max() < 4.5
    assert np.mean(y[:, missing].std(axis=0) / predicted["sd"]) == pytest.approx(1, abs=0.02)
    pd.testing.assert_frame_equal(fit.impute(2, seed=3)[1], fit.impute(2, seed=3)[1])


def test_absent_rows_are_made_from_the_subject_and_the_visit(data):
    data = data.assign(month=data.visit.str[1].astype(int) * 2)
    (completed,) = bl.fit("y ~ x + arm * month + ar1(visit | id)", data.dropna(), seed=1).impute(1)
    completed, columns = completed.sort_values(["id", "visit"], ignore_index=True), ["id", "visit", "x", "arm", "month"]
    pd.testing.assert_frame_equal(completed[columns], data[columns], check_column_type=False)
    assert completed.imputed.tolist() == data.y.isna().tolist()
    with pytest.raises(bl.BayesLMError, match="time changes within subjects"):
        bl.fit("y ~ time + ar1(visit | id)", data.dropna(), seed=1).impute(1)


def test_delta_applies_by_arm_and_only_after_dropout(fit, data):
    moved = fit.impute(1, {"drug": 3, "control": -1})[0].y - fit.impute(1)[0].y
    assert (data.y.isna() & ~after_dropout(data)).any()
    np.testing.assert_allclose(moved, after_dropout(data) * np.where(data.arm == "drug", 3, -1), atol=1e-12)


def test_repeated_subjects_are_imputed_apart(data):
    fit = bl.fit("y ~ arm + cs(visit | id)", data.assign(w=2), weights="w", seed=1)
    (completed,) = fit.impute(1)
    assert len(completed) == 2 * len(data)
    assert completed.y[completed.imputed].is_unique


def test_delta_zero_is_the_original_contrast(fit):
    table, columns = fit.tipping_point("arm", [0, -1], visit="V3"), ["mean", "sd", "lower", "upper", "p_positive"]
    original = fit.contrast("arm", by="visit").loc["V3"]
    np.testing.assert_allclose(table[columns].iloc[0], original[columns].iloc[0])


@pytest.mark.parametrize("delta", [{"drug": -4}, {"drug": -12, "control": 6}])
def test_the_table_agrees_with_rubins_rules(fit, data, delta):
    # With every predictor crossed with the visit, the complete-data analysis is least squares at the last visit.
    last = data[data.visit == "V4"]
    design = np.column_stack([np.ones(len(last)), last.x, last.arm == "drug"])
    y = np.array([each.y[last.index] for each in fit.impute(1000, delta)]).T
    estimates, squares = np.linalg.lstsq(design, y)[:2]
    within = squares.mean() / (len(last) - 3) * np.linalg.inv(design.T @ design)[2, 2]
    row = fit.tipping_point("arm", delta).iloc[0]
    assert abs(row["mean"] - estimates[2].mean()) < 4 * np.hypot(row["mcse"], estimates[2].std() / 1000**0.5)
    assert row["sd"] == pytest.approx(np.sqrt(within + estimates[2].var()), rel=0.05)


def test_default_deltas_reach_the_tipping_point(fit):
    table = fit.tipping_point("arm")
    assert table.index[0] == ("drug - control", 0)
    assert table.tipped.tolist() == (table.lower <= 0).tolist()
    assert table.tipped.iloc[-1]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.impute(0), "m must be"),
        (lambda fit: fit.impute(10**9), "4,000 draws"),
        (lambda fit: fit.impute(1, {"drugs": 1}), "levels drugs"),
        (lambda fit: fit.impute(1, {"drug": np.nan}), "finite number"),
        (lambda fit: fit.tipping_point("visit"), "cannot be the arm"),
        (lambda fit: fit.tipping_point("arm", visit="V9"), "V9"),
        (lambda fit: fit.tipping_point("arm", []), "deltas must give"),
    ],
)
def test_bad_questions_are_refused(fit, ask, message):
    with pytest.raises(bl.BayesLMError, match=message):
        ask(fit)
