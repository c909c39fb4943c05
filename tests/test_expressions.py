import math

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeslm.errors import BayesLMError
from bayeslm.expressions import Call, evaluate, names_in, parse_call, quote_name, suggest

VALUES = {
    "x": np.array([1.0, 2.0, 4.0]),
    "n": np.array([1, 2, 4]),
    "g": np.array(["a", "b", "a"], dtype=object),
    "class": 3,
    "Sepal.Length": 5,
    "sd(x|g)": 7,
    "\N{MICRO SIGN}": 1,
    "\N{GREEK SMALL LETTER MU}": 10,
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 1", [0, -3, -15]),
        ("2 * x^2", [2, 8, 32]),
        ("2^3^2", 512),
        ("n^-1", [1, 0.5, 0.25]),
        ("class + Sepal.Length + `sd(x|g)`", 15),
        ("\N{MICRO SIGN} - \N{GREEK SMALL LETTER MU}", -9),
        ("np.log2(x)", [0, 1, 2]),
        ("log(x, 2)", [0, 1, 2]),
        ("1 < x < 4", [0, 1, 0]),
        ("x > 1 & x < 4", [0, 1, 0]),
        ("x < 2 or not x < 4", [1, 0, 1]),
        ("~(x > 1) | FALSE", [1, 0, 0]),
        ("!TRUE", 0),
        ("(x > 0) + (x > 1)", [1, 2, 2]),
        ("exp(x > 1)", [1, math.e, math.e]),
        ("x %in% c(1, 4)", [1, 0, 1]),
        ("g != 'a'", [0, 1, 0]),
        ("ifelse(x == 2, 10, x %% 3)", [1, 10, 1]),
        ("invlogit(logit(.25))", 0.25),
    ],
)
def test_values_worked_by_hand(text, expected):
    np.testing.assert_allclose(np.asarray(evaluate(text, VALUES.__getitem__), dtype=float), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        *("open('f')", "x.sum()", "np.load('f')", "(x).real", "x[0]", "lambda: 1", "[x for x in x]", "f'{x}'"),
        *("9^9^9^9", "'a' * 99999999999", "g * 99999999999", "[1] * 99999999999", "(-8)^0.5", "1 / 0"),
        *("exp(x, x)", "exp(x, out=x)", "exp(*x)", "x == 'a'", "unknown", "", "x y", "(x", "`x", None),
        pytest.param("(" * 500 + "x" + ")" * 500, id="brackets"),
        pytest.param("-" * 9000 + "x", id="signs"),
        pytest.param("x+" * 4000 + "x", id="sum"),
    ],
)
def test_refused(text):
    with pytest.raises(BayesLMError):
        evaluate(text, VALUES.__getitem__)
    assert VALUES["x"].tolist() == [1, 2, 4]


def test_xarray_keeps_its_dimensions():
    draws = xr.DataArray([[1.0, -2.0]], dims=("chain", "draw"))
    result = evaluate("where(b > 0, exp(b), 0)", lambda _: draws)
    xr.testing.assert_allclose(result, draws.copy(data=[[math.e, 0]]))


def test_pytensor_operators_are_elementwise():
    import pytensor.tensor as pt
    from pytensor.compile.mode import Mode

    theta = pt.vector()
    graph = evaluate("sqrt(theta)^3 + (theta == 4) + (not theta < 4)", lambda _: theta, {"sqrt": pt.sqrt})
    assert graph.eval({theta: [1.0, 4.0, 9.0]}, mode=Mode("py", None)).tolist() == [1, 10, 28]


def test_names_leave_out_functions_keywords_and_text():
    assert names_in("scale(`a b`, center=TRUE) + scale * (g == 'x') + scale") == ["a b", "scale", "g"]


def test_calls():
    assert parse_call(" gaussian ") == Call("gaussian", (), {})
    assert parse_call("binomial(link='probit')") == Call("binomial", (), {"link": "probit"})
    assert parse_call("F(-1/4, inf, [c(1, 2), [None]], lambda=TRUE)") == Call(
        "F", (-0.25, math.inf, [[1, 2], [None]]), {"lambda": True}
    )
    for text in ("binomial(link=probit)", "1 + 2", "F(a=1, a=2)"):
        with pytest.raises(BayesLMError):
            parse_call(text)


def test_suggestion_is_short():
    message = suggest("dayz", ["Days", *(f"column{i}" for i in range(50_000))])
    assert "Did you mean 'Days'" in message
    assert len(message) < 400


WORDS = "x n g log exp round where c F ( ) ( ) [ ] , = + - * / ^ % < == & | ! ~ : in not 0 2 .5 1e999 'a' ` None TRUE"
NESTED = st.recursive(
    st.sampled_from(["x", "n", "g", "0", "-2", "999999", "1e308", "'a'", "None", "TRUE", "[]", "[1, [2]]"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+*/^%<&", "==", "in"]), inner),
        st.builds("{}({})".format, st.sampled_from(["log", "round", "where", "pmin", "F", "!"]), inner),
        st.builds("{}, {}".format, inner, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=20) | st.lists(st.sampled_from(WORDS.split()), max_size=10).map(" ".join) | NESTED)
def test_any_text_gives_a_result_or_our_error(text):
    for read, expected in ((lambda t: evaluate(t, VALUES.__getitem__), object), (parse_call, Call), (names_in, list)):
        try:
            assert isinstance(read(text), expected)
        except BayesLMError as error:
            assert len(str(error)) < 1500


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text(min_size=1, max_size=8).filter(lambda name: "`" not in name) | st.sampled_from(["in", "TRUE", "2x"]))
def test_any_name_can_be_quoted(name):
    assert names_in(quote_name(name)) == [name]
