"""The short cuts of `predict` and `loo` give what the plain route gives."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

import bayeslm as bl
from bayeslm.intervals import mean_and_interval
from bayeslm.results import blocks, prediction
from bayeslm.validation import leave_one_out, pointwise
from bayeslm.validation.smoothing import smoothed_scores

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning", "ignore::bayeslm.ConvergenceWarning")


@pytest.fixture(scope="module")
def data():
    """Shuffled rows, many of which are alike."""
    rng = np.random.default_rng(0)
    columns = {"x": rng.integers(3, size=150), "g": rng.choice(list("abcde"), 150), "t": rng.integers(1, 3, 150)}
    return pd.DataFrame(columns | {"y": rng.poisson(2, 150)}, rng.permutation(150))


@pytest.fixture(scope="module")
def counts(data):
    return bl.fit("y ~ x + offset(log(t)) + (x | g)", data, "poisson", seed=1, chains=2, draws=200)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "TILE_ELEMENTS", 1200)
    monkeypatch.setattr(prediction, "BLOCK_ELEMENTS", 4000)
    monkeypatch.setattr(pointwise, "BLOCK_ELEMENTS", 4000)


def by_numpy(draws, prob):
    ends = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    return np.array([draws.mean(axis=-1), draws.std(axis=-1, ddof=1), *ends])


@pytest.mark.parametrize("size", [2, 3, 10, 41, 1000])
@pytest.mark.parametrize("prob", [1e-9, 0.1, 0.5, 0.95, 1 - 1e-16])
def test_intervals_in_place_are_numpys(size, prob):
    draws = np.random.default_rng(size).normal(size=(2, 30, size))
    draws[1] = draws[1].round()
    for tied in (False, True):
        np.testing.assert_allclose(mean_and_interval(draws.copy(), prob, tied), by_numpy(draws, prob), atol=1e-12)


@pytest.mark.parametrize("groups", prediction.GROUPS)
@pytest.mark.parametrize("kind", prediction.KINDS)
def test_a_table_of_predictions_summarises_every_rows_draws(counts, data, small_blocks, kind, groups):
    rows = data.assign(g=data.g.replace({"a": "new", "b": "newer"}))
    draws = counts.predict_draws(rows, kind, groups).to_numpy().reshape(-1, len(rows)).T
    np.testing.assert_allclose(counts.predict(rows, kind, groups).to_numpy().T, by_numpy(draws, 0.95), atol=1e-10)


def test_values_that_are_equal_but_name_different_levels_are_not_merged():
    table = pd.DataFrame({"g": pd.Series([1, True, None, "None", 1], dtype=object), "unused": range(5)})
    assert blocks.first_of_each(table, ["g"])[1].tolist() == [0, 1, 2, 3, 0]


def test_each_row_gets_its_own_log_likelihood(counts, data, small_blocks):
    expected = stats.poisson.logpmf(data.y.to_numpy(), counts.predict_draws())
    np.testing.assert_allclose(counts.log_likelihood(), expected)


@pytest.mark.parametrize(("size", "efficiency"), [(100, 1.0), (1000, 0.1), (1000, 0.6), (4000, 1.0)])
def test_smoothing_is_that_of_arviz(size, efficiency):
    rng = np.random.default_rng(size)
    log_likelihood = -np.geomspace(0.01, 30, 12)[:, None] * rng.normal(1, size=(12, size)) ** 2
    log_likelihood[:, 1::7] = log_likelihood[:, :-1:7]  # as when a proposal is refused
    log_weights, expected_k = array_stats.psislw(log_likelihood, r_eff=efficiency)
    scores, k = smoothed_scores(log_likelihood, efficiency)
    np.testing.assert_allclose(scores, logsumexp(log_weights + log_likelihood, axis=1))
    np.testing.assert_allclose(k, expected_k, atol=1e-8)


def test_a_unit_whose_weights_underflow_keeps_its_score_in_the_fit():
    log_likelihood = -500 * np.random.default_rng(0).normal(size=(1, 400)) ** 2
    _, fitted, k = leave_one_out._weigh(1.0, 1.0, 0.7, log_likelihood)[0]
    assert fitted == pytest.approx(logsumexp(log_likelihood) - np.log(400))
    assert k > 0.7


def test_probabilities_stand_between_the_estimates_and_the_diagnostics(counts):
    columns = list(counts.contrast("x", benefit="lower").columns)
    assert columns[4:8] == ["upper", "p_positive", "p_benefit", "mcse"]
    assert list(counts.summary(direction=True, rope=0.1).columns[4:8]) == ["upper", "p_direction", "p_rope", "mcse"]


def test_a_comparison_explains_every_column(counts, data):
    table = bl.compare({"mixed": counts, "pooled": bl.fit("y ~ x", data, "poisson", seed=1)}, refits=0)
    explained = {name for note in table.notes for name in note.partition(": ")[0].split(", ")}
    assert {*table.columns} - explained == {"rank"}


def test_rows_without_their_group_are_told_the_ways_out(counts, data):
    with pytest.raises(bl.BayesLMError, match=r"level of g .* groups='zero'"):
        counts.predict(data.drop(columns="g"))
    with pytest.raises(bl.BayesLMError, match="groups must be one of"):
        counts.predict(data, groups=data.g)
