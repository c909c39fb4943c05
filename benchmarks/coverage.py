"""How often the 95% intervals of the losses and of Cox's model hold the truth, in a seeded simulation.

Run `python -m benchmarks.coverage`. Each cell is fitted with default priors, as a user would fit it.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import bayeslm as bl

ROWS = 500
LEVELS = (0.1, 0.5, 0.9)
ERRORS = {"normal": stats.norm(), "heavy-tailed": stats.t(3), "heteroscedastic": stats.norm()}
SLOPES = pd.Series({"x": 1.0, "z": -0.5, "arm": 0.5})
GRID = pd.DataFrame({"x": np.linspace(0.05, 1.95, 39)})
POOLED = ("quantile", "huber", "tukey", "cox")

type Sample = Callable[[np.random.Generator], pd.DataFrame]


@dataclass(frozen=True)
class Cell:
    """A way to make data, a model, and its true coefficients; or, as an array, its true curve on `GRID`.

    A model that is slow to fit gets only a `share` of the data sets.
    """

    group: str
    setting: str
    sample: Sample
    formula: str
    family: str
    truth: pd.Series | np.ndarray
    share: float = 1.0


def predictors(rng, rows=ROWS):
    """Uniform, normal and binary predictors, in 50 clusters that each share an arm."""
    cluster = np.arange(rows) % 50
    columns = {"x": rng.uniform(0, 2, rows), "z": rng.standard_normal(rows), "arm": (cluster % 5 < 2) * 1.0}
    return pd.DataFrame(columns | {"id": cluster})


def wave(x):
    return np.sin(np.pi * x)


def spread(errors, x):
    """The heteroscedastic errors' standard deviation runs from 0.25 to 2.25."""
    return 0.25 + x if errors == "heteroscedastic" else 1 + 0 * x


def clustered_normal(rng, data):
    """Standard normals with a correlation of 0.5 within a cluster."""
    return (rng.standard_normal(50)[data.id] + rng.standard_normal(len(data))) / np.sqrt(2)


def regression(errors, rng, curved=False):
    data = predictors(rng)
    noise = clustered_normal(rng, data) if errors == "clustered" else ERRORS[errors].rvs(ROWS, random_state=rng)
    return data.assign(y=(wave(data.x) if curved else 1 + data[SLOPES.index] @ SLOPES) + spread(errors, data.x) * noise)


def regression_truth(errors, tau=0.5):
    shift = ERRORS.get(errors, stats.norm()).ppf(tau)
    truth = pd.concat([pd.Series({"Intercept": 1 + shift * spread(errors, 0)}), SLOPES])
    truth["x"] += shift * (spread(errors, 1) - spread(errors, 0))
    return truth


def survival(setting, rng, curved=False):
    """Proportional hazards, with about a third of the rows censored."""
    data = predictors(rng)
    exposure = rng.standard_exponential(ROWS)
    if setting == "clustered":  # a normal copula, which keeps each row's own hazard
        exposure = -special.log_ndtr(clustered_normal(rng, data))
    exposure = exposure / np.exp(wave(data.x) if curved else data[SLOPES.index] @ SLOPES - 1)
    limit = rng.exponential(2.0, ROWS)
    time, event = np.minimum(exposure, limit), exposure <= limit
    if setting == "stratified":  # each stratum has its own Weibull shape
        time = time ** (0.5 + data.id % 4)
    return data.assign(time=np.ceil(20 * time) if setting == "tied" else time, event=event)


def log_linear_survival(errors, rng, rows=ROWS):
    """log(time) is a regression, so hazards are not proportional."""
    data = predictors(rng, rows)
    noise = spread(errors, data.x) * ERRORS[errors].rvs(rows, random_state=rng)
    log_time, limit = noise - data[SLOPES.index] @ SLOPES, np.log(rng.exponential(1.5, rows))
    return data.assign(time=np.minimum(log_time, limit), event=log_time <= limit)


@cache
def cox_limit(errors):
    """Where the partial likelihood peaks in two million rows."""
    data = log_linear_survival(errors, np.random.default_rng(0), 2_000_000).sort_values("time", ascending=False)
    design, event = data[SLOPES.index].to_numpy(), data.event.to_numpy()

    def score(beta):
        risk = np.exp(design @ beta)[:, None]
        return (design - np.cumsum(risk * design, axis=0) / np.cumsum(risk, axis=0))[event].mean(axis=0)

    return pd.Series(optimize.fsolve(score, SLOPES, xtol=1e-6), SLOPES.index)


def classes(errors, rng):
    data = predictors(rng)
    noise = spread(errors, data.x) * ERRORS[errors].rvs(ROWS, random_state=rng)
    return data.assign(y=data[SLOPES.index] @ SLOPES - 1 + noise > 0)


@cache
def risk_minimiser(errors, delta):
    """The minimiser of the expected Huberised hinge loss; a tiny `delta` gives the hinge."""
    x, z, arm = stats.qmc.Sobol(3, seed=0).random(2**18).T
    design = np.column_stack([np.ones(len(x)), 2 * x, special.ndtri(z), arm < 0.4])
    chance = ERRORS[errors].cdf((design[:, 1:] @ SLOPES.to_numpy() - 1) / spread(errors, 2 * x))

    def risk(beta):
        value, slope = 0.0, 0.0
        for sign, share in ((1, chance), (-1, 1 - chance)):
            shortfall = 1 - sign * design @ beta
            inner = shortfall.clip(0, delta)
            value += np.mean(share * inner * (shortfall - inner / 2)) / delta
            slope -= sign * (share * inner) @ design / delta / len(x)
        return value, slope

    return pd.Series(optimize.minimize(risk, np.zeros(4), jac=True, tol=1e-8).x, ["Intercept", *SLOPES.index])


