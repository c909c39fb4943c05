"""gp(): kernels, the exact process, its approximations and their checks."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.factory.recipe import Recipe
from bayeslm.inference.laplace import approximate
from bayeslm.numerics.matrices import dense
from bayeslm.numerics.program import Program, on_draws
from bayeslm.terms.smooths.base import Points
from bayeslm.terms.smooths.checks import DEPENDENCE, neighbour_dependence
from bayeslm.terms.smooths.kernels import KERNELS
from tests.oracles import assert_means_agree, pymc_log_density


def waves(rows, curve=np.sin, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, (2, rows))
    data = pd.DataFrame({"x": x, "z": z, "g": rng.choice(["a", "b"], rows), "truth": curve(x)})
    return data.assign(y=data["truth"] + noise * rng.standard_normal(rows))


def rbf(s, t, length=1.3):
    return np.exp(-(np.subtract.outer(s, t) ** 2) / (2 * length**2))


def closed_form(kernel, data, new, sigma):
    """The mean and covariance of f at `new` (Rasmussen and Williams, equations 2.23 and 2.24)."""
    x = data["x"].to_numpy()
    gain = np.linalg.solve(kernel(x, x) + sigma**2 * np.eye(len(x)), kernel(x, new)).T
    return gain @ data["y"].to_numpy(), kernel(new, new) - gain @ kernel(x, new)


def assert_normal_draws(draws, mean, covariance):
    draws, sd = draws.to_numpy().reshape(-1, len(mean)), np.sqrt(covariance.diagonal())
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * sd / np.sqrt(len(draws))).all()
    assert draws.std(axis=0) == pytest.approx(sd, rel=4 / np.sqrt(2 * len(draws)))


@pytest.mark.parametrize("inputs", ["x", "x, z", "x, z, isotropic=True"])
@pytest.mark.parametrize("kernel", [*KERNELS, "rbf * periodic + linear", "(matern12 + brownian) * rbf(on='x')"])
def test_every_kernel_is_symmetric_and_positive_semi_definite(kernel, inputs):
    spec = bl.model(f'y ~ gp({inputs}, kernel="{kernel}", by=g)', waves(30)).spec
    process, rng = spec.terms[0], np.random.default_rng(0)
    covariance, nodes = process.covariance, process.nodes
    values = {key: start * rng.lognormal(0, 1.5, (20, start.shape[1])) for key, start in covariance.start.items()}
    matrices, diagonals = covariance.evaluate(
        lambda s: [covariance.matrix(s, nodes), covariance.diagonal(s, nodes)], values
    )
    scale = diagonals.max(axis=1)[:, None, None]
    assert matrices / scale == pytest.approx(matrices.mT / scale, abs=1e-12)
    assert np.linalg.eigvalsh(matrices / scale).min() > -1e-12
    assert matrices.diagonal(axis1=1, axis2=2) == pytest.approx(diagonals)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rbf(lengthscale=[2, 3])", pm.gp.cov.ExpQuad(2, [2, 3])),
        ("matern12(lengthscale=[2, 3])", pm.gp.cov.Matern12(2, [2, 3])),
        ("matern32(lengthscale=2)", pm.gp.cov.Matern32(2, 2)),
        ("matern52(lengthscale=2, on='z')", pm.gp.cov.Matern52(2, 2, active_dims=[1])),
        ("rational_quadratic(lengthscale=2, alpha=3)", pm.gp.cov.RatQuad(2, 3, 2)),
        ("periodic(lengthscale=0.7, period=4)", pm.gp.cov.Periodic(2, 4, 0.7)),
        (
            "linear(center=1, on='x') * rbf(lengthscale=2) + matern32(lengthscale=1)",
            pm.gp.cov.Linear(2, 1, active_dims=[0]) * pm.gp.cov.ExpQuad(2, 2) + pm.gp.cov.Matern32(2, 1),
        ),
    ],
)
def test_kernels_are_pymcs(text, expected):
    process = bl.model(f'y ~ gp(x, z, kernel="{text}")', waves(12), priors={"amplitude": 2}).spec.terms[0]
    found = process.covariance.at_one_draw(process.covariance.start, process.nodes)
    assert found == pytest.approx(4 * Program([], [expected(process.nodes.x)])()[0][0], rel=1e-5)


FIXED = {"amplitude": 1.5, "sigma": 0.3}


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ("kernel='rbf(lengthscale=1.3)'", rbf),
        ("kernel='rbf(lengthscale=1.3)', method='basis'", rbf),
        ("kernel='own'", rbf),
        ("kernel='own', method='basis'", rbf),
        ("kernel='brownian(origin=-4)'", lambda s, t: np.minimum.outer(s, t) + 4),
        ("kernel='matern12(lengthscale=2)'", lambda s, t: np.exp(-np.abs(np.subtract.outer(s, t)) / 2)),
    ],
)
@pytest.mark.parametrize("rows", [30, 90])
def test_with_fixed_parameters_the_posterior_is_the_closed_form(options, kernel, rows):
    data = waves(rows).round({"x": 1})  # with repeated inputs
    own = {"own": pm.gp.cov.ExpQuad(1, 1.3)}
    fit = bl.fit(f"y ~ 0 + gp(x, {options})", data, priors=FIXED, kernels=own, seed=1)
    new = np.array([data["x"][0], 4.321, -0.5, 11.0, 11.4, 13.0, 60.0])
    mean, covariance = closed_form(lambda s, t: 1.5**2 * kernel(s, t), data, new, 0.3)
    draws = fit.predict_draws(pd.DataFrame({"x": new}))
    assert_normal_draws(draws, mean, covariance)
    alone = fit.predict_draws(pd.DataFrame({"x": new[3:4]}))
    assert alone.to_numpy()[..., 0] == pytest.approx(draws.to_numpy()[..., 3], abs=1e-5)


def test_new_points_are_drawn_as_a_path():
    data, new = waves(40), np.array([12.0, 12.3])
    fit = bl.fit("y ~ 0 + gp(x, kernel='rbf(lengthscale=1.3)')", data, priors=FIXED, seed=1)
    mean, covariance = closed_form(lambda s, t: 1.5**2 * rbf(s, t), data, new, 0.3)
    step = np.array([[1.0, -1.0]])
    assert_normal_draws(
        fit.smooth_draws(data=pd.DataFrame({"x": new})).diff("row"), -step @ mean, step @ covariance @ step.T
    )


def test_the_posterior_mean_is_the_kernel_ridge_solution():
    data, strength = waves(25), 0.3**2 / 1.5**2
    spec = bl.model("y ~ 0 + gp(x, kernel='rbf(lengthscale=1.3)')", data, priors=FIXED).spec
    mean = spec.terms[0].basis @ build_target(spec).expand(np.zeros((1, 0)), None)[spec.terms[0].key].ravel()
    gram = rbf(data["x"].to_numpy(), data["x"].to_numpy())
    # |y - K a|^2 + strength a'Ka is least where (K + strength I) a = y.
    assert mean == pytest.approx(gram @ np.linalg.solve(gram + strength * np.eye(25), data["y"]), abs=1e-7)


@pytest.mark.parametrize("others", ["z", "s(z, k=4)", "gp(z, kernel='matern32')", "(1 | g)"])
def test_the_sampled_density_is_the_marginal_normal(others):
    data = waves(20).round({"x": 0})
    spec = bl.model(
        f"y ~ gp(x) + I(x * z) + {others}", data, priors=dict.fromkeys(["Intercept", "coef"], "Normal(0, 2)")
    ).spec
    target = build_target(spec)
    points = 0.5 * np.random.default_rng(0).standard_normal((4, target.size))
    values, expected = target.expand(points, None), []
    for draw in range(4):
        one = {key: value[draw : draw + 1] for key, value in values.items()}
        covariance = 4 * spec.bases[0] @ spec.bases[0].T + one["sigma"] ** 2 * np.eye(20)
        for term in spec.terms:
            factor = on_draws(lambda s, term=term: [term.factor(s)], one)[0][0]
            root = term.basis @ (factor[:, :, 0] if term.levels == 1 else factor.item() * np.eye(term.size))
            covariance += root @ root.T
        priors = sum(sum(each.log_prior(one[each.key]).values()) for each in spec.parameters)
        expected.append(
            stats.multivariate_normal(cov=covariance).logpdf(data["y"]) + priors.item() + points[draw].sum()
        )
    assert np.diff(target.log_density(points)) == pytest.approx(np.diff(expected), abs=1e-6)


def test_the_pymc_model_is_the_textbook_one(small):
    priors = {"lengthscale": "Gamma(3, 2)", "amplitude": "HalfNormal(2)"}
    model = bl.model("k ~ 0 + gp(x, kernel='matern12')", small, "poisson", priors)
    standard, x = np.random.default_rng(0).standard_normal((12, 1)), model.spec.terms[0].nodes.x[:, 0]
    point = {"lengthscale(gp(x))": 1.2, "amplitude(gp(x))": 0.8, "gp(x):weights_standard": standard}
    f = 0.8 * np.linalg.cholesky(np.exp(-np.abs(np.subtract.outer(x, x)) / 1.2)) @ standard[:, 0]
    expected = stats.poisson(np.exp(f[np.argsort(x)])).logpmf(small["k"]).sum() + stats.norm.logpdf(standard).sum()
    expected += stats.gamma(3, scale=0.5).logpdf(1.2) + stats.halfnorm(scale=2).logpdf(0.8)
    assert pymc_log_density(model.pymc, point) == pytest.approx(expected)


@pytest.mark.parametrize("case", ["gp_pois_regr-gp_regr", "gp_pois_regr-gp_pois_regr"])
def test_posteriordb(reference, case):
    (case,) = (each for each in json.loads((reference / "posteriordb.json").read_text()) if each["id"] == case)
    priors = {"lengthscale(gp(x))": "Gamma(25, 4)", "amplitude(gp(x))": "HalfNormal(2)"}
    priors |= {"sigma**2": "HalfNormal(1)"} if case["family"] == "gaussian" else {}
    fit = bl.fit(case["formula"], reference / case["data"]["csv"], case["family"], priors, seed=1)
    found = {"rho": fit.draws("lengthscale(gp(x))"), "alpha": fit.draws("amplitude(gp(x))")}
    if case["family"] == "gaussian":
        found |= {"sigma": fit.draws("sigma**2"), "noise_sd": fit.draws("sigma")}
    else:
        found |= {f"f[{row + 1}]": fit.predict_draws(kind="linear")[..., row] for row in range(11)}
    table, expected = (
        fit.table({name: draws.to_numpy() for name, draws in found.items()}),
        pd.DataFrame(case["parameters"]).T,
    )
    assert_means_agree(table, expected["mean"].astype(float), expected["mcse_mean"])
    assert table["sd"].to_numpy() == pytest.approx(expected.loc[table.index, "sd"].to_numpy(float), rel=0.1)
    assert fit.diagnostics.ok


@pytest.mark.parametrize("kernel", ["rbf", "matern52", "rational_quadratic", "rbf + linear"])
def test_a_basis_agrees_with_the_exact_process(kernel):
    data, new = waves(60), pd.DataFrame({"x": [0.5, 5.0, 9.5, 10.5, 12.0, 30.0]})
    exact, basis = (bl.fit(f"y ~ gp(x, kernel='{kernel}', method='{m}')", data, seed=1) for m in ("exact", "basis"))
    assert "exact on 60" in exact.smooths()["method"].item()
    assert "approximate" in basis.smooths()["method"].item()
    assert_means_agree(basis.summary(), exact.summary()["mean"], exact.summary()["mcse"])
    first, second = exact.predict(new), basis.predict(new)
    assert (np.abs(first["mean"] - second["mean"]) < 0.15 * first["sd"]).all()
    assert second["sd"].to_numpy() == pytest.approx(first["sd"].to_numpy(), rel=0.15)


def test_a_basis_grows_to_reach_detail_that_it_could_not_see(tmp_path):
    data = waves(2000, lambda x: np.sin(x) + 0.4 * np.sin(11 * x))
    fit = bl.fit("y ~ gp(x)", data, seed=1, draws=500)
    assert np.sqrt(np.mean((fit.predict()["mean"] - data["truth"]) ** 2)) < 0.07
    assert fit.diagnostics.ok
    fit.save(tmp_path / "fit.nc")
    assert bl.load(tmp_path / "fit.nc").predict(data[:5]).to_numpy() == pytest.approx(fit.predict(data[:5]).to_numpy())


@pytest.mark.parametrize("kernel", ["rbf", "rational_quadratic"])
def test_a_stated_basis_that_is_too_small_fails_the_checks(kernel):
    with pytest.warns(bl.ConvergenceWarning, match=r"gp\(x\).*basis functions|basis functions of gp\(x\)"):
        fit = bl.fit(f"y ~ gp(x, k=8, kernel='{kernel}')", waves(1000, lambda x: np.sin(4 * x)), seed=1)
    assert not fit.diagnostics.ok


def test_a_boundary_moves_out_for_a_long_length_scale():
    model = bl.model("y ~ gp(x)", waves(1000, lambda x: x))
    fit = model.fit(seed=1)
    assert fit.spec.terms[0].margin > 2 * model.spec.terms[0].margin
    assert fit.diagnostics.ok


def test_a_surface_on_many_rows_learns_a_length_scale_for_each_input():
    data = waves(600)
    fit = bl.fit("y ~ gp(x, z)", data, seed=1, draws=500)
    assert fit.probability("`lengthscale(gp(x, z))[z]` > 3 * `lengthscale(gp(x, z))[x]`") > 0.99
    assert np.sqrt(np.mean((fit.predict()["mean"] - data["truth"]) ** 2)) < 0.06
    assert len(fit.smooth(points=3)) == 9


@pytest.mark.parametrize("rows", [60, 500])
def test_by_gives_each_level_its_own_process(rows):
    data = waves(rows, noise=0.1)
    sign = np.where(data["g"] == "a", 1, -1)
    fit = bl.fit("y ~ gp(x, by=g)", data.assign(y=sign * data["y"]), seed=1)
    assert fit.predict(pd.DataFrame({"x": np.pi / 2, "g": ["b", "a"]}))["mean"].tolist() == pytest.approx(
        [-1, 1], abs=0.2
    )


@pytest.mark.parametrize(("rows", "frequency", "height"), [(100, 5, 0.3), (120, 12, 0.4), (100, 3, 0.1)])
def test_the_search_finds_the_highest_of_several_modes(rows, frequency, height):
    data = waves(rows, lambda x: np.sin(x / 2) + height * np.sin(frequency * x), noise=0.1)
    target = build_target(bl.model("y ~ gp(x)", data).spec)
    grid = np.stack(np.meshgrid(np.linspace(-3, 0, 10), np.linspace(-3, 1.5, 20), [0, 0.5]), axis=-1).reshape(-1, 3)
    assert max(mode.height for mode in approximate(target, np.random.default_rng(0))) > target.log_density(grid).max()


@pytest.mark.parametrize("kernel", ["brownian", "matern12"])
def test_a_chain_has_the_density_and_slopes_of_the_dense_process(kernel):
    data = waves(60)
    # A product with a constant kernel is the same process, but is not seen to be a chain.
    own = {"one": pm.gp.cov.Constant(1.0)}
    priors = {"lengthscale": "Gamma(3, 1)"} if kernel == "matern12" else {}
    chain, full = (
        build_target(bl.model(f"y ~ z + gp(x, kernel='{text}', by=g)", data, priors=priors, kernels=own).spec)
        for text in (kernel, f"{kernel} * one")
    )
    points = np.random.default_rng(0).standard_normal((5, chain.size))
    assert chain.density.cost < full.density.cost / 5
    assert chain.log_density(points) == pytest.approx(full.log_density(points), abs=1e-4)
    assert chain.gradient(points) == pytest.approx(full.gradient(points), abs=1e-3)


def test_a_rough_process_on_many_inputs_is_checked_against_its_nodes():
    data = waves(6000)
    fit = bl.fit("y ~ gp(x, kernel='brownian')", data, seed=1, draws=250)
    assert "approximate" in fit.smooths()["method"].item()
    assert not fit.spec.terms[0].problems(fit.sample.values, lambda: fit.spec.likelihood.working(data["y"].to_numpy()))
    assert np.sqrt(np.mean((fit.predict(data[:500])["mean"] - data["truth"][:500]) ** 2)) < 0.06


@pytest.mark.parametrize("term", ["s(x)", "gp(x)", "gp(x, k=20)", "gp(x, z, k=20)", "gp(x, kernel='brownian')"])
def test_a_refit_to_fewer_rows_keeps_the_basis(term):
    spec = bl.model(f"y ~ {term}", waves(60)).spec
    for whole, part in zip(spec.terms, Recipe.of(spec).on_rows(np.arange(20, 60)).build().terms, strict=True):
        assert dense(part.basis) == pytest.approx(dense(whole.basis)[20:])


def test_copies_that_the_process_could_interpolate_are_refused(small):
    with pytest.raises(bl.BayesLMError, match="sigma has no posterior"):
        bl.model("y ~ gp(x)", small.assign(w=2), weights="w")


def test_an_unknown_period_is_found():
    fit = bl.fit("y ~ gp(x, kernel='periodic')", waves(50, lambda x: np.sin(5 * x)), seed=1)
    assert float(fit.draws("period(gp(x))").median()) == pytest.approx(2 * np.pi / 5, rel=0.02)


@pytest.mark.parametrize("inputs", [1, 2])
def test_independent_residuals_of_any_spread_raise_no_alarm(inputs):
    rng = np.random.default_rng(0)
    points = Points(rng.random((2000, inputs)), np.zeros(2000, int))
    noise = rng.standard_t(3, (20, 2000)) * np.exp(3 * points.x[:, 0])
    assert max(neighbour_dependence(points, scores) for scores in noise) < DEPENDENCE
    assert neighbour_dependence(points, rng.standard_normal(2000) + np.sin(40 * points.x[:, 0])) > DEPENDENCE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("kernel='rfb'", "Did you mean 'rbf'"),
        ("kernel=rbf", "quotes"),
        ("kernel=''", "must be text"),
        ("kernel='rbf - linear'", "sum or product"),
        ("kernel='periodic(12)'", "need names"),
        ("kernel='rbf(period=2)'", "no option 'period'"),
        ("kernel='rbf(lengthscale=-1)'", "no mass"),
        ("kernel='rbf(lengthscale=[1, 2])'", "finite number"),
        ("kernel='brownian(origin=5)'", "starts at 5"),
        ("kernel='(rbf + linear) * (rbf + linear) * (rbf + linear) * (rbf + linear)'", "limit is 8"),
        ("kernel='periodic'", "State the period"),
        ("kernel='text'", "pm.gp.cov object"),
        ("kernel='random'", "random variable"),
        ("kernel='wide'", "cannot be evaluated"),
        ("method='exact'", "limit for an exact process is 1,000"),
        ("method='fast'", "method must be"),
        ("k=100000", "from 2 to 500"),
    ],
)
@pytest.mark.filterwarnings("ignore:Only 3 column")
def test_bad_processes_are_refused(options, message):
    kernels = {"text": "rbf", "random": pm.gp.cov.ExpQuad(1, pm.Gamma.dist(2, 1)), "wide": pm.gp.cov.ExpQuad(3, 1)}
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model(f"y ~ gp(x, {options})", waves(3000), kernels=kernels)
