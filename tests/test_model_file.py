import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bayeslm as bl
from bayeslm.model_file import MAX_BYTES, parse_model_file

HEAD = 'formula = "y ~ x + f"\ndata = "small.csv"\n'
FUZZING = settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.fixture
def read(small, tmp_path):
    small.to_csv(tmp_path / "small.csv", index=False)

    def read(content):
        (tmp_path / "m.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return bl.read_model_file(tmp_path / "m.toml")

    return read


def test_a_file_gives_the_fit_of_the_same_call(read, small):
    text = f'{HEAD}family = "student_t(link=\'identity\')"\nweights = "k"\nseed = 4\n[priors]\nx = "Normal(0, 1)"\n'
    fit = read(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()).fit()
    direct = bl.fit("y ~ x + f", small, "student_t", {"x": "Normal(0, 1)"}, "k", seed=4)
    np.testing.assert_array_equal(fit.summary(), direct.summary())


def test_levels_set_the_reference_and_keep_missing_values_missing(read, small):
    analysis = read('formula = "y ~ f + z"\n[levels]\nf = ["lo", "hi", "unseen"]\nz = [1, 0]\n')
    data = small.assign(z=small.z.where(small.x > 0))
    model = replace(analysis, data=data).model()
    assert list(model.priors)[1:3] == ["f[hi]", "z[0]"]
    assert model.nobs == 11
    assert data.z.dtype == float


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("formula = ", "not valid TOML"),
        (b"title = '\xe9'", "UTF-8"),
        ("#" * (MAX_BYTES + 1), "limit"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ('data = "small.csv"', "formula ="),
        ('formula = "y ~ x"', "no data"),
        (HEAD + 'famly = "poisson"', "Did you mean 'family'"),
        (HEAD + "seed = true", "whole number"),
        (HEAD + "family = 3", "text in quotes"),
        (HEAD + "[report]\nseed = 1", "above the first"),
        (HEAD + '[priors]\nAir.Flow = "Normal(0, 1)"', "in quotes"),
        (HEAD + "[priors]\nx = \"__import__('os').getcwd()\"", "prior for 'x'"),
        (HEAD + '[levels]\nf = "lo"', "must be a list"),
        (HEAD + '[levels]\nf = ["lo", "lo"]', "twice"),
        (HEAD + '[levels]\nf = ["lo", "high"]', "'hi'"),
        (HEAD + '[levels]\nff = ["lo"]', "Did you mean 'f'"),
        (HEAD + '[report]\nprobabilities = "x > 0"', "square brackets"),
        (HEAD + '[report]\nprobabilities = ["w > 0"]', "no parameter 'w'"),
        (HEAD + '[report]\nprobabilities = ["x"]', "not a statement"),
        (HEAD + '[report]\ncontrasts = [{by = "f"}]', "'factor'"),
        (HEAD + '[report]\nmeans = [{factor = "arm"}]', "arm"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_mistakes_are_named_before_sampling(read, text, named):
    with pytest.raises(bl.BayesLMError, match=named):
        read(text).model()


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


WORDS = st.sampled_from(["x", "f", "y", "sigma", "lo", "hi", "factor", "by", "x > 0", "Normal(0, 1)", "", "\0"])
VALUES = st.recursive(
    WORDS | WORDS | st.text(max_size=6) | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
ENTRIES = st.one_of(
    st.tuples(st.sampled_from(["formula", "data", "family", "weights", "seed", "title", "levels", "report"]), VALUES),
    st.tuples(st.sampled_from(["priors.x", "priors.sigma", "levels.f", "levels.x"]), VALUES),
    st.tuples(
        st.sampled_from(["report.probabilities", "report.means", "report.contrasts"]), st.lists(VALUES, max_size=2)
    ),
)


@FUZZING
@given(entry=ENTRIES)
def test_any_entry_gives_a_model_or_a_clear_error(read, entry):
    entries = {"formula": "y ~ x + f", "data": "small.csv"} | dict([entry])
    with suppress(bl.BayesLMError):
        assert read("\n".join(f"{key} = {toml(value)}" for key, value in entries.items())).model().nobs > 0


@FUZZING
@given(start=st.integers(0, 600), cut=st.integers(0, 20), text=st.text("[]{}=\"'.,#\\\n a1", max_size=5))
def test_any_damage_gives_an_analysis_or_a_clear_error(start, cut, text):
    whole = (Path(__file__).parents[1] / "models" / "glmm.toml").read_text()
    with suppress(bl.BayesLMError):
        assert isinstance(parse_model_file(whole[:start] + text + whole[start + cut :], Path()).formula, str)
