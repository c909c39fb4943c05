"""Tables of estimates that say what their intervals are."""

from collections.abc import Sequence
from html import escape
from numbers import Real

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError

KINDS = {"eti": "equal-tailed", "hdi": "highest-density"}
# Columns that are in the units of the estimate, and so share its digits.
IN_UNITS = ("mean", "sd", "median", "estimate", "se", "lower", "upper")


class Table(pd.DataFrame):
    """A DataFrame that prints with digits to suit each row's interval, above the lines in `attrs["notes"]`.

    The numbers themselves are never rounded.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def noted(self, *notes: str, **attributes: object) -> "Table":
        self.attrs.update(attributes, notes=[*self.attrs.get("notes", ()), *notes])
        return self

    def formatted(self) -> pd.DataFrame:
        """The table as text: in each row the width of the interval has three significant digits."""
        text = pd.DataFrame(self, copy=True).astype(object)
        widths = None
        if {"lower", "upper"} <= {*self.columns} and self.columns.is_unique:
            widths = (self["upper"] - self["lower"]).to_numpy(float)
        for position, (name, column) in enumerate(self.items()):
            if column.dtype.kind == "f":
                if name in IN_UNITS and widths is not None:
                    text.iloc[:, position] = [to_width(v, width) for v, width in zip(column, widths, strict=True)]
                else:
                    style = (
                        ".0f"
                        if str(name).startswith("ess")
                        else ".3f"
                        if name == "r_hat"
                        else ".2g"
                        if name == "mcse"
                        else ".4g"
                    )
                    text.iloc[:, position] = ["" if np.isnan(value) else format(value, style) for value in column]
        return text

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        most = pd.get_option("display.max_rows") or len(self)
        notes = list(self.attrs.get("notes", ()))
        if len(self) <= max(most, 120):
            return self.formatted(), notes
        return self.head(20).formatted(), [f"The first 20 of {len(self)} rows.", *notes]

    def __repr__(self) -> str:
        text, notes = self._shown()
        return "\n".join([text.to_string(), *notes])

    def _repr_html_(self) -> str:
        text, notes = self._shown()
        return text.to_html(border=0) + "".join(f"<p><small>{escape(note)}</small></p>" for note in notes)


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
    if interval not in KINDS:
        raise BayesLMError(f"interval must be 'eti' (equal-tailed) or 'hdi' (highest-density), not {interval!r}.")


def credible(table: pd.DataFrame, prob: float, interval: str = "eti", notes: Sequence[str] = ()) -> Table:
    """The table, marked with the level and kind of its credible intervals."""
    label = f"lower, upper: {100 * prob:g}% {KINDS[interval]} credible interval."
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
    mean = ordered.mean(axis=-1)
    ordered -= mean[..., None]
    sd = np.sqrt(np.einsum("...s,...s->...", ordered, ordered) / (draws.shape[-1] - 1))
    return {"mean": mean, "sd": sd, "median": median, "lower": lower, "upper": upper}
