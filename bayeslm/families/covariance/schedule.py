"""The order of a study's visits."""

import re
from collections.abc import Sequence

from bayeslm.formula import Frame

# A hyphen is a minus sign only at the start of a word: "Day -7", but "V-7".
_NUMBER = re.compile(r"(?:(?<!\S)-)?\d+(?:\.\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d")


def natural_order(labels: Sequence[str]) -> list[str] | None:
    """Labels that differ only in their numbers, such as W2 and W12, by those numbers. "Baseline" comes first."""
    baseline = [label for label in labels if label.strip().casefold() == "baseline"]
    rest = [label for label in labels if label not in baseline]
    numbers = {label: tuple(map(float, _NUMBER.findall(label))) for label in rest}
    wordings = {re.sub(r"s\b|\s", "", _NUMBER.sub("#", label).casefold()) for label in rest}
    if len(wordings) != 1 or len(baseline) > 1 or len(set(numbers.values())) < len(rest):
        return None
    rest.sort(key=numbers.__getitem__)
    first = numbers[rest[0]]
    # 01/02/2020 may put the day or the month first, and day -7 may come before the baseline.
    unclear = len(first) > 1 and rest[0][0].isdigit() and not _ISO_DATE.match(rest[0])
    return None if not first or unclear or (baseline and first[0] <= 0) else [*baseline, *rest]


def schedule(frame: Frame, expression: str) -> tuple[list[str], bool]:
    """Every visit that the data or the formula name, attended or not, and whether their order is known."""
    levels, source = frame.all_levels(expression)
    if source == "stated":
        return levels, True
    # Unordered categories in alphabetical order are what `astype("category")` leaves: W12, W2, W4.
    if source == "categories" and levels != sorted(levels):
        return levels, True
    natural = natural_order(levels)
    return natural or levels, natural is not None or source == "categories"
