"""Seconds and peak memory of bayeslm alone as the data grow, each case in a new process."""

import argparse
import os
import sys
from dataclasses import dataclass, replace

from benchmarks import datasets, process
from benchmarks.options import common_parser
from benchmarks.process import Record
from benchmarks.report import Report, verdict

LINEAR = datasets.predictors(5)


@dataclass(frozen=True)
class Case:
    """A model of simulated data. With `then`, that call after the fit is timed in place of the fit."""

    simulation: str
    size: Record
    formula: str
    family: str = "gaussian"
    then: str | None = None
    cores: int | None = None
    max_seconds: float | None = None
    max_mb: float | None = None
    max_mb_beyond_draws: float | None = None


@dataclass(frozen=True)
class Growth:
    """A bound on one case's measure divided by another's."""

    numerator: str
    denominator: str
    measure: str
    bound: float
    at_least: bool = False


def regression(rows: int, formula: str, family: str = "gaussian", **settings: float | str) -> Case:
    return Case("regression", {"rows": rows}, formula, family, **settings)


def grouped(rows: int, groups: int, **settings: float | str) -> Case:
    return Case("grouped", {"rows": rows, "groups": groups}, "y ~ x + (1 | g)", **settings)


def trial(subjects: int, visits: int) -> Case:
    return Case("trial", {"subjects": subjects, "visits": visits}, "y ~ baseline + arm * visit + us(visit | id)")


CASES = {
    "gaussian-1k": regression(1000, f"y ~ {LINEAR}"),
    "gaussian-100k": regression(100_000, f"y ~ {LINEAR}"),
    "gaussian-1m": regression(1_000_000, f"y ~ {LINEAR}"),
    "logistic-10k": regression(10_000, f"success ~ {LINEAR}", "bernoulli"),
    "logistic-100k": regression(100_000, f"success ~ {LINEAR}", "bernoulli", max_mb=1024),
    "groups-30k": grouped(180_000, 30_000, max_mb_beyond_draws=2048),
    "effects-30k": grouped(180_000, 30_000, then="summary_effects", max_seconds=15),
    "mixed-100k": grouped(100_000, 1000),
    "mixed-1m": grouped(1_000_000, 1000, max_seconds=10),
    "subjects-1k": trial(1000, 5),
    "subjects-100k": trial(100_000, 5),
    "visits-20": trial(1000, 20),
    "gp-100k": regression(100_000, "wave ~ gp(x0)", max_seconds=10, max_mb=1024),
    "cox-10k": regression(10_000, f"Surv(time, event) ~ {LINEAR}", "cox"),
    "cox-100k": regression(100_000, f"Surv(time, event) ~ {LINEAR}", "cox", max_seconds=20),
    "quantile-100k": regression(100_000, f"y ~ {LINEAR}", "quantile(tau=0.9)", max_seconds=20),
    "predict-100k": regression(100_000, f"success ~ {LINEAR}", "bernoulli", then="predict", max_seconds=5, max_mb=1024),
    "loo-100k": regression(100_000, f"success ~ {LINEAR}", "bernoulli", then="loo", max_seconds=15),
}
ON_TWO_CORES = ["logistic-100k", "cox-100k", "groups-30k"]
CASES |= {f"{name}-2-cores": replace(CASES[name], cores=2) for name in ON_TWO_CORES}

TENFOLD = [
    ("gaussian-1m", "gaussian-100k"),
    ("logistic-100k", "logistic-10k"),
    ("mixed-1m", "mixed-100k"),
    ("cox-100k", "cox-10k"),
]
GROWTH = [
    Growth("gaussian-1m", "gaussian-1k", "sampling_seconds", 2),
    Growth("subjects-100k", "subjects-1k", "sampling_seconds", 2),
    *(Growth(large, small, measure, 12) for large, small in TENFOLD for measure in ("seconds", "peak_mb")),
    *(Growth(name, f"{name}-2-cores", "seconds", 1.6, at_least=True) for name in ON_TWO_CORES),
]


def goals(case: Case, record: Record) -> str:
    limits = [
        (case.max_seconds, record["seconds"], "s"),
        (case.max_mb, record["peak_mb"], "MB"),
        (case.max_mb_beyond_draws, record["peak_mb"] - record["draws_mb"], "MB beyond the draws"),
    ]
    return "; ".join(f"{limit} {unit}: {verdict(value <= limit)}" for limit, value, unit in limits if limit)


def run_case(name: str, report: Report, options: argparse.Namespace) -> None:
    case = CASES[name]
    cores = case.cores or options.cores
    if cores > len(os.sched_getaffinity(0)):
        report.row({"case": name, "error": f"skipped: needs {cores} cores"}, name)
        return
    size = case.size
    if options.quick:
        size = {key: max(value // 100, 200) if value >= 1000 else value for key, value in size.items()}
    job = {"simulation": case.simulation, "size": size, "formula": case.formula, "family": case.family}
    job |= {"then": case.then, "chains": 4, "draws": 1000}
    worker = process.python_worker(sys.executable, "scale")
    outcome = process.run(worker, job, options.work / "scale" / name, cores, options.time_limit)
    if outcome.error:
        report.row({"case": name, "error": outcome.error}, name)
        return
    record = {"case": name, "cores": cores, **outcome.records[0]}
    figures = (record[key] for key in ("rows", "seconds", "sampling_seconds", "peak_mb", "draws_mb"))
    report.row(record, name, *figures, goals(case, record), record["note"])


def show_growth(report: Report) -> None:
    measured = {record["case"]: record for record in report.records if "error" not in record}
    possible = [growth for growth in GROWTH if {growth.numerator, growth.denominator} <= measured.keys()]
    if possible:
        report.table("Cases", "Measure", "Ratio", "Goal")
    for growth in possible:
        ratio = measured[growth.numerator][growth.measure] / measured[growth.denominator][growth.measure]
        met = ratio >= growth.bound if growth.at_least else ratio <= growth.bound
        cases = f"{growth.numerator} / {growth.denominator}"
        goal = f"at {'least' if growth.at_least else 'most'} {growth.bound}: {verdict(met)}"
        record = {"cases": cases, "measure": growth.measure, "ratio": ratio, "met": met}
        report.row(record, cases, growth.measure.replace("_", " "), ratio, goal)


def main() -> None:
    options = common_parser(__doc__, CASES).parse_args()
    report = Report(options)
    report.table("Case", "Rows", "Seconds", "Sampling seconds", "Peak MB", "Draws MB", "Goals", "Note")
    for name in options.names or CASES:
        run_case(name, report, options)
    show_growth(report)


if __name__ == "__main__":
    main()
