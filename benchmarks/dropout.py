"""Coverage of the last visit's treatment difference when dropout depends on the last observed value.

python -m benchmarks.dropout --trials 500
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import bayeslm as bl

VISITS = 4
EFFECT = -1.5


def trial(subjects: int, rng: np.random.Generator) -> pd.DataFrame:
    """SDs from 1 to 1.6 and correlations 0.8^lag. The higher a subject's last value, the likelier that it leaves."""
    order = np.arange(VISITS)
    sd, treated = 1 + 0.2 * order, np.arange(subjects) % 2
    residuals = rng.multivariate_normal(0 * sd, np.outer(sd, sd) * 0.8 ** np.abs(order[:, None] - order), subjects)
    y = EFFECT * treated[:, None] * (order + 1) / VISITS + residuals
    stays = rng.random((subjects, VISITS - 1)) > expit(-2 + 2 * y[:, :-1])
    y[:, 1:][~np.logical_and.accumulate(stays, axis=1)] = np.nan
    subject, visit = np.indices(y.shape).reshape(2, -1)
    arm = np.array(["control", "drug"])[treated[subject]]
    return pd.DataFrame({"id": subject, "arm": arm, "visit": [f"V{v + 1}" for v in visit], "y": y.ravel()})


def analyse(data: pd.DataFrame, seed: int) -> dict[str, pd.Series]:
    last = f"V{VISITS}"
    repeated = bl.fit("y ~ arm * visit + us(visit | id)", data, seed=seed, cores=1)
    completers = bl.fit("y ~ arm", data[data.visit == last].dropna(), seed=seed, cores=1)
    return {
        "us(visit | id)": repeated.contrast("arm", at={"visit": last}).iloc[0],
        "completers only": completers.contrast("arm").iloc[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--subjects", type=int, default=200)
    options, rng = parser.parse_args(), np.random.default_rng(1)
    rows, lost = [], []
    for seed in range(options.trials):
        data = trial(options.subjects, rng)
        lost.append(data[data.visit == f"V{VISITS}"].groupby("arm").y.agg(lambda y: y.isna().mean()))
        for name, row in analyse(data, seed).items():
            covered = row["lower"] <= EFFECT <= row["upper"]
            rows.append({"analysis": name, "bias": row["mean"] - EFFECT, "sd": row["sd"], "coverage": covered})
    results = pd.DataFrame(rows).groupby("analysis", sort=False)
    table = results.mean().assign(sd_of_estimates=results.bias.std(), coverage_se=results.coverage.sem())
    print(table.round(3).to_string())
    dropout = pd.DataFrame(lost).mean().round(2).to_dict()
    print(f"{options.trials} trials of {options.subjects} subjects. Dropout: {dropout}")


if __name__ == "__main__":
    main()
