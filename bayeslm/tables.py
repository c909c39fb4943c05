"""Reading a pandas or polars frame, or one local CSV, TSV, Parquet or Excel file."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten

type Mark = Literal[".", ","]

_TEXT = pd.StringDtype("pyarrow")
_MISSING_NUMBER = ("NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", ".")
_TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"[-+]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?|[Ii]nf)"
    for mark, other in _OTHER_MARK.items()
}


def read_table(data: Any) -> pd.DataFrame:
    """A pandas frame with text column names. A frame keeps its index, and is never changed."""
    if isinstance(data, str | os.PathLike):
        table = _read_file(Path(os.path.abspath(os.path.expanduser(os.fsdecode(data)))))
    elif isinstance(data, pd.DataFrame):
        table = data
    elif type(data).__module__.partition(".")[0] == "polars" and hasattr(data, "lazy"):
        table = _from_polars(data.lazy().collect())
    elif isinstance(data, dict):
        try:
            table = pd.DataFrame(data)
        except (ValueError, TypeError) as error:
            raise BayesLMError(f"A dict of data needs one list a column, all of one length: {error}.") from None
    else:
        raise BayesLMError(f"data must be a pandas or polars frame or the path of a file, not {type(data).__name__}.")
    if isinstance(table.columns, pd.MultiIndex):
        raise BayesLMError("The data's columns have several levels of names. Give each column one name.")
    table = table.copy(deep=False)
    table.columns = pd.Index([str(name) for name in table.columns], dtype=object)
    for position, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):  # Arrow's categorical
            table.isetitem(position, table.iloc[:, position].array.__arrow_array__().to_pandas().array)
    return table


def _from_polars(frame: Any) -> pd.DataFrame:
    table = frame.to_pandas()
    for name, dtype in frame.schema.items():
        if type(dtype).__name__ == "Categorical":  # unlike an Enum, it declares no order
            column = table[name].cat.as_unordered()
            table[name] = column.cat.reorder_categories(sorted(column.cat.categories))
        elif dtype.is_integer() and frame[name].null_count():  # floats would merge long identifiers
            table[name] = frame[name].to_pandas(use_pyarrow_extension_array=True)
    return table


def _read_file(path: Path) -> pd.DataFrame:
    if not os.path.isfile(path):
        raise BayesLMError(f"There is no file '{shorten(path, 300)}'. The data must be one local file.")
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise BayesLMError(f"Cannot tell the format of '{path.name}'. Its name must end in {', '.join(_READERS)}.")
    try:
        return _READERS[suffix](path)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception, advice: str = "") -> BayesLMError:
    reason = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())
    return BayesLMError(f"Cannot read '{path.name}'. {advice}{shorten(reason, 400)}")


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
        return table.to_pandas(integer_object_nulls=True)
    except (pyarrow.ArrowException, ValueError, KeyError, TypeError) as error:
        raise _unreadable(path, error) from None


def _read_excel(path: Path) -> pd.DataFrame:
    import python_calamine

    has_merges = path.suffix.lower() != ".ods"
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            visible = python_calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    except python_calamine.CalamineError as error:
        raise _unreadable(path, error) from None
    if not sheets:
        raise BayesLMError(f"'{path.name}' has no visible sheet.")
    # The first that can be a table, so that a cover sheet is passed over.
    sheet = max(sheets, key=lambda sheet: (sheet.height > 1) * min(sheet.width, 2))
    # A float's repr is exact, and as text a sheet is typed by the same rules as a CSV file.
    cells = [
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in cells[top + 1 : bottom + 1]:  # a label merged down several rows belongs to each
            row[left : left + 1] = cells[top][left : left + 1]
    return _typed_table(_below_title(pd.DataFrame(cells, dtype=_TEXT), path), usual_mark=".")


def _read_delimited(path: Path) -> pd.DataFrame:
    import duckdb

    # Every line is kept, as text: left to itself, DuckDB drops the lines above a ragged one.
    options = "header=false, all_varchar=true, null_padding=true, parallel=false, comment='', quote='\"', escape='\"'"
    source = f"(?, {options}, hive_partitioning=false"
    pattern = glob.escape(str(path))
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}

    def read(separator: str) -> pd.DataFrame:
        cells = connection.sql(f"from read_csv{source}, delim=?)", params=[pattern, separator]).to_arrow_table()
        return _below_title(cells.to_pandas(types_mapper=lambda _: _TEXT), path)

    try:
        with duckdb.connect(config=settings) as connection:
            [(separator,)] = connection.execute(f"select Delimiter from sniff_csv{source})", [pattern]).fetchall()
            grid = read(separator)
            # Decimal commas can outnumber the true separators, which are then left inside the cells.
            for other in (";", "\t"):
                if separator == "," and all(other in "".join(grid.iloc[row].dropna()) for row in (0, -1)):
                    separator, grid = other, read(other)
    except (duckdb.Error, UnicodeError) as error:
        raise _unreadable(path, error, "It must be UTF-8 text with one kind of line end and no open quote. ") from None
    beyond = grid.iloc[:, int(np.flatnonzero(grid.iloc[0].notna())[-1]) + 1 :].notna().any(axis=1)
    if beyond.any():
        raise BayesLMError(
            f"A row of '{path.name}' has more values than the header has names: "
            f"{shorten(separator.join(grid[beyond].iloc[0].fillna('')))}. "
            f"Name every column, and put quotes round values that hold '{separator}'."
        )
    return _typed_table(grid, usual_mark=None if separator == ";" else ".")


def _below_title(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The rows from the header on, without empty ones. The header is the first as wide as the table."""
    cells = pd.DataFrame({key: column.str.strip().replace("", pd.NA) for key, column in cells.items()})
    filled = cells.notna().to_numpy()
    if not filled.any():
        raise BayesLMError(f"'{path.name}' is empty.")
    rows = np.flatnonzero(filled.any(axis=1))
    widths = filled.shape[1] - filled[rows, ::-1].argmax(axis=1)
    header = np.argmax(widths >= np.median(widths[-1000:]))
    one_name_short = header > 0 and widths[header - 1] == widths[header] - 1 > 1
    if one_name_short and cells.iloc[rows[header]].str.fullmatch(_NUMBER["."]).any():
        header -= 1
    grid = cells.iloc[rows[header:], filled[rows[header:]].any(axis=0)]
    if grid.iloc[0].dropna().str.fullmatch(_NUMBER["."]).all():
        raise BayesLMError(
            f"'{path.name}' needs a header with a name for every column, but its first full row is "
            f"{shorten(', '.join(grid.iloc[0].dropna()))}."
        )
    return grid


