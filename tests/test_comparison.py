from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import expit, log_softmax, logsumexp

import bayeslm as bl
from bayeslm.validation import leave_one_out, pointwise
from bayeslm.validation.pointwise import Pointwise
from bayeslm.validation.units import find_units

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")
QUICK = {"seed": 1, "chains": 2, "draws": 200}
KNOWN = {"Intercept": "Normal(0, 10)", "x": "Normal(0, 10)", "sigma": 0.7}


@pytest.fixture(scope="module")
def sleep(dataset):
    return dataset("lme4", "sleepstudy")


@pytest.fixture(scope="module")
def mixed(sleep):
    return bl.fit("Reaction ~ Days + (Days | Subject)", sleep, seed=1)


@pytest.fixture
def nested():
    """Three sites with 1, 2 and 3 subjects of four visits."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(6), 4)
    data = pd.DataFrame({"id": subject, "site": np.array(list("abbccc"))[subject], "visit": np.tile(range(4), 6)})
    data = data.assign(x=rng.normal(size=24), y=rng.normal(size=24), k=rng.poisson(2, 24), w=1 + np.arange(24) % 3)
    return data.assign(z=rng.integers(2, size=24), label=rng.choice(list("pqr"), 24)).sample(frac=1, random_state=0)


def at_a_prior_draw(model, unit):
    """The parameters of one draw by name, and the log likelihood of each unit there."""
    spec = model.spec
    values = spec.sample_prior(1, np.random.default_rng(3))
    units = find_units(spec, unit)
    densities = Pointwise(spec, units).blocks(np.asarray, spec, values)[:, 0]
    return {name: draws.item() for name, draws in spec.report(values).items()}, dict(
        zip(units.labels, densities, strict=True)
    )


def exact_loo(data):
    """The closed form under KNOWN: y is jointly normal, so each row's conditional comes from the precision."""
    X = np.column_stack([np.ones(len(data)), data.x])
    precision = np.linalg.inv(100 * X @ X.T + 0.49 * np.eye(len(data)))
    variance = 1 / precision.diagonal()
    return stats.norm.logpdf(variance * (precision @ data.y), 0, np.sqrt(variance))


def test_loo_and_kfold_match_the_closed_form(small):
    fit = bl.fit("y ~ x", small, priors=KNOWN, seed=1)
    # Each score is the log of a mean of 4,000 terms whose coefficient of variation is below 1.
    np.testing.assert_allclose(fit.loo().elpd_i, exact_loo(small), atol=4 / np.sqrt(4000))
    np.testing.assert_allclose(fit.kfold(12).elpd_i, exact_loo(small), atol=4 / np.sqrt(4000))


def test_loo_is_what_arviz_makes_of_the_log_likelihood(sleep):
    fit = bl.fit("Reaction ~ Days", sleep, seed=1)
    tree = fit.idata.copy()
    tree["log_likelihood"] = xr.DataTree(fit.log_likelihood().to_dataset())
    ours, theirs = fit.loo(), az.loo(tree)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p), abs=0.01)
    assert ours.unit == "row" and "Unit: a row, of 180" in str(ours)


def test_a_high_pareto_k_is_mended_by_a_refit_within_the_bound(small):
    data = small.assign(x=[*small.x[:11], 30], y=[*small.y[:11], 44])
    fit = bl.fit("y ~ x", data, priors=KNOWN, seed=1)
    with pytest.warns(bl.BayesLMWarning, match=r"Pareto k is above 0.7 for 1 of 12.*refits=1"):
        assert fit.loo(refits=0).warning
    mended = fit.loo()
    assert mended.refitted == [11] and not mended.warning
    assert mended.elpd_i[11] == pytest.approx(exact_loo(data)[11], abs=0.12)  # 4 Monte Carlo errors of the refit


def test_gaussian_effects_are_integrated_out_exactly(nested):
    theta, densities = at_a_prior_draw(bl.model("y ~ x + (1 | site) + (x | id)", nested, weights="w"), "site")
    a, b, r = theta["sd(Intercept|id)"], theta["sd(x|id)"], theta["cor(Intercept,x|id)"]
    for site, rows in nested.loc[nested.index.repeat(nested.w)].groupby("site"):
        X, same = np.column_stack([np.ones(len(rows)), rows.x]), np.equal.outer(*[rows.id.to_numpy()] * 2)
        covariance = X @ [[a * a, r * a * b], [r * a * b, b * b]] @ X.T * same + theta["sd(Intercept|site)"] ** 2
        covariance += theta["sigma"] ** 2 * np.eye(len(rows))
        expected = stats.multivariate_normal.logpdf(rows.y, X @ [theta["Intercept"], theta["x"]], covariance)
        assert densities[site] == pytest.approx(expected, rel=1e-8)


