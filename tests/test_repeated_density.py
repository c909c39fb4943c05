"""The densities behind repeated measures, against SciPy and numerical derivatives."""

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from scipy import stats
from scipy.linalg import block_diag

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.numerics.predictor import Predictor
from bayeslm.numerics.program import on_draws
from tests.oracles import pymc_log_density
from tests.trials import subject_covariance, trial, with_gaps

STRUCTURES = ["us", "ar1", "ar1h", "cs", "csh", "toep", "toeph", "sp_exp"]


def term(structure, given="id"):
    return f"{structure}({'time' if structure == 'sp_exp' else 'visit'} | {given})"


@pytest.mark.parametrize("given", ["id", "arm / id"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_route_to_the_likelihood_agrees_with_scipy(structure, given):
    rng = np.random.default_rng(1)
    data = with_gaps(trial(40, 5)).dropna().assign(w=lambda d: 1 + d.id % 3).sample(frac=0.85, random_state=1)
    spec = bl.model(f"y ~ x + arm + {term(structure, given)}", data, weights="w").spec
    likelihood, target = spec.likelihood, build_target(spec)
    values = target.expand(0.5 * rng.standard_normal((1, target.size)), rng)
    reported = {name: draws[0] for name, draws in spec.report(values).items()}
    eta = reported["Intercept"] + reported["x"] * data.x + reported["arm[drug]"] * (data.arm == "drug")
    columns = rng.normal(size=(len(data), 3))

    densities, total, products = {}, 0.0, 0.0
    for positions in data.groupby("id").indices.values():
        rows = data.iloc[positions]
        covariance = subject_covariance(structure, reported, rows, rows.arm.iloc[0] if "/" in given else "")
        density = stats.multivariate_normal(eta.iloc[positions], covariance).logpdf(rows.y)
        densities[likelihood.units[positions[0]]] = density
        total += rows.w.iloc[0] * density
        products += rows.w.iloc[0] * columns[positions].T @ np.linalg.solve(covariance, columns[positions])

    predictor = Predictor(eta.to_numpy(), [], [])
    found = on_draws(lambda s: [likelihood.log_density(predictor, s), likelihood.cross_products(columns, s)], values)
    assert found[0][0] == pytest.approx(total, rel=1e-10)
    np.testing.assert_allclose(found[1][0], products, rtol=1e-9)
    by_subject = likelihood.unit_log_density(eta.to_numpy()[None, :, None], values, np.arange(len(data)))
    np.testing.assert_allclose(by_subject[:, 0], [densities[code] for code in sorted(densities)], rtol=1e-10)


@pytest.mark.parametrize("structure", ["us", "toeph", "ar1", "sp_exp"])
def test_gradient_matches_differences(structure):
    target = build_target(bl.model(f"y ~ arm + {term(structure)} + (1 | site)", with_gaps(trial())).spec)
    point, steps = 0.3 * np.random.default_rng(2).standard_normal((1, target.size)), 1e-5 * np.eye(target.size)
    differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-5
    np.testing.assert_allclose(target.gradient(point)[0], differences, rtol=1e-5, atol=1e-6)


def test_integrated_density_is_the_marginal_normal():
    data = with_gaps(trial(20)).dropna()
    priors = {"Intercept": "Normal(0, 3)", "x": "Normal(0, 2)", "sigma": "HalfFlat()", "sd": 1.5}
    spec = bl.model("y ~ x + ar1(visit | id) + (1 | site)", data, priors=priors).spec
    target, sites = build_target(spec), data.site.to_numpy()
    points = np.random.default_rng(3).standard_normal((3, target.size))
    reported = spec.report(target.expand(points, None))
    expected = []
    for draw in range(3):
        one = {name: draws[draw] for name, draws in reported.items()}
        residual = block_diag(*(subject_covariance("ar1", one, rows) for _, rows in data.groupby("id")))
        covariance = residual + 9 + 4 * np.outer(data.x, data.x) + 1.5**2 * (sites[:, None] == sites)
        jacobian = np.log(one["sigma"] * (1 - one["rho"] ** 2))
        expected.append(stats.multivariate_normal(cov=covariance).logpdf(data.y) + jacobian)
    assert np.ptp(target.log_density(points) - expected) < 1e-8


def matrix_of(reported):
    return subject_covariance("us", reported, trial(1))


def stated_density(name, reported):
    """The log prior of the reported parameters, from its definition and up to a constant."""
    if name == "toeplitz":
        return 1.5 * np.linalg.slogdet(subject_covariance("toep", reported | {"sigma": 1}, trial(1)))[1]
    covariance = matrix_of(reported)
    sd = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(sd, sd)
    if name == "wishart":
        return stats.invwishart(7, 2 * np.eye(4)).logpdf(covariance) + 4 * np.log(sd).sum()
    if name == "uniform":  # Barnard, McCulloch and Meng (2000), equation 8, through the principal minors
        minors = [np.linalg.slogdet(np.delete(np.delete(correlation, i, 0), i, 1))[1] for i in range(4)]
        return 5 * np.linalg.slogdet(correlation)[1] - 2.5 * sum(minors) - sd.sum()
    if name == "variances":
        return (stats.invgamma(2, scale=3).logpdf(sd**2) + np.log(sd)).sum()
    return 2 * np.linalg.slogdet(correlation)[1] - (sd.sum() if name == "lkj" else 0)


PRIORS = {
    "lkj": {"cor": "LKJ(3)", "sigma": "Exponential(1)"},
    "bounded": {"cor": "LKJ(3)", "sigma": "Uniform(0, 30)"},
    "variances": {"sigma**2": "InverseGamma(2, 3)", "cor": "LKJ(1)"},
    "uniform": {"cor": "UniformMarginals()", "sigma": "Exponential(1)"},
    "wishart": {"Sigma": "InverseWishart(7, 2)"},
    "toeplitz": {"cor": "LKJ(2.5)"},
}


@pytest.mark.parametrize("name", PRIORS)
def test_coordinates_carry_the_stated_prior(name):
    formula = f"y ~ {term('toep' if name == 'toeplitz' else 'us')}"
    parameter = bl.model(formula, trial(), priors=PRIORS[name]).spec.likelihood.parameters[-1]
    size, gaps = parameter.size, []
    points = np.random.default_rng(4).standard_normal((3, 1, size)) + np.vstack(
        [np.zeros(size), 1e-5 * np.eye(size), -1e-5 * np.eye(size)]
    )
    value, prior, jacobian = on_draws(lambda s: parameter.constrain(s["x"]), {"x": points.reshape(-1, size)})
    reported = parameter.report(value)
    own = sum(parameter.log_prior(value).values())
    for first in range(0, len(value), 2 * size + 1):
        around = np.array(list(reported.values()))[:, first + 1 : first + 1 + 2 * size]
        volume = np.linalg.slogdet(around[:, :size] - around[:, size:])[1]
        stated = stated_density(name, {key: draws[first] for key, draws in reported.items()})
        gaps.append([prior[first] + jacobian[first] - stated - volume, prior[first] - own[first]])
    assert np.ptp(gaps, axis=0).max() < 1e-6


@pytest.mark.parametrize("name", ["uniform", "wishart", "toeplitz"])
def test_pymc_and_the_package_draw_the_same_prior(name):
    model = bl.model(f"y ~ {term('toep' if name == 'toeplitz' else 'us')}", trial(), priors=PRIORS[name])
    own = model.spec.report(model.spec.sample_prior(4000, np.random.default_rng(5)))
    names = [key for key in own if key != "Intercept"]
    theirs = pm.draw([model.pymc[key] for key in names], 400, random_seed=5, mode=Mode("py", None))
    assert min(stats.ks_2samp(own[key], draws).pvalue for key, draws in zip(names, theirs, strict=True)) > 1e-4
    if name == "uniform":
        assert stats.kstest(own["cor[V2,V4]"], stats.uniform(-1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("structure", ["cs", "ar1"])
def test_the_pymc_model_has_the_likelihood_and_draws_correlated_subjects(structure):
    data = with_gaps(trial(1000)).dropna()
    priors = {"Intercept": 0.5, "sigma": 2, "rho": "Uniform(0, 1)"}
    model = bl.model(f"y ~ 1 + {term(structure)}", data.head(50), priors=priors).pymc
    point = {"sigma": 2, "rho": 0.6}
    expected = sum(
        stats.multivariate_normal(cov=subject_covariance(structure, point, rows)).logpdf(rows.y - 0.5)
        for _, rows in data.head(50).groupby("id")
    )
    assert pymc_log_density(model, point) == pytest.approx(expected)
    model = bl.model(f"y ~ 1 + {term(structure)}", data, priors=priors | {"rho": 0.6}).pymc
    drawn = data.assign(y=pm.draw(model["y"], random_seed=1, mode=Mode("py", None)))
    wide = drawn.pivot(index="id", columns="visit", values="y")
    np.testing.assert_allclose(wide.cov(), subject_covariance(structure, point, trial(1)), atol=0.75)  # 4 SEs


@pytest.mark.parametrize("structure", ["us", "ar1", "sp_exp"])
def test_neither_the_order_of_rows_nor_the_form_of_a_missed_visit_matters(structure):
    full = trial()
    marked = full.assign(y=full.y.mask(full.index % 7 == 0))
    absent = marked.dropna()
    forms = [marked, absent, absent.sample(frac=1, random_state=1), absent.sort_values("arm")]
    targets = [build_target(bl.model(f"y ~ arm * visit + {term(structure)}", data).spec) for data in forms]
    points = np.random.default_rng(6).standard_normal((3, targets[0].size))
    assert np.ptp([target.log_density(points) for target in targets], axis=0).max() < 1e-7


def test_a_weight_is_a_repeated_subject():
    data = with_gaps(trial()).assign(w=lambda d: 1 + d.id % 3)
    repeated = data.loc[data.index.repeat(data.w)]
    repeated = repeated.assign(id=10 * repeated.id + repeated.groupby(level=0).cumcount())
    formula = "y ~ arm * visit + us(visit | id)"
    weighted, plain = (
        build_target(m.spec) for m in (bl.model(formula, data, weights="w"), bl.model(formula, repeated))
    )
    points = np.random.default_rng(7).standard_normal((3, plain.size))
    np.testing.assert_allclose(weighted.log_density(points), plain.log_density(points), rtol=1e-9)
