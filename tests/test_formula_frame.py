import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.formula import Frame, parse_formula

DATA = pd.DataFrame(
    {
        "y": np.arange(8.0),
        "x": [0.5, 1, 1.5, 3, 4, 4.5, 7, 10],
        "w": [1, 2, 3, 1, 2, 3, 1, 2],
        "g": list("abcabcab"),
        "f": ["lo", "hi"] * 4,
    }
)
STATEFUL = (
    "poly(x, 3) + bs(x, df=5):f + scale(log(x)) + center(x) + C(w, ref=2) + I(g == 'b')"
    " + I((x - np.mean(x)) / sd(x)) + I(x > median(x)) + I((x - min(x)) / max(x)) + I(x * quantile(x, 0.3))"
)


def build(right, data=DATA, **options):
    formula = parse_formula(f"y ~ {right}")
    return Frame.training(data, formula.variables, **options), formula.fixed


def design(right, data=DATA, **options):
    frame, terms = build(right, data, **options)
    return frame.columns(terms)


@pytest.mark.parametrize(
    ("right", "names"),
    [  # R 4.5.3: colnames(model.matrix(...)), respelt
        ("a*b*x", "Intercept a[q] a[r] b[v] x a[q]:b[v] a[r]:b[v] a[q]:x a[r]:x b[v]:x a[q]:b[v]:x a[r]:b[v]:x"),
        ("0 + a + b", "a[p] a[q] a[r] b[v]"),
        ("a/b", "Intercept a[q] a[r] a[p]:b[v] a[q]:b[v] a[r]:b[v]"),
        ("x:a + z", "Intercept z x:a[p] x:a[q] x:a[r]"),
        ("(a + b + x)^2 - a:b", "Intercept a[q] a[r] b[v] x a[q]:x a[r]:x b[v]:x"),
        ("0 + x:a + b", "b[u] b[v] x:a[p] x:a[q] x:a[r]"),
    ],
)
def test_columns_are_rs_and_hold_what_their_names_say(right, names):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("yxz"))
    data = data.assign(a=rng.choice(list("pqr"), 40), b=rng.choice(list("uv"), 40))
    columns = design(right, data)
    assert columns.names == tuple(names.split())
    parts = {"Intercept": np.ones(40), "x": data.x, "z": data.z}
    parts |= {f"{name}[{level}]": data[name] == level for name in "ab" for level in "pqruv"}
    expected = [np.prod([parts[part] for part in name.split(":")], axis=0) for name in columns.names]
    np.testing.assert_array_equal(columns.matrix.T, expected)


def test_labels_and_forced_intercept():
    frame, terms = build("0 + f * log(`a b`)", DATA.assign(**{"a b": DATA.x}))
    columns = frame.columns(terms, intercept=True)
    assert columns.names == ("Intercept", "f[lo]", "log(a b)", "f[lo]:log(a b)")
    assert (columns.terms[-1], columns.variables[-1]) == ("f:log(a b)", {"f", "a b"})


@pytest.mark.parametrize(
    ("term", "weights", "at", "expected"),
    [  # R 4.5.3: predict(term, at), built on rep(x, w) where there are weights
        ("poly(x, 3)", None, 11, [0.822563585418, 0.9807341598438, 1.554759009538]),
        ("poly(x, 2)", "w", 2, [-0.16562491039167, -0.00150718645814]),
        ("bs(x, df=5)", None, 2, [0.370510396975, 0.56770470599940, 0.0617848970252, 0, 0]),
        ("bs(x, df=5)", None, 10, [0, 0, 0, 0, 1]),
        ("bs(x, df=4, degree=2)", "w", 2, [0.52083333333333, 0.46936274509804, 0.00980392156863, 0]),
        (
            "bs(x, knots=c(2, 5), intercept=TRUE, Boundary.knots=c(0, 12))",
            None,
            3,
            [0, 0.10666666666667, 0.685, 0.205, 0.00333333333333, 0],
        ),
        ("scale(x)", None, 0.5, [-1.05926042169]),
        ("scale(x, center=FALSE)", None, 0.5, [0.0940720868384]),
    ],
)
def test_transforms_match_r(term, weights, at, expected):
    frame, terms = build(f"0 + {term}", weights=weights)
    np.testing.assert_allclose(frame.new({"x": [at]}).columns(terms).matrix[0], expected, atol=1e-10)


