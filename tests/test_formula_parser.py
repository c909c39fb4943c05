import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeslm.errors import BayesLMError
from bayeslm.formula import Frame, Response, parse_formula


@pytest.mark.parametrize(
    ("right", "intercept", "terms"),
    [
        ("a*b + c", True, "a b c a:b"),
        ("a/b/c", True, "a a:b a:b:c"),
        ("(a + b + c)^2 - b:a", True, "a b c a:c b:c"),
        ("a + (b - a)", True, "a b"),
        ("0 + a", False, "a"),
        ("-1 + a", False, "a"),
        ("(a - 1) + (1 | g)", False, "a"),
        ("0 + a + 1", True, "a"),
        ("log(a) + log( a ) + b + `b`", True, "log(a) b"),
        ("s + offset + class", True, "s offset class"),
        ("(0 + a | g)", True, ""),
    ],
)
def test_term_algebra(right, intercept, terms):
    fixed = parse_formula(f"y ~ {right}").fixed
    assert (fixed.intercept, " ".join(map(":".join, fixed.products))) == (intercept, terms)


def test_every_part_is_lifted():
    formula = parse_formula(
        "Surv(t, event=e == 2) ~ x + (0 + z || a/`b c`) + offset(log(n))\n"
        " + gp(u, v, kernel=rbf(l) + linear(), by=h) + us(visit | arm / id)"
    )
    assert formula.response == Response("Surv", ("t", "e == 2"), "Surv(t, event=e == 2)")
    assert [(g.name, g.correlated, g.terms.intercept) for g in formula.groups] == [
        ("a", False, False),
        ("a:b c", False, False),
    ]
    assert formula.offsets == ("log(n)",)
    gp, us = formula.specials
    assert (gp.arguments, gp.options) == (("u", "v"), {"kernel": "rbf(l) + linear()", "by": "h"})
    assert (us.arguments, us.given) == (("visit",), ("arm", "id"))
    assert set(formula.variables) == {"t", "e", "x", "z", "a", "b c", "n", "u", "v", "h", "visit", "arm", "id"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x z + f", "'x z'.*operator"),
        ("y ~ x +", "missing after"),
        ("~ x", "missing before"),
        ("y + x", "one ~"),
        ("y ~ x + 1 | g", "brackets"),
        ("y ~ (1 | g", "never closed"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2 * x", r"I\("),
        ("y ~ .", "Name each"),
        ("y ~ y + x", "both the response"),
        ("y ~ s(x):g", "by=group"),
        ("y ~ (s(x) | g)", "on its own"),
        ("y ~ x * (1 | g)", "on its own"),
        ("y ~ x - offset(t)", "taken away"),
        ("y ~ (0 | g)", "neither"),
        ("y ~ (x | 1)", "grouping column"),
        ("y ~ us(visit)", "subject"),
        ("y | trials(n) ~ x", "cbind"),
        ("Surv(t) ~ x", "event"),
        pytest.param("y ~ " + "*".join(f"x{i}" for i in range(40)), "limit", id="product"),
        pytest.param("y ~ (" + "+".join(f"x{i}" for i in range(60)) + ")^8", "limit", id="power"),
        pytest.param("y ~ " + "(" * 999 + "x" + ")" * 999, "limit", id="nesting"),
        pytest.param("y ~ " + "x + " * 50_000 + "x", "limit", id="length"),
    ],
)
def test_refused(text, message):
    with pytest.raises(BayesLMError, match=message):
        parse_formula(text)


def test_thousands_of_predictors():
    assert len(parse_formula("y ~ " + " + ".join(f"x{i}" for i in range(3000))).variables) == 3001


TABLE = pd.DataFrame({"y": range(6), "x": [0, 1, 2, 3, 5, 9.0], "g": list("aabbcc"), "z": [True, False] * 3})
WORDS = "x g z log s us offset C I ( ) ( ) [ ] , = + - * / : ^ | || ~ 0 1 2 . 'a' ` %in%"
CALLS = ["I", "C", "log", "poly", "bs", "scale", "mean", "quantile", "where", "s", "us", "offset", ""]
NESTED = st.recursive(
    st.sampled_from(["x", "x", "g", "z", "0", "1", "2", "1e308", "'a'", "None", "[]", "[1, 2]"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from([*"++-*/:^|>", "=="]), inner),
        st.builds("{}({})".format, st.sampled_from(CALLS), inner),
        st.builds(
            "{}(x, {}{})".format,
            st.sampled_from(CALLS),
            st.sampled_from(["", "df=", "knots=", "ref=", "levels=", "center=", "by=", "Boundary.knots="]),
            inner,
        ),
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore::bayeslm.errors.BayesLMWarning")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=20) | st.lists(st.sampled_from(WORDS.split()), max_size=10).map(" ".join) | NESTED)
def test_any_text_gives_a_design_or_our_error(text):
    for whole in (text, f"y ~ {text}", f"{text} ~ 1"):
        try:
            formula = parse_formula(whole)
            columns = Frame.training(TABLE, formula.variables).columns(formula.fixed)
        except BayesLMError as error:
            assert len(str(error)) < 1500
        else:
            assert columns.matrix.shape == (6, len(set(columns.names)))
