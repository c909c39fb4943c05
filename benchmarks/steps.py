"""Time every call that a user makes around a fit, and the command line from start to exit."""

import argparse
import sys
from dataclasses import dataclass

from benchmarks import datasets, process
from benchmarks.options import common_parser
from benchmarks.process import Record
from benchmarks.report import Report, figure, verdict

STEPS = [
    "build",
    "fit",
    "summary",
    "summary_effects",
    "predict",
    "contrast",
    "sensitivity",
    "with_priors",
    "loo",
    "mle",
    "report",
    "save",
    "load",
]
UNBUDGETED = {"build", "fit", "with_priors", "report"}
QUICK_ROWS = 2000


@dataclass(frozen=True)
class Case:
    data: datasets.Loader
    formula: str
    factor: str  # for the contrast
    priors: dict[str, str]  # for the swap
    budgets: dict[str, float]  # seconds, in place of the rule: no slower than the fit or one second


CASES = {
    "small": Case(
        datasets.Public("nlme", "Orthodont"),
        "distance ~ age + Sex + (age | Subject)",
        "Sex",
        {"age": "Normal(0.5, 0.2)"},
        {"sensitivity": 0.5, "with_priors": 0.2},
    ),
    "large": Case(
        datasets.chem97,
        "score ~ gcsecnt + gender + (1 | school) + (1 | lea)",
        "gender",
        {"gcsecnt": "Normal(2, 0.5)"},
        {},
    ),
}


def show(report: Report, name: str, record: Record, budget: float | None) -> None:
    goal = f"{figure(budget)} s: {verdict(record['seconds'] <= budget)}" if budget else ""
    report.row({"case": name, **record}, name, record["step"], record["seconds"], record["peak_mb"], goal)


def show_failure(report: Report, name: str, step: str, error: str) -> None:
    report.row({"case": name, "step": step, "error": error}, name, step)


def run_calls(name: str, data_file: str, report: Report, options: argparse.Namespace) -> None:
    """The calls in one process, as in a script. After a failure, a new process takes the calls that are left."""
    case, remaining, fit_seconds = CASES[name], list(STEPS), 0.0
    job = {"data": data_file, "formula": case.formula, "factor": case.factor, "priors": case.priors}
    job |= {"chains": 4, "draws": 1000}
    worker, folder = process.python_worker(sys.executable, "steps"), options.work / "steps" / name
    while remaining:
        outcome = process.run(worker, job | {"steps": remaining}, folder, options.cores, options.time_limit)
        for record in outcome.records:
            step = remaining.pop(0)
            fit_seconds += record["seconds"] if step in ("build", "fit") else 0
            show(report, name, record, case.budgets.get(step, None if step in UNBUDGETED else max(fit_seconds, 1)))
        if outcome.error and remaining:
            failed = remaining.pop(0)
            show_failure(report, name, failed, outcome.error)
            if failed in ("build", "fit"):
                return


def run_command(
    name: str, arguments: list[str], report: Report, options: argparse.Namespace, budget: float | None = None
) -> None:
    worker, folder = process.python_worker(sys.executable, "command"), options.work / "steps" / name
    outcome = process.run(worker, {"arguments": arguments}, folder, options.cores, options.time_limit)
    if outcome.error:
        show_failure(report, name, "command line", outcome.error)
    else:
        show(report, name, {"step": "command line", "seconds": outcome.wall_seconds, **outcome.records[0]}, budget)


def main() -> None:
    names = [*CASES, "trial-report"]
    options = common_parser(__doc__, names).parse_args()
    report = Report(options)
    report.table("Model", "Step", "Seconds", "Peak MB so far", "Goal", "Note")
    for name in options.names or names:
        folder = options.work / "steps" / name
        if name == "trial-report":
            arguments = ["fit", "models/repeated_measures.toml", "--report", str(folder / "trial.html")]
            run_command(name, arguments, report, options, budget=15)
            continue
        data = CASES[name].data(folder)
        data_file = datasets.write(data.head(QUICK_ROWS) if options.quick else data, folder / "data.csv")
        run_calls(name, data_file, report, options)
        run_command(name, ["fit", CASES[name].formula, "--data", data_file, "--seed", "1"], report, options)


if __name__ == "__main__":
    main()
