"""Both sampled routes against posteriordb's reference draws."""

import json

import pandas as pd
import pytest

import bayeslm as bl
from tests.oracles import assert_means_agree

FLAT = {"Intercept": "Flat()", "coef": "Flat()", "sigma": "HalfFlat()"}
PRIORS = {
    "kidiq-kidscore_interaction": FLAT | {"sigma": "HalfCauchy(2.5)"},
    "earnings-logearn_interaction": FLAT,
    "mesquite-logmesquite": FLAT,
    "nes2000-nes": FLAT,
    "diamonds-diamonds": {
        "coef": "Normal(0, 1)",
        "Intercept_centered": "StudentT(3, 8, 10)",
        "sigma": "HalfStudentT(3, 10)",
    },
    "sblrc-blr": {"coef": "Normal(0, 10)", "sigma": "HalfNormal(10)"},
    "eight_schools-eight_schools_noncentered": {"Intercept": "Normal(0, 5)", "sd": "HalfCauchy(5)"},
}
NAMES = {
    "(Intercept)": "Intercept",
    "centred_intercept": "Intercept_centered",
    "mu": "Intercept",
    "tau": "sd(Intercept|school)",
    **{f"age_discrete{level}": f"age_discrete[{level}]" for level in (2, 3, 4)},
    **{f"theta[{school}]": f"Intercept + `Intercept|school[{school}]`" for school in range(1, 9)},
}


@pytest.mark.parametrize("method", ["batch", "nuts"])
@pytest.mark.parametrize("name", PRIORS)
def test_posterior_matches_the_reference_draws(name, method, reference):
    case = next(case for case in json.loads((reference / "posteriordb.json").read_text()) if case["id"] == name)
    data = pd.read_csv(reference / case["data"]["csv"])
    data = data.astype(dict.fromkeys(case["prepare"].get("factors", []), "category"))
    family = "gaussian(se='se')" if "schools" in name else "gaussian"
    fit = bl.fit(case["formula"], data, family, PRIORS[name], seed=1, method=method)
    assert (fit.method, fit.diagnostics.ok) == (method, True)
    expected = pd.DataFrame(case["parameters"]).T
    found = fit.table({key: fit.draws(NAMES.get(key, key)) for key in expected.index})
    assert_means_agree(found, expected["mean"], expected["mcse_mean"])
    assert found["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=0.1)
    for column, quantile in (("lower", "q2.5"), ("upper", "q97.5")):
        # Four combined Monte Carlo errors: a normal 2.5% quantile's is 2.67 sd / sqrt(ESS), and tau's tail is longer.
        error = 2.67 * expected["sd"] * (1 / found["ess_tail"] + 1 / 10_000) ** 0.5 * (2 if "schools" in name else 1)
        assert ((found[column] - expected[quantile]).abs() < 4 * error).all()
