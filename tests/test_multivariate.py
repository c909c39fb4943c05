"""Multivariate regression, against least squares and the matrix-normal inverse-Wishart posterior."""

import numpy as np
import pytest
from scipy import stats

import bayeslm as bl
from bayeslm.terms.base import Population
from tests.oracles import assert_means_agree

RESPONSES = ["Sepal_Length", "Sepal_Width", "Petal_Length"]
FORMULA = f"cbind({', '.join(RESPONSES)}) ~ Petal_Width"


@pytest.fixture
def iris(dataset):
    return dataset("datasets", "iris").rename(columns=lambda name: name.replace(".", "_"))


def test_coefficients_agree_with_lm(iris):
    # stats 4.5.3: lm(cbind(Sepal_Length, Sepal_Width, Petal_Length) ~ Species + Petal_Width)
    fit = bl.fit(f"{FORMULA} + Species", iris, priors={"coef": "Flat()", "Intercept": "Flat()"}, seed=1)
    expected = {
        "Sepal_Length~Intercept": (4.780442062, 0.08307643911),
        "Sepal_Length~Petal_Width": (0.9169021863, 0.1938584659),
        "Sepal_Width~Species[virginica]": (-1.844207582, 0.2239865957),
    }
    assert_means_agree(fit.summary(), {name: estimate for name, (estimate, _) in expected.items()})
    np.testing.assert_allclose(fit.summary().loc[list(expected), "sd"], [se for _, se in expected.values()], rtol=0.07)


def test_the_sampler_finds_the_conjugate_posterior(iris):
    data, scale = iris[::6], np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 2]])
    priors = dict.fromkeys(["coef", "Intercept"], "ScaledNormal(0, 2)") | {
        "Sigma": f"InverseWishart(6, {scale.tolist()})"
    }
    summary = bl.fit(FORMULA, data, priors=priors, seed=1, method="batch").summary()

    x, y = np.column_stack([np.ones(len(data)), data.Petal_Width]), data[RESPONSES].to_numpy()
    precision = x.T @ x + np.eye(2) / 4
    beta = np.linalg.solve(precision, x.T @ y)
    posterior = stats.invwishart(6 + len(data), scale + y.T @ y - beta.T @ precision @ beta)
    draws = posterior.rvs(100_000, np.random.default_rng(1))
    sd = np.sqrt(draws.diagonal(axis1=1, axis2=2))
    correlations = (draws / sd[:, :, None] / sd[:, None])[:, *np.triu_indices(3, 1)]
    expected = [*beta.T.ravel(), *sd.mean(axis=0), *correlations.mean(axis=0)]
    assert_means_agree(summary, dict(zip(summary.index, expected, strict=True)))
    variances = np.outer(posterior.mean().diagonal(), np.linalg.inv(precision).diagonal())
    np.testing.assert_allclose(summary["sd"][:6], np.sqrt(variances.ravel()), rtol=0.07)


def test_partly_missing_rows_enter_through_their_observed_responses(iris):
    iris.loc[::4, "Sepal_Width"] = iris.loc[::6, "Sepal_Length"] = iris.loc[0, "Petal_Length"] = np.nan
    fit = bl.fit(FORMULA, iris, seed=1)
    assert fit.nobs == 149
    long = iris.melt(["rownames", "Petal_Width"], RESPONSES, "part", "y")
    other = bl.fit("y ~ part * Petal_Width + us(part | rownames)", long, seed=2).summary()
    names = [f"sigma[{name}]" for name in RESPONSES] + ["cor[Sepal_Length,Sepal_Width]"]
    assert_means_agree(fit.summary(), other.loc[names, "mean"], other.loc[names, "mcse"])

    spec, values = fit.spec, {key: draws[:1] for key, draws in fit.sample.values.items()}
    eta, rows = spec.linear(spec.frame, values, Population("fitted", 0)), np.array([11, 3, 0])
    found = spec.likelihood.pointwise(eta[:, rows], values, rows)[:, 0]
    for row, density in zip(rows, found, strict=True):
        y = iris.loc[row + 1, RESPONSES].to_numpy(float)
        seen = ~np.isnan(y)
        normal = stats.multivariate_normal(eta[seen, row, 0], values["Sigma"][0][seen][:, seen])
        assert density == pytest.approx(normal.logpdf(y[seen]))

    (completed,) = fit.impute(1)
    assert completed[RESPONSES].notna().all(axis=None)
    assert completed[RESPONSES].where(iris.notna()).equals(iris[RESPONSES])


def test_new_responses_have_the_fitted_correlation(iris):
    fit = bl.fit(FORMULA, iris, seed=1)
    draws = fit.predict_draws(iris[:1], kind="response").to_numpy().reshape(-1, 3)
    expected = fit.parameters["cor[Sepal_Length,Petal_Length]"].mean()
    assert np.corrcoef(draws.T)[0, 2] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("cbind(Sepal_Length, Sepal_Length) ~ 1", None, "twice"),
        ("cbind(Sepal_Length, Species) ~ 1", None, "Species must hold numbers"),
        ("cbind(Sepal_Length, Sepal_Width, I(Sepal_Length + Sepal_Width)) ~ 1", None, "collinear"),
        ("cbind(Sepal_Length, nothing) ~ 1", None, "nothing is missing in every"),
        (FORMULA, {"Sigma": "InverseWishart(2, 1)"}, "nu must be one number above 2"),
        (FORMULA, {"Sigma": "InverseWishart(5, [[1, 0], [0, 1]])"}, "3 by 3"),
    ],
)
def test_bad_input_is_refused(iris, formula, priors, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(formula, iris.assign(nothing=np.nan), priors=priors)
