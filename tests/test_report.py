import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from scipy import stats

import bayeslm as bl

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.toml"))
SECTIONS = ["Data", "Model", "Estimates", "Diagnostics", "Predictive checks", "Prior sensitivity", "Methods"]
MARKUP = "<script>document.title='ran'</script>"


def headings(page):
    return re.findall("<h2>(.*)</h2>", page)


@pytest.fixture(scope="module")
def births(dataset):
    data = dataset("MASS", "birthwt")
    data = data.assign(smoke=data.smoke.map({0: "-", 1: MARKUP}), lwt=data.lwt.where(data.index >= 3))
    return bl.fit("low ~ smoke + lwt + (1 | race)", data, "bernoulli", {"lwt": "Normal(0, 0.003)"}, seed=1)


@pytest.fixture(scope="module")
def report(births, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "births.html"
    return births.report(path, title=MARKUP, probabilities=["lwt < 0"], contrasts=["smoke"], prob=0.9)


def test_ratios_summarise_the_exponentiated_draws(births):
    ratios, draws = births.summary(0.9, ratios=True, rope=1.01), np.exp(births.draws("lwt").to_numpy())
    assert list(ratios.index) == [f"smoke[{MARKUP}]", "lwt"]
    assert ratios.loc["lwt", "mean"] == pytest.approx(draws.mean())
    assert list(ratios.loc["lwt", ["lower", "upper"]]) == pytest.approx(np.quantile(draws, [0.05, 0.95]))
    assert ratios.loc["lwt", "p_rope"] == births.probability("abs(lwt) <= log(1.01)")
    assert "Odds ratios" in repr(ratios)


def test_direction_and_rope_match_the_closed_form(small):
    fit = bl.fit("y ~ 1", small, priors={"sigma": 20, "Intercept": "Flat()"}, seed=1)
    exact, table = stats.norm(small.y.mean(), 20 / np.sqrt(12)), fit.summary(direction=True, rope=(-1, 3))
    error = 4 * 0.5 / np.sqrt(4000)
    assert table.loc["Intercept", "p_direction"] == pytest.approx(exact.sf(0), abs=error)
    assert table.loc["Intercept", "p_rope"] == pytest.approx(exact.cdf(3) - exact.cdf(-1), abs=error)
    assert np.isnan(table.loc["sigma", "p_direction"])
    assert list(fit.summary().columns) == list(table.columns.drop(["p_direction", "p_rope"]))
    for options in ({"ratios": True}, {"rope": (3, 1)}, {"rope": -1}, {"rope": "small"}):
        with pytest.raises(bl.BayesLMError):
            fit.summary(**options)


def test_notebook_cells(births):
    model, fit = births.model._repr_html_(), births._repr_html_()
    for cell in (model, fit):
        assert "Bernoulli(p)" in cell
        assert "Normal(0, 0.003)" in cell
        assert "<script" not in cell
    assert births.diagnostics.verdict in fit
    assert "95% equal-tailed" in fit


def test_the_report_says_what_was_done_and_found(births, report):
    page = html.unescape(report.read_text())
    assert [name for name in headings(page) if name in SECTIONS] == SECTIONS
    assert f">{births.summary(0.9).formatted().loc['lwt', 'lower']}<" in page
    for words in ("186 of 189 rows used", "Contrasts of smoke", "Odds ratios", "90% equal-tailed", "Seed 1"):
        assert words in page
    assert re.search(r"The priors bear on [^.]*lwt", page)


def test_the_report_is_self_contained_and_labels_stay_text(report):
    page = report.read_text()
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import', page)
    figures = [ElementTree.fromstring(base64.b64decode(image)) for image in re.findall('base64,([^"]+)"', page)]
    assert not any(element.tag.endswith("script") for figure in figures for element in figure.iter())
    assert any("<script>" in "".join(figure.itertext()) for figure in figures)


def test_a_failed_fit_says_so_first_and_the_users_style_changes_nothing(small, tmp_path):
    with pytest.warns(bl.ConvergenceWarning):
        fit = bl.fit("y ~ 1", small, seed=1, chains=1, draws=10)
    page = fit.report(tmp_path / "plain.html").read_text()
    assert page.index("The fit failed its checks") < page.index("<h2>")
    with matplotlib.rc_context({"figure.facecolor": "black"}):
        assert fit.report(tmp_path / "dark.html").read_text() == page
        assert matplotlib.rcParams["figure.facecolor"] == "black"
    with pytest.raises(bl.BayesLMError, match="no parameter 'w'"):
        fit.report(tmp_path / "plain.html", probabilities=["w > 0"])
    assert (tmp_path / "plain.html").read_text() == page


# The report forbids scripts, so a page of ours frames it and measures it.
PROBE = """<body><script>
function measure(frame) {
  const page = frame.contentDocument, images = [...page.images];
  document.body.append(JSON.stringify({
    title: page.title, overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: images.length, drawn: images.filter(image => image.naturalWidth > 0).length}) + "|");
}
</script>
<iframe src="births.html" width="360" onload="measure(this)"></iframe>
<iframe src="births.html" width="1200" onload="measure(this)"></iframe>"""


def test_in_a_browser_it_fits_a_phone_and_every_figure_draws(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not installed")
    probe = report.with_name("probe.html")
    probe.write_text(PROBE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path}", "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = [json.loads(html.unescape(text)) for text in re.findall(r'(\{"title".*?\})\|', dom)]
    count = report.read_text().count("<img")
    assert found == [{"title": MARKUP, "overflow": 0, "images": count, "drawn": count}] * 2


@pytest.mark.filterwarnings("ignore::bayeslm.ConvergenceWarning")
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_every_model_file_gives_a_report(path, tmp_path):
    analysis = bl.read_model_file(path)
    fit = analysis.fit(chains=2, draws=100)
    page = analysis.report(fit, tmp_path / "report.html").read_text()
    assert np.isfinite(fit.summary()[["lower", "upper"]]).all(axis=None)
    assert {*SECTIONS} <= {*headings(page)}
    assert analysis.source in html.unescape(page)
    assert analysis.source
    assert f"({path.name})" in (path.parent / "README.md").read_text()
