import csv
import io
import os

import numpy as np
import pandas as pd
import pytest

from bayeslm import BayesLMError
from bayeslm.files import replacing
from bayeslm.intervals import Table, credible, to_width


def table(*labels):
    return credible(pd.DataFrame({"mean": -1 / 3, "lower": -1.0, "upper": 0.5}, index=list(labels)), 0.9)


@pytest.mark.parametrize(
    ("value", "width", "text"),
    [(10.4673, 6.8, "10.47"), (251.405, 29, "251.4"), (123456.7, 0.02, "123456.7000"), (-1e-5, 3, "0.00")],
)
def test_digits_follow_the_width(value, width, text):
    assert to_width(value, width) == text


def test_probabilities_never_print_as_certain():
    assert Table({"p_positive": [0, 0.5, 1.0]}).formatted()["p_positive"].tolist() == ["<0.001", "0.500", ">0.999"]


def test_each_outcome_has_its_own_digits():
    bounds = {("lower", "a"): [0.0], ("upper", "a"): [100.0], ("lower", "b"): [0.0], ("upper", "b"): [0.1]}
    assert Table(bounds).grid().rows == [["0", "0", "100", "0.000", "0.100"]]


def test_csv_keeps_every_digit_and_lets_no_label_run():
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1"]
    rows = list(csv.reader(io.StringIO(table(*risky, "-1.5", "a,b").to_csv())))[1:]
    assert [row[0] for row in rows] == [*(f"'{label}" for label in risky), "-1.5", "a,b"]
    assert {float(row[1]) for row in rows} == {-1 / 3}


def test_csv_guards_headers_cells_and_every_level_of_the_index():
    index = pd.MultiIndex.from_tuples([("=a", "=b")], names=["=c", "d"])
    made = Table({"=e": pd.Categorical(["=f"]), "g": pd.array(["=h"], "string")}, index=index)
    assert made.to_csv().split() == ["'=c,d,'=e,g", "'=a,'=b,'=f,'=h"]
    assert made.index[0] == ("=a", "=b")


def test_markdown():
    assert table("sd(x|g)", "<b>_a_\n").to_markdown().splitlines() == [
        r"|            |  mean | lower | upper |",
        r"| :--------- | ----: | ----: | ----: |",
        r"| sd(x\|g)   | -0.33 | -1.00 |  0.50 |",
        r"| \<b\>\_a\_ | -0.33 | -1.00 |  0.50 |",
        "",
        "lower, upper: 90% equal-tailed credible interval.",
    ]


def test_latex(tmp_path):
    text = table(r"[a]_$\input{b}&|").to_latex(tmp_path / "t.tex")
    assert r"{[}a{]}\_\$\textbackslash{}input\{b\}\&\textbar{} & $-$0.33 & $-$1.00 & 0.50 \\" in text.splitlines()
    assert text.startswith(r"\begin{tabular}{lrrr}")
    assert r"90\% equal-tailed" in text
    assert (tmp_path / "t.tex").read_text() == text


def test_html_escapes_labels_and_a_long_table_is_cut_only_on_show():
    long = table("<script>", *np.arange(200).astype(str))
    assert "<script>" not in long._repr_html_()
    assert "The first 20 of 201 rows." in repr(long)
    assert len(long.as_text().splitlines()) == 203


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(BayesLMError, match="disk full"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out.txt"])
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_note_on_columns_goes_when_they_do_but_a_warning_stays():
    noted = table("x").noted("Warning: few draws.")
    assert noted[["mean", "upper"]].notes == noted.T.notes == noted.notes
    assert noted[["mean"]].notes == ["Warning: few draws."]
