"""Classical fits against R. Each case in classical_cases.json has the call and the versions that gave it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl

CASES = json.loads(Path(__file__).with_name("classical_cases.json").read_text())
BTHEB = Path(__file__).parents[1] / "models" / "data" / "btheb.csv"
RELATIVE = {"lm": 1e-8, "mlm": 1e-8, "glm": 1e-6, "multinom": 1e-4, "coxph": 1e-6, "rlm": 1e-4, "rq": 1e-6}
RELATIVE |= {"lmer": 1e-5, "glmer": 1e-4, "mmrm": 1e-5, "gam": 1e-4, "glmnet": 1e-5, "svm": 1e-3}


def cases(*kinds):
    chosen = [case for case in CASES if case["kind"] in kinds]
    return pytest.mark.parametrize("case", chosen, ids=[case["id"] for case in chosen], indirect=True)


class Case:
    def __init__(self, stored, data):
        self.formula, self.family, self.options = stored["formula"], stored["family"], stored["options"]
        self.expect, self.relative, prepare = stored["expect"], RELATIVE[stored["kind"]], stored["prepare"]
        data = data.rename(columns=prepare.get("rename", {}))
        data = data.astype(dict.fromkeys(prepare.get("factors", ()), "category"))
        self.data = data.assign(**{name: data.eval(text) for name, text in prepare.get("assign", {}).items()})

    def model(self, family=None, formula=None):
        model = bl.model(formula or self.formula, self.data, family or self.family)
        assert model.nobs == self.expect["nobs"]
        return model

    def close(self, actual, expected, relative=None, absolute=0.0):
        np.testing.assert_allclose(actual, expected, rtol=relative or self.relative, atol=absolute)

    def match(self, column, key, relative=None):
        """A column of a summary against R's values by name, which may be nested by response or class."""
        expected = self.expect[key]
        if isinstance(next(iter(expected.values())), dict):
            expected = {f"{outer}~{name}": value for outer, inner in expected.items() for name, value in inner.items()}
        column = column.rename(lambda name: re.sub(r"[][]", "", name).replace("Intercept", "(Intercept)"))
        self.close(column[list(expected)], list(expected.values()), relative)

    def match_fit(self, estimate):
        summary = estimate.summary()
        self.match(summary["estimate"], "coef")
        assert estimate.loglik == pytest.approx(self.expect["loglik"], abs=1e-4)
        assert (np.diff(estimate.path) >= 0).all()
        return summary

    def match_groups(self, estimate):
        assert estimate.singular == self.expect["singular"]
        for kind in ("sd", "cor"):
            for key, value in self.expect[kind].items():
                group, terms = key.replace("(Intercept)", "Intercept").replace("cask:batch", "batch:cask").split("|")
                self.close(estimate.parameters[f"{kind}({terms}|{group})"], value, absolute=1e-3 * estimate.singular)


@pytest.fixture
def case(request, dataset):
    source = request.param["data"]
    if "package" in source:
        return Case(request.param, dataset(source["package"], source["item"]))
    path = BTHEB if "btheb" in source["csv"] else request.getfixturevalue("reference") / source["csv"]
    return Case(request.param, pd.read_csv(path))


@cases("lm")
def test_linear_regression(case):
    model = case.model()
    estimate = model.mle()
    case.match(case.match_fit(estimate)["se"], "se")
    case.match(estimate.summary(se="sandwich")["se"], "se_hc0")
    case.close(estimate.parameters["sigma"], case.expect["sigma_ml"])
    case.close(model.mle(reml=True).parameters["sigma"], case.expect["sigma"])


@cases("mlm")
def test_multivariate_regression(case):
    estimate = case.model().mle()
    case.match(case.match_fit(estimate)["se"], "se")
    case.close(estimate.residual_covariance(), case.expect["Sigma"])


@cases("glm")
def test_generalised_linear_models(case):
    estimate = case.model(f"{case.family}(link={case.options['link']!r})").mle()
    summary = case.match_fit(estimate)
    case.match(summary["se"], "se")
    case.match(estimate.summary(se="observed")["se"], "se_observed")
    case.match(estimate.summary(se="sandwich")["se"], "se_hc0")
    if "theta" in case.expect:
        # glm.nb reports 0.1610351788, from its last step but one. Its own formula at its own theta gives this.
        case.close(summary.loc["theta", ["estimate", "se"]], [case.expect["theta"], 0.1610356617])
    if "shape_ml" in case.expect:
        case.close(estimate.parameters["shape"], case.expect["shape_ml"])


