"""What kind of values a column holds, whichever type pandas stores them in."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.expressions import quote_name, shorten

type Kind = Literal["number", "bool", "date", "duration", "text", "category", "ordered"]

NUMERIC_KINDS = ("number", "date", "duration")

_INFERRED_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    "boolean": "bool",
}
_LOOKS_NUMERIC = re.compile(
    r"[-+\u2212('\s]*[$€£¥]?\s*-?(?:[.,]?\d[\d.,'\u2019\s]*(?:e[-+]?\d+)?|inf)\s*[%$€£¥]?[-)]?\s*"
    r"|\s*\d{1,4}[-/]\d{1,2}[-/]\d{1,4}(?:[ T][\d:.+Z]+)?\s*"
    r"|(?:\d\d?[- ]?[a-z]{3,9}\.?[- ]|[a-z]{3,9}\.? \d\d?, |\d\d(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))"
    r"(?:19|20)\d\d|\d\d?-(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)-\d\d",
    re.IGNORECASE,
)
_HAS_UNIT = re.compile(r"-?\d[\d.,]*\s*[^\d\s]{1,6}")
_RANGE = re.compile(r"\d+\s*(?:\+|-\s*\d+|or more)|[<>≤≥]=?\s*\d+")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PADDED_CODE = re.compile(r"0\d+")
_NO_VALUE = re.compile(r"\W*|#?n[./]?a[.n]?|null|missing|#\w+.*[!?]", re.IGNORECASE)


def kind_of(values: pd.Series) -> Kind:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "ordered" if values.dtype.ordered else "category"
    inferred = pd.api.types.infer_dtype(values, skipna=True)
    if inferred == "complex" or (inferred.startswith(("mixed", "unknown")) and not all(map(_is_single, values))):
        raise BayesLMError(f"Column '{values.name}' must hold one real number, date or label a row.")
    return _INFERRED_KINDS.get(inferred, "text")


def _is_single(value: object) -> bool:
    return pd.api.types.is_scalar(value) or (pd.api.types.is_hashable(value) and not isinstance(value, tuple))


def is_missing(values: pd.Series) -> np.ndarray:
    if values.dtype.kind == "f" and not isinstance(values.dtype, np.dtype):  # may hold a NaN that is not its NA
        return np.isnan(values.to_numpy(dtype=float, na_value=np.nan))
    return values.isna().to_numpy(dtype=bool)


def as_kind(values: pd.Series, kind: Kind) -> pd.Series:
    """A column with no missing values, in a plain NumPy type for the ``kind`` that it had in training."""
    if kind not in (*NUMERIC_KINDS, "bool"):
        return values
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    found = kind_of(values)
    if kind == "bool" and (found == "bool" or (found == "number" and values.isin((0, 1)).all())):
        return values.astype(bool)
    try:
        if kind == "number" and found in ("number", "bool"):
            # Long identifiers stay whole, and 0.1 keeps its label in single precision.
            plain = (values.infer_objects() if values.dtype == object else values).to_numpy()
            return pd.Series(plain if plain.dtype.kind in "iuf" else plain.astype(float), name=values.name, copy=False)
        if kind == "date" and found in ("date", "text"):
            plain = values.astype(object) if isinstance(values.dtype, pd.ArrowDtype) else values
            return pd.to_datetime(plain, utc=True, format="ISO8601").dt.tz_localize(None)
        if kind == "duration" and found == "duration":
            return pd.Series(pd.to_timedelta(values.to_numpy()), name=values.name)
    except (ValueError, OverflowError) as error:
        raise BayesLMError(f"Cannot read column '{values.name}' as {kind}s: {shorten(error)}") from None
    raise BayesLMError(
        f"Column '{values.name}' held {'true or false' if kind == 'bool' else f'{kind}s'} when the model was built, "
        f"but now holds {found} values such as {shorten(repr(values.iloc[:1].tolist()[0]))}. Convert it."
    )


def as_numbers(values: pd.Series) -> np.ndarray:
    """Floats, with dates as days since 1970 and durations as days. A column of floats gives a read-only view."""
    array = values.to_numpy().view()
    array.flags.writeable = False
    if array.dtype.kind == "M":
        array = array - np.datetime64("1970-01-01")
    return array / np.timedelta64(1, "D") if array.dtype.kind == "m" else array.astype(float, copy=False)


def refuse_numbers_as_text(name: str, levels: Sequence[str]) -> None:
    """Stop a column of measurements that was read as text from becoming one coefficient a value."""
    numbers = [level for level in levels if _LOOKS_NUMERIC.fullmatch(level[:100])]
    words = sorted(set(levels).difference(numbers))
    with_units = [word for word in words if _HAS_UNIT.fullmatch(word[:100])]
    if len(with_units) > max(10, len(levels) / 2):
        numbers, words = with_units, []
    stated = [word for word in words if not _NO_VALUE.fullmatch(word[:100].strip())]
    is_code = any(map(_PADDED_CODE.fullmatch, numbers)) and all(map(str.isdigit, numbers))
    is_binned = 0 < len(stated) == len(words) and len(numbers) < 10 and all(map(_RANGE.fullmatch, words))
    if len(numbers) <= len(stated) or is_code or is_binned:
        return
    odd = [number for number in numbers if not re.fullmatch(r"-?\d+\.?\d*", number)]
    because = f", and also '{shorten(words[0])}'" if words else ""
    if not words and any(map(_AMBIGUOUS.fullmatch, numbers)):
        because += " (in values like 1,234 or 1.234 the mark may separate decimals or thousands)"
    raise BayesLMError(
        f"Column '{name}' holds numbers or dates stored as text, such as '{shorten((odd or numbers)[0])}'{because}. "
        "Convert it to plain numbers or dates, with missing values left empty, "
        f"or write C({quote_name(name)}) if these are categories."
    )


def warn_of_lookalikes(name: str, levels: Sequence[str]) -> None:
    """Point out levels such as "drug" and "Drug ", which may or may not be one."""
    seen: dict[str, str] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", level).casefold().strip().rstrip(".\0")
        if len(key) > 2 and seen.setdefault(key, level) != level:  # short codes, like AA and Aa, differ on purpose
            warnings.warn(
                f"Column '{name}' has the levels '{shorten(seen[key])}' and '{shorten(level)}', fitted apart. "
                f"If they are one level, spell them alike; if not, write C({quote_name(name)}).",
                BayesLMWarning,
                stacklevel=2,
            )
            return
