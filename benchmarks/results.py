"""One workload's records, and what follows from them: ratios, agreement and budgets."""

from dataclasses import dataclass

from benchmarks import gaps
from benchmarks.process import Record
from benchmarks.report import figure
from benchmarks.workloads import Workload

TOLERANCE = 0.25  # posterior SDs: the tools' default priors are all weak, but not the same
UNBUDGETED = ["report"]


def speed(record: Record) -> float | None:
    """ESS per second, or the most that it can be if the fit was stopped."""
    return record["ess"] / record["seconds"] if "ess" in record else record.get("most_ess_per_second")


@dataclass(frozen=True)
class Ratio:
    value: float
    lower_bound: bool  # the peer was stopped at the time limit

    def __str__(self) -> str:
        return "≥" * self.lower_bound + figure(self.value)


class Result:
    def __init__(self, name: str, workload: Workload, records: list[Record]) -> None:
        self.name, self.workload = name, workload
        self.records = [each for each in records if each["workload"] == name]
        self.ours = {each["state"]: each for each in self.records if each["tool"] == "bayeslm"}
        self.peers = list(dict.fromkeys(each["tool"] for each in self.records if each["tool"] != "bayeslm"))

    def seconds(self, state: str) -> float | None:
        return self.ours.get(state, {}).get("seconds")

    def theirs(self, state: str = "warm", peer: str | None = None) -> Record | None:
        """That peer's run, or the fastest peer's, in this state or, where that was not run, with a warm cache."""
        usable = {(each["tool"], each["state"]): each for each in self.records if speed(each)}
        runs = [usable.get((tool, state), usable.get((tool, "warm"))) for tool in ([peer] if peer else self.peers)]
        return max(filter(None, runs), key=speed, default=None)

    def ratio(self, state: str, peer: str | None = None) -> Ratio | None:
        ours, theirs = self.ours.get(state, {}), self.theirs(state, peer)
        return Ratio(speed(ours) / speed(theirs), "ess" not in theirs) if "ess" in ours and theirs else None

    def agreement(self, peer: str | None = None) -> gaps.Agreement | None:
        ours, theirs = self.ours.get("warm", {}), self.theirs("warm", peer) or {}
        if "ess" not in ours or "ess" not in theirs:
            return None
        coefficients = {name: theirs["parameters"][name] for name in theirs["coefficients"]}
        return gaps.compare(ours["parameters"], coefficients, TOLERANCE, widths=not self.workload.calibrated)

    def gain_from_two_cores(self) -> float | None:
        one, two = self.seconds("warm"), self.seconds("two-cores")
        return one / two if one and two else None

    def calls(self, state: str = "warm") -> dict[str, float]:
        """Without those that the model refuses."""
        return {call: seconds for call, seconds in self.ours.get(state, {}).get("calls", {}).items() if seconds}

    def over_budget(self) -> dict[str, float]:
        """The calls that took longer than both the fit and one second."""
        return {
            call: seconds
            for call, seconds in self.calls().items()
            if call not in UNBUDGETED and seconds > max(self.seconds("warm"), 1)
        }
