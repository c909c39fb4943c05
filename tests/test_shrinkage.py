"""Ridge, lasso and horseshoe priors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeslm as bl
from bayeslm.factory.collapsed import build_target
from bayeslm.numerics.program import on_draws
from tests.oracles import assert_means_agree, pymc_log_density

PRIORS = ["Ridge()", "Lasso()", "Horseshoe()", "GroupHorseshoe()"]


def sparse(rows, columns):
    """The formula and data of a regression in which three correlated predictors matter."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    data = pd.DataFrame(x).add_prefix("x")
    return "y ~ " + " + ".join(data.columns), data.assign(y=x[:, :3] @ [3, -2, 2] + rng.standard_normal(rows))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("k", "poisson")])
def test_the_sampled_density_is_the_textbook_one(small, prior, response, family):
    """With nothing integrated out, the two differ by the Jacobian of the map between their coordinates."""
    model = bl.model(f"{response} ~ x + g + f", small, family, {"coef": prior})
    spec, target = model.spec, build_target(model.spec, integrate=False)
    latent, names = spec.coefficients.latents[0][0], [variable.name for variable in model.pymc.free_RVs]

    def textbook(points):
        values = target.expand(points, None)
        (factor,) = on_draws(lambda symbols: [latent.factor(symbols)], values)
        values |= {f"{latent.key}_standard": values[latent.key] / factor[:, 0]}
        values |= {f"{key}**2": value**2 for key, value in values.items()} | spec.coefficients.derived(values)
        return {name: values[name] for name in names}

    differences = []
    for point in 0.5 * np.random.default_rng(0).standard_normal((3, target.size)):
        steps = 1e-6 * np.vstack([np.eye(target.size), -np.eye(target.size)])
        moved = np.hstack([value.reshape(len(steps), -1) for value in textbook(point + steps).values()])
        jacobian = np.linalg.slogdet((moved[: target.size] - moved[target.size :]) / 2e-6)[1]
        stated = pymc_log_density(model.pymc, {name: value[0] for name, value in textbook(point[None]).items()})
        differences.append(target.log_density(point[None])[0] - stated - jacobian)
    assert np.ptp(differences) < 1e-5


@pytest.mark.parametrize(("prior", "kind"), [("Ridge", stats.norm), ("Lasso", stats.laplace)])
def test_one_coefficient_matches_quadrature(small, prior, kind):
    priors = {"x": f"{prior}()", f"{prior.lower()}_scale": 0.2, "sigma": 3, "Intercept_centered": "Flat()"}
    fit = bl.fit("y ~ x", small, priors=priors, seed=1)
    grid, x = np.linspace(-3, 5, 8001), small["x"] - small["x"].mean()
    likelihood = stats.norm(x @ small["y"] / (x @ x), 3 / np.sqrt(x @ x)).pdf(grid)
    density = likelihood * kind(0, 0.2 * small["y"].std() / small["x"].std()).pdf(grid)
    assert_means_agree(fit.summary(), {"x": np.average(grid, weights=density)})


@pytest.mark.parametrize("prior", PRIORS[1:])
def test_elimination_among_the_rows_is_the_same_as_among_the_columns(prior):
    spec = bl.model(*sparse(8, 14), priors={"coef": prior}).spec
    latent, by_rows = spec.coefficients.latents[0][0], build_target(spec)
    assert latent.wide
    latent.wide = False
    by_columns, rng = build_target(spec), np.random.default_rng(0)
    points = rng.standard_normal((4, by_rows.size))
    assert by_rows.log_density(points) == pytest.approx(by_columns.log_density(points))
    assert by_rows.expand(points, None)["coef"] == pytest.approx(by_columns.expand(points, None)["coef"])
    first, second = (each.expand(points[[0] * 4000], rng)["coef"].std(axis=0) for each in (by_rows, by_columns))
    assert first == pytest.approx(second, rel=4 / np.sqrt(4000))


