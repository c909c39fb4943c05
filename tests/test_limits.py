"""Input past a stated limit is refused before memory is allocated for it, and input below one is accepted."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from benchmarks import datasets
from benchmarks.limits import LIMITS
from tests.oracles import assert_means_agree

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")
bl.model  # noqa: B018  Imported here, so that no test counts the libraries' memory.


def refusal_and_peak_mb(*arguments):
    tracemalloc.start()
    try:
        with pytest.raises(bl.BayesLMError) as caught:
            bl.model(*arguments)
        return str(caught.value), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", LIMITS)
def test_past_a_limit_the_refusal_states_it_and_allocates_little(name):
    limit = LIMITS[name]
    message, peak = refusal_and_peak_mb(*limit.arguments(limit.past))
    assert peak < 60
    stated = 500_000_000 if name == "cells" else limit.past - 1
    assert f"{stated:,}" in message or str(stated) in message


@pytest.mark.parametrize("name", [name for name in LIMITS if name not in ("columns-2k", "cells", "interaction")])
def test_ten_times_the_usual_size_is_accepted(name):
    arguments = LIMITS[name].arguments(LIMITS[name].large)
    assert bl.model(*arguments).nobs == len(arguments[1])


@pytest.mark.parametrize(
    "right",
    [
        "(" + datasets.predictors(40) + ")^8",
        "a:b",
        "a * b",
        "(a | b)",
        "(0 + a || b)",
        "s(x0, k=100, by=a)",
        "s(x0, k=1000000000)",
        "gp(x0, k=1000000000)",
        "gp(x0, by=a, k=400)",
        "gp(x0, x1, k=1000000000)",
        "gp(x0, kernel='" + "*".join(["(rbf + linear)"] * 20) + "')",
        "bs(x0, df=400):bs(x1, df=400)",
        "poly(x0, 1000000000)",
        "I(x0 * 9**9**9**9)",
        "us(a | b)",
    ],
    ids=lambda text: text[:30],
)
def test_a_short_formula_cannot_ask_for_a_huge_model(right):
    index = np.arange(6000)
    data = datasets.regression(6000, 40).assign(a=pd.Categorical(index % 2000), b=pd.Categorical(index // 3))
    assert refusal_and_peak_mb(f"y ~ {right}", data)[1] < 60


def test_hundreds_of_columns_under_flat_priors_give_least_squares():
    data = datasets.regression(1200, 300)
    fit = bl.fit(f"y ~ {datasets.predictors(300)}", data, priors={"coef": "Flat()", "Intercept": "Flat()"}, seed=1)
    summary = fit.summary()
    X = np.column_stack([np.ones(1200), data.iloc[:, :300]])
    estimate, squares = np.linalg.lstsq(X, data.y)[:2]
    errors = np.sqrt(squares / (1200 - 301) * np.linalg.inv(X.T @ X).diagonal())
    # The largest of 301 normal errors passes 4.5 once in 500 times.
    assert_means_agree(summary, pd.Series(estimate, summary.index[:-1]), errors=4.5)
    np.testing.assert_allclose(summary["sd"][:-1], errors, rtol=4.5 / np.sqrt(2 * summary["ess_tail"].min()))
