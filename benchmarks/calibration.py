"""Simulation-based calibration of the default route: python -m benchmarks.calibration --help."""

import argparse
import json
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

import bayeslm as bl
from bayeslm.files import replacing
from bayeslm.validation.calibration import FALSE_ALARM
from bayeslm.validation.ranks import holm
from benchmarks.calibration_models import CASES


def measure(name: str, settings: dict[str, int]) -> dict:
    with warnings.catch_warnings(action="ignore", category=bl.BayesLMWarning):
        model = CASES[name].model()
    began = time.monotonic()
    # Each model has a seed of its own, so that the rows of the table are independent.
    seed = settings["seed"] + zlib.crc32(name.encode())
    result = model.calibrate(settings["replications"], seed, draws=settings["draws"])
    table = result.summary()
    return {
        "settings": settings,
        "case": repr(CASES[name]),
        "quantities": len(table),
        "samplers": result.samplers,
        "mended": sum(bool(each.history) for each in result.diagnostics),
        "flagged": sum(not each.ok for each in result.diagnostics),
        "failures": [failure.message for failure in result.failures],
        "coverage": float(table.coverage90.mean()),
        "p_value": result.p_value,
        "worst": table.p_value.idxmin(),
        "seconds": time.monotonic() - began,
        "summary": repr(table),
    }


def markdown(results: dict[str, dict]) -> tuple[str, bool]:
    """The table, and whether the suite passed."""
    lines = [
        "| Model | Formula | Quantities | Samplers | Mended | Flagged | Failed | 90% coverage | p |",
        "|---|---|--:|---|--:|--:|--:|--:|--:|",
    ]
    for name, result in results.items():
        cells = [
            name,
            f"`{CASES[name].formula}`".replace("|", r"\|"),
            result["quantities"],
            ", ".join(f"{sampler} {count}" for sampler, count in result["samplers"].items()),
            result["mended"],
            result["flagged"],
            len(result["failures"]),
            f"{result['coverage']:.3f}",
            f"{result['p_value']:.2g}",
        ]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    overall = holm(np.array([result["p_value"] for result in results.values()])).min()
    passed = overall >= FALSE_ALARM and not any(result["failures"] for result in results.values())
    verdict = f"Over all {len(results)} models p = {overall:.2g}: {'passed' if passed else 'FAILED'}."
    return "\n".join([*lines, "", verdict]), passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default all: {'; '.join(CASES)}")
    parser.add_argument("--replications", type=int, default=300)
    parser.add_argument("--draws", type=int, default=250, help="for each of four chains")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", type=Path, metavar="FILE", help="keep results in this JSON file, and reuse them")
    options = parser.parse_args()
    if unknown := set(options.models) - CASES.keys():
        parser.error(f"no such model: {', '.join(unknown)}")
    settings = {name: getattr(options, name) for name in ("replications", "draws", "seed")}
    kept = json.loads(options.resume.read_text()) if options.resume and options.resume.exists() else {}
    names = options.models or list(CASES)
    for name in names:
        if name not in kept or (kept[name]["settings"], kept[name]["case"]) != (settings, repr(CASES[name])):
            result = kept[name] = measure(name, settings)
            print(
                f"{name}: p = {result['p_value']:.2g} ({result['worst']}), {result['seconds']:.0f} s", file=sys.stderr
            )
            if options.resume:
                with replacing(options.resume) as scratch:
                    scratch.write_text(json.dumps(kept, indent=1))
    table, passed = markdown({name: kept[name] for name in names})
    print(table)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
