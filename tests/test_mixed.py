"""Group terms: the sampled density against the textbook's, predictions, and what the data cannot identify."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayeslm as bl
from bayeslm.factory import collapsed, levels, tiers
from bayeslm.factory.collapsed import build_target
from tests.oracles import assert_means_agree


@pytest.fixture(scope="module")
def data():
    """Unbalanced: `a` is nested in `b`, and `c` and `d` cross them."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(12, size=70), "c": rng.integers(5, size=70), "d": rng.integers(3, size=70)})
    frame = frame.assign(b=frame.a // 3, x=rng.normal(size=70), f=rng.choice(["p", "q", "r"], 70))
    eta = 0.5 + 0.4 * frame.x + rng.normal(size=12)[frame.a] / 2
    return frame.assign(y=eta + rng.normal(size=70), k=rng.poisson(np.exp(eta)))


@pytest.fixture(scope="module")
def sleep(dataset):
    return bl.fit("Reaction ~ Days + (Days | Subject)", dataset("lme4", "sleepstudy"), seed=1)


TERMS = [
    "(1 | a)",
    "(x | a)",
    "(x || a)",
    "(0 + f | a)",
    "(1 | a) + (0 + x | a)",
    "(1 | b/a)",
    "(x | a) + (x | b) + (1 | c)",
    "(1 | a) + (x | c) + (1 | d)",
]
# The tiers of elimination are chosen by size; these settings send small terms down each path.
PATHS = {
    "dense": [],
    "nested": [(tiers, "NESTED_SIZE", 0)],
    "staged": [(collapsed, "DENSE_LIMIT_GAUSSIAN", 0), (collapsed, "DENSE_LIMIT_OTHER", 0)],
    "no table": [(levels, "TABLE_ENTRIES", 0)],
}


def covariances(spec, values, draw):
    """The prior covariance of each term's flat weights, from the reported standard deviations and correlations."""
    reported = {name: draws[draw] for name, draws in spec.report(values).items()}
    for term in spec.terms:
        group, names = term.spec.name, term.names
        sd = np.array([reported[f"sd({name}|{group})"] for name in names])
        upper = np.array(
            [[reported.get(f"cor({a},{b}|{group})", 0) * term.spec.correlated for b in names] for a in names]
        )
        correlation = np.eye(len(names)) + upper + upper.T
        yield sd, correlation, np.kron(np.outer(sd, sd) * correlation, np.eye(term.levels))


def log_hyperprior(spec, values, draw):
    """Exponential(1) on each standard deviation and LKJ(3), up to a constant."""
    parts = covariances(spec, values, draw)
    return sum(-sd.sum() + 2 * np.linalg.slogdet(correlation)[1] for sd, correlation, _ in parts)


def log_jacobians(target, points, flatten):
    steps = 1e-5 * np.eye(target.size)
    return [
        np.linalg.slogdet((flatten(target.expand(x + steps, None)) - flatten(target.expand(x - steps, None))) / 2e-5)[1]
        for x in points
    ]


def build(response, terms, data, family):
    priors = {"Intercept": "Normal(1, 2)", "x": "Normal(-1, 3)", "sd": "Exponential(1)"}
    priors |= {"cor": "LKJ(3)"} if "(x |" in terms.replace("||", "") or "f |" in terms else {}
    priors |= {"sigma": "Exponential(1)"} if family == "gaussian" else {}
    return bl.model(f"{response} ~ x + {terms}", data, family, priors).spec


@pytest.mark.parametrize("path", ["dense", "nested", "no table"])
@pytest.mark.parametrize("terms", TERMS)
def test_collapsed_density_is_the_dense_multivariate_normal(terms, path, data, monkeypatch):
    for setting in PATHS[path]:
        monkeypatch.setattr(*setting)
    spec = build("y", terms, data, "gaussian")
    target = build_target(spec)
    points = 0.5 * np.random.default_rng(1).normal(size=(3, target.size))
    values, X = target.expand(points, None), np.column_stack([np.ones(70), data.x])
    expected = log_jacobians(target, points, lambda v: np.array(list(spec.report(v).values()))[2:].T)
    for draw in range(3):
        bases = [term.basis.toarray() for term in spec.terms]
        priors = [covariance for *_, covariance in covariances(spec, values, draw)]
        sigma = values["sigma"][draw]
        marginal = (
            X @ np.diag([4, 9]) @ X.T
            + sigma**2 * np.eye(70)
            + sum(Z @ G @ Z.T for Z, G in zip(bases, priors, strict=True))
        )
        expected[draw] += stats.multivariate_normal(X @ [1, -1], marginal).logpdf(data.y)
        expected[draw] += log_hyperprior(spec, values, draw) - sigma
        residual = np.linalg.solve(marginal, data.y - X @ [1, -1])
        for term, Z, G in zip(spec.terms, bases, priors, strict=True):
            np.testing.assert_allclose(values[term.key][draw].ravel(), G @ Z.T @ residual, atol=1e-8)
    assert np.diff(target.log_density(points)) == pytest.approx(np.diff(expected), abs=1e-5)


@pytest.mark.parametrize("path", ["dense", "nested", "staged"])
@pytest.mark.parametrize("terms", TERMS)
def test_standardised_density_is_the_joint_density_times_its_jacobian(terms, path, data, monkeypatch):
    for setting in PATHS[path]:
        monkeypatch.setattr(*setting)
    spec = build("k", terms, data, "poisson")
    target = build_target(spec)
    points = 0.5 * np.random.default_rng(1).normal(size=(3, target.size))
    values = target.expand(points, None)

    def flatten(v):
        return np.hstack(
            [np.array(list(spec.report(v).values())).T, *(v[t.key].reshape(target.size, -1) for t in spec.terms)]
        )

    expected = log_jacobians(target, points, flatten)
    for draw in range(3):
        beta, weights = values["coef"][draw], [values[term.key][draw].ravel() for term in spec.terms]
        eta = beta[0] + beta[1] * data.x + sum(term.basis @ w for term, w in zip(spec.terms, weights, strict=True))
        expected[draw] += (
            stats.poisson.logpmf(data.k, np.exp(eta)).sum() + stats.norm.logpdf(beta, [1, -1], [2, 3]).sum()
        )
        for w, (*_, covariance) in zip(weights, covariances(spec, values, draw), strict=True):
            expected[draw] += stats.multivariate_normal(cov=covariance).logpdf(w)
        expected[draw] += log_hyperprior(spec, values, draw)
    assert np.diff(target.log_density(points)) == pytest.approx(np.diff(expected), abs=1e-5)


def test_partly_integrated_crossed_effects_match_fully_integrated_ones(data, monkeypatch):
    model = bl.model("y ~ x + (1 | a) + (1 | b) + (1 | c) + (1 | d)", data, priors={"sd": "Gamma(4, 6)"})
    expected = model.fit(seed=1).summary(effects=True)
    monkeypatch.setattr(collapsed, "DENSE_LIMIT_GAUSSIAN", 5)
    found = model.fit(seed=2).summary(effects=True)
    assert_means_agree(found, expected["mean"], expected["mcse"])
    assert found["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=0.1)


def test_default_route_agrees_with_plain_pymc(sleep):
    import arviz as az

    model = sleep.model.pymc
    trace = pm.sample(model=model, draws=1500, chains=2, cores=1, random_seed=1, progressbar=False, target_accept=0.9)
    found = sleep.summary(effects=True)
    expected = az.summary(trace, round_to="none").loc[found.index]
    assert_means_agree(found, expected["mean"], expected["mcse_mean"])
    assert found["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=0.1)
    assert pm.sample_prior_predictive(5, model=model).prior_predictive["Reaction"].dims == ("chain", "draw", "row")


def test_names_and_the_intraclass_correlation(sleep, dataset):
    groups = ["sd(Intercept|Subject)", "sd(Days|Subject)", "cor(Intercept,Days|Subject)"]
    assert list(sleep.summary().index) == ["Intercept", "Days", "sigma", *groups]
    assert sleep.summary(effects=True).loc["Days|Subject[308]", "mean"] == pytest.approx(
        sleep.draws("Days|Subject[308]").mean()
    )
    fit = bl.fit("Yield ~ (1 | Batch)", dataset("lme4", "Dyestuff"), seed=1)
    by_hand = fit.draws("1 / (1 + (sigma / `sd(Intercept|Batch)`)**2)")
    assert fit.icc().loc["icc(Batch)", "mean"] == pytest.approx(by_hand.mean())


def test_unseen_levels_get_their_own_draws_from_the_population(sleep):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    new = pd.DataFrame({"Days": 0, "Subject": ["p", "p", "q", "308"]})
    draws = sleep.predict_draws(new, seed=3) - sleep.draws("Intercept")
    p, again, q, known = draws.transpose("row", ...).to_numpy().reshape(4, -1)
    assert np.array_equal(p, again)
    assert abs(np.corrcoef(p, q)[0, 1]) < 4 / np.sqrt(4000)
    assert stats.kstest(q / sleep.draws("sd(Intercept|Subject)").to_numpy().ravel(), "norm").pvalue > 0.001
    np.testing.assert_allclose(known, sleep.draws("Intercept|Subject[308]").to_numpy().ravel(), atol=1e-9)
    assert sleep.predict(new.iloc[[2]], seed=3).equals(sleep.predict(new, seed=3).iloc[[2]])
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_zero_and_averaged_group_effects(small):
    fit = bl.fit("z ~ 1 + (1 | g)", small, "bernoulli", {"Intercept": -2, "sd": 2}, seed=1)
    new = pd.DataFrame(index=[0])
    assert fit.predict(new, groups="zero")["mean"].item() == pytest.approx(special.expit(-2))
    averaged = stats.norm(-2, 2).expect(special.expit, lb=-30, ub=30)  # 0.2248
    assert fit.predict(new, groups="average")["mean"].item() == pytest.approx(averaged, abs=1e-4)
    assert fit.predict(new, "response", "average")["mean"].item() == pytest.approx(
        averaged, abs=4 * 0.42 / np.sqrt(4000)
    )


@pytest.mark.parametrize(
    ("formula", "family", "package", "item"),
    [
        ("Yield ~ 1 + (1 | Batch)", "gaussian", "lme4", "Dyestuff2"),
        ("breaks ~ wool + (1 | tension) + (1 | rownames)", "poisson", "datasets", "warpbreaks"),
        ("cbind(incidence, size - incidence) ~ period + (1 | herd) + (1 | rownames)", "binomial", "lme4", "cbpp"),
        ("low ~ smoke + (1 | race)", "bernoulli", "MASS", "birthwt"),
    ],
)
def test_small_variances_few_groups_and_one_row_a_group_do_not_diverge(formula, family, package, item, dataset):
    diagnostics = bl.fit(formula, dataset(package, item), family, seed=1).diagnostics
    assert diagnostics.ok
    assert diagnostics.divergences == 0


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x + (1 | one)", r"\(1 \| one\) has one level"), ("y ~ (1 | x)", "12 group effects for 12 rows")],
)
def test_a_term_with_no_estimable_variance_is_refused(formula, message, small):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, small.assign(one="a"))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ g + (1 | g)", "gaussian", "already give each level of g"),
        ("y ~ (1 | g) + (1 | same)", "gaussian", "group the rows alike"),
        ("y ~ (size | g)", "gaussian", "varies within a level of g"),
        ("y ~ (x | g:f)", "gaussian", "12 group effects for 12 rows"),
        ("z ~ (1 | x)", "bernoulli", "one binary row"),
    ],
)
def test_what_rests_on_the_prior_is_said_before_sampling(formula, family, message, small):
    with pytest.warns(bl.BayesLMWarning, match=message):
        bl.model(formula, small.assign(same=small.g.str.upper(), size=small.index // 4), family)