def test_the_horseshoe_finds_three_signals_among_more_predictors_than_rows():
    fit = bl.fit(*sparse(35, 45), priors={"coef": "Horseshoe()"}, seed=1)
    means = fit.summary()["mean"].filter(regex=r"^x").to_numpy()
    assert means[:3] == pytest.approx([3, -2, 2], abs=0.6)
    assert np.abs(means[3:]).max() < 0.4
    assert fit.diagnostics.ok


def test_a_group_horseshoe_keeps_or_drops_whole_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.choice(list("pqrstu"), 120) for name in "abc"})
    data["y"] = data["a"].map(dict(zip("pqrstu", [0, 2, -2, 1, -1, 3], strict=True))) + rng.standard_normal(120)
    shrunk, plain = (bl.fit("y ~ a + b + c", data, priors=p, seed=1).summary() for p in ({"coef": PRIORS[3]}, None))
    kept, dropped = (shrunk["sd"].filter(regex=name) / plain["sd"].filter(regex=name) for name in (r"^a\[", r"^[bc]\["))
    assert kept.min() > 0.85
    assert dropped.max() < 0.7


@pytest.mark.parametrize(("left", "family"), [("cbind(y, k)", "gaussian"), ("g", "multinomial")])
def test_a_predictors_row_shares_one_local_scale_across_responses(small, left, family):
    spec = bl.model(f"{left} ~ x + f + z", small, family, {"coef": "GroupHorseshoe()"}).spec
    ((latent, positions),) = spec.coefficients.latents
    assert len(positions) == 6
    assert latent.sets[:3].tolist() == latent.sets[3:].tolist()
    assert len({*latent.sets}) == 3


def test_other_units_only_rescale_the_coefficients():
    formula, data = sparse(30, 5)
    first = bl.fit(formula, data, priors={"coef": "Lasso()"}, seed=1).summary()
    second = bl.fit(formula, data.assign(x0=2000 + 1e6 * data["x0"]), priors={"coef": "Lasso()"}, seed=1).summary()
    second.loc["x0"] *= 1e6
    assert_means_agree(second, first["mean"].drop("Intercept"), first["mcse"])


def test_equal_priors_share_a_scale_and_a_narrower_key_opts_out(small):
    priors = {"coef": "Ridge()", "x": "Normal(0, 5)", "z": "Ridge(0.1)"}
    spec = bl.model("y ~ x + g + f + z", small, priors=priors).spec
    covered = {each.name: [spec.coefficients.names[i] for i in own] for each, own in spec.coefficients.latents}
    assert covered == {"ridge": ["g[b]", "g[c]", "f[lo]"], "ridge_2": ["z"]}


def test_prior_draws_follow_the_stated_scales(small):
    spec = bl.model("y ~ x + z", small, priors={"coef": "Lasso()", "lasso_scale": 0.5}).spec
    slopes = spec.sample_prior(4000, np.random.default_rng(0))["coef"][:, 1]
    assert stats.kstest(slopes, stats.laplace(0, 0.5 * small["y"].std() / small["x"].std()).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"coef": "Horseshoe(5)"}, "covers only 2"),
        ({"Intercept": "Ridge()"}, "cannot be the prior of 'Intercept'"),
        ({"sigma": "Horseshoe()"}, "cannot be the prior of 'sigma'"),
        ({"coef": "Lasso(-1)"}, "must be positive"),
    ],
)
def test_bad_shrinkage_is_refused(small, priors, message):
    with pytest.raises(bl.BayesLMError, match=message):
        bl.model("y ~ x + z", small, priors=priors)


def test_with_more_predictors_than_rows_the_density_holds_as_sigma_vanishes():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(20, 51)), columns=["y", *(f"x{i}" for i in range(50))])
    target = build_target(bl.model(f"y ~ {' + '.join(data.columns[1:])}", data, priors={"coef": "Lasso()"}).spec)
    points = np.zeros((2, target.size))
    points[:, 0] = -8, -12
    # The likelihood no longer depends on sigma, which leaves the Jacobian of log(sigma).
    assert np.diff(target.log_density(points)).item() == pytest.approx(-4, abs=0.01)