def test_effects_are_integrated_out_under_a_residual_covariance(nested):
    model = bl.model("y ~ 1 + (1 | site) + (1 | id) + ar1(visit | id)", nested)
    theta, densities = at_a_prior_draw(model, "site")
    (rho,) = (value for name, value in theta.items() if name.startswith(("rho", "cor")))
    for site, rows in nested.sort_values(["id", "visit"]).groupby("site"):
        within = theta["sigma"] ** 2 * toeplitz(rho ** np.arange(4)) + theta["sd(Intercept|id)"] ** 2
        covariance = np.kron(np.eye(len(rows) // 4), within) + theta["sd(Intercept|site)"] ** 2
        expected = stats.multivariate_normal.logpdf(rows.y - theta["Intercept"], cov=covariance)
        assert densities[site] == pytest.approx(expected, rel=1e-8)


def on_a_grid(log_likelihood, dimensions):
    """The log of the mean of a likelihood over standard normals, by the trapezoid rule."""
    line = np.linspace(-8, 8, 321)
    nodes = np.array(np.meshgrid(*[line] * dimensions)).reshape(dimensions, -1)
    return logsumexp(log_likelihood(*nodes) + (stats.norm.logpdf(nodes) + np.log(0.05)).sum(axis=0))


def test_quadrature_matches_a_fine_grid(nested):
    priors = {"Intercept": 0.5, "sd": 2}
    _, binary = at_a_prior_draw(bl.model("z ~ 1 + (1 | id)", nested, "bernoulli", priors), "id")
    _, robust = at_a_prior_draw(bl.model("y ~ 1 + (1 | id)", nested, "student_t", priors | {"sigma": 1, "nu": 3}), "id")
    _, slopes = at_a_prior_draw(bl.model("k ~ 1 + (x || id)", nested, "poisson", priors), "id")
    _, classes = at_a_prior_draw(bl.model("label ~ 1 + (1 | id)", nested, "multinomial", priors), "id")

    def check(subject, x, y, z, k, label):
        def multinomial(a, b):
            return log_softmax([0 * a, 0.5 + 2 * a, 0.5 + 2 * b], axis=0)[label[:, 0]].sum(axis=0)

        expected = [
            on_a_grid(lambda a: stats.bernoulli.logpmf(z, expit(0.5 + 2 * a)).sum(axis=0), 1),
            on_a_grid(lambda a: stats.t.logpdf(y, 3, 0.5 + 2 * a).sum(axis=0), 1),
            on_a_grid(lambda a, b: stats.poisson.logpmf(k, np.exp(0.5 + 2 * a + 2 * b * x)).sum(axis=0), 2),
            on_a_grid(multinomial, 2),
        ]
        assert [each[subject] for each in (binary, robust, slopes, classes)] == pytest.approx(expected, abs=3e-3)

    for subject, rows in nested.assign(label=nested.label.map("pqr".index)).groupby("id"):
        check(str(subject), *(rows[[name]].to_numpy() for name in ("x", "y", "z", "k", "label")))


def test_many_nested_effects_match_iterated_integrals(nested):
    model = bl.model("k ~ 1 + (1 | site) + (1 | id)", nested, "poisson", {"Intercept": 0.5, "sd": 1})
    subjects = [rows[["k"]].to_numpy() for _, rows in nested.query("site == 'c'").groupby("id")]

    def subject(k, a):
        return on_a_grid(lambda b: stats.poisson.logpmf(k, np.exp(0.5 + a + b)).sum(axis=0), 1)

    expected = on_a_grid(np.vectorize(lambda a: sum(subject(k, a) for k in subjects)), 1)
    assert at_a_prior_draw(model, "site")[1]["c"] == pytest.approx(expected, abs=0.01)


def held_out(log_densities, effective):
    """The log of the mean density over a refit's draws, and its Monte Carlo error."""
    densities = np.exp(log_densities - np.max(log_densities))
    return np.log(densities.mean()) + np.max(log_densities), densities.std() / densities.mean() / np.sqrt(effective)


def normal_log_densities(residuals, covariances):
    squares = (residuals * np.linalg.solve(covariances, residuals[..., None])[..., 0]).sum(axis=1)
    return -(squares + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


@pytest.mark.parametrize("subject", [308, 335, 372])
def test_subject_loo_agrees_with_exact_refits_on_sleepstudy(sleep, mixed, subject):
    refit = bl.fit(mixed.spec.formula.text, sleep[sleep.Subject != subject], priors=mixed.model.priors, seed=2)
    rows, theta = sleep[sleep.Subject == subject], refit.parameters
    X = np.column_stack([np.ones(10), rows.Days])
    a, b, r = (theta[f"{name}|Subject)"] for name in ("sd(Intercept", "sd(Days", "cor(Intercept,Days"))
    covariances = X @ np.array([[a * a, r * a * b], [r * a * b, b * b]]).T @ X.T
    covariances += theta["sigma"][:, None, None] ** 2 * np.eye(10)
    residuals = rows.Reaction.to_numpy() - np.column_stack([theta["Intercept"], theta["Days"]]) @ X.T
    expected, error = held_out(normal_log_densities(residuals, covariances), refit.diagnostics.ess_bulk)
    score = mixed.loo("Subject").elpd_i.sel(Subject_level=str(subject))
    assert abs(score - expected) < 4 * np.sqrt(2) * error


def test_subject_loo_agrees_with_exact_refits_on_btheb():
    trial = pd.read_csv(Path(__file__).parents[1] / "models/data/btheb.csv").dropna()
    fit = bl.fit("bdi ~ bdi_pre + treatment * visit + us(visit | subject)", trial, seed=1)
    loo = fit.loo()
    assert loo.unit == "subject" and loo.n_data_points == trial.subject.nunique()
    for subject in (1, 2):  # one who dropped out, and one who did not
        rows = trial[trial.subject == subject]
        refit = bl.fit(fit.spec.formula.text, trial.drop(rows.index), priors=fit.model.priors, seed=2)
        residuals = rows.bdi.to_numpy() - refit.predict_draws(rows, "linear").values.reshape(-1, len(rows))
        covariances = refit.spec.likelihood.matrices(refit.sample.values)[0][:, : len(rows), : len(rows)]
        expected, error = held_out(normal_log_densities(residuals, covariances), refit.diagnostics.ess_bulk)
        assert abs(loo.elpd_i.sel(subject_level=str(subject)) - expected) < 4 * np.sqrt(2) * error


def test_blocks_and_thinning_change_only_what_they_say(mixed, monkeypatch):
    whole, loo = mixed.log_likelihood("Subject"), mixed.loo(refits=0)
    monkeypatch.setattr(pointwise, "BLOCK_ELEMENTS", 20_000)
    np.testing.assert_allclose(mixed.log_likelihood("Subject"), whole, rtol=1e-10)
    monkeypatch.setattr(leave_one_out, "MANY_UNITS", 10)
    assert mixed.loo(refits=0).elpd == pytest.approx(loo.elpd, abs=0.1)
    monkeypatch.setattr(leave_one_out, "MOST_DENSITIES", 1)
    assert "1,000 of the 4,000 draws" in str(mixed.loo(refits=0))


def test_frequency_weights_are_repeated_rows(nested):
    repeated = nested.loc[nested.index.repeat(nested.w)]
    a, b = bl.fit("y ~ x", nested, priors=KNOWN, weights="w", seed=1), bl.fit("y ~ x", repeated, priors=KNOWN, seed=1)
    b = bl.Posterior(replace(b.sample, values=a.sample.values))  # one posterior, so the draws can be shared
    np.testing.assert_allclose(a.loo().elpd_i, b.loo().elpd_i)
    np.testing.assert_allclose(a.kfold(3).elpd_i, b.kfold(3).elpd_i, atol=4 * np.sqrt(2 / 4000))
    assert bl.compare({"weighted": a, "repeated": b}).dse.max() < 1e-6


def test_a_transformed_response_includes_its_jacobian(small):
    fit = bl.fit("log(y) ~ x", small, **QUICK)
    theta = fit.parameters
    median = np.exp(theta["Intercept"][:, None] + np.outer(theta["x"], small.x))
    expected = stats.lognorm.logpdf(small.y.to_numpy(), theta["sigma"][:, None], scale=median)
    np.testing.assert_allclose(fit.log_likelihood().values.reshape(-1, 12), expected, atol=1e-7)


def test_units_of_the_response_and_row_order_change_no_comparison(small):
    thousandths = {"Intercept": "Normal(0, 10000)", "x": "Normal(0, 10000)", "sigma": 700}
    fits = {
        "plain": bl.fit("y ~ x", small, priors=KNOWN, seed=1),
        "scaled": bl.fit("I(1000 * y) ~ x", small[::-1], priors=thousandths, seed=1),
    }
    table = bl.compare(fits)
    assert table.elpd_diff.abs().max() < 0.1 and table.dse.max() < 0.1
    assert "Jacobian" in repr(table)


def test_a_model_without_the_group_borrows_it(sleep, mixed):
    pooled = bl.fit("Reaction ~ Days", sleep, seed=1)
    table = bl.compare({"pooled": pooled, "mixed": mixed}, unit="Subject")
    own = pooled.loo(sleep.Subject), mixed.loo("Subject")
    differences = own[0].elpd_i.values - own[1].elpd_i.values
    assert list(table.index) == ["mixed", "pooled"] and table.attrs["unit"] == "Subject"
    assert table.loc["pooled", ["elpd_diff", "dse"]].tolist() == pytest.approx(
        [differences.sum(), np.sqrt(18 * differences.var())]
    )
    with pytest.raises(bl.BayesLMError, match=r"different units.*unit='Subject'"):
        bl.compare({"rows": pooled.loo(), "subjects": own[1]})
    with pytest.raises(bl.BayesLMError, match=r"unit=data\['Subject'\]"):
        pooled.loo("Subject")


def test_stacking_copes_with_large_groups():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=2400), "g": np.arange(2400) % 3})
    data["y"] = 0.3 * data.x + 0.7 * rng.normal(size=2400)
    fits = {name: bl.fit(f"y ~ {name}", data, priors={"sigma": 0.7}, **QUICK) for name in ("x", "1")}
    assert bl.compare(fits, unit=data.g).weight["x"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "rows", "message"),
    [
        ("k ~ x", "poisson", slice(None), "density depends on the response's units"),
        ("k ~ x", "gaussian", slice(1, None), "uses 12 rows"),
        ("y ~ x", "gaussian", slice(None), "index or responses"),
        ("abs(k - 3.5) ~ x", "gaussian", slice(None), "no Jacobian"),
        ("k ~ x", "huber", slice(None), "different scales"),
    ],
)
def test_unlike_scores_are_refused(small, formula, family, rows, message):
    fits = {"a": bl.fit("k ~ x", small, **QUICK), "b": bl.fit(formula, small[rows], family, **QUICK)}
    with pytest.raises(bl.BayesLMError, match=message):
        bl.compare(fits)