@cases("multinom")
def test_multinomial(case):
    case.match(case.match_fit(case.model().mle())["se"], "se")


@cases("coxph")
def test_cox(case):
    estimate = case.model(f"cox(ties={case.options['ties']!r})").mle()
    case.match(case.match_fit(estimate)["se"], "se")
    case.match(estimate.summary(se="sandwich", cluster=case.options.get("cluster"))["se"], "se_robust")


@cases("rlm")
def test_robust_regression(case):
    summary = case.model(case.family.replace("bisquare", "tukey")).mle().summary()
    case.match(summary["estimate"], "coef")
    case.match(summary["se"], "se", 1e-2)
    case.close(summary.loc["sigma", "estimate"], case.expect["scale"])


@cases("rq")
def test_quantile_regression(case):
    estimate = case.model(f"quantile(tau={case.options['tau']})").mle()
    case.match(estimate.summary()["estimate"], "coef")
    case.match(estimate.summary()["se"], "se")
    case.close(estimate.objective, case.expect["objective"])


@cases("lmer")
def test_linear_mixed_models(case):
    estimate = case.model().mle(reml=case.options["method"] == "REML")
    case.match(case.match_fit(estimate)["se"], "se")
    case.close(estimate.parameters["sigma"], case.expect["sigma"])
    case.match_groups(estimate)


@cases("glmer")
def test_generalised_mixed_models(case):
    estimate = case.model().mle(quadrature=case.options["nAGQ"])
    case.match(case.match_fit(estimate)["se"], "se")
    case.match_groups(estimate)


@cases("mmrm")
def test_repeated_measures(case):
    options, expect = case.options, case.expect
    subject = " / ".join(options[key] for key in ("group", "subject") if key in options)
    formula = f"{case.formula} + {options['covariance']}({options['visit']} | {subject})"
    estimate = case.model(formula=formula).mle(reml=options["method"] == "REML")
    case.match(case.match_fit(estimate)["se"], "se")
    case.match(estimate.tests()["df"], "df", 1e-3)
    for arm, covariance in expect.get("Sigma_by_group", {None: expect.get("Sigma")}).items():
        case.close(estimate.residual_covariance(arm), covariance)

    means = estimate.means(options["treatment"], by=options["visit"])
    expected = pd.DataFrame(expect["lsmeans"]).set_index(["visit", "treatment"])
    case.close(means.loc[expected.index, ["estimate", "se"]], expected[["estimate", "se"]])
    case.close(means.loc[expected.index, "df"], expected["df"], 1e-3)
    contrasts = estimate.contrast(options["treatment"], by=options["visit"], reference=options["control"])
    expected = pd.DataFrame(expect["contrasts"])
    case.close(contrasts[["estimate", "se"]], expected[["estimate", "se"]])
    case.close(contrasts[["df", "p"]], expected[["df", "p"]], 1e-3, 1e-12)


@cases("gam")
def test_smooths(case):
    options, expect, is_cox = case.options, case.expect, case.family == "cox"
    name = f"s({options['smooth']})"
    formula = case.formula.replace(name, f"{name[:-1]}, k={options['k']})")
    model, grid = case.model("cox(ties='breslow')" if is_cox else None, formula), pd.DataFrame(expect["grid"])
    # mgcv's choice by REML, and the same fit from its lambda.
    for estimate in (model.mle(reml=True), model.mle(smoothing=expect["lambda"])):
        curve = estimate.smooth(name, grid) if is_cox else estimate.predict(grid, kind="linear")
        case.close(curve["mean"], expect["fit"], absolute=1e-5 * np.ptp(expect["fit"]))
        case.close(curve["se"], expect["se_fit"])
        case.close(estimate.lambdas[name], expect["lambda"])
        case.close(estimate.edf, expect["edf"])
        if is_cox:
            case.match(estimate.summary()["estimate"], "coef")
            case.match(estimate.summary()["se"], "se")
        if "sigma" in expect:
            case.close(estimate.parameters["sigma"], expect["sigma"])


@cases("glmnet")
def test_penalties(case):
    penalty = "group_lasso" if case.family == "mgaussian" else ["ridge", "lasso"][case.options["alpha"]]
    estimate = case.model("gaussian").mle(penalty=penalty, strength=case.options["penalty"])
    case.match(estimate.summary()["estimate"], "coef")
    case.close(estimate.objective, case.expect["objective"])


@cases("svm")
def test_support_vector_machine(case):
    estimate = case.model().mle(cost=case.options["cost"])
    case.match(estimate.summary()["estimate"], "coef")
    case.close(estimate.objective, case.expect["objective"], 1e-5)
