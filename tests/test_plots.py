import io

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import bayeslm as bl
from bayeslm.presentation.catalogue import PLOTS
from bayeslm.presentation.checks import check
from bayeslm.presentation.replicates import Replicates

# Unescaped, matplotlib would fail to parse these as mathematics, or leave one out of a legend.
X, LEVELS = "cost $^$", ["$_$", "_b"]


@pytest.fixture(scope="module")
def fits(dataset):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({X: rng.normal(size=120), "t": rng.random(120), "arm": LEVELS * 60})
    data["visit"], data["id"] = rng.choice(["v1", "v2"], 120), [f"${i // 10}^$" for i in range(120)]
    data["y"] = data[X] + np.sin(5 * data.t) + np.repeat(rng.normal(size=12), 10) + rng.normal(size=120)
    return {
        "mixed": bl.fit(f"y ~ `{X}` + arm * visit + s(t, k=5) + (`{X}` | id)", data, seed=1),
        "cox": bl.fit("Surv(time, status) ~ sex + age", dataset("survival", "cancer"), "cox", seed=1),
        "line": bl.fit("mpg ~ wt + hp", dataset("datasets", "mtcars"), seed=1),
    }


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return " ".join(text.get_text().replace(r"\$", "$") for text in figure.findobj(Text))


CASES = {
    "forest": ("mixed", [], X),
    "trace": ("mixed", [[X]], X),
    "rank": ("mixed", [X], X),
    "ppc": ("mixed", [], "Simulated"),
    "effect": ("mixed", [X, "arm"], "_b"),
    "smooth": ("mixed", [], "s(t)"),
    "groups": ("mixed", [], "$11^$"),
    "means": ("mixed", ["arm", "visit"], "$_$"),
    "contrast": ("mixed", ["arm"], "_b - $_$"),
    "correlation": ("mixed", [], X),
    "survival": ("cox", ["sex"], "Survival"),
    "prior": ("mixed", [X], X),
    "sensitivity": ("mixed", [], X),
}


@pytest.mark.parametrize("kind", PLOTS)
def test_every_plot_keeps_labels_as_text_and_leaves_matplotlib_alone(fits, kind):
    name, arguments, label = CASES[kind]
    settings, opened = dict(matplotlib.rcParams), pyplot.get_fignums()
    figure = fits[name].plot(kind, *arguments)
    assert isinstance(figure, Figure)
    assert label in texts(figure)
    assert figure.caption
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == (settings, opened)


def test_the_forest_draws_the_summary_and_parts_unlike_scales(fits):
    fit = fits["line"]
    figure, summary = fit.plot("forest", prob=0.8, interval="hdi"), fit.summary(0.8, "hdi")
    drawn = [axes.collections[0].get_segments()[0][:, 0] for axes in figure.axes]
    np.testing.assert_array_equal(drawn, summary.loc[["wt", "hp"], ["lower", "upper"]])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_an_effect_holds_the_other_predictors_at_their_medians(fits):
    figure, means = fits["line"].plot("effect", "wt"), fits["line"].summary()["mean"]
    wt, mpg = figure.axes[0].lines[0].get_data()
    # mtcars: the median of hp is 123, and wt runs from 1.513 to 5.424.
    np.testing.assert_allclose(mpg, means["Intercept"] + means["wt"] * wt + means["hp"] * 123)
    assert (wt[0], wt[-1], "hp = 123" in figure.caption) == (1.513, 5.424, True)


def test_an_effect_along_dates(small):
    fit = bl.fit("y ~ day", small.assign(day=pd.date_range("2024-01-01", periods=12, freq="MS")), seed=1)
    assert "Jul" in texts(fit.plot("effect"))


@pytest.mark.parametrize(
    ("arguments", "options", "named"),
    [
        (["forrest"], {}, "Did you mean 'forest'"),
        (["forest", "weight"], {}, "no parameter 'weight'"),
        (["trace"], {"color": "red"}, "takes parameters"),
        (["ppc"], {"prob": 95}, "between 0 and 1"),
        (["effect", "wt", "wt"], {}, "no predictor 'wt'"),
        (["groups"], {}, "no group effects"),
        (["smooth"], {}, "no smooths"),
        (["correlation"], {}, "no correlations"),
        (["survival"], {}, "cox"),
    ],
)
def test_what_cannot_be_drawn_says_why(fits, arguments, options, named):
    with pytest.raises(bl.BayesLMError, match=named):
        fits["line"].plot(*arguments, **options)


def test_the_check_finds_overdispersion_only_where_the_family_misses_it(dataset):
    quine = dataset("MASS", "quine")
    poisson, wider = (check(bl.fit("Days ~ Eth", quine, family, seed=1)) for family in ("poisson", "negative_binomial"))
    assert "seldom match the observed sd" in poisson.finding
    assert "seldom" not in wider.finding
    assert poisson.tables[0].loc["sd", "observed"] == pytest.approx(quine.Days.std(ddof=0))


def test_checks_count_a_weight_as_repeated_rows(small):
    data = small.assign(w=1 + np.arange(12) % 3)
    replicates = Replicates.of(bl.fit("y ~ x", data, weights="w", seed=1))
    np.testing.assert_array_equal(replicates.observed[0], np.repeat(data.y, data.w))
    assert (replicates.simulated[0, 1] != replicates.simulated[0, 2]).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own, about xarray
def test_arviz_reads_idata_with_the_users_names(dataset):
    fit = bl.fit("Reaction ~ Days + (1 | Subject)", dataset("lme4", "sleepstudy"), seed=1)
    assert "log_likelihood" not in fit.idata.children
    tree, names = fit.attach("posterior_predictive", "log_likelihood", "log_prior", "prior"), list(fit.parameters)
    assert tree is fit.idata
    assert "Intercept|Subject[308]" in az.summary(tree, kind="stats").index
    density = stats.norm.pdf(
        tree["observed_data"]["Reaction"], fit.predict_draws(), fit.draws("sigma").values[..., None]
    )
    scored = az.loo(tree)  # elpd + p is the log predictive density at the fitted rows
    assert scored.elpd + scored.p == pytest.approx(np.log(density.mean(axis=(0, 1))).sum())
    scaled = az.psense_summary(tree, var_names=names, round_to=6)
    np.testing.assert_allclose(scaled.loc[names, "prior"], fit.sensitivity()["prior"], atol=1e-3)
    for plot in (az.plot_trace, az.plot_forest, az.plot_rank, az.plot_prior_posterior):
        assert "sd(Intercept|Subject)" in texts(plot(tree, var_names=names[-2:]).viz["figure"].item())
    assert "Reaction" in texts(az.plot_ppc_dist(tree, num_samples=3).viz["figure"].item())
    pyplot.close("all")
    with pytest.raises(bl.BayesLMError, match="Did you mean 'log_prior'"):
        fit.attach("logprior")
