"""Decisions from single precision are those of double precision."""

import numpy as np
import pytest

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.inference import screening
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.inference.laplace import approximate


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    columns = {"y": x + rng.standard_t(5, 5000), "k": rng.poisson(np.exp(x / 2)), "z": x + rng.logistic(size=5000) > 0}
    return columns | {"x": x, "g": rng.integers(8, size=5000), "label": rng.choice([*"abc"], 5000)}


def plain_chain(log_weights, slack):
    held = [0]
    for step in range(1, len(log_weights)):
        held.append(step if np.exp(-slack[step]) < np.exp(log_weights[step] - log_weights[held[-1]]) else held[-1])
    return held


@pytest.mark.parametrize("error", [0, 0.001, 0.03])
def test_rounded_weights_give_the_chain_of_the_exact_ones(error):
    rng = np.random.default_rng(0)
    exact, slack = rng.normal(size=(3, 2000)), rng.standard_exponential((3, 2000))
    rounded = exact + rng.uniform(-error, error, exact.shape)
    if error:
        rounded[1, 50] = -np.inf  # an overflow
    held = screening.metropolis(rounded, slack, 2 * error, lambda positions: exact.ravel()[positions])
    np.testing.assert_array_equal(held % 2000, [plain_chain(*chain) for chain in zip(exact, slack, strict=True)])
    assert (rounded != exact).mean() >= 0.8 * bool(error)  # most were never computed again


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("z ~ x + (1 | g)", "bernoulli"),
        ("z ~ x", "bernoulli(link='probit')"),
        ("label ~ x", "multinomial"),
        ("k ~ x + (1 | g)", "poisson"),
        ("k ~ x", "negative_binomial"),
        ("y ~ x", "student_t"),
        ("y ~ x", "quantile(tau=[0.2, 0.8])"),
        ("z ~ x", "hinge"),
    ],
)
def test_rounding_stays_within_the_margin(rows, formula, family):
    spec, rng = bl.model(formula, rows, family).spec, np.random.default_rng(0)
    target = build_target(spec, calibrated_likelihood(spec))
    mode = approximate(target, rng)[0]
    points = mode.mean + mode.spread(rng.standard_normal((2000, target.size)))
    screen = screening.Screen(target, points[: screening.PROBES], 4000)
    assert 0 < np.ptp(screen.log_density(points) - target.log_density(points)) < screen.margin
    values, gradients = target.log_density_and_gradient(points[:20])
    same, rounded = target.with_single_gradients().log_density_and_gradient(points[:20])
    np.testing.assert_array_equal(same, values)
    assert 0 < np.abs(mode.pull_back(rounded - gradients)).max() < 0.1  # of a standard normal's slope


def test_a_fit_has_the_draws_of_double_precision(rows, monkeypatch):
    model = bl.model("z ~ x", rows, "bernoulli")
    screened = model.fit(seed=1)
    monkeypatch.setattr(screening, "LEAST_WORK", np.inf)
    assert screened.draws("x").equals(model.fit(seed=1).draws("x"))


def test_large_counts_stay_in_double_precision(rows):
    k = np.random.default_rng(0).poisson(1e6 * np.exp(rows["x"] / 2))
    target = build_target(bl.model("k ~ x", rows | {"k": k}, "poisson").spec)
    probes = np.random.default_rng(0).standard_normal((screening.PROBES, target.size))
    screen = screening.Screen(target, probes, 4000)
    assert screen.margin == 0
    np.testing.assert_array_equal(screen.log_density(probes), target.log_density(probes))
