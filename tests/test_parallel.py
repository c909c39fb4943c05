import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayeslm as bl
from bayeslm.factory.recipe import Recipe
from bayeslm.inference.routes import sample_posterior
from bayeslm.parallel import run_many

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")


def slope_without(recipe, row, seed):
    spec = recipe.on_rows(np.delete(np.arange(len(recipe.table)), row)).build()
    return sample_posterior(spec, seed, chains=2, draws=50, cores=1).values["coef"][:, 1].tolist()


def die_once(marker, task, seed):
    if task == 2 and not marker.exists():
        marker.touch()
        os._exit(1)
    return task, seed


@pytest.fixture
def refit(small):
    return partial(slope_without, Recipe.of(bl.model("k ~ x", small, "poisson").spec))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_one_seed_gives_one_result_here_on_threads_and_on_dask(refit, client):
    rows = [0, 0, 99, 5]  # there is no row 99
    here = run_many(refit, rows, seed=1)
    with ThreadPoolExecutor(2) as threads:
        assert run_many(refit, rows, seed=1, executor=threads) == here
    assert run_many(refit, rows, seed=1, executor=client) == here
    assert here.each[0] != here.each[1]
    assert len(here.results) == 3
    assert [failure.position for failure in here.failures] == [2]
    assert here.notes()[0].startswith("1 of 4 fits failed; the first with IndexError")


def test_a_fresh_seed_is_recorded():
    first = run_many(lambda task, seed: seed, range(3))
    assert run_many(lambda task, seed: seed, range(5), seed=first.seed).each[:3] == first.each


def test_a_killed_dask_worker_loses_nothing(client, tmp_path):
    outcomes = run_many(partial(die_once, tmp_path / "died"), range(5), seed=1, executor=client)
    assert (tmp_path / "died").exists()
    assert outcomes == run_many(lambda task, seed: (task, seed), range(5), seed=1)


def test_short_work_stays_in_this_process():
    assert {*run_many(lambda task, seed: os.getpid(), range(200)).each} == {os.getpid()}


def test_long_work_moves_to_processes_in_a_script_with_no_main_guard_and_survives_a_lost_one(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, pathlib, time\n"
        "from bayeslm import parallel\n"
        "parallel.START_UP, parallel.available_cores = 0.01, lambda: 2\n"
        "def work(task, seed):\n"
        "    time.sleep(0.02)\n"
        "    if task == 4 and not pathlib.Path('died').exists():\n"
        "        pathlib.Path('died').touch()\n"
        "        os._exit(1)\n"
        "    return task, os.getpid()\n"
        "tasks, processes = zip(*parallel.run_many(work, range(6)).each)\n"
        "print(tasks, len({*processes}) > 1)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(bl.__file__).parents[1])}
    run = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.stdout == "(0, 1, 2, 3, 4, 5) True\n", run.stderr
    assert (tmp_path / "died").exists()


def test_a_mistake_in_the_call_is_raised():
    with pytest.raises(TypeError):
        run_many(lambda task: task, range(2))
    with pytest.raises(bl.BayesLMError, match="executor must be"):
        run_many(lambda task, seed: task, range(2), executor=4)


def test_a_recipe_keeps_levels_bases_and_default_priors_on_other_rows(small):
    model = bl.model("y ~ poly(x, 2) + (1 | g)", small, priors={"sigma": "HalfNormal(2)"})
    spec = pickle.loads(pickle.dumps(Recipe.of(model.spec))).on_rows(np.arange(8), np.full(8, 2)).build()
    assert spec.nobs == 16
    assert spec.book.in_force == model.priors
    assert spec.book.defaults == model.spec.book.defaults
    assert list(spec.terms[0].labels) == ["a", "b", "c"]
    np.testing.assert_allclose(spec.coefficients.columns.matrix, model.spec.coefficients.columns.matrix[:8])


def test_a_recipe_takes_another_response(small):
    recipe = Recipe.of(bl.model("cbind(k, 10 - k) ~ x", small, "binomial").spec)
    successes, trials = recipe.with_response(np.zeros(12), np.full(12, 3)).build().likelihood.columns
    assert (successes == 0).all() and (trials == 3).all()
