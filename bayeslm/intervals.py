"""Tables of estimates that say what their intervals are."""

import os
import re
from collections.abc import Sequence
from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.files import replacing
from bayeslm.markup import Grid, latex, markdown

KINDS = {"eti": "equal-tailed", "hdi": "highest-density"}
# Columns that are in the units of the estimate, and so share its digits.
IN_UNITS = ("mean", "sd", "median", "estimate", "se", "observed", "lower", "upper", "ci_lower", "ci_upper")
PROBABILITIES = ("probability", "p_positive", "p_benefit", "p_above_one", "p_worse", "p_direction", "p_rope")
STYLES = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f", "mcse": ".2g", "prior": ".3f", "likelihood": ".3f"}
STYLES |= {"share": ".1%", "edf": ".1f", "shift": ".2f", "df": ".1f", "statistic": ".2f", "p": ".2g"}
STYLES |= {"elpd": "z.1f", "weight": ".3f"}
# What a spreadsheet would run: text that starts like a formula and is not a plain number.
_FORMULA = re.compile(r"(?![-+]\d+\.?\d*\Z)(?:\s*[-=+@]|[\t\r])")


class Table(pd.DataFrame):
    """A DataFrame that prints with digits to suit each row's interval, above the lines in `attrs["notes"]`.

    The numbers themselves are never rounded.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def noted(self, *notes: str, **attributes: object) -> "Table":
        """Add notes. One that starts "a, b: " for columns a and b is shown only while the table has one of them."""
        self.attrs.update(attributes, notes=[*self.attrs.get("notes", ()), *notes])
        legends = [note for note in notes if _subjects(note) <= {*self.columns.get_level_values(0)}]
        self.attrs["legends"] = [*self.attrs.get("legends", ()), *legends]
        return self

    @property
    def notes(self) -> list[str]:
        labels = {*self.columns.get_level_values(0), *self.index[:100]}  # a transposed table has them as rows
        stale = [note for note in self.attrs.get("legends", ()) if not _subjects(note) & labels]
        return [note for note in self.attrs.get("notes", ()) if note not in stale]

    def add_probability(self, name: str, values: Sequence[Any]) -> None:
        """Add a column after the estimates and before their diagnostics."""
        self.insert(list(self.columns).index("mcse"), name, values)

    def without_notes(self, unwanted: Sequence[str]) -> "Table":
        table = self.copy(deep=False)
        table.attrs = self.attrs | {"notes": [note for note in self.notes if note not in unwanted]}
        return table

    def formatted(self) -> pd.DataFrame:
        """The table as text: in each row the width of the interval has three significant digits."""
        text = pd.DataFrame(self, copy=True).astype(object)
        for position, (name, column) in enumerate(self.items()):
            if column.dtype.kind != "f":
                continue
            # With several outcomes a column is named (statistic, outcome).
            statistic, *outcome = name if isinstance(name, tuple) else (name,)
            lower, upper = ((bound, *outcome) if outcome else bound for bound in ("lower", "upper"))
            values = column.to_numpy(float, na_value=np.nan)
            if statistic in IN_UNITS and self.columns.is_unique and {lower, upper} <= {*self.columns}:
                widths = (self[upper] - self[lower]).to_numpy(float, na_value=np.nan)
                text.iloc[:, position] = [to_width(*pair) for pair in zip(values, widths, strict=True)]
            else:
                # Beside elpd, its error and the effective number of parameters are in its units.
                style = "elpd" if "elpd" in self.columns and statistic in ("elpd_diff", "se", "dse", "p") else statistic
                text.iloc[:, position] = [_figure(style, value) for value in values]
        return text

    def grid(self) -> Grid:
        """Every cell as text, for a page or a document."""
        text = self.formatted()
        names = ["" if name is None else str(name) for name in text.index.names]
        header = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in text.columns]
        labels = text.index.to_frame(index=False, name=range(len(names))).astype(object).to_numpy()
        rows = [[str(cell) for cell in row] for row in np.hstack([labels, text.to_numpy()])]
        numeric = [False] * len(names) + [dtype.kind in "iuf" for dtype in self.dtypes]
        return Grid(names + header, rows, numeric, len(names), self.notes)

    def as_text(self) -> str:
        """All the rows, then the notes."""
        return "\n".join([self.formatted().to_string(), *self.notes])

    def to_csv(self, *arguments: Any, **options: Any) -> str | None:
        """As in pandas, at full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        plain = pd.DataFrame(self, copy=True)
        for position, (_, column) in enumerate(self.items()):
            if column.dtype.kind in "OU":
                plain.isetitem(position, column.astype(object).map(_inert))
        plain.index, plain.columns = _inert_labels(self.index), _inert_labels(self.columns)
        return plain.to_csv(*arguments, **options)

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table as it prints, notes included, in Markdown. It is also written to `path`, if one is given."""
        return _written(markdown(self.grid()), path)

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """The same as a `tabular` with booktabs' rules."""
        return _written(latex(self.grid()), path)

    def _shown(self) -> "Table":
        if len(self) <= max(pd.get_option("display.max_rows") or len(self), 120):
            return self
        return self.head(20).copy().noted(f"The first 20 of {len(self):,} rows.")

    def __repr__(self) -> str:
        return self._shown().as_text()

    def _repr_html_(self) -> str:
        shown = self._shown()
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in shown.notes)
        # The classes keep a notebook from reading a label's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{shown.formatted().to_html(border=0)}{notes}</div>'


