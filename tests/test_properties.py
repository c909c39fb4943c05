"""What must hold for every family and term kind, and for any input at all."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import bayeslm as bl
from bayeslm.families import FAMILIES
from bayeslm.inference.calibration import calibrated_likelihood
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from tests.oracles import assert_means_agree

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")

RESPONSES = {
    "gaussian": "y",
    "gaussian(se='se')": "y",
    "student_t": "y",
    "bernoulli": "z",
    "binomial(link='probit')": "cbind(k, misses)",
    "poisson": "k",
    "negative_binomial": "k",
    "gamma": "time",
    "multinomial": "choice",
    "cox": "Surv(time, z)",
    "quantile(tau=0.75)": "y",
    "laplace": "y",
    "huber": "y",
    "tukey": "y",
    "hinge": "z",
    "huberized_hinge": "z",
}
TERMS = ["x * f", "poly(x, 2) + f", "bs(x, df=4)", "x + (1 | g)", "x + (0 + x | g)", "f + (1 | g/visit)", "s(x, k=5)"]
TERMS += ["s(x, k=4, by=f)", "gp(x)", "gp(x, kernel='matern32', k=12)"]
COVARIANCES = [f"{name}(visit | id)" for name in ("us", "ar1", "cs", "toep")] + ["us(visit | arm / id)"]
# Every family meets fixed terms and one other kind; the Gaussian family meets every kind.
MODELS = [(f"{left} ~ {TERMS[0]}", family) for family, left in RESPONSES.items()]
MODELS += [(f"{left} ~ {TERMS[3 + i % 7]}", family) for i, (family, left) in enumerate(RESPONSES.items()) if i]
MODELS += [(f"y ~ {term}", "gaussian") for term in TERMS[1:]]
MODELS += [(f"y ~ x + f + {term}", "gaussian") for term in COVARIANCES]
MODELS += [("cbind(y, time) ~ x + f", "gaussian"), ("Surv(time, z) ~ x + strata(f) + cluster(g)", "cox")]


def trial():
    """30 subjects in 6 centres at 3 visits. The weights are constant within a subject, and times have ties."""
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(30), 3)
    x = rng.choice(rng.uniform(0, 4, 20), 90)
    eta = 0.5 * x - 1 + rng.normal(scale=0.5, size=6)[subject % 6]
    k = rng.binomial(8, expit(eta))
    columns = {"id": subject, "visit": np.tile(["V1", "V2", "V3"], 30), "arm": np.where(subject < 15, "A", "B")}
    columns |= {"g": np.array(list("pqrstu"))[subject % 6], "f": rng.choice(list("abc"), 90), "x": x}
    columns |= {"y": eta + rng.normal(size=90), "z": rng.binomial(1, expit(eta)), "k": k, "misses": 8 - k}
    columns |= {"time": np.ceil(4 * rng.exponential(np.exp(-eta))), "choice": rng.choice(list("klm"), 90)}
    return pd.DataFrame(columns).assign(se=rng.uniform(0.8, 1.2, 90), w=1 + subject % 5 // 3)


def repeated(data):
    """Each row as often as its weight says. A copy of a subject is another subject."""
    rows = data.loc[data.index.repeat(data.w)]
    return rows.assign(id=rows.id + 100 * rows.groupby(level=0).cumcount().to_numpy())


def prior_draws(model):
    """eta, (rows, draws), and the log likelihood at the same seeded draws from the prior.

    Two models give the same only if their priors, their bases and their likelihoods all agree.
    """
    spec, likelihood = model.spec, calibrated_likelihood(model.spec)
    values = spec.sample_prior(4, np.random.default_rng(1))
    eta = spec.offset[:, None] + sum(b @ w.T for b, w in zip(spec.bases, spec.weights_of(values), strict=True))
    tame = {"eta": np.tanh(eta.T / 10), **{each.key: values[each.key] for each in likelihood.parameters}}
    identity = [np.eye(len(eta))]
    density = on_draws(lambda s: [likelihood.log_density(Predictor(0 * spec.offset, identity, [s["eta"]]), s)], tame)[0]
    assert np.isfinite(density).all()
    return eta, density - density[0]


def test_every_family_is_covered():
    assert {family.split("(")[0] for family in RESPONSES} == set(FAMILIES)


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_row_order_and_frequency_weights_leave_the_priors_and_the_density_alone(formula, family):
    data = trial()
    plain = bl.model(formula, repeated(data), family)
    weighted = bl.model(formula, data.sample(frac=1, random_state=1), family, weights="w")
    assert weighted.nobs == plain.nobs
    assert str(weighted.priors) == str(plain.priors)
    np.testing.assert_allclose(prior_draws(weighted)[1], prior_draws(plain)[1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_the_units_of_a_predictor_leave_the_prior_of_eta_and_the_density_alone(formula, family):
    data = trial()
    # A line through the origin depends on where that is, and so does the prior on f's effect at x = 0.
    origin = 0 if "0 + x" in formula or "x * f" in formula else 2000
    moved = bl.model(formula, data.assign(x=(data.x + origin) * 1e6), family)
    for actual, expected in zip(prior_draws(moved), prior_draws(bl.model(formula, data, family)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x, k=4, by=f) + (1 | g)", "gaussian"),
        ("y ~ x * f + us(visit | arm / id)", "gaussian"),
        ("choice ~ f", "multinomial"),
        ("Surv(time, z) ~ f + strata(g)", "cox"),
        ("y ~ f + (1 | g)", "huber"),
    ],
)
def test_the_order_of_levels_leaves_the_posterior_alone(formula, family):
    data = trial()
    # The reference levels stay, since the default priors are on differences from them.
    orders = {"f": "acb", "g": "usqtrp", "arm": "BA", "choice": "kml"}
    moved = data.assign(**{name: pd.Categorical(data[name], list(order)) for name, order in orders.items()})
    first, second = (bl.fit(formula, rows, family, seed=i, draws=250).summary() for i, rows in enumerate([data, moved]))
    assert_means_agree(second, first["mean"], first["mcse"])


def one_of(*texts):
    return st.sampled_from(texts)


def filled(pattern, *parts):
    return st.builds(pattern.format, *parts)


NUMBER = one_of("x", "x", "x", "y", "time", "k")
FACTOR = one_of("g", "g", "f", "visit", "arm", "id")
COLUMN = NUMBER | FACTOR
FIXED = (
    COLUMN
    | filled("{}{}{}", COLUMN, one_of("*", ":", "/"), COLUMN)
    | filled("log({})", NUMBER)
    | filled("{}({})", one_of("scale", "C", "offset"), NUMBER)
    | filled("{}({}, {})", one_of("poly", "bs"), NUMBER, one_of(1, 2, 4))
    | one_of("0", "1")
)
KERNEL = one_of("rbf", "matern12", "matern52", "periodic", "periodic(period=2)", "linear", "brownian", "rbf * linear")
SPECIAL = st.one_of(
    filled("({} {} {})", one_of("1", "1", "x", "0 + x", "f"), one_of("|", "||"), FACTOR | one_of("g/f", "g:f")),
    filled("s({}{})", NUMBER, one_of("", "", ", k=3", ", k=1", ", by=f", ", by=x")),
    filled("gp({}, kernel='{}'{})", NUMBER | one_of("x, time"), KERNEL, one_of("", "", ", by=f", ", k=5")),
)
OWN_TERMS = {
    "gaussian": filled(
        "{}({} | {})",
        one_of("us", "ar1", "cs", "toep", "csh", "ar1h", "sp_exp"),
        one_of("visit", "visit", "x"),
        one_of("id", "id", "arm / id", "g"),
    ),
    "cox": filled("{}({})", one_of("strata", "cluster"), COLUMN),
}
OTHER_RESPONSES = one_of("y", "z", "f", "log(time)", "cbind(y, x)", "cbind(k, misses)", "Surv(x, time, z)")
PRIORS = st.dictionaries(
    one_of("coef", "Intercept", "x", "sigma", "sd", "cor", "lengthscale", "amplitude"),
    one_of("Normal(0, 1)", "Flat()", "HalfFlat()", "Exponential(1)", "Uniform(1, 2)", "LKJ(2)", "Horseshoe()", 1, 0),
    max_size=1,
)
DAMAGE = {
    "constant": lambda column: column.iloc[[0] * len(column)].to_numpy(),
    "two values": lambda column: column.iloc[np.arange(len(column)) % 2 - 1].to_numpy(),
    "missing": lambda column: column.where(np.zeros(len(column), bool)),
    "half missing": lambda column: column.where(np.arange(len(column)) % 2 == 0),
    "text": lambda column: column.astype(str),
    "categories": lambda column: column.astype("category"),
    "nullable": lambda column: column.convert_dtypes(),
    "arrow": lambda column: column.convert_dtypes(dtype_backend="pyarrow"),
    "booleans": lambda column: column == column.iloc[0],
    "dates": lambda column: pd.to_datetime(column.factorize()[0], unit="D"),
    "huge": lambda column: (1 + column.factorize()[0]) * 1e200,
    "tiny": lambda column: (1 + column.factorize()[0]) * 1e-200,
    "zeros": lambda column: np.zeros(len(column)),
}


@st.composite
def requests(draw):
    """Arguments of `bl.model`, with the data given by a number of rows and the damage done to them."""
    family = draw(one_of("gaussian", "gaussian", "cox") | one_of(*RESPONSES))
    left = draw(OTHER_RESPONSES) if draw(st.integers(0, 5)) == 5 else RESPONSES[family]
    terms = draw(st.lists(FIXED | SPECIAL | OWN_TERMS.get(family, FIXED), min_size=1, max_size=2))
    formula = f"{left} ~ {' + '.join(terms)}"
    used = [name for name in trial() if name in formula]
    damage = draw(st.dictionaries(one_of(*used), one_of(*DAMAGE), max_size=1))
    return formula, family, draw(PRIORS), draw(one_of(None, None, "w", "k")), draw(one_of(24, 12, 6, 3, 2, 1)), damage


def build(formula, family, priors, weights, rows, damage):
    data = trial().iloc[np.r_[0:6, 45:51, 6:18][:rows]]
    data = data.assign(**{name: DAMAGE[kind](data[name]) for name, kind in damage.items()})
    return bl.model(formula, data, family, priors, weights)


@settings(max_examples=250, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(requests())
def test_any_request_gives_a_model_or_our_error(request):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            model = build(*request)
        except bl.BayesLMError as error:
            assert str(error)
        else:
            assert model.nobs > 0
            assert "nan" not in str(model.priors)
            assert request[0] in repr(model)
