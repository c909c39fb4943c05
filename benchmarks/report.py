"""Markdown tables on standard output and in a file, and the measurements as JSON, all written row by row."""

import argparse
import json
import platform
from collections.abc import Sequence
from pathlib import Path

from bayeslm.files import replacing
from benchmarks.process import Record


def figure(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


class Report:
    """Whatever has been measured is on disk, however the run ends."""

    def __init__(self, options: argparse.Namespace, earlier: Sequence[Record] = ()) -> None:
        self._json, self._markdown = options.json, options.markdown
        self._lines: list[str] = []
        self._columns: tuple[str, ...] = ()
        self._settings = {"processor": processor(), "cores": options.cores, "quick": options.quick}
        self.records: list[Record] = list(earlier)
        warning = " A quick run: these figures measure nothing." if options.quick else ""
        self._write(f"{processor()}, {options.cores} core(s), Python {platform.python_version()}.{warning}")

    def table(self, *columns: str) -> None:
        self._columns = columns
        self._write("", f"| {' | '.join(columns)} |", "|" + "---|" * len(columns))

    def row(self, record: Record, *cells: str | float) -> None:
        """Keep the record and show its cells; its error goes in the last column."""
        padded = [*cells, *[""] * (len(self._columns) - len(cells))]
        self.show(*padded[:-1], record.get("error", padded[-1]))
        self.keep(record)

    def show(self, *cells: str | float) -> None:
        texts = [cell if isinstance(cell, str) else figure(cell) for cell in cells]
        self._write("| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |")

    def keep(self, record: Record) -> None:
        self.records.append(record)
        if self._json:
            with replacing(self._json) as scratch:
                scratch.write_text(json.dumps({**self._settings, "records": self.records}))

    def _write(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)
        self._lines += lines
        if self._markdown:
            self._markdown.write_text("\n".join(self._lines) + "\n")