def test_rows_of_one_subject_stay_together(nested):
    with pytest.raises(bl.BayesLMError, match="left out together"):
        find_units(bl.model("y ~ x + cs(visit | id)", nested).spec, "row")


def test_a_loss_is_scored_on_held_out_rows(sleep):
    fit = bl.fit("Reaction ~ Days", sleep, "quantile(tau=0.8)", **QUICK)
    with pytest.raises(bl.BayesLMError, match="kfold"):
        fit.loo()
    early = sleep.Subject < 340
    score = fit.kfold(2, early)
    for held in (False, True):
        rows = sleep[early == held]
        refit = bl.fit("Reaction ~ Days", sleep[early != held], "quantile(tau=0.8)", seed=2)
        u = rows.Reaction - refit.predict(rows)["mean"]
        assert score.elpd_i[int(held)] == pytest.approx(-(u * (0.8 - (u < 0))).sum(), rel=0.02)


def test_a_cox_model_is_scored_by_the_cross_validated_partial_likelihood():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "noise": rng.normal(size=60), "e": rng.random(60) < 0.8})
    data["t"] = rng.exponential(np.exp(-data.x))

    def partial(rows):  # at a coefficient of 1, with no ties
        rows = rows.sort_values("t", ascending=False)
        return (rows.x - np.logaddexp.accumulate(rows.x.to_numpy()))[rows.e].sum()

    known = bl.fit("Surv(t, e) ~ x", data, "cox", {"x": "Normal(1, 1e-6)"}, **QUICK)
    expected = [partial(data) - partial(half) for half in (data[:30], data[30:])]
    assert sorted(known.kfold(2, data.index < 30).elpd_i.values) == pytest.approx(sorted(expected), abs=1e-4)
    table = bl.compare({"noise": bl.fit("Surv(t, e) ~ noise", data, "cox", **QUICK), "x": known}, k=3)
    assert list(table.index) == ["x", "noise"] and "weight" not in table


@pytest.mark.parametrize("formula", ["y ~ s(x, k=5)", "y ~ gp(x)", "cbind(y, k) ~ x"])
def test_kfold_agrees_with_loo_for_smooths_and_several_responses(nested, formula):
    fit = bl.fit(formula, nested, **QUICK)
    loo, kfold = fit.loo(refits=0), fit.kfold(4)
    assert abs(kfold.elpd - loo.elpd) < loo.se
    assert np.corrcoef(kfold.elpd_i, loo.elpd_i)[0, 1] > 0.8


def test_a_fold_that_cannot_be_fitted_is_reported_and_the_rest_are_kept(small):
    data = small.assign(rare=np.arange(12) == 0)
    fit = bl.fit("y ~ rare", data, priors={"coef": "Flat()", "sigma": 1}, **QUICK)
    with pytest.warns(bl.BayesLMWarning, match="1 of 3 refits failed"):
        score = fit.kfold(3)
    assert np.isfinite(score.elpd_i).sum() == 8 and np.isnan(score.elpd)
    with pytest.raises(bl.BayesLMError, match="no score for some units"):
        bl.compare({"a": score, "b": score})
