"""A sweep of 25 priors on sleepstudy, beside 25 refits with Bambi."""

import sys
from itertools import product

from benchmarks import datasets, process
from benchmarks.options import add_peer_options, common_parser
from benchmarks.report import Report, figure, verdict
from benchmarks.workloads import SLEEPSTUDY

# Normal priors for the slope, from far tighter than the data to far wider, and from conflict to agreement.
PRIORS = list(product([-5, 0, 5, 10, 20], [1, 2, 5, 10, 50]))
GOAL, SENSITIVITY_BUDGET = 20, 0.5


def main() -> None:
    parser = common_parser(__doc__, ["bayeslm", "bambi"])
    add_peer_options(parser)
    parser.set_defaults(time_limit=1200)
    options = parser.parse_args()
    folder = options.work / "sweep"
    job = {"data": datasets.write(datasets.sleepstudy(folder), folder / "data.csv"), "formula": SLEEPSTUDY}
    job |= {"term": "Days", "priors": PRIORS[: 2 if options.quick else None], "quick": options.quick}
    job |= {"chains": 4, "draws": 25 if options.quick else 1000}
    workers = {
        "bayeslm": process.python_worker(sys.executable, "sweep_bayeslm"),
        "bambi": process.python_worker(options.peer_python, "sweep_bambi", parallel_chains=True),
    }

    report, sweeps = Report(options), {}
    report.table("Tool", "Step", "Seconds", "Peak MB", "Goal", "Note")
    for name in options.names or workers:
        # One prior first, off the clock, so that each tool's disk caches are warm.
        for priors in (job["priors"][:1], job["priors"]):
            outcome = process.run(
                workers[name], job | {"priors": priors}, folder / name, options.cores, options.time_limit
            )
        if outcome.error:
            report.row({"tool": name, "error": outcome.error}, name)
            continue
        for record in outcome.records:
            goal = ""
            if record["step"] == "sensitivity":
                goal = f"{SENSITIVITY_BUDGET} s: {verdict(record['seconds'] <= SENSITIVITY_BUDGET)}"
            else:
                sweeps[name] = record
            report.row(
                {"tool": name, **record},
                name,
                record["step"],
                record["seconds"],
                record["peak_mb"],
                goal,
                record["note"],
            )
    if len(sweeps) == len(workers):
        ours, theirs = sweeps["bayeslm"], sweeps["bambi"]
        ratio = theirs["seconds"] / ours["seconds"]
        gap = max(abs(a - b) / sd for a, b, sd in zip(ours["means"], theirs["means"], theirs["sds"], strict=True))
        goal, note = (
            f"{figure(ratio)} times, for {GOAL}: {verdict(ratio >= GOAL)}",
            f"means differ by up to {gap:.2f} sd",
        )
        report.row({"ratio": ratio, "largest_gap": gap}, "bambi / bayeslm", "sweep", "", "", goal, note)


if __name__ == "__main__":
    main()