def _subjects(note: str) -> set[str]:
    return {*note.partition(": ")[0].split(", ")}


def _figure(statistic: object, value: float) -> str:
    if np.isnan(value):
        return ""
    if statistic in PROBABILITIES:  # a finite number of draws cannot show certainty
        return "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}"
    return format(value, STYLES.get(str(statistic), ".4g"))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _inert_labels(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.set_levels([_inert_labels(level) for level in index.levels])
    elif index.dtype.kind in "OU":
        index = index.map(_inert)
    return index.set_names([_inert(name) for name in index.names])


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return text


def to_width(value: float, width: float) -> str:
    """A number, rounded where an interval of this width has its third significant digit."""
    if np.isnan(value):
        return ""
    if not (np.isfinite(value) and np.isfinite(width) and width > 0):
        return f"{value:.4g}"
    decimals = 2 - int(np.floor(np.log10(width)))
    if -4 <= decimals <= 7:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{max(decimals + int(np.floor(np.log10(abs(value) or width))), 0)}e}"


def check_interval(prob: float, interval: str = "eti") -> None:
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise BayesLMError(f"prob must lie between 0 and 1, as in prob=0.95, not {prob!r}.")
    if not (isinstance(interval, str) and interval in KINDS):
        raise BayesLMError(f"interval must be 'eti' (equal-tailed) or 'hdi' (highest-density), not {interval!r}.")


def interval_name(prob: float, interval: str = "eti") -> str:
    check_interval(prob, interval)
    return f"{100 * prob:g}% {KINDS[interval]} credible interval"


def credible(table: pd.DataFrame, prob: float, interval: str = "eti", notes: Sequence[str] = ()) -> Table:
    """The table, marked with the level and kind of its credible intervals."""
    label = f"lower, upper: {interval_name(prob, interval)}."
    return Table(table).noted(label, *notes, prob=prob, interval=interval)


def quantiles(ordered: np.ndarray, probabilities: Sequence[float]) -> list[np.ndarray]:
    """NumPy's default quantiles along a last axis that is already sorted, which is the faster way to several."""
    below, share = np.divmod(np.array(probabilities) * (ordered.shape[-1] - 1), 1)
    return [
        ordered[..., i] + part * (ordered[..., min(i + 1, ordered.shape[-1] - 1)] - ordered[..., i])
        for i, part in zip(below.astype(int), share, strict=True)
    ]


def describe(draws: np.ndarray, prob: float, interval: str = "eti") -> dict[str, np.ndarray]:
    """The mean, sd, median and interval of draws on the last axis."""
    ordered = np.sort(draws, axis=-1)
    lower, median, upper = quantiles(ordered, [(1 - prob) / 2, 0.5, (1 + prob) / 2])
    if interval == "hdi":
        from arviz_stats.base import array_stats

        lower, upper = np.moveaxis(array_stats.hdi(ordered, prob), -1, 0)
    mean, sd = _moments(ordered)
    return {"mean": mean, "sd": sd, "median": median, "lower": lower, "upper": upper}


def mean_and_interval(draws: np.ndarray, prob: float, tied: bool = False) -> np.ndarray:
    """The mean, sd and equal-tailed interval of `describe`, stacked. `draws` is overwritten.

    Partitions are faster than a sort, unless most of the draws are `tied`.
    """
    levels = [(1 - prob) / 2, (1 + prob) / 2]
    if tied:
        draws.sort()
    ends = quantiles(draws, levels) if tied else _partitioned_quantiles(draws, levels)
    return np.array([*_moments(draws), *ends])


def _partitioned_quantiles(draws: np.ndarray, levels: Sequence[float]) -> list[np.ndarray]:
    """NumPy's default quantiles at a lower and a higher level. `draws` is reordered."""
    last = draws.shape[-1] - 1
    places = np.array(levels) * last
    low, high = (min(int(place), last - 1) for place in places)
    # Each end lies between two order statistics. One partition is several times faster than one at many places.
    draws.partition(low + 1)
    lower = draws[..., : low + 1].max(axis=-1), draws[..., low + 1].copy()
    settled = low + 1 if high > low else 0
    draws[..., settled:].partition(high - settled)
    upper = draws[..., high].copy(), draws[..., high + 1 :].min(axis=-1)
    return [a + share * (b - a) for (a, b), share in zip((lower, upper), places - [low, high], strict=True)]


def _moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd on the last axis. `draws` is overwritten."""
    mean = draws.mean(axis=-1)
    draws -= mean[..., None]
    return mean, np.sqrt(np.vecdot(draws, draws) / (draws.shape[-1] - 1))
