"""The tables of `python -m benchmarks`. They summarise; the JSON holds every measurement."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from statistics import geometric_mean, median

from benchmarks.features import FEATURES, NUMPYRO
from benchmarks.measurement import CALLS, PEER_STATES
from benchmarks.process import Record
from benchmarks.report import Report, figure, verdict
from benchmarks.results import Ratio, Result, speed
from benchmarks.workloads import MAIN, TRIAL_REPORT

RATIO_STATES = ["empty", "warm", "refit"]
SIZES = ["small", "large"]
MEAN_RATIO, LEAST_RATIO, REFIT_SECONDS, TWO_CORE_GAIN, TRIAL_REPORT_SECONDS = 10, 1, 0.2, 1.6, 15
Row = list[str]


def text(value: object) -> str:
    return "" if value is None else figure(value) if isinstance(value, int | float) else str(value)


def clock(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f}"


def sized(results: list[Result], size: str) -> list[Result]:
    return [result for result in results if result.name.endswith(size)]


def main_rows(results: list[Result]) -> Iterator[Row]:
    for result in results:
        warm, goals = result.ours.get("warm", {}), {peer.label: peer.goal for peer in result.workload.peers}
        seconds = ", ".join(filter(None, (clock(result.seconds(state)) for state in RATIO_STATES)))
        ours = [result.name, seconds, text(speed(warm) if "ess" in warm else None), text(warm.get("peak_mb"))]
        for peer in result.peers or [""]:
            theirs, ratio, goal = result.theirs("warm", peer) or {}, result.ratio("warm", peer), goals.get(peer)
            ratios = ", ".join(filter(None, (text(result.ratio(state, peer)) for state in RATIO_STATES)))
            finished = [theirs["seconds"], speed(theirs)] if "ess" in theirs else [None, None]
            judged = f"{goal}: {verdict(ratio.value >= goal)}" if goal and ratio else ""
            yield [*ours, peer, *map(text, finished), ratios, text(result.agreement(peer)), judged]
            ours = [""] * len(ours)


def fit_cells(result: Result | None) -> Row:
    if result is None:
        return [""] * 4
    theirs, ratio = result.theirs() or {}, result.ratio("warm")
    rows = text(result.records[0]["rows"]) + ("" if result.workload.new else "†")
    peer = (clock(theirs.get("seconds")) or "stopped") if theirs else ""
    if theirs and theirs["tool"] != NUMPYRO.label:
        peer += f" ({theirs['tool']})"
    failed = "failed" if "warm" in result.ours else ""
    shown = f"**{ratio}**" if ratio and ratio.value < LEAST_RATIO else text(ratio)
    return [rows, clock(result.seconds("warm")) or failed, peer, shown]


def fit_rows(results: list[Result]) -> Iterator[Row]:
    for kind, group in groupby(results, key=lambda result: result.name.rpartition("-")[0]):
        by_size = {result.name.rpartition("-")[2]: result for result in group}
        yield [kind, *(cell for size in SIZES for cell in fit_cells(by_size.get(size)))]


def seconds_of(call: str, result: Result, state: str) -> float | None:
    record = result.ours.get(state, {})
    if call == "command line":
        return result.seconds("command") if state == "warm" else None
    if call in ("build", "fit") and "build_seconds" in record:
        return record["build_seconds"] if call == "build" else record["seconds"] - record["build_seconds"]
    return result.calls(state).get(call)


def call_states(results: list[Result]) -> list[str]:
    """Warm, and the other states in which calls were timed."""
    return [state for state in PEER_STATES if state == "warm" or any(each.calls(state) for each in results)]


def call_rows(results: list[Result]) -> Iterator[Row]:
    for call in ["build", "fit", *CALLS, "command line"]:
        cells = [call]
        for size in SIZES:
            by_state = {
                state: {each.name: value for each in sized(results, size) if (value := seconds_of(call, each, state))}
                for state in call_states(results)
            }
            warm = by_state["warm"]
            slowest = max(warm, key=warm.get, default=None)
            cells.append(" / ".join(clock(median(times.values())) if times else "-" for times in by_state.values()))
            cells.append(f"{clock(warm[slowest])} {slowest.removesuffix(f'-{size}')}" if slowest else "")
        if any(cells[2::2]):
            yield cells


def count_row(goal: str, found: str, met: list[bool]) -> Row:
    return [goal, found, f"{sum(met)} of {len(met)}", verdict(all(met))]


def bound_row(goal: str, values: dict[str, float | None], bound: float, at_least: bool) -> Iterator[Row]:
    """A goal that every case must meet. None stands for a case that failed."""
    if measured := {name: value for name, value in values.items() if value is not None}:
        worst = (min if at_least else max)(measured, key=measured.get)
        met = [value >= bound if at_least else value <= bound for value in measured.values()]
        found = f"Median {figure(median(measured.values()))}; worst {figure(measured[worst])}, {worst}"
        failed = [name for name in values if name not in measured]
        yield count_row(goal, found + f"; failed: {', '.join(failed)}" * bool(failed), met + [False] * len(failed))


def ratio_goals(results: list[Result]) -> Iterator[Row]:
    for state in RATIO_STATES:
        ratios = {each.name: each.ratio(state) for each in results if state in each.ours and each.theirs(state)}
        if known := list(filter(None, ratios.values())):
            mean = Ratio(geometric_mean(ratio.value for ratio in known), any(ratio.lower_bound for ratio in known))
            found = f"{mean}, over {len(known)} of {len(ratios)} cases"
            yield [
                f"{MEAN_RATIO} times the peer, geometric mean: {state}",
                found,
                "",
                verdict(mean.value >= MEAN_RATIO),
            ]
        values = {name: ratio and ratio.value for name, ratio in ratios.items()}
        yield from bound_row(f"None behind its peer: {state}", values, LEAST_RATIO, at_least=True)


def time_goals(results: list[Result]) -> Iterator[Row]:
    for state, change in [("refit", "data"), ("priors", "priors")]:
        values = {each.name: each.seconds(state) for each in sized(results, "small") if state in each.ours}
        yield from bound_row(
            f"Small refit with new {change} in {REFIT_SECONDS} s", values, REFIT_SECONDS, at_least=False
        )
    values = {each.name: each.gain_from_two_cores() for each in sized(results, "large") if "two-cores" in each.ours}
    yield from bound_row(f"Two cores {TWO_CORE_GAIN} times as fast, large", values, TWO_CORE_GAIN, at_least=True)
    if timed := [each for each in results if each.calls() or "error" in each.ours.get("warm", {})]:
        within = [not each.over_budget() and "error" not in each.ours["warm"] for each in timed]
        found = f"{sum(len(each.over_budget()) for each in timed)} calls over"
        yield count_row("No call slower than the fit or 1 s", found, within)


def agreement_goal(results: list[Result]) -> Iterator[Row]:
    if agreements := list(filter(None, (each.agreement() for each in results))):
        found = f"Largest gap {max(each.gap for each in agreements):.2f} SD"
        yield count_row("The posteriors agree", found, [not each.problem for each in agreements])


def report_goal(records: list[Record]) -> Iterator[Row]:
    for record in records:
        if record["workload"] == TRIAL_REPORT:
            goal = f"A trial's report from the command line in {TRIAL_REPORT_SECONDS} s"
            met = "seconds" in record and record["seconds"] <= TRIAL_REPORT_SECONDS
            yield count_row(goal, record.get("error") or clock(record["seconds"]), [met])


def shortfalls(result: Result) -> Iterator[str]:
    if behind := [f"{state} {r}" for state in RATIO_STATES if (r := result.ratio(state)) and r.value < LEAST_RATIO]:
        yield f"ratio {', '.join(behind)}"
    for state in ("refit", "priors"):
        if result.name.endswith("small") and (result.seconds(state) or 0) > REFIT_SECONDS:
            yield f"{state} {clock(result.seconds(state))} s"
    yield from (f"{call} {clock(seconds)} s" for call, seconds in result.over_budget().items())
    if (agreement := result.agreement()) and agreement.problem:
        yield agreement.problem
    troubles: dict[tuple[str, str], list[str]] = {}
    for record in result.records:
        for trouble in filter(None, [record.get("error"), record.get("warning")]):
            troubles.setdefault((record["tool"], trouble), []).append(record["state"])
    yield from (f"{tool} ({', '.join(states)}): {trouble}" for (tool, trouble), states in troubles.items())


def show(report: Report, rows: Iterable[Row], *columns: str) -> None:
    if rows := list(rows):
        report.table(*columns)
    for row in rows:
        report.show(*row)


def write(report: Report) -> None:
    main, features = (
        [result for name, workload in workloads.items() if (result := Result(name, workload, report.records)).records]
        for workloads in (MAIN, FEATURES)
    )
    states = ", ".join(RATIO_STATES)
    ours = ["Workload", f"Seconds: {states}", "ESS/s", "Peak MB"]
    show(report, main_rows(main), *ours, "Peer", "Its seconds", "Its ESS/s", f"Ratio: {states}", "Gap", "Goal")

    goals = [*ratio_goals(features), *time_goals(features), *agreement_goal(features), *report_goal(report.records)]
    show(report, goals, "Goal", "Found", "Cases that meet it", "Verdict")
    fits = [column for size in SIZES for column in (f"Rows, {size}", "Seconds", "Peer's seconds", "Ratio")]
    show(report, fit_rows(features), "Model", *fits)
    states = " / ".join(call_states(features))
    calls = [column for size in SIZES for column in (f"Median seconds, {size}: {states}", "Slowest, warm")]
    show(report, call_rows(features), "Call", *calls)
    troubled = [[each.name, found] for each in main + features if (found := "; ".join(shortfalls(each)))]
    show(report, troubled, "Case", "Shortfalls and warnings")
