"""How often do the 95% confidence intervals of `model.mle()` cover, under the model and where its variance is wrong?"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import bayeslm as bl
from bayeslm.parallel import run_many

ROWS = 400
GROUP_SIZE = 8
SLOPE = 0.5


@dataclass(frozen=True)
class Case:
    """`response` draws y from the rows and eta = 0.5 x, so the true coefficient of x is always 0.5."""

    truth: str
    formula: str
    family: str
    response: Callable[[np.random.Generator, pd.DataFrame, np.ndarray], np.ndarray]
    cluster: str | None = None


def by_group(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    return rng.normal(size=ROWS // GROUP_SIZE)[rows.g]


CASES = {
    "normal": Case("as modelled", "y ~ x", "gaussian", lambda rng, rows, eta: rng.normal(eta)),
    "logistic": Case("as modelled", "y ~ x", "bernoulli", lambda rng, rows, eta: rng.binomial(1, expit(eta))),
    "poisson": Case("as modelled", "y ~ x", "poisson", lambda rng, rows, eta: rng.poisson(np.exp(eta))),
    "cox": Case("as modelled", "Surv(y, seen) ~ x", "cox", lambda rng, rows, eta: rng.exponential(np.exp(-eta))),
    "mixed": Case(
        "as modelled", "y ~ x + (1 | g)", "gaussian", lambda rng, rows, eta: rng.normal(eta + by_group(rng, rows))
    ),
    "unequal": Case(
        "residual SD proportional to |x|", "y ~ x", "gaussian", lambda rng, rows, eta: rng.normal(eta, rows.x.abs())
    ),
    "overdispersed": Case(
        "variance mu + mu^2 / 2",
        "y ~ x",
        "poisson",
        lambda rng, rows, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    ),
    "clustered": Case(
        "a shared effect in each of 50 clusters",
        "y ~ x",
        "gaussian",
        lambda rng, rows, eta: rng.normal(eta + by_group(rng, rows)),
        cluster="g",
    ),
}


def covers(name: str, _: int, seed: int) -> tuple[bool, ...]:
    """Whether the model's interval and the sandwich's hold the true slope, in one simulated data set."""
    case, rng = CASES[name], np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.arange(ROWS) // GROUP_SIZE, "seen": 1})
    rows["x"] = (rng.normal(size=ROWS) + by_group(rng, rows)) / np.sqrt(2)
    rows["y"] = case.response(rng, rows, SLOPE * rows.x.to_numpy())
    estimate = bl.model(case.formula, rows, case.family).mle(reml="|" in case.formula)
    intervals = (estimate.tests(), estimate.tests(se="sandwich", cluster=case.cluster))
    return tuple(table.loc["x", "lower"] < SLOPE < table.loc["x", "upper"] for table in intervals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500, help="simulated data sets for each case")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Model | Family | Truth | `model` | `sandwich` |\n|---|---|---|---|---|")
    for position, (name, case) in enumerate(CASES.items()):
        outcomes = run_many(partial(covers, name), range(options.sets), options.seed + position, progress=False)
        shares = [f"{share:.1%}" for share in np.mean(outcomes.results, axis=0)]
        cells = [f"`{case.formula}`", case.family, case.truth, *shares]
        print("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |", *outcomes.notes(), flush=True)
    print(f"\nMonte Carlo standard error near 95%: {np.sqrt(0.95 * 0.05 / options.sets):.1%}")


if __name__ == "__main__":
    main()
