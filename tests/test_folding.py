"""Group terms beside a residual covariance, against the dense normal and against the routes that do not fold."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

import bayeslm as bl
from bayeslm.factory import collapsed, folding
from bayeslm.factory.collapsed import build_target
from bayeslm.inference import routes
from bayeslm.numerics.program import on_draws
from tests.oracles import assert_means_agree
from tests.trials import subject_covariance, trial, with_gaps

MODELS = [
    ("ar1", "id", "(1 | id)"),
    ("ar1h", "arm / id", "(week | id)"),
    ("sp_exp", "id", "(time || id) + (1 | site)"),
    ("ar1", "id", "(0 + treated | id) + (1 | rater)"),
    ("ar1", "id", "(week | id) + (x | clinic) + (1 | site)"),
    ("cs", "id", "(0 + week | id)"),
    ("us", "arm / id", "(1 | clinic)"),
    ("toep", "id", "(x | clinic)"),
]


def study(subjects=48):
    """Gaps, shuffled rows, clinics of very different sizes, and raters that are crossed with the subjects."""
    data = with_gaps(trial(subjects)).dropna().sample(frac=1, random_state=1)
    week = data.visit.str[1].astype(int) - 1
    clinic = np.where(data.id < 20, 0, data.id // 2)
    return data.assign(week=week, treated=data.id % 2, clinic=clinic, rater=(data.id + week) % 30, w=1 + data.id % 3)


def specified(structure, given, groups, data, **options):
    time = "time" if structure == "sp_exp" else "visit"
    return bl.model(f"y ~ x + {structure}({time} | {given}) + {groups}", data, **options).spec


def fold_from(monkeypatch, size):
    monkeypatch.setattr(folding, "NESTED_SIZE", size)


def is_folded(spec):
    return bool(folding.folded_tiers(spec.likelihood, spec.latents, 2, collapsed.DENSE_LIMIT_GAUSSIAN).blocked)


@pytest.mark.parametrize(("structure", "given", "groups"), MODELS)
def test_density_and_effects_are_those_of_the_dense_normal(monkeypatch, structure, given, groups):
    fold_from(monkeypatch, 0)
    data = study().sort_values("id", kind="stable")
    spec = specified(structure, given, groups, data, priors={"Intercept": 0.5, "x": "Normal(0, 2)"})
    assert is_folded(spec)
    target = build_target(spec)
    point = 0.5 * np.random.default_rng(1).standard_normal((1, target.size))
    values = target.expand(point, None)
    reported = {name: draws[0] for name, draws in spec.report(values).items()}
    residual = block_diag(
        *(
            subject_covariance(structure, reported, rows, rows.arm.iloc[0] if "/" in given else "")
            for _, rows in data.groupby("id")
        )
    )
    factors = [(term.factors(values)[0], term.levels) for term in spec.terms]
    prior = block_diag(4.0, *(np.kron(factor @ factor.T, np.eye(levels)) for factor, levels in factors))
    design = np.column_stack([data.x, *(term.basis.toarray() for term in spec.terms)])
    covariance, y = residual + design @ prior @ design.T, data.y.to_numpy() - 0.5

    edges = np.cumsum([0, *(parameter.size for parameter in spec.parameters)])
    spans = zip(spec.parameters, edges, edges[1:], strict=False)
    parts = on_draws(lambda s: [sum(sum(p.constrain(s["x"][a:b])[1:]) for p, a, b in spans)], {"x": point})
    expected = stats.multivariate_normal(cov=covariance).logpdf(y) + parts[0][0]
    assert target.log_density(point)[0] == pytest.approx(expected, rel=1e-9)

    # The weights are linear in the noise, so zero and the unit vectors give their mean and their covariance.
    noise = np.eye(len(prior) + 1, len(prior), -1)
    drawn = dict(zip(values, target.expansion(point.repeat(len(noise), axis=0), noise), strict=True))
    weights = np.column_stack([spec.report(drawn)["x"], *(drawn[t.key].reshape(len(noise), -1) for t in spec.terms)])
    gain, steps = np.linalg.solve(covariance, design @ prior).T, weights[1:] - weights[0]
    np.testing.assert_allclose(weights[0], gain @ y, atol=1e-8)
    np.testing.assert_allclose(steps.T @ steps, prior - gain @ design @ prior, atol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + ar1(visit | id) + (week | id)",
        "y ~ x + sp_exp(time | id) + (1 | id) + (1 | site)",
        "y ~ x + ar1(visit | id) + (1 | id) + (0 + week | clinic)",
        "y ~ x + us(visit | id) + (1 | clinic)",
        "cbind(y, time) ~ x + (1 | id)",
    ],
)
def test_folding_changes_nothing_under_weights_sampled_coefficients_and_missing_responses(monkeypatch, formula):
    data = study().assign(time=lambda d: d.time.mask((d.index % 5 == 0) & formula.startswith("cbind")))
    spec = bl.model(formula, data, weights="w", priors={"x": "Laplace(0, 1)"}).spec
    found = []
    for size in (0, np.inf):
        fold_from(monkeypatch, size)
        assert is_folded(spec) == (size == 0)
        target = build_target(spec)
        points = 0.5 * np.random.default_rng(2).standard_normal((2, target.size))
        found.append([*target.log_density_and_gradient(points), *target.expand(points, None).values()])
    for folded, dense in zip(*found, strict=True):
        np.testing.assert_allclose(folded, dense, rtol=1e-7, atol=1e-8)


def test_a_fit_agrees_with_one_that_samples_the_effects(monkeypatch):
    data = study(40).assign(y=lambda d: d.y + 4 * np.sin(7 * d.id))
    model = bl.model("y ~ x + ar1(visit | id) + (1 | id)", data, priors={"rho": "Uniform(0, 0.5)"})
    folded = model.fit(seed=1).summary(effects=True)
    monkeypatch.setattr(routes, "build_target", partial(build_target, integrate=False))
    sampled = model.fit(seed=2).summary(effects=True)
    assert_means_agree(folded, sampled["mean"], sampled["mcse"])


def test_hundreds_of_clinics_above_the_subjects_are_integrated_out():
    assert build_target(specified("ar1", "id", "(1 | id) + (1 | clinic)", study(600))).size == 4


def test_the_work_of_a_draw_does_not_grow_with_the_subjects():
    few, many = (build_target(specified("ar1", "id", "(week | id)", study(count))) for count in (1000, 4000))
    assert many.size == 5
    assert many.density.cost < 1.5 * few.density.cost


def test_reml_is_the_same_with_and_without_folding(monkeypatch):
    data = study().assign(y=lambda d: d.y / (1 + d.week) + 2 * np.sin(7 * d.id) + 2 * np.cos(5 * d.clinic))
    model, found = bl.model("y ~ x + ar1(visit | id) + (1 | id) + (1 | clinic)", data), []
    for size in (0, np.inf):
        fold_from(monkeypatch, size)
        estimate = model.mle()
        found.append(
            [table.select_dtypes("number") for table in (estimate.summary(effects=True), estimate.predict(data))]
        )
    for folded, dense in zip(*found, strict=True):
        np.testing.assert_allclose(folded, dense, rtol=1e-4, atol=1e-6)
