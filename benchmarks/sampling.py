"""Sample each workload with bayeslm and with its peers, and compare effective draws per second."""

import argparse
import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import pandas as pd
import xarray as xr

from benchmarks import datasets, gaps, process
from benchmarks.options import add_peer_options, common_parser
from benchmarks.process import Record, Worker
from benchmarks.report import Report, figure, verdict
from benchmarks.workloads import SETS, UNSEEN, WORKLOADS, Peer

STATES = ["empty", "warm", "refit"]
CHAINS, DRAWS, QUICK_DRAWS = 4, 1000, 25
TOLERANCE = 0.25  # posterior SDs: the tools' default priors are all weak, but not the same
BAYESLM = Peer("bayeslm")


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, [*SETS, *WORKLOADS])
    add_peer_options(parser)
    labels = sorted({peer.label for workload in WORKLOADS.values() for peer in workload.peers})
    parser.add_argument(
        "--peer-python",
        default=os.environ.get("BAYESLM_BENCH_PYTHON", sys.executable),
        help="a Python with Bambi, NumPyro and nutpie; also BAYESLM_BENCH_PYTHON",
    )
    parser.add_argument("--peers", nargs="*", choices=labels, default=labels, help="none runs bayeslm alone")
    parser.add_argument("--states", nargs="*", choices=STATES, default=STATES, help="for bayeslm; none skips it")
    parser.add_argument("--peer-states", nargs="+", choices=STATES, default=["warm"], help="for the peers")
    parser.add_argument("--reuse", type=Path, metavar="FILE", help="take peers' results from this earlier --json")
    return parser.parse_args()


def worker_for(engine: str, options: argparse.Namespace) -> Worker:
    return {
        "bayeslm": process.python_worker(sys.executable, "sample_bayeslm"),
        "rstanarm": process.r_worker(options.rscript, "sample_rstanarm.R"),
        "bambi": process.python_worker(options.peer_python, "sample_bambi", parallel_chains=True),
        "pymc": process.python_worker(options.peer_python, "sample_pymc", parallel_chains=True),
        "numpyro": process.python_worker(options.peer_python, "sample_numpyro", parallel_chains=True),
    }[engine]


def describe_draws(path: str) -> Record:
    """The smallest bulk ESS and each parameter's moments, by one ArviZ call whichever tool drew them."""
    table = pd.read_csv(path)
    table = table.loc[:, table.nunique() > 1]  # a constant, such as a correlation of 1, has no ESS
    values = table.to_numpy().reshape(CHAINS, -1, table.shape[1])
    ess = az.ess(xr.Dataset({"draws": (("chain", "draw", "parameter"), values)}), method="bulk")["draws"].to_numpy()
    moments = pd.DataFrame({"mean": table.mean(), "sd": table.std(), "mcse": table.std() / ess**0.5})
    return {"ess": float(ess.min()), "slowest": table.columns[ess.argmin()], "parameters": moments.to_dict("index")}


def measure(name: str, peer: Peer, states: list[str], files: Record, options: argparse.Namespace) -> Iterator[Record]:
    """One record for each state. The empty cache has a process of its own; warm and refit share one."""
    workload, folder = WORKLOADS[name], options.work / "sampling" / name / peer.label
    filled = folder / "cache" / "filled"

    def run(fits: list[str], quick: bool) -> process.Outcome:
        job = {"formula": workload.formula, "family": workload.family, **peer.settings}
        job |= {"chains": CHAINS, "draws": QUICK_DRAWS if quick else DRAWS, "quick": quick}
        job["fits"] = [{"state": state, "data": files[state], "seed": 1 + STATES.index(state)} for state in fits]
        outcome = process.run(worker_for(peer.engine, options), job, folder, options.cores, options.time_limit)
        if outcome.records:
            filled.parent.mkdir(exist_ok=True)
            filled.touch()
        return outcome

    def results(fits: list[str]) -> Iterator[Record]:
        outcome = run(fits, options.quick)
        for index, state in enumerate(fits):
            identity = {"workload": name, "tool": peer.label, "state": state}
            if state in states and index < len(outcome.records):
                record = identity | outcome.records[index]
                record |= describe_draws(record.pop("draws_file"))
                yield record | {"ess_per_second": record["ess"] / record["seconds"]}
            elif state in states:
                yield identity | {"error": outcome.error}

    if "empty" in states:
        if filled.parent.exists():
            shutil.rmtree(filled.parent)
        yield from results(["empty"])
    if "warm" in states or "refit" in states:
        # rstanarm's models are compiled when it is installed, so it has no cache to fill.
        if not (filled.exists() or options.quick or peer.engine == "rstanarm"):
            run(["empty"], quick=True)
        yield from results(["warm", "refit"] if "refit" in states else ["warm"])


