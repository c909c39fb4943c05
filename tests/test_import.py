"""bayeslm as a guest in someone else's process."""

import os
import subprocess
import sys
from importlib.resources import files

SCRIPT = """
import logging, random, sys, warnings
import arviz, matplotlib, numpy, pandas, pymc, pytensor, threadpoolctl, xarray
import bayeslm as bl

def work():
    fit = bl.fit("mpg ~ wt + (1 | cyl)", sys.argv[1], chains=4, draws=250)
    fit.predict(kind="response")
    fit.plot().savefig("plot.png")
    fit.report("report.html")

def settings():
    return {
        "arviz": dict(arviz.rcParams),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "pytensor": {name: str(getattr(pytensor.config, name)) for name in ("floatX", "mode", "cxx", "linker")},
        "pymc": pymc.Model.get_context(error_if_none=False),
        "logging": [(log.level, log.handlers[:]) for log in map(logging.getLogger, ("", "pymc", "pytensor"))],
        "numpy": (numpy.geterr(), numpy.get_printoptions(), numpy.random.get_state()[1].tolist()),
        "numpy position": numpy.random.get_state()[2],
        "random": random.getstate(),
        "pandas": pandas.describe_option(_print_desc=False),
        "xarray": dict(xarray.get_options()),
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        # Libraries add filters for their own warnings as they are imported.
        "warnings": [entry for entry in warnings.filters if not (entry[1] or entry[3]) and entry[2] in BROAD],
    }

BROAD = (Warning, UserWarning, RuntimeWarning, FutureWarning, DeprecationWarning, bl.BayesLMWarning)
before = settings()
work()
after = settings()
after["threads"] = {path: after["threads"][path] for path in before["threads"]}
print("changed:", [name for name in before if before[name] != after[name]])
"""


def run(*arguments, folder=None):
    root = str(files("bayeslm").parent)
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": root}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_import_loads_only_the_standard_library():
    script = "import sys; before = set(sys.modules); import bayeslm; print(*set(sys.modules) - before)"
    packages = {name.partition(".")[0] for name in run("-c", script).split()}
    assert packages - sys.stdlib_module_names == {"bayeslm"}


def test_a_script_with_no_main_guard_compiles_nothing_and_changes_no_setting(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path / 'cache'}")
    (tmp_path / "analysis.py").write_text(SCRIPT)
    assert run("analysis.py", pytestconfig.rootpath / "models/data/mtcars.csv", folder=tmp_path) == "changed: []\n"
    assert (tmp_path / "report.html").stat().st_size
    assert not [*tmp_path.glob("cache/**/*.so"), *tmp_path.glob("cache/**/*.nbc")]


def test_the_package_is_marked_as_typed():
    assert files("bayeslm").joinpath("py.typed").is_file()
