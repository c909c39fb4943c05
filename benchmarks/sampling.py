"""Fit each workload with bayeslm and with its peers, time the calls around the fit, and judge the goals."""

import argparse
import json
import os
import sys

from benchmarks import tables
from benchmarks.features import FEATURES
from benchmarks.measurement import BAYESLM, PEER_STATES, STATES, Bench, time_trial_report
from benchmarks.options import add_peer_options, common_parser
from benchmarks.process import Record
from benchmarks.report import Report, figure
from benchmarks.workloads import MAIN, RSTANARM_QR, TRIAL_REPORT, Peer

WORKLOADS = MAIN | FEATURES
SETS = {"main": list(MAIN), "features": [*FEATURES, TRIAL_REPORT]}
CANDIDATES = {peer.label: peer for peer in (RSTANARM_QR, Peer("bambi"))}


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, [*SETS, *WORKLOADS, TRIAL_REPORT])
    add_peer_options(parser)
    labels = sorted({peer.label for workload in WORKLOADS.values() for peer in workload.peers})
    parser.add_argument("--peers", nargs="*", choices=labels, default=labels, help="none runs bayeslm alone")
    parser.add_argument("--also", nargs="+", choices=CANDIDATES, default=[], help="try these peers too")
    parser.add_argument("--states", nargs="*", choices=STATES, default=STATES, help="for bayeslm; none skips it")
    parser.add_argument("--peer-states", nargs="+", choices=PEER_STATES, default=["warm"], help="for the peers")
    parser.add_argument(
        "--call-states", nargs="*", choices=PEER_STATES, default=["warm"], help="after which fits to time the calls"
    )
    parser.add_argument(
        "--again", nargs="+", choices=["bayeslm", "peers"], default=[], help="measure anew what --json already holds"
    )
    parser.add_argument("--prepare", action="store_true", help="only fill the peers' caches; the machine may be busy")
    return parser.parse_args()


def earlier_records(options: argparse.Namespace) -> list[Record]:
    if not (options.json and options.json.exists()):
        return []
    earlier = json.loads(options.json.read_text())
    if (earlier["cores"], earlier["quick"]) != (options.cores, options.quick):
        sys.exit(f"{options.json} was measured with another --cores or --quick, so its figures do not compare.")
    return earlier["records"]


def states_to_run(name: str, peer: Peer, report: Report, options: argparse.Namespace) -> list[str]:
    wanted, role = (options.states, "bayeslm") if peer == BAYESLM else (options.peer_states, "peers")
    done = {each["state"] for each in report.records if (each["workload"], each["tool"]) == (name, peer.label)}
    impossible = {"two-cores"} if len(os.sched_getaffinity(0)) < 2 else set()
    return [state for state in wanted if state not in impossible and (role in options.again or state not in done)]


def keep(report: Report, record: Record) -> None:
    """Store the record in place of any earlier one of its kind, and show progress."""
    identity = [record[key] for key in ("workload", "tool", "state")]
    report.records = [each for each in report.records if [each["workload"], each["tool"], each["state"]] != identity]
    report.keep(record)
    figures = [f"{key} {figure(record[key])}" for key in ("seconds", "ess") if key in record]
    print(
        *identity, *figures, record.get("warning", ""), record.get("error", ""), sep="  ", file=sys.stderr, flush=True
    )


def run_workload(name: str, report: Report, options: argparse.Namespace) -> None:
    workload = WORKLOADS[name]
    peers = [peer for peer in workload.peers if peer.label in options.peers] + [CANDIDATES[n] for n in options.also]
    work = [(peer, states) for peer in [*peers, BAYESLM] if (states := states_to_run(name, peer, report, options))]
    if not work:
        return
    try:
        bench = Bench(name, workload, options)
    except FileNotFoundError as reason:
        print(f"{name} skipped: {reason}", file=sys.stderr)
        return
    for peer, states in work:
        if options.prepare:
            bench.fill_cache(peer)
        else:
            for record in bench.measure(peer, states):
                keep(report, record)


def main() -> None:
    options = parse_options()
    report = Report(options, earlier_records(options))
    for name in dict.fromkeys(name for chosen in options.names or ["main"] for name in SETS.get(chosen, [chosen])):
        if name != TRIAL_REPORT:
            run_workload(name, report, options)
        elif "command" in states_to_run(name, BAYESLM, report, options) and not options.prepare:
            keep(report, time_trial_report(options))
    tables.write(report)
