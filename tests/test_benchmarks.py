"""The benchmarks' bookkeeping: what they cover, and the ratios and verdicts that follow from their records."""

import argparse
import re
import sys

import numpy as np
import pandas as pd
import pytest

from bayeslm.families import FAMILIES
from bayeslm.families.covariance.structures import STRUCTURES
from benchmarks import gaps, process, tables
from benchmarks.features import FEATURES
from benchmarks.measurement import gather
from benchmarks.process import Outcome
from benchmarks.report import Report
from benchmarks.results import Result
from benchmarks.sampling import earlier_records, keep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


def record(name, tool, state, seconds, ess=4000, sd=1, **more):
    fit = {"seconds": seconds, "ess": ess, "parameters": {"x": {"mean": 0, "sd": sd}}, "coefficients": ["x"]}
    return {"workload": name, "rows": 100, "tool": tool, "state": state, **fit, **more}


def stopped(name, tool, **more):
    return {"workload": name, "rows": 100, "tool": tool, "state": "warm", "error": "stopped at 40 s", **more}


def result(name, *records):
    return Result(name, FEATURES[name], list(records))


def options(folder):
    return argparse.Namespace(json=folder / "run.json", markdown=folder / "run.md", cores=1, quick=False)


def test_every_family_and_covariance_has_a_case():
    for family in FAMILIES:
        for size in ("small", "large"):
            assert FEATURES[f"{family}-{size}"].family.startswith(family)
    called = {name for case in FEATURES.values() for name in re.findall(r"(\w+)\(", case.formula)}
    assert set(STRUCTURES) - {"ush"} <= called  # ush is another name for us


def test_the_ratio_is_against_the_fastest_peer():
    name = "gaussian-small"
    peers = record(name, "slow", "warm", 10), record(name, "fast", "warm", 2, ess=2000)
    assert str(result(name, *peers, record(name, "bayeslm", "empty", 0.5)).ratio("empty")) == "8"


def test_a_stopped_peer_gives_a_lower_bound():
    (peer,) = gather(Outcome([], "stopped at 40 s", 43, out_of_time=True), [{"state": "warm"}], 4000, 40)
    name = "gaussian-small"
    found = result(name, stopped(name, "peer", **peer), record(name, "bayeslm", "warm", 2))
    assert str(found.ratio("warm")) == "≥20"
    assert found.agreement() is None


def test_a_peer_that_crashed_gives_no_ratio():
    (peer,) = gather(Outcome([], "exit status 1", 3), [{"state": "warm"}], 4000, 40)
    name = "gaussian-small"
    assert result(name, stopped(name, "peer", **peer), record(name, "bayeslm", "warm", 2)).ratio("warm") is None


def test_a_call_that_fails_keeps_its_fit_and_is_not_blamed_on_the_refit(tmp_path):
    pd.DataFrame({"x": np.random.default_rng(1).normal(size=400)}).to_csv(tmp_path / "draws.csv", index=False)
    lines = [{"seconds": 1, "draws_file": tmp_path / "draws.csv"}, {"call": "summary", "seconds": 0.1}]
    requests = [{"state": "warm", "calls": ["summary", "loo"]}, {"state": "refit", "calls": []}]
    warm, refit = gather(Outcome(lines, "stopped at 40 s", 45, out_of_time=True), requests, 400, 40)
    assert (warm["seconds"], warm["calls"], warm["error"]) == (1, {"summary": 0.1}, "loo: stopped at 40 s")
    assert refit == {"state": "refit", "error": "not reached"}


@pytest.mark.parametrize(("name", "agrees"), [("gaussian-small", False), ("huber-small", True), ("cox-small", True)])
def test_widths_count_unless_they_are_calibrated(name, agrees):
    found = result(name, record(name, "peer", "warm", 1), record(name, "bayeslm", "warm", 1, sd=1.5))
    assert (found.agreement().problem is None) == agrees


def test_means_that_differ_disagree_whatever_their_spelling():
    ours, theirs = {"arm[drug]": {"mean": 1, "sd": 1}}, {"arm[T.drug]": {"mean": 0, "sd": 2}}
    assert str(gaps.compare(ours, theirs, 0.25)) == "DISAGREE by 0.50 on arm[T.drug]"


def test_verdicts_count_failures_and_survive_a_restart(tmp_path):
    calls = {"loo": 1.5, "predict": 0.9, "mle": None, "report": 3}
    report = Report(options(tmp_path))
    for each in [
        record("gaussian-small", "bayeslm", "warm", 99),  # replaced by the next
        record("gaussian-small", "bayeslm", "warm", 0.1, calls=calls),
        record("gaussian-small", "bayeslm", "priors", 0.3),
        record("gaussian-large", "bayeslm", "warm", 2, calls=calls),
        record("gaussian-large", "bayeslm", "two-cores", 1),
        stopped("hinge-large", "bayeslm"),
        *(record(name, "peer", "warm", 10) for name in ("gaussian-small", "gaussian-large", "hinge-large")),
    ]:
        keep(report, each)
    tables.write(Report(options(tmp_path), earlier_records(options(tmp_path))))
    text = (tmp_path / "run.md").read_text()
    assert "| 22.4, over 2 of 3 cases |" in text  # the square root of 100 times 5
    assert "worst 5, gaussian-large; failed: hinge-large | 2 of 3 | MISSED |" in text
    assert "| Two cores 1.6 times as fast, large | Median 2; worst 2, gaussian-large | 1 of 1 | met |" in text
    assert "| 1 calls over | 1 of 3 | MISSED |" in text
    assert "| gaussian-small | priors 0.30 s; loo 1.50 s |" in text


def test_a_worker_stopped_before_its_clock_started_gives_no_bound(tmp_path):
    worker = process.Worker((sys.executable, "-c", "import time; time.sleep(60)"))
    outcome = process.run(worker, {}, tmp_path, cores=1, time_limit=0.1)
    assert (outcome.error, outcome.out_of_time) == ("stopped at 0.1 s", False)
