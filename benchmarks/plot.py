"""Draw the ratios of a run of `python -m benchmarks main --json run.json`.

python -m benchmarks.plot run.json docs/speed.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.workloads import MAIN


def main(source: str, target: str) -> None:
    records = json.loads(Path(source).read_text())["records"]
    warm = [
        each for each in records if each.get("workload") in MAIN and each.get("comparisons") and each["state"] == "warm"
    ]
    closest = {each["workload"]: min(each["comparisons"], key=lambda peer: peer["ratio"]) for each in warm}
    names = sorted(closest, key=lambda name: closest[name]["ratio"])
    ratios = [closest[name]["ratio"] for name in names]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([f"{name} ({closest[name]['peer']})" for name in names], [ratio - 1 for ratio in ratios], left=1)
    axes.bar_label(bars, [f"{ratio:,.{int(ratio < 10)}f}x" for ratio in ratios], padding=3)
    axes.set(xscale="log", xlim=(1, 3 * max(ratios)), xlabel="Effective draws per second, over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
