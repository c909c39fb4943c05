"""CPU seconds and peak memory at ten times the usual size for each stated limit, and of the refusal past it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets, process
from benchmarks.options import common_parser
from benchmarks.report import Report

Arguments = tuple[Any, ...]  # of bl.model


@dataclass(frozen=True)
class Limit:
    """A model of any size, the size that is measured, and a size past the limit."""

    unit: str
    arguments: Callable[[int], Arguments]
    large: int
    past: int


def rows(count: int = 500) -> pd.DataFrame:
    return datasets.regression(count)


def with_factor(levels: int, count: int) -> pd.DataFrame:
    return rows(count).assign(f=pd.Categorical(np.arange(count) % levels), g=np.arange(count) // 7 % 20)


def interaction(order: int) -> Arguments:
    return f"y ~ {datasets.predictors(order).replace('+', '*')}", datasets.regression(2000, order)


def unstructured(visits: int) -> Arguments:
    return "y ~ arm + us(visit | id)", datasets.trial(500, visits)


def serial(visits: int) -> Arguments:
    data = datasets.trial(20, visits)
    return "y ~ arm + ar1(visit | id)", data.assign(visit=data.visit.cat.codes)


def arms(count: int) -> Arguments:
    data = datasets.trial(30 * count, 3)
    return "y ~ baseline + cs(visit | arm / id)", data.assign(arm=data.id % count)


def slopes(count: int) -> Arguments:
    data = datasets.regression(2000, count - 1).assign(g=np.arange(2000) % 40)
    return f"y ~ ({datasets.predictors(count - 1)} | g)", data


def inputs(count: int) -> Arguments:
    return f"y ~ gp({datasets.predictors(count).replace(' +', ',')})", datasets.regression(100, count)


def quantiles(count: int) -> Arguments:
    return "y ~ x0", rows(), f"quantile(tau={[round((i + 1) / (count + 1), 3) for i in range(count)]})"


LIMITS = {
    "length": Limit("characters", lambda n: ("y ~ x0" + " + x1" * (n // 5), rows()), 2000, 100_001),
    "nesting": Limit("brackets", lambda n: (f"y ~ {'abs(' * n}x0{')' * n}", rows()), 30, 33),
    "operations": Limit("operations", lambda n: (f"y ~ I(x0{' + 1' * n})", rows()), 50, 201),
    "interaction": Limit("variables", interaction, 8, 9),
    "columns": Limit("columns", lambda n: ("y ~ f", with_factor(n, 4 * n)), 500, 6001),
    "columns-2k": Limit("columns", lambda n: ("y ~ f", with_factor(n, 4 * n)), 2000, 6001),
    "columns-logistic": Limit("columns", lambda n: ("success ~ f", with_factor(n, 20 * n), "bernoulli"), 200, 6001),
    "columns-mixed": Limit("columns", lambda n: ("y ~ f + (1 | g)", with_factor(n, 4 * n)), 200, 6001),
    "cells": Limit("rows of 1,000 columns", lambda n: ("y ~ f", with_factor(1000, n)), 10_000, 500_001),
    "degree": Limit("degrees", lambda n: (f"y ~ poly(x0, {n})", rows(5000)), 20, 26),
    "basis": Limit("columns", lambda n: (f"y ~ bs(x0, df={n})", rows(5000)), 50, 501),
    "knots": Limit("knots", lambda n: (f"wave ~ s(x0, k={n})", rows(5000)), 100, 201),
    "exact-process": Limit("inputs", lambda n: ("wave ~ gp(x0, method='exact')", rows(n)), 500, 1001),
    "process-inputs": Limit("inputs", inputs, 10, 21),
    "visits-20": Limit("visits", unstructured, 20, 51),
    "visits": Limit("visits", unstructured, 40, 51),
    "series": Limit("visits", serial, 100, 1001),
    "arms": Limit("arms", arms, 20, 21),
    "group-effects": Limit("effects a level", slopes, 10, 51),
    "classes": Limit("classes", lambda n: ("f ~ x0", with_factor(n, 1500), "multinomial"), 30, 101),
    "quantiles": Limit("quantiles", quantiles, 19, 26),
}


def main() -> None:
    options = common_parser(__doc__, LIMITS).parse_args()
    report = Report(options)
    report.table("Limit", "Size", "CPU seconds", "Peak MB", "Refused at", "CPU seconds to refuse", "Note")
    for name in options.names or LIMITS:
        limit, job = LIMITS[name], {"name": name, "chains": 4, "draws": 100 if options.quick else 1000}
        worker = process.python_worker(sys.executable, "limits")
        outcome = process.run(worker, job, options.work / "limits" / name, options.cores, options.time_limit)
        size = f"{limit.large:,} {limit.unit}"
        if outcome.error:
            report.row({"case": name, "error": outcome.error}, name, size)
            continue
        record = {"case": name, **outcome.records[0]}
        figures = record["cpu_seconds"], record["peak_mb"], limit.past, record["refusal_seconds"]
        report.row(record, name, size, *figures, record["note"])


if __name__ == "__main__":
    main()
