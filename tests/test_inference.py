"""The choice of route, its checks, and how a fit runs."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, stats

import bayeslm as bl
from bayeslm.factory.target import Target
from bayeslm.inference import hamiltonian, independence
from bayeslm.inference.diagnostics import convergence, judge
from bayeslm.inference.laplace import approximate
from bayeslm.inference.progress import ProgressBar
from bayeslm.inference.run import Effort, Request, Run
from bayeslm.inference.tails import shorten_tails
from bayeslm.numerics import fork
from bayeslm.numerics.threads import use_cores
from tests.oracles import assert_means_agree


@pytest.fixture(scope="module")
def herds(dataset):
    return bl.model("cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", dataset("lme4", "cbpp"), "binomial")


def test_the_three_samplers_agree(herds, monkeypatch):
    fits = [herds.fit(seed=1), herds.fit(seed=2, method="nuts", draws=400)]
    monkeypatch.setattr(independence, "EFFICIENCY_NEEDED", 2)
    fits.append(herds.fit(seed=3))
    assert [fit.diagnostics.sampler for fit in fits] == ["independence Metropolis", "NUTS", "Hamiltonian Monte Carlo"]
    expected, *others = (fit.summary(effects=True) for fit in fits)
    for found in others:
        assert_means_agree(found, expected["mean"], expected["mcse"])
        assert found["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=0.15)


def test_one_seed_gives_one_result_on_any_number_of_cores():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=20_000), "z": rng.random(20_000) < 0.3}
    one, two, other = (
        bl.fit("z ~ x", data, "bernoulli", seed=s, cores=c, draws=400) for s, c in [(1, 1), (1, 2), (2, 2)]
    )
    assert one.draws("x").equals(two.draws("x"))
    assert not one.draws("x").equals(other.draws("x"))


@pytest.fixture
def stuck_batch(monkeypatch):
    """Both batch samplers return chains that lie apart."""

    def run(self, effort):
        shape = (self.request.chains, self.request.draws, self.target.size)
        return Run("broken", self.request.rng.normal(size=shape) / 10 + np.arange(shape[0])[:, None, None])

    monkeypatch.setattr(independence.Sampler, "run", run)
    monkeypatch.setattr(hamiltonian.Sampler, "run", run)


def test_a_failed_batch_hands_over_to_nuts(small, stuck_batch):
    fit = bl.fit("y ~ x", small, seed=1, draws=600)
    assert (fit.method, fit.diagnostics.ok) == ("nuts", True)
    assert "chains disagree" in fit.diagnostics.history[0]


def test_a_forced_route_never_hands_over_and_the_summary_warns(small, stuck_batch):
    with pytest.warns(bl.ConvergenceWarning, match="R-hat"):
        fit = bl.fit("y ~ x", small, seed=1, method="batch")
    assert (fit.method, fit.diagnostics.ok) == ("batch", False)
    assert "Warning: The chains disagree" in repr(fit.summary())


def test_each_check_can_fail():
    rng = np.random.default_rng(0)
    points, energy = rng.normal(size=(4, 1000, 1)), rng.normal(size=(4, 1000))
    calm = {"diverging": np.zeros((4, 1000), bool), "energy": energy}

    def problems(points=points, **records):
        return " ".join(judge(Run("any", points, **records), {"a": points.ravel()}, 1).diagnostics.problems)

    assert problems(statistics=calm, log_weights=0.3 * energy.ravel()) == ""
    assert "effective draws" in problems(np.repeat(points[:, :50], 20, axis=1))
    assert "diverged" in problems(statistics=calm | {"diverging": energy > 3})
    assert "BFMI" in problems(statistics=calm | {"energy": energy.cumsum(axis=1)})
    assert "Pareto k" in problems(log_weights=1.2 * rng.standard_exponential(4000))


def test_both_modes_of_a_conflict_between_prior_and_data_are_found():
    data = {"y": [10.0], "se": [1.0]}
    fit = bl.fit("y ~ 1", data, "student_t", {"Intercept": "StudentT(3, 0, 1)", "sigma": 1, "nu": 3}, seed=1)
    # The prior and the likelihood are mirror images about 5.
    assert_means_agree(fit.summary(), {"Intercept": 5.0})
    assert fit.diagnostics.ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "not conjugate"),
        ({"method": "gibbs"}, "auto, exact, batch, nuts"),
        ({"draws": 0}, "draws"),
        ({"chains": 1.5}, "chains"),
        ({"seed": -1}, "seed"),
        ({"cores": 0}, "cores"),
    ],
)
def test_bad_options_are_refused(options, message, small):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.fit("y ~ x", small, **options)


def test_the_progress_bar_goes_to_standard_error(small, capsys):
    bl.fit("y ~ x", small, seed=1, progress=True)
    shown = capsys.readouterr()
    assert "Sampling" in shown.err
    assert shown.out == ""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("method", ["batch", "nuts"])
def test_ctrl_c_interrupts(method):
    script = f"""
import signal, numpy as np, nutpie, bayeslm as bl
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
model = bl.model("z ~ x", {{"x": rng.normal(size=50_000), "z": rng.random(50_000) < 0.3}}, "bernoulli")
print("started", flush=True)
try:
    model.fit(method="{method}", draws=500_000)
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            process.kill()