def test_spline_outside_its_range_continues_as_in_r_and_says_so():
    frame, terms = build("0 + bs(x, df=5)")
    with pytest.warns(BayesLMWarning, match="outside"):
        row = frame.new({"x": [11]}).columns(terms).matrix[0]
    np.testing.assert_allclose(row, [0, -0.00232198142415, 0.0751485385176, -0.701159551191, 1.6283329941], atol=1e-9)


def test_weights_are_repeated_rows():
    weighted = design(STATEFUL, weights="w").matrix
    repeated = design(STATEFUL, DATA.loc[DATA.index.repeat(DATA.w)]).matrix
    np.testing.assert_allclose(np.repeat(weighted, DATA.w, axis=0), repeated, atol=1e-12)


def test_what_was_learnt_is_frozen():
    frame, terms = build(STATEFUL)
    alone = frame.new(DATA.iloc[[4]]).columns(terms).matrix  # before the training rows are coded
    whole = frame.columns(terms).matrix
    np.testing.assert_allclose(alone, whole[[4]])
    np.testing.assert_allclose(frame.take([5, 1]).columns(terms).matrix, whole[[5, 1]])
    shuffled = DATA.iloc[::-1].astype({"g": pd.CategoricalDtype(list("cba")), "w": str})
    np.testing.assert_allclose(frame.new(shuffled).columns(terms).matrix, whole[::-1])
    memory = json.loads(json.dumps(frame.memory, allow_nan=False))
    np.testing.assert_allclose(design(STATEFUL, DATA.iloc[2:5], memory=memory).matrix, whole[2:5])


def test_one_mask_by_position():
    data = DATA.assign(unused=np.nan, w=[1, 2, None, 0, 2, 3, 1, 2]).set_axis([7] * 8)
    data.iloc[0, 0], data.iloc[1, 3] = np.nan, None
    before = data.copy()
    frame, _ = build("x + (1 | g)", data, weights="w")
    assert frame.kept.tolist() == [4, 5, 6, 7]
    assert frame.missing == {"y": 1, "g": 1, "w": 1}
    assert frame.weights.tolist() == [2, 3, 1, 2]
    assert frame.source.shape == (8, 4)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "object"])
def test_storage_types_change_nothing(backend):
    data = DATA.assign(z=DATA.x > 2, day=pd.date_range("2020-01-01", periods=8))
    other = data.astype(object) if backend == "object" else data.convert_dtypes(dtype_backend=backend)
    other.loc[7, ["x", "g", "z", "w"]] = None
    expected, found = (design("x + g + z + day + C(w) + I(w^2)", table) for table in (data[:7], other))
    assert found.names == expected.names
    np.testing.assert_array_equal(found.matrix, expected.matrix)
    assert found.matrix[0, found.names.index("day")] == 18262  # 50 years with 12 leap days


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (pd.Categorical(["hi", "lo", "hi"], ["none", "lo", "hi"]), ("lo", "hi")),
        ([10.0, 9.0, 2.5], ("2.5", "9", "10")),
        (np.float32([0.1, 0.2, 0.1]), ("0.1", "0.2")),
        (["b", "B", "a"], ("B", "a", "b")),
        ([308, 308.0, "308"], ("308",)),
        ([2**60, 2**60 + 1, 2**60], (str(2**60), str(2**60 + 1))),
        (pd.Series([2**70, 2**70 + 1, 2**70], dtype=object), (str(2**70), str(2**70 + 1))),
        ([Decimal("1.50"), Decimal(2), Decimal(2)], ("1.5", "2")),
        (["\u00e9", "e\u0301", "\u00e9"], ("\u00e9",)),
        ([datetime.date(2020, 1, day) for day in (2, 1, 1)], ("2020-01-01", "2020-01-02")),
    ],
)
def test_levels(values, levels):
    assert Frame.training(pd.DataFrame({"g": values}), ["g"]).factor("g").levels == levels


