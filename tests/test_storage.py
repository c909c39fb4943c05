import datetime
import json
import subprocess
import sys
from dataclasses import dataclass, fields
from decimal import Decimal
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeslm as bl
from bayeslm import storage
from bayeslm.families import Poisson
from bayeslm.inference.sample import Sample
from bayeslm.terms import coefficients
from tests import saved_fits

pytestmark = pytest.mark.filterwarnings("ignore::bayeslm.BayesLMWarning")
QUICK = {"seed": 1, "chains": 2, "draws": 50}


@pytest.fixture(scope="module")
def sleep_fit(dataset):
    priors = {"Days": "TruncatedNormal(10, 3, lower=0)", "sigma**2": "InverseGamma(2, 600)"}
    return bl.fit("Reaction ~ Days + (Days | Subject)", dataset("lme4", "sleepstudy"), priors=priors, **QUICK)


@pytest.fixture
def saved(sleep_fit, tmp_path):
    return sleep_fit.save(tmp_path / "fit.nc")


def assert_same_fit(loaded, fit):
    for field in fields(Sample):
        ours, theirs = getattr(loaded.sample, field.name), getattr(fit.sample, field.name)
        if isinstance(theirs, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs)
        elif field.name not in ("spec", "calibrated"):  # these two are built again
            np.testing.assert_equal(ours, theirs)
    assert list(loaded.model.priors.items()) == list(fit.model.priors.items())
    assert loaded.spec.book.defaults == fit.spec.book.defaults
    assert loaded.spec.frame.missing == fit.spec.frame.missing
    assert loaded.notes() == fit.notes()
    pd.testing.assert_frame_equal(loaded.summary(effects=True), fit.summary(effects=True))
    pd.testing.assert_frame_equal(loaded.predict(kind="linear"), fit.predict(kind="linear"), rtol=1e-9)


def test_a_new_process_gives_the_same_results(sleep_fit, saved):
    results = (
        "[fit.summary().to_csv(), fit.sensitivity().to_csv(),"
        " fit.predict({'Days': [1, 2], 'Subject': [308, 1]}, kind='response').to_csv()]"
    )
    code = f"import sys, json, bayeslm; fit = bayeslm.load(sys.argv[1]); print(json.dumps({results}))"
    run = subprocess.run([sys.executable, "-c", code, saved], capture_output=True, cwd=Path(bl.__file__).parents[1])
    assert run.returncode == 0, run.stderr
    new = {"Days": [1, 2], "Subject": [308, 1]}
    tables = sleep_fit.summary(), sleep_fit.sensitivity(), sleep_fit.predict(new, kind="response")
    assert json.loads(run.stdout) == [table.to_csv() for table in tables]


def test_arviz_reads_the_draws_and_none_is_stored_twice(sleep_fit, saved):
    tree = az.from_netcdf(saved)
    xr.testing.assert_equal(tree["posterior"].to_dataset(), sleep_fit.idata["posterior"].to_dataset())
    beside = [array.shape for name, array in tree["bayeslm"].data_vars.items() if name.startswith("draws")]
    assert beside == [(2, 50, 2, 2)]  # the correlation's Cholesky factor
    assert_same_fit(bl.load(saved), sleep_fit)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("z ~ 1", "bernoulli", {"priors": {"p": "Beta(1, 1)"}}),
        ("cbind(k, 10 - k) ~ poly(x, 2)", "binomial(link='probit')", {}),
        ("y ~ bs(x, df=4) + f", "gaussian", {"weights": "k"}),
        ("y ~ s(x, k=5)", "gaussian", {}),
        ("y ~ gp(x)", "gaussian", {}),
        ("y ~ x + f", "gaussian", {"priors": {"coef": "Ridge()"}}),
        ("cbind(y, k) ~ x", "gaussian", {}),
        ("y ~ x + ar1(x | g)", "gaussian", {}),
        ("y ~ x", "quantile(tau=[0.4, 0.6])", {}),
        ("Surv(y, z) ~ f", "cox(ties='breslow')", {}),
        ("g ~ scale(x)", "multinomial", {}),
        ("k ~ I(x / 2) + offset(log(y)) + (1 | g)", "poisson", {}),
        ("y ~ x", "gaussian", {"priors": {"sigma": 2, "x": "TruncatedNormal(0, 1, lower=-1, upper=1e400)"}}),
    ],
)
def test_every_kind_of_model_comes_back_whole(small, tmp_path, formula, family, options):
    fit = bl.fit(formula, small, family, **options, **QUICK)
    loaded = bl.load(fit.save(tmp_path / "fit.nc"))
    assert_same_fit(loaded, fit)
    assert_same_fit(bl.load(loaded.save(tmp_path / "again.nc")), fit)


TYPED = {
    "ordered": pd.Categorical(["lo", "hi", None] * 4, ["lo", "unused", "hi"], ordered=True),
    "numbered": pd.Categorical([3, 1] * 6, [3, 1]),
    "text": pd.array(["NA", "None", "007", None] * 3, dtype="string"),
    "date": pd.date_range("2020-03-25", periods=12, tz="Europe/Paris"),
    "duration": pd.to_timedelta(np.arange(12), "h"),
    "nullable": pd.array([1, None, 2**60 + 1] * 4, dtype="Int64"),
    "truth": pd.array([True, None, False] * 4, dtype="boolean"),
    "arrow": pd.array([1.5, None, 2] * 4, dtype="float64[pyarrow]"),
    "single": np.float32([0.1, 0.2] * 6),
    "day": [datetime.date(2020, 1, 1 + day) for day in range(12)],
    "decimal": [Decimal("1.5"), Decimal("2.5")] * 6,
}
LABELLED = {
    "binned": pd.cut(np.arange(12), [-1, 5, 20]),
    "mixed": np.array([10, "b", 2.5] * 4, dtype=object),
    "mixed_categories": pd.Categorical(["b", 1, None] * 4, ["b", 1]),
    "long": np.array([2**70, 2**70 + 1] * 6, dtype=object),
    "period": pd.PeriodIndex(["2020-01", "2020-02"] * 6, freq="M"),
}