def _typed_table(grid: pd.DataFrame, usual_mark: Mark | None) -> pd.DataFrame:
    """Type the text under a header. 1,234 and 1.234 follow the decimal mark that other columns prove."""
    texts = [column.iloc[1:].reset_index(drop=True) for _, column in grid.items()]
    marks = [_possible_marks(text) for text in texts]
    proven = {possible[0] for possible in marks if len(possible) == 1}
    columns = []
    for text, possible in zip(texts, marks, strict=True):
        values = text.mask(text.isin(_MISSING_NUMBER))
        if possible == (".",) or (possible and not values.str.contains("[.,]").any()):
            columns.append(_numbers(values, "."))
        elif possible and len(proven) == 1:
            columns.append(_numbers(values, *proven))
        elif len(possible) == 2 and not proven and usual_mark and not values.str.contains(",").any():
            columns.append(_numbers(values, usual_mark))
        else:
            columns.append(_truths_or_dates(text, values))
    names = [f"column{number}" if pd.isna(name) else name for number, name in enumerate(grid.iloc[0], start=1)]
    table = pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
    _refuse_totals(table)
    return table


def _refuse_totals(table: pd.DataFrame) -> None:
    """A last row that is called a total and holds a column's sum would be fitted as one huge observation."""
    numbers = table.select_dtypes("number")
    labels = [
        cell for cell in table.tail(1).to_numpy(object).ravel() if isinstance(cell, str) and _TOTAL.fullmatch(cell)
    ]
    if labels and len(table) > 2:
        values = numbers.to_numpy(float, na_value=np.nan)
        if (np.isclose(np.nansum(values[:-1], axis=0), values[-1], rtol=1e-3, atol=0) & (values[-1] != 0)).any():
            raise BayesLMError(
                f"The last row, '{labels[0]}', is the sum of the rows above it. Remove it from the file."
            )


def _possible_marks(text: pd.Series) -> tuple[Mark, ...]:
    """The decimal marks under which every value of a column is a number."""
    values = text[~text.isin(_MISSING_NUMBER)].dropna()
    is_code = values.str.fullmatch(r"0\d+|\d{19,}").any()  # as a number it would lose digits
    if is_code or (values.empty and text.notna().any()):
        return ()
    # The first rows settle most columns that are not numbers.
    return tuple(m for m in _OTHER_MARK if all(part.str.fullmatch(_NUMBER[m]).all() for part in (values[:50], values)))


def _numbers(values: pd.Series, mark: Mark) -> pd.Series:
    plain = values.str.replace(_OTHER_MARK[mark], "", regex=False).str.replace(mark, ".", regex=False)
    if plain.notna().any() and plain.str.fullmatch(r"-?\d{1,18}").all():
        whole = plain.astype("int64[pyarrow]")
        return whole.astype("Int64" if whole.hasnans else np.int64)
    return pd.Series(plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan))


def _truths_or_dates(text: pd.Series, values: pd.Series) -> pd.Series:
    present = values.dropna()
    if not present.empty and present.isin(list(_TRUTH)).all():
        return values.map(_TRUTH).astype("boolean" if values.hasnans else bool)
    if not present.empty and present.str.fullmatch(_ISO_DATE).all():
        dates = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
        if dates.count() == len(present):
            return dates.dt.tz_localize(None)
    return text


_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".gz"), _read_delimited),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_excel),
}
