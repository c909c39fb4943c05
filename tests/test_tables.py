import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayeslm.errors import BayesLMError
from bayeslm.formula import Frame
from bayeslm.tables import read_table

CLEAN = "y,dose é,g,code\n1.5,10,NA,007\n-2.25,,None,012\n3.125,30,b c,100\n"
EXPECTED = {
    "y": [1.5, -2.25, 3.125],
    "dose é": [10, None, 30],
    "g": ["NA", "None", "b c"],
    "code": ["007", "012", "100"],
}


def contents(table):
    return {name: [None if pd.isna(value) else value for value in column] for name, column in table.items()}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ",.,"),
        "Trial results\n\n" + CLEAN,
        "Trial results,,,\nExported,2024,,\n,,,\n" + CLEAN,
    ],
)
def test_spellings_of_one_file(read, text):
    assert contents(read(text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y;x\n1,5;2,1\n2,5;3,2\n", [1.5, 2.5]),
        ("y;x\n1.234;2,5\n2.000;3\n", [1234, 2000]),
        ("y;x\n1.234;2.5\n2.000;3\n", [1.234, 2]),
        ("y;x\n1,234;2,5\n2,000;3\n", [1.234, 2]),
        ("y,x\n1.234,2\n2.000,3\n", [1.234, 2]),
        ('y,x\n"1,234.5",2\n7,3\n', [1234.5, 7]),
        ("y,x\n#N/A,2\n0.30000000000000004,3\n", [None, 0.1 + 0.2]),
        ("y,x\n9007199254740993,2\n,3\n", [2**53 + 1, None]),
        ("y,x\nTRUE,2\nNA,3\n", [True, None]),
        ("y,x\n2024-02-29,2\n", [pd.Timestamp(2024, 2, 29)]),
        (",y\n0,5\n1,6\n", [5, 6]),
        ("y,x,\n5,1,\n6,2,\n", [5, 6]),
    ],
)
def test_values(read, text, expected):
    assert contents(read(text))["y"] == expected


@pytest.mark.parametrize("text", ["y;x\n1.234;2\n2.000;3\n", 'y,x\n"1,234",2\n"2,000",3\n'])
def test_ambiguous_numbers_are_refused_when_used(read, text):
    frame = Frame.training(read(text), ["y", "x"])
    assert frame.numeric("x").tolist() == [2, 3]
    with pytest.raises(BayesLMError, match="decimals or thousands"):
        frame.numeric("y")


def test_a_late_odd_cell_is_named(read):
    table = read("y,x\n" + "1.5,2\n2.5,3\n" * 15_000 + "oops,4\n")
    with pytest.raises(BayesLMError, match="oops"):
        Frame.training(table, ["y"]).numeric("y")


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("1,2\n3,4\n", "a.csv", "header"),
        ("y,x,g\n1,2,a\n4,5,b\n2,3,a,9\n", "a.csv", "more values"),
        ("y,x\nr1,1,2\nr2,3,4\n", "a.csv", "more values"),
        (CLEAN.encode("latin-1"), "a.csv", "UTF-8"),
        (CLEAN, "a.parquet", "Cannot read"),
        (CLEAN, "a.xlsx", "Cannot read"),
        (CLEAN, "a.sav", "format"),
    ],
)
def test_bad_files(read, text, name, message):
    with pytest.raises(BayesLMError, match=message):
        read(text, name)


def test_a_path_is_one_file(read, tmp_path):
    read("y,x\n1,1\n", "a1.csv")
    assert contents(read("y,x\n2,2\n", "a[1].csv")) == {"y": [2], "x": [2]}
    assert contents(read("y,x\n3,3\n", "y=9/it's.csv")) == {"y": [3], "x": [3]}
    for path in (tmp_path / "a*.csv", tmp_path, f"file://{tmp_path}/a1.csv"):
        with pytest.raises(BayesLMError, match="no file"):
            read_table(path)


def test_excel_with_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame(EXPECTED).to_excel(writer, index=False, startrow=2, startcol=1)
        writer.sheets["Sheet1"]["A1"] = "Trial results"
    assert contents(read_table(tmp_path / "a.xlsx")) == EXPECTED


def test_excel_with_a_cover_sheet_and_merged_labels(tmp_path):
    table = pd.DataFrame({"g": ["a", "a", "b"], "i": [1, 2, 1], "y": [0.1, 0.2, 1e-7]})
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(writer, sheet_name="cover", index=False)
        table.set_index(["g", "i"]).to_excel(writer, sheet_name="data", merge_cells=True)
    assert contents(read_table(tmp_path / "a.xlsx")) == contents(table)


def test_parquet_keeps_declared_levels(tmp_path):
    table = pd.DataFrame(EXPECTED).astype({"g": pd.CategoricalDtype(["b c", "None", "NA"])})
    table.to_parquet(tmp_path / "a.parquet")
    found = read_table(str(tmp_path / "a.parquet"))
    assert contents(found) == EXPECTED
    assert list(found.g.cat.categories) == ["b c", "None", "NA"]


def test_polars_and_arrow_levels():
    data = pl.DataFrame({"e": ["hi", "lo"], "c": ["b", "a"], "id": [2**60 + 1, None]})
    table = read_table(data.cast({"e": pl.Enum(["lo", "hi"]), "c": pl.Categorical}))
    table["d"] = pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(["hi", "lo"], ["lo", "hi"])))
    frame = Frame.training(read_table(table), ["e", "c", "d"])
    assert [frame.factor(name).levels for name in "ecd"] == [("lo", "hi"), ("a", "b"), ("lo", "hi")]
    assert table["id"][0] == 2**60 + 1


def test_a_frame_keeps_its_index_and_is_not_changed():
    data = pd.DataFrame(np.eye(2), index=["b", "a"])
    table = read_table(data)
    assert (list(table.index), list(table.columns), list(data.columns)) == (["b", "a"], ["0", "1"], [0, 1])
    with pytest.raises(BayesLMError, match="ndarray"):
        read_table(np.eye(2))


def test_a_row_of_totals_is_refused_but_a_level_called_total_is_not(read):
    with pytest.raises(BayesLMError, match="sum of the rows"):
        read("name,y\na,1.5\nb,2\nTotal,3.5\n")
    assert len(read("name,y\na,1.5\nb,2\nTotal,9\n")) == 3