def compare(ours: Record, peer: Peer, peer_records: list[Record]) -> Record | None:
    """Against the peer in the same state or, where that was not run, with a warm cache."""
    by_state = {each["state"]: each for each in peer_records if each["tool"] == peer.label and "error" not in each}
    theirs = by_state.get(ours["state"], by_state.get("warm"))
    if theirs is None:
        return None
    ratio = ours["ess_per_second"] / theirs["ess_per_second"]
    comparison = {"peer": peer.label, "peer_state": theirs["state"], "ratio": ratio, "goal": peer.goal}
    if (ours["state"] == "refit") == (theirs["state"] == "refit"):  # a refit has other data
        coefficients = {name: theirs["parameters"][name] for name in theirs["coefficients"]}
        comparison["agreement"] = str(gaps.compare(ours["parameters"], coefficients, TOLERANCE))
    return comparison


def ratio_text(comparison: Record, state: str) -> str:
    text = f"{figure(comparison['ratio'])} x {comparison['peer']}"
    if comparison["peer_state"] != state:
        text += f" {comparison['peer_state']}"
    if goal := comparison["goal"]:
        text += f" (goal {goal}: {verdict(comparison['ratio'] >= goal)})"
    return text


def show(report: Report, record: Record) -> None:
    identity = record["workload"], record["tool"], record["state"]
    if "error" in record:
        report.row(record, *identity)
        return
    comparisons = record.get("comparisons", [])
    report.row(
        record,
        *identity,
        *(record[key] for key in ("seconds", "ess", "ess_per_second", "peak_mb")),
        "; ".join(ratio_text(each, record["state"]) for each in comparisons),
        "; ".join(each["agreement"] for each in comparisons if "agreement" in each),
        ", ".join(filter(None, [record.get("note"), "from an earlier run" if record.get("reused") else None])),
    )


def run_workload(name: str, earlier: list[Record], report: Report, options: argparse.Namespace) -> None:
    workload, folder = WORKLOADS[name], options.work / "sampling" / name
    try:
        data = workload.data(options.reference_data)
    except FileNotFoundError as reason:
        report.row({"workload": name, "error": f"skipped: {reason}"}, name)
        return
    files = dict.fromkeys(["empty", "warm"], datasets.write(data, folder / "data.csv"))
    files["refit"] = datasets.write(datasets.perturbed(data, workload.response), folder / "perturbed.csv")

    peer_records = []
    for peer in workload.peers:
        records = [each for each in earlier if (each["workload"], each["tool"]) == (name, peer.label)]
        if not records and peer.label in options.peers:
            records = measure(name, peer, options.peer_states, files, options)
        for record in records:
            show(report, record)
            peer_records.append(record)
    for record in measure(name, BAYESLM, options.states, files, options):
        if "error" not in record:
            record["comparisons"] = list(filter(None, (compare(record, peer, peer_records) for peer in workload.peers)))
        show(report, record)


def show_unseen_means(report: Report) -> None:
    """The geometric mean and the worst of the ratios to each unseen workload's fastest peer."""
    compared = [each for each in report.records if each.get("comparisons") and each["workload"] in UNSEEN]
    if not compared:
        return
    report.table("State", "Unseen workloads", "Geometric mean of the ratios", "Goal 10", "Smallest ratio", "Goal 1")
    for state in STATES:
        ratios = [min(one["ratio"] for one in each["comparisons"]) for each in compared if each["state"] == state]
        if ratios:
            mean, smallest = statistics.geometric_mean(ratios), min(ratios)
            record = {"state": state, "workloads": len(ratios), "geometric_mean": mean, "smallest": smallest}
            count = f"{len(ratios)} of {len(UNSEEN)}"
            report.row(record, state, count, mean, verdict(mean >= 10), smallest, verdict(smallest >= 1))


def earlier_records(options: argparse.Namespace) -> list[Record]:
    if not options.reuse:
        return []
    earlier = json.loads(options.reuse.read_text())
    if (earlier["cores"], earlier["quick"]) != (options.cores, options.quick):
        sys.exit(f"{options.reuse} was measured with another --cores or --quick, so its figures do not compare.")
    return [each | {"reused": True} for each in earlier["records"] if "ess" in each]


def main() -> None:
    options = parse_options()
    earlier = earlier_records(options)
    report = Report(options)
    report.table("Workload", "Tool", "State", "Seconds", "ESS", "ESS/s", "Peak MB", "Ratio", "Gap in SDs", "Note")
    for name in dict.fromkeys(name for chosen in options.names or ["main"] for name in SETS.get(chosen, [chosen])):
        run_workload(name, earlier, report, options)
    show_unseen_means(report)
