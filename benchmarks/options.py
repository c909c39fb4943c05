"""The command-line options that every benchmark takes."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.process import ROOT


def common_parser(description: str | None, names: Iterable[str], cores: int = 1) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    known = list(names)
    parser.add_argument("names", nargs="*", choices=known, metavar="NAME", help=f"any of: {', '.join(known)}")
    parser.add_argument(
        "--cores",
        type=int,
        default=cores,
        choices=range(1, len(os.sched_getaffinity(0)) + 1),
        help="cores that each process is pinned to",
    )
    parser.add_argument("--time-limit", type=float, default=600, metavar="SECONDS", help="for each measurement")
    parser.add_argument("--quick", action="store_true", help="few draws or rows: checks that it runs, measures nothing")
    parser.add_argument(
        "--work",
        type=lambda text: Path(text).resolve(),
        default=ROOT / "build" / "benchmarks",
        metavar="FOLDER",
        help="for data, caches and logs",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every measurement here, as it is made")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the tables here, as they grow")
    return parser


def add_peer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peer-python",
        default=os.environ.get("BAYESLM_BENCH_PYTHON", sys.executable),
        help="a Python with Bambi, NumPyro and nutpie; also BAYESLM_BENCH_PYTHON",
    )
    parser.add_argument(
        "--rscript",
        default=os.environ.get("BAYESLM_BENCH_RSCRIPT", "Rscript"),
        help="an Rscript with the R peers; also BAYESLM_BENCH_RSCRIPT",
    )
    parser.add_argument(
        "--reference-data",
        type=Path,
        default=ROOT / "build" / "reference",
        metavar="FOLDER",
        help="holds bcva_data.csv",
    )