def cells() -> Iterator[Cell]:
    linear, hazard = "y ~ x + z + arm", "Surv(time, event) ~ x + z + arm"
    for errors in ERRORS:
        sample = partial(regression, errors)
        for tau in LEVELS:
            truth = regression_truth(errors, tau)
            yield Cell("quantile", f"{errors}, tau {tau}", sample, linear, f"quantile(tau={tau})", truth)
        for family in ("huber", "tukey"):
            yield Cell(family, errors, sample, linear, family, regression_truth(errors))
        yield Cell("cox", f"log time {errors}", partial(log_linear_survival, errors), hazard, "cox", cox_limit(errors))
        for family, delta in (("hinge", 1e-3), ("huberized_hinge", 2.0)):
            yield Cell(family, errors, partial(classes, errors), linear, family, risk_minimiser(errors, delta))
    extras = {"plain": "", "tied": "", "stratified": " + strata(id % 4)", "clustered": " + cluster(id)"}
    for setting, extra in extras.items():
        yield Cell("cox", f"proportional, {setting}", partial(survival, setting), hazard + extra, "cox", SLOPES)
    for group, family, tau in (
        ("quantile", "quantile(tau=0.9)", 0.9),
        ("huber", "huber", 0.5),
        ("tukey", "tukey", 0.5),
    ):
        setting, truth = "clustered" + ", tau 0.9" * (tau == 0.9), regression_truth("clustered", tau)
        yield Cell(group, setting, partial(regression, "clustered"), linear + " + cluster(id)", family, truth)

    x, errors = GRID.x.to_numpy(), "heteroscedastic"
    for family, tau in (("huber", 0.5), ("quantile(tau=0.5)", 0.5), ("quantile(tau=0.9)", 0.9)):
        curve, sample = wave(x) + special.ndtri(tau) * spread(errors, x), partial(regression, errors, curved=True)
        yield Cell("bands", f"{family}, {errors}", sample, "y ~ s(x)", family, curve, 0.5)
    sample = partial(survival, "plain", curved=True)
    yield Cell("bands", "cox", sample, "Surv(time, event) ~ s(x)", "cox", wave(x), 0.5)

    for errors in ERRORS:
        sample = partial(log_linear_survival, errors)
        yield Cell("robust_cox", f"log time {errors}", sample, hazard, "cox(robust=True)", cox_limit(errors))

    # Given its group, a row's error has the variance 1/2.
    for family, tau, share in (("huber", 0.5, 0.25), ("quantile(tau=0.9)", 0.9, 0.06)):
        truth = regression_truth("normal")
        truth["Intercept"] += special.ndtri(tau) / np.sqrt(2)
        yield Cell("groups", family, partial(regression, "clustered"), linear + " + (1 | id)", family, truth, share)


def trial(cell: Cell, number: int, draws: int) -> tuple[pd.Series, bool]:
    """Whether each interval holds the truth in one data set, and whether the fit passed its checks."""
    data = cell.sample(np.random.default_rng([zlib.crc32(f"{cell.group} {cell.setting}".encode()), number]))
    fit = bl.fit(cell.formula, data, cell.family, seed=number, draws=draws, cores=1, progress=False)
    if isinstance(cell.truth, pd.Series):
        truth, samples = cell.truth, np.array([fit.parameters[name] for name in cell.truth.index])
    else:  # a Cox curve is centred over the rows
        truth = pd.Series(cell.truth - (wave(data.x).mean() if cell.family == "cox" else 0))
        samples = fit.predict_draws(GRID, kind="linear").to_numpy().reshape(-1, len(GRID)).T
    lower, upper = np.quantile(samples, [0.025, 0.975], axis=1)
    return (lower <= truth) & (truth <= upper), fit.diagnostics.ok


def measure(cell: Cell, sets: int, draws: int) -> dict:
    held, passed = zip(*(trial(cell, number, draws) for number in range(sets)), strict=True)
    shares = 100 * pd.DataFrame(held).mean()
    found = {"coverage": shares.mean(), "lowest": shares.min(), "warned": passed.count(False)}
    return {"group": cell.group, "setting": cell.setting, "sets": sets, **found}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=400, help="data sets for each cell")
    parser.add_argument("--draws", type=int, default=500, help="draws for each of the four chains")
    parser.add_argument("--only", nargs="+", help="groups of cells, such as quantile, hinge, groups or bands")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bl.BayesLMWarning)  # failed checks are counted instead

    print("| Family | Setting | Data sets | Coverage, % | Lowest of one coefficient or x, % | Fits that warned |")
    print("|---|---|---|---|---|---|")
    every, rows = list(cells()), []
    for group in options.only or dict.fromkeys(cell.group for cell in every):
        for cell in (cell for cell in every if cell.group == group):
            rows.append(measure(cell, max(round(cell.share * options.sets), 1), options.draws))
            print(
                "| {group} | {setting} | {sets} | {coverage:.1f} | {lowest:.1f} | {warned} |".format(**rows[-1]),
                flush=True,
            )
    table = pd.DataFrame(rows)
    pooled = table.groupby("group", sort=False).coverage.mean()
    print("\nPooled: " + ", ".join(f"{group} {share:.1f}%" for group, share in pooled.items()))
    met = (table.coverage >= 90).all() and pooled.filter(POOLED).between(93, 97).all()
    print("Every goal is met." if met else "A goal is missed: 93% to 97% pooled, and no cell under 90%.")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
