"""A table of text in Markdown and in LaTeX, with every label kept as text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    # At the start of a row, [ and * would belong to the line break before them.
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "`": r"\textasciigrave{}",
    }
)
# An underscore within a word, as in r_hat, is no markup.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")


class Grid(NamedTuple):
    """Cells as text. The first `labels` columns name the rows, and `numeric` says which columns hold numbers."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    labels: int
    notes: list[str]


def markdown(grid: Grid) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))

    rows = [[escape(cell) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    columns = list(zip(widths, grid.numeric, strict=True))
    rows.insert(1, [":".rjust(width, "-") if right else ":".ljust(width, "-") for width, right in columns])
    padded = [
        [cell.rjust(width) if right else cell.ljust(width) for cell, (width, right) in zip(row, columns, strict=True)]
        for row in rows
    ]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in padded), *(f"\n{escape(n)}" for n in grid.notes)]) + "\n"


def latex(grid: Grid) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX)

    def line(cells: Sequence[str], numeric: Sequence[bool]) -> str:
        pairs = zip(map(escape, cells), numeric, strict=True)
        return " & ".join(cell.replace("-", "$-$") if number else cell for cell, number in pairs) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in grid.numeric)}}}",
        r"\toprule",
        line(grid.header, [False] * len(grid.header)),
        r"\midrule",
        *(line(row, grid.numeric) for row in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par{{\footnotesize {escape(note)}\par}}" for note in grid.notes),
    ]
    return "\n".join(lines) + "\n"