@pytest.mark.parametrize("name", [*TYPED, *LABELLED])
def test_columns_keep_their_types_or_else_their_labels(small, tmp_path, name):
    data = small.assign(v=(TYPED | LABELLED)[name])
    term = "v" if name in ("date", "duration", "day", "arrow", "decimal") else "C(v)"
    fit = bl.fit(f"y ~ {term}", data, priors={"sigma": 1}, **QUICK)
    loaded = bl.load(fit.save(tmp_path / "fit.nc"))
    assert_same_fit(loaded, fit)
    pd.testing.assert_frame_equal(loaded.predict(data.dropna()), fit.predict(data.dropna()))
    if name in TYPED:
        pd.testing.assert_frame_equal(loaded.spec.frame.source, fit.spec.frame.source)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 29, 2),
        pd.Index(["NA", "b"] * 6, name="x"),
        pd.date_range("2020-01-01", periods=12, name="day"),
        pd.MultiIndex.from_product([list("ab"), range(6)], names=["arm", None]),
    ],
)
def test_the_index_survives_and_unused_columns_are_left_out(small, tmp_path, index):
    data = small.assign(secret="not for others").set_axis(index)
    data.attrs["origin"] = "not for others"
    path = bl.fit("y ~ x", data, priors={"sigma": 1}, **QUICK).save(tmp_path / "fit.nc")
    pd.testing.assert_index_equal(bl.load(path).predict().index, index)
    assert b"not for others" not in path.read_bytes()


def test_other_default_priors_in_a_later_release_change_nothing(sleep_fit, saved, monkeypatch):
    monkeypatch.setattr(coefficients, "WIDTH", 99.0)
    assert_same_fit(bl.load(saved), sleep_fit)


def test_a_model_that_is_built_differently_is_refused(saved, monkeypatch):
    monkeypatch.setattr(coefficients.Coefficients, "predict", lambda self, frame, values: np.zeros((1, len(frame), 2)))
    with pytest.raises(bl.BayesLMError, match="no longer gives the predictions"):
        bl.load(saved)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, share):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    with pytest.raises(bl.BayesLMError, match="truncated"):
        bl.load(saved)


@pytest.mark.parametrize("name", ["posterior/Days", "bayeslm/data"])
def test_a_changed_file_is_refused(saved, name):
    with h5py.File(saved, "r+") as file:
        file[name][0] += 1
    with pytest.raises(bl.BayesLMError, match="changed or damaged"):
        bl.load(saved)


def test_newer_foreign_and_absent_files_are_refused(sleep_fit, saved, tmp_path):
    with h5py.File(saved, "r+") as file:
        file.attrs["bayeslm_format"] = storage.FORMAT + 1
    sleep_fit.idata.to_netcdf(tmp_path / "arviz.nc")
    for path, message in [(saved, "Upgrade"), (tmp_path / "arviz.nc", "not written by"), (tmp_path / "no", "no file")]:
        with pytest.raises(bl.BayesLMError, match=message):
            bl.load(path)


def test_a_formula_in_a_file_runs_no_code(sleep_fit, tmp_path, monkeypatch):
    describe = storage._describe
    formula = f"Reaction ~ I(open('{tmp_path / 'opened'}', 'w'))"
    monkeypatch.setattr(storage, "_describe", lambda sample: describe(sample) | {"formula": formula})
    path = sleep_fit.save(tmp_path / "fit.nc")
    with pytest.raises(bl.BayesLMError, match="Cannot load"):
        bl.load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_save_leaves_the_earlier_file(sleep_fit, saved, monkeypatch):
    def interrupted(dataset, store):
        store.set_attribute("written", "in part")
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(xr.Dataset, "dump_to_store", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sleep_fit.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_a_file_private(sleep_fit, saved):
    saved.chmod(0o600)
    assert sleep_fit.save(saved).stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved_is_said(sleep_fit, small, tmp_path):
    @dataclass(frozen=True)
    class Own(Poisson):
        pass

    with pytest.raises(bl.BayesLMError, match="family of your own"):
        bl.fit("k ~ x", small, Own(), **QUICK).save(tmp_path / "fit.nc")
    for path in (tmp_path, tmp_path / "absent" / "fit.nc"):
        with pytest.raises(bl.BayesLMError, match="Cannot write"):
            sleep_fit.save(path)
    assert not list(tmp_path.iterdir())


def test_there_are_saved_fits_in_the_current_format():
    assert len(list(saved_fits.FOLDER.glob(f"format{storage.FORMAT}_*.nc"))) == len(saved_fits.MODELS)


@pytest.mark.parametrize("path", sorted(saved_fits.FOLDER.glob("format*.nc")), ids=lambda path: path.stem)
def test_fits_saved_by_earlier_releases_open_whole(path):
    # The expected numbers came from the fit itself, before it was saved.
    expected, found = json.loads(path.with_suffix(".json").read_text()), saved_fits.numbers(bl.load(path))
    for name, value in expected.items():
        assert found[name] == (value if name in ("priors", "defaults") else pytest.approx(value, rel=1e-7)), name
