"""Write the saved fits that every later release must open: python -m tests.saved_fits.

Run it once for each new format. The files of a format that has been released are never written again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayeslm as bl
from bayeslm.storage import FORMAT

FOLDER = Path(__file__).parent / "data"
MODELS = {
    "mixed": ("log(y) ~ poly(t, 2) + arm + (x | id)", "gaussian", {"sigma**2": "InverseGamma(2, 0.1)"}),
    "smooth": ("k ~ s(t, k=5) + gp(x) + arm", "poisson", {"coef": "Ridge()"}),
    "repeated": ("y ~ arm + us(visit | id)", "gaussian", {}),
}
NEW = {"t": [0.2, 0.9], "x": [0.0, 1.0], "arm": ["NA", "drug"], "id": [0, 5], "visit": [0, 2]}


def invented_data():
    rng, rows = np.random.default_rng(0), np.arange(36)
    data = pd.DataFrame({"id": rows // 3, "visit": rows % 3, "t": rng.random(36), "x": rng.integers(-2, 3, 36) / 2})
    data["arm"] = pd.Categorical.from_codes(data.id % 2, ["drug", "NA"])
    return data.assign(y=np.where(rows == 5, np.nan, rng.lognormal(data.t, 0.3)), k=rng.poisson(np.exp(1 + data.t)))


def numbers(fit):
    """What must not change. Nothing here is drawn at random when it is asked for."""
    return {
        "priors": {name: prior.text() for name, prior in fit.model.priors.items()},
        "defaults": sorted(fit.spec.book.defaults),
        "nobs": fit.nobs,
        "means": fit.summary(effects=True)["mean"].to_dict(),
        "predictions": fit.predict(NEW, kind="linear")[["mean", "sd"]].to_numpy().ravel().tolist(),
        "log_prior": {name: density.std() for name, density in fit.spec.log_prior(fit.sample.values).items()},
        "log_likelihood": float(fit.log_likelihood().mean()),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", bl.ConvergenceWarning)  # the draws are few, to keep the files small
    FOLDER.mkdir(exist_ok=True)
    for name, (formula, family, priors) in MODELS.items():
        fit = bl.fit(formula, invented_data(), family, priors, seed=1, chains=2, draws=25)
        path = fit.save(FOLDER / f"format{FORMAT}_{name}.nc")
        path.with_suffix(".json").write_text(json.dumps(numbers(fit), indent=1) + "\n")
