"""Time `model.mle()` beside lme4, mmrm and statsmodels, from the formula to estimates with standard errors."""

import argparse
import sys
from dataclasses import dataclass

from benchmarks import datasets, gaps, process, workloads
from benchmarks.options import add_peer_options, common_parser
from benchmarks.process import Record, Worker
from benchmarks.report import Report, figure, verdict

TOLERANCE = 0.05  # standard errors: both tools maximise the same function
QUICK_ROWS = 2000


@dataclass(frozen=True)
class Case:
    data: datasets.Loader
    formula: str
    family: str
    reml: bool
    peer: str


CASES = {
    "insteval": Case(datasets.insteval, workloads.INSTEVAL, "gaussian", True, "lme4"),
    "verbagg": Case(datasets.verbagg, workloads.VERBAGG, "bernoulli", False, "lme4"),
    "bcva": Case(datasets.bcva, workloads.BCVA, "gaussian", True, "mmrm"),
    "glm": Case(
        lambda _: datasets.regression(1_000_000, 10),
        f"success ~ {datasets.predictors(10)}",
        "bernoulli",
        False,
        "statsmodels",
    ),
}


def worker_for(tool: str, options: argparse.Namespace) -> Worker:
    if tool in ("lme4", "mmrm"):
        return process.r_worker(options.rscript, "estimate.R")
    return process.python_worker(sys.executable, f"estimate_{tool}")


def run_case(name: str, report: Report, options: argparse.Namespace) -> None:
    case, folder = CASES[name], options.work / "classical" / name
    try:
        data = case.data(options.reference_data)
    except FileNotFoundError as reason:
        report.row({"case": name, "error": f"skipped: {reason}"}, name)
        return
    path = datasets.write(data.head(QUICK_ROWS) if options.quick else data, folder / "data.csv")
    job = {"data": path, "formula": case.formula, "family": case.family, "reml": case.reml, "package": case.peer}

    theirs: Record | None = None
    for tool in (case.peer, "bayeslm"):
        outcome = process.run(worker_for(tool, options), job, folder / tool, options.cores, options.time_limit)
        if outcome.error:
            report.row({"case": name, "tool": tool, "error": outcome.error}, name, tool)
            continue
        record = {"case": name, "tool": tool, **outcome.records[0]}
        cells = [name, tool, record["seconds"], record["peak_mb"], f"{record['loglik']:,.3f}"]
        if tool == case.peer:
            theirs = record
        elif theirs:
            record["ratio"] = theirs["seconds"] / record["seconds"]
            record["agreement"] = str(gaps.compare(record["estimates"], theirs["estimates"], TOLERANCE))
            cells += [f"{figure(record['ratio'])} (goal 1: {verdict(record['ratio'] >= 1)})", record["agreement"]]
        report.row(record, *cells)


def main() -> None:
    parser = common_parser(__doc__, CASES)
    add_peer_options(parser)
    options = parser.parse_args()
    report = Report(options)
    report.table("Case", "Tool", "Seconds", "Peak MB", "Log-likelihood", "Times as fast", "Gap in SEs", "Note")
    for name in options.names or CASES:
        run_case(name, report, options)


if __name__ == "__main__":
    main()
