"""An invented trial, and its covariance matrices written out from their definitions."""

import numpy as np
import pandas as pd


def trial(subjects=60, visits=4, rho=0.7, seed=0):
    """Two arms at visits V1, V2, ..., with SDs 1, 2, ... and correlations rho ** lag."""
    rng, order = np.random.default_rng(seed), np.arange(visits)
    covariance = np.outer(order + 1, order + 1) * rho ** np.abs(order[:, None] - order)
    subject, visit = np.indices((subjects, visits)).reshape(2, -1)
    x = rng.normal(size=subjects)[subject]
    noise = rng.multivariate_normal(0 * order, covariance, subjects).ravel()
    return pd.DataFrame(
        {
            "id": subject,
            "arm": np.array(["control", "drug"])[subject % 2],
            "site": subject % 5,
            "x": x,
            "visit": [f"V{v + 1}" for v in visit],
            "time": visit + rng.uniform(0, 0.9, len(visit)),
            "y": x + (subject % 2) * visit + noise,
        }
    )


def with_gaps(data):
    """Intermittent gaps, and dropout after V2 for one subject in four."""
    gone = (np.arange(len(data)) % 7 == 0) | ((data.id % 8 < 2) & (data.visit > "V2"))
    return data.assign(y=data.y.mask(gone))


def subject_covariance(structure, reported, rows, arm=""):
    """The covariance of one subject's rows, from one draw of the summary's parameters."""
    bar, own = arm and f"|{arm}", arm and f"[{arm}]"
    visits = list(rows.visit)
    sd = np.array([reported.get(f"sigma[{v}{bar}]", reported.get(f"sigma{own}")) for v in visits])
    place = rows.time.to_numpy() if structure == "sp_exp" else np.array([int(v[1:]) for v in visits])

    def correlation(i, j):
        lag = abs(place[i] - place[j])
        if i == j:
            return 1.0
        if structure == "us":
            return reported[f"cor[{','.join(sorted([visits[i], visits[j]]))}{bar}]"]
        if structure == "sp_exp":
            return np.exp(-lag / reported[f"range{own}"])
        if structure.startswith("toep"):
            return reported[f"rho[{lag}{bar}]"]
        return reported[f"rho{own}"] ** (lag if structure.startswith("ar1") else 1)

    return np.outer(sd, sd) * [[correlation(i, j) for j in range(len(sd))] for i in range(len(sd))]
