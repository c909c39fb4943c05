from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import bayeslm as bl
from bayeslm import parallel
from bayeslm.priors import parameters
from bayeslm.validation.ranks import holm, rank, uniformity
from bayeslm.validation.simulation import simulate, unweighted
from benchmarks.calibration import markdown, measure
from benchmarks.calibration_models import CASES

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(parallel, "START_UP", np.inf)


def test_a_quick_subset_of_the_suite_is_calibrated():
    counts = {"conjugate normal": 100, "bernoulli": 30, "cox, strata": 20, "ar1, dropout": 10, "five groups": 10}
    results = {name: measure(name, {"replications": count, "draws": 250, "seed": 0}) for name, count in counts.items()}
    table, passed = markdown(results)
    assert passed, table
    assert results["conjugate normal"]["samplers"] == {"exact draws": 100}


def test_a_dropped_jacobian_is_found(small, monkeypatch):
    # Without the Jacobian the sampler sees LogNormal(-4, 1) for this sd, of which the data say little.
    priors = {"Intercept": "Normal(0, 1)", "sigma": 1, "sd": "LogNormal(-3, 1)"}
    model = bl.model("y ~ 1 + (1 | g)", small, priors=priors)
    assert model.calibrate(30, seed=1, draws=250).ok
    constrain = parameters._from_real_line
    monkeypatch.setattr(parameters, "_from_real_line", lambda x, *rest: (constrain(x, *rest)[0], 0 * x.sum()))
    broken = model.calibrate(30, seed=1, draws=250)
    assert not broken.ok and "MISCALIBRATED: sd(Intercept|g)" in repr(broken)
    assert broken.summary().loc["sd(Intercept|g)", "shift"] == pytest.approx(1, abs=4 / np.sqrt(30))
    assert "sigma" not in broken.ranks and "log likelihood" in broken.ranks


@pytest.mark.parametrize("name", CASES)
def test_a_simulated_response_changes_nothing_of_the_prior(name):
    recipe = unweighted(CASES[name].model().spec, 2)
    spec = recipe.build()
    other = recipe.with_response(*simulate(spec, 2, np.random.default_rng(0))[0].columns).build()
    assert other.book.in_force == spec.book.in_force
    ours, theirs = (each.sample_prior(2, np.random.default_rng(1)) for each in (spec, other))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("formula", "family", "weights"),
    [("log(y) ~ x", "gaussian", "k"), ("f ~ x", "bernoulli", None), ("cbind(k, z, 9 - k) ~ 1", "multinomial", None)],
)
def test_any_left_side_can_be_simulated_and_one_seed_gives_one_result(small, formula, family, weights):
    model = bl.model(formula, small, family, weights=weights)
    result = model.calibrate(10, seed=1, draws=100)
    assert not result.failures and result.ranks.shape[0] == 10
    if weights:
        with ThreadPoolExecutor(2) as threads:
            pd.testing.assert_frame_equal(model.calibrate(10, seed=1, draws=100, executor=threads).ranks, result.ranks)


def test_what_cannot_be_simulated_is_refused(small):
    with pytest.raises(bl.BayesLMError, match="cannot simulate"):
        bl.model("y ~ x", small, "huber").calibrate()
    with pytest.raises(bl.BayesLMError, match="improper"):
        bl.model("y ~ x", small, priors={"x": "Flat()"}).calibrate()
    with pytest.raises(bl.BayesLMError, match="too large"):
        bl.model("k ~ x", small, "poisson", {"x": "Normal(0, 100)"}).calibrate(seed=1)


def test_ranks_are_uniform_despite_ties_and_repeated_draws():
    rng = np.random.default_rng(0)
    draws = rng.poisson(1, (1000, 2, 10)).repeat(10, axis=2).astype(float)
    assert stats.kstest(rank(rng.poisson(1, 1000), draws, rng), "uniform").pvalue > 0.01


def test_false_alarms_are_as_rare_as_stated_and_faults_are_found():
    rng = np.random.default_rng(0)
    alarms = sum(uniformity(pd.DataFrame(rng.random((30, 5)))).p_value.min() < 0.1 for _ in range(200))
    assert 0 < alarms <= stats.binom.ppf(0.999, 200, 0.1)
    z = rng.standard_normal(300)
    table = uniformity(pd.DataFrame({"right": z, "shifted": z + 0.4, "narrow": 1.3 * z}).apply(stats.norm.cdf))
    assert (table.p_value < 0.01).tolist() == [False, True, True]


def test_holm_matches_statsmodels():
    p_values = np.random.default_rng(0).random(8) ** 3
    np.testing.assert_allclose(holm(p_values), multipletests(p_values, method="holm")[1])