def test_unseen_levels():
    frame, terms = build("g + f")
    new = frame.new({"g": ["q", "b", "p", "q"], "f": ["lo"] * 4})
    with pytest.raises(BayesLMError, match=r"g is 'q'.*a, b, c"):
        new.columns(terms)
    factor = new.factor("g", unseen="extend")
    assert (factor.levels, factor.codes.tolist(), factor.known) == (tuple("abcpq"), [4, 1, 3, 4], 3)
    assert new.take([3]).factor("g", unseen="extend").codes.tolist() == [4]
    assert new.take([1]).factor("g").levels == tuple("abc")
    both = new.factor("g", "f", unseen="extend")
    assert [both.levels[code] for code in both.codes] == ["q:lo", "b:lo", "p:lo", "q:lo"]
    assert (both.codes < both.known).tolist() == [False, True, False, False]


def test_new_rows_need_only_the_columns_asked_for():
    frame, _ = build("x + g + w")
    new = frame.new(pd.DataFrame({"x": [1, np.nan], "w": ["1", "2"], "g": "a"}, index=["one", "two"]))
    assert new.factor("g").codes.tolist() == [0, 0]
    for expression, message in (("x", "'x' is missing.*two"), ("log(y)", "no column 'y'"), ("w", "'w' held numbers")):
        with pytest.raises(BayesLMError, match=message):
            new.numeric(expression)


def test_grids_and_empty_cells():
    frame, terms = build("g * f + C(w, ref=3) + x", DATA[:5])
    assert frame.factors_in(terms) == {"g": tuple("abc"), "f": ("hi", "lo"), "w": (3, 1, 2)}
    assert frame.empty_cells(terms) == [{"g": "c", "f": "hi"}]


@pytest.mark.parametrize(
    ("right", "changes", "message"),
    [
        ("X", {}, "Did you mean 'x'"),
        ("x", {"x": [np.inf, *range(7)]}, "'x' is infinite.*index 0"),
        ("x", {"x": np.nan}, "no usable rows"),
        ("x", {"x": [[1]] * 8}, "one real number"),
        ("x", {"x": DATA.x.astype(str)}, "stored as text"),
        ("x", {"x": ["<0.1", *DATA.x[1:]]}, "also '<0.1'"),
        ("x", {"x": ["1", "?"] * 4}, "stored as text"),
        ("x", {"x": ["15 Jan 2024", "3 Feb 2024"] * 4}, "stored as text"),
        ("log(x - 1)", {}, "not finite.*index 0.*x = 0.5"),
        ("scale(log(y))", {}, "not finite.*index 0"),
        ("log(g)", {}, "needs numbers"),
        ("I(g == 'A')", {}, "no level 'A'"),
        ("I(g > 'a')", {}, "declared order"),
        ("C(g, ref='z')", {}, "no level 'z'"),
        ("g", {"g": "a"}, "only the level 'a'"),
        ("Intercept", {"Intercept": DATA.x}, "name of the intercept"),
        ("g + `g[b]`", {"g[b]": DATA.x}, "both be named"),
        ("poly(w, 3)", {}, "distinct"),
        ("scale(x)", {"x": 0.1}, "constant"),
        ("bs(x, df=1e9)", {}, "df must be"),
        ("bs(x, df=400):bs(y, df=400)", {}, "limits"),
    ],
)
def test_refused(right, changes, message):
    with pytest.raises(BayesLMError, match=message):
        design(right, DATA.assign(**changes))


@pytest.mark.parametrize("weight", [-1, 0.5, np.inf, "1", 0, 1e300])
def test_bad_weights(weight):
    with pytest.raises(BayesLMError, match="eights"):
        build("x", DATA.assign(w=weight), weights="w")


def test_duplicated_column_matters_only_if_used():
    data = pd.concat([DATA, DATA.x], axis=1)
    assert design("w", data).names == ("Intercept", "w")
    with pytest.raises(BayesLMError, match="2 columns named 'x'"):
        design("x", data)


@pytest.mark.parametrize("levels", [["0", "1", "2", "3+"], ["007", "012", "100", "200"], ["NA", "None", "a", "b"]])
def test_text_that_only_resembles_numbers_is_a_factor(levels):
    assert design("0 + g", DATA.assign(g=levels * 2)).names == tuple(f"g[{level}]" for level in levels)


def test_lookalike_levels_are_pointed_out():
    with pytest.warns(BayesLMWarning, match="'Drug' and 'drug'"):
        design("g", DATA.assign(g=["drug", "Drug"] * 4))
