"""Draw the ratios of a run of `python -m benchmarks main --json run.json`.

python -m benchmarks.plot run.json docs/speed.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Result
from benchmarks.workloads import MAIN


def main(source: str, target: str) -> None:
    records = json.loads(Path(source).read_text())["records"]
    results = (Result(name, workload, records) for name, workload in MAIN.items())
    ranked = sorted((each for each in results if each.ratio("warm")), key=lambda each: each.ratio("warm").value)
    ratios = [each.ratio("warm") for each in ranked]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    labels = [f"{each.name} ({each.theirs()['tool']})" for each in ranked]
    bars = axes.barh(labels, [ratio.value - 1 for ratio in ratios], left=1)
    axes.bar_label(bars, [f"{ratio}x" for ratio in ratios], padding=3)
    limits = min(1, ratios[0].value / 2), 3 * ratios[-1].value
    axes.set(xscale="log", xlim=limits, xlabel="Effective draws per second, over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
