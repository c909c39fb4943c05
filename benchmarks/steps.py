"""Time every call that a user makes around a fit, and the command line from start to exit.

Seconds are in bold where a call after the fit took longer than both the fit and one second, and a dash marks a call
that the family refuses.
"""

import argparse
import sys

from benchmarks import datasets, process
from benchmarks.options import common_parser
from benchmarks.report import Report, figure, verdict
from benchmarks.step_cases import CASES

BUDGETED = ["summary", "predict", "contrast", "sensitivity", "loo", "mle", "save", "load"]
STEPS = ["build", "fit", *BUDGETED, "with_priors", "report"]
QUICK_ROWS = 2000
# The command's arguments, and its goal in seconds.
COMMANDS = {
    "command-linear": (["fit", "models/linear.toml"], None),
    "command-trial-report": (["fit", "models/repeated_measures.toml", "--report", "{folder}/trial.html"], 15),
}


def run_calls(name: str, report: Report, options: argparse.Namespace) -> None:
    """The calls in one process, as in a script."""
    case, folder = CASES[name], options.work / "steps" / name
    data = case.data(folder)
    data = data.sample(min(len(data), QUICK_ROWS), random_state=0) if options.quick else data
    job = {"data": datasets.write(data, folder / "data.csv"), "steps": STEPS, "chains": 4, "draws": 1000}
    job |= {"formula": case.formula, "family": case.family, "priors": case.priors, "factor": case.factor}
    outcome = process.run(
        process.python_worker(sys.executable, "steps"), job, folder, options.cores, options.time_limit
    )
    seconds = {record["step"]: record.get("seconds") for record in outcome.records}
    budget = max((seconds.get("build") or 0) + (seconds.get("fit") or 0), 1)
    cells = [
        "-" if value is None else f"**{value:.2f}**" if step in BUDGETED and value > budget else f"{value:.2f}"
        for step, value in seconds.items()
    ]
    note = {"error": outcome.error} if outcome.error else {}
    report.row({"case": name, **seconds, **note}, name, f"{len(data):,}", *cells)


def run_command(name: str, report: Report, options: argparse.Namespace) -> None:
    (arguments, goal), folder = COMMANDS[name], options.work / "steps" / name
    job = {"arguments": [argument.format(folder=folder) for argument in arguments]}
    outcome = process.run(
        process.python_worker(sys.executable, "command"), job, folder, options.cores, options.time_limit
    )
    record = {"case": name, "seconds": outcome.wall_seconds} | ({"error": outcome.error} if outcome.error else {})
    met = f"{figure(goal)} s: {verdict(outcome.wall_seconds <= goal)}" if goal else ""
    report.row(record, f"`bayeslm {' '.join(arguments).replace('{folder}/', '')}`", outcome.wall_seconds, met)


def main() -> None:
    options = common_parser(__doc__, [*CASES, *COMMANDS]).parse_args()
    report = Report(options)
    for known, columns, run in [
        (CASES, ["Model", "Rows", *STEPS, "Note"], run_calls),
        (COMMANDS, ["Command", "Seconds, start to exit", "Goal"], run_command),
    ]:
        if names := [name for name in options.names or known if name in known]:
            report.table(*columns)
        for name in names:
            run(name, report, options)


if __name__ == "__main__":
    main()