@pytest.mark.parametrize(("family", "response"), [("gaussian", "y"), ("student_t", "y"), ("gamma", "exp(y / 99)")])
def test_a_response_with_no_noise_is_refused(family, response):
    x = np.linspace(1990, 2020, 300)
    data = {"x": x, "y": 0.1 * x - 7}
    with pytest.raises(bl.BayesLMError, match="fit the response exactly"):
        bl.fit(f"{response} ~ x", data, family)
    noise = {"shape": 100} if family == "gamma" else {"sigma": 1}
    assert bl.fit(f"{response} ~ x", data, family, noise, seed=1).diagnostics.ok


@pytest.mark.parametrize("length", [200, 201])
def test_convergence_is_that_of_arviz_with_ties(length):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(3, 4, length)).cumsum(axis=2) / 9 + rng.normal(size=(3, 4, length))
    draws[1], draws[2] = draws[1].round(1), draws[2] > 0
    found = convergence(draws, [*"abc"])
    np.testing.assert_allclose(found["ess_bulk"], array_stats.ess(draws, method="bulk"))
    np.testing.assert_allclose(found["r_hat"], array_stats.rhat(draws, method="rank"))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shortened_tail_leaves_the_distribution_as_it_was(sign):
    x = pt.tensor(dtype="float64", shape=(1,))
    logarithm = sign * x[0]  # of a half-normal variable
    target = Target(x, 1, logarithm - pt.exp(2 * logarithm) / 2, pt.tensor(dtype="float64", shape=(0,)), {"x": x})
    shortened, (mode,) = shorten_tails(target, approximate(target, np.random.default_rng(0)))
    assert shortened is not target
    u = mode.mean + mode.scale * np.linspace(-30, 30, 6001)[:, None]
    values, gradients = shortened.log_density_and_gradient(u)
    mass = integrate.cumulative_simpson(np.exp(values), x=u[:, 0], initial=0) / np.sqrt(np.pi / 2)
    below = stats.halfnorm.cdf(np.exp(sign * shortened.expand(u, None)["x"][:, 0]))
    np.testing.assert_allclose(mass, below if sign > 0 else 1 - below, atol=1e-6)
    np.testing.assert_allclose(values, shortened.log_density(u))
    near = u[2500:3500]
    differences = (shortened.log_density(near + 1e-6) - shortened.log_density(near - 1e-6)) / 2e-6
    np.testing.assert_allclose(gradients[2500:3500, 0], differences, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(shortened.gradient(u), gradients)


def test_hamiltonian_moves_take_few_steps_on_a_standard_normal():
    x = pt.tensor(dtype="float64", shape=(500,))
    target = Target(x, 0, -pt.square(x - 3).sum() / 2, pt.tensor(dtype="float64", shape=(0,)), {"x": x})
    rng = np.random.default_rng(0)
    run = hamiltonian.Sampler(target, approximate(target, rng), Request(4, 200, rng, ProgressBar())).run(Effort())
    # Plain leapfrog steps would need six for each path in this many dimensions.
    assert run.statistics["n_steps"].mean() < 3
    assert run.points.mean() == pytest.approx(3, abs=0.01)
    assert run.points.var() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_slopes_far_from_the_origin_need_no_hamiltonian_moves(dataset, seed):
    fit = bl.fit("distance ~ age + Sex + (age | Subject)", dataset("nlme", "Orthodont"), seed=seed)
    assert (fit.diagnostics.sampler, fit.diagnostics.ok) == ("independence Metropolis", True)


@pytest.mark.parametrize(("sampler", "needed"), [("independence Metropolis", 0), ("Hamiltonian Monte Carlo", 2)])
def test_a_second_process_leaves_the_draws_as_they_were(herds, monkeypatch, sampler, needed):
    monkeypatch.setattr(independence, "EFFICIENCY_NEEDED", needed)
    monkeypatch.setattr(fork, "FORK_WORK", 0)
    one, two = (herds.fit(seed=1, cores=cores) for cores in (1, 2))
    assert one.diagnostics.sampler == sampler
    assert one.summary(effects=True).equals(two.summary(effects=True))


@pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")
@pytest.mark.parametrize("fate", ["works", "dies", "raises", "hangs"])
def test_a_forked_job_that_fails_is_done_again(fate):
    parent = os.getpid()

    def job(side, report):
        if os.getpid() != parent:
            {"works": int, "dies": lambda: os._exit(1), "raises": lambda: 1 / 0, "hangs": signal.pause}[fate]()
        return side, os.getpid()

    with use_cores(2):
        (first, here), (second, there) = fork.run_both(job, work=np.inf, report=print)
    assert (first, second, here) == (0, 1, os.getpid())
    assert (there != here) == (fate == "works")


def test_a_response_measured_once_for_each_group_is_refused():
    rows = np.arange(40)
    data = {"g": rows // 4, "x": rows, "y": np.random.default_rng(0).normal(size=10)[rows // 4]}
    with pytest.raises(bl.BayesLMError, match="no noise within a level of g"):
        bl.fit("y ~ x + (1 | g)", data)


def test_heavy_tails_on_a_mostly_zero_response_are_refused():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300), "y": rng.normal(size=300) * (np.arange(300) < 100)}
    with pytest.raises(bl.BayesLMError, match="the 200 where it is 0"):
        bl.fit("y ~ x", data, "student_t", seed=1)
