"""Pages and notebook cells, as lists of blocks that the templates escape and lay out."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd

from bayeslm.factory.description import describe
from bayeslm.factory.spec import Spec
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.intervals import Table

# A kind that templates/parts.html knows, and its content.
type Block = tuple[str, Any]


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("bayeslm.presentation")
    return Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(content).lstrip()


def table_block(table: Table, most: int | None = None) -> Block:
    if most is not None and len(table) > most:
        table = table.head(most).copy().noted(f"The first {most:,} of {len(table):,} rows.")
    return "table", table.grid()


def text_table(columns: Mapping[str, Sequence[Any]], most: int | None = None) -> Block:
    """A table whose first column names its rows."""
    return table_block(Table(pd.DataFrame(columns).set_index(next(iter(columns)))), most)


def equation_blocks(spec: Spec, said: Sequence[str]) -> list[Block]:
    """The model's equations and the remarks on them, but for those that are `said` elsewhere."""
    lines = [line for line in describe(spec)["Model"] if line not in said]
    return [("equations", lines[:2]), ("lines", lines[2:])]


def prior_block(spec: Spec, most: int) -> Block:
    priors = spec.book.in_force
    chosen_by = ["default" if name in spec.book.defaults else "given" for name in priors]
    return text_table({"parameter": list(priors), "prior": list(map(str, priors.values())), "source": chosen_by}, most)


def verdict_block(diagnostics: Diagnostics) -> Block:
    return "passed" if diagnostics.ok else "failed", [diagnostics.verdict, *diagnostics.problems]


def model_blocks(spec: Spec, said: Sequence[str]) -> list[Block]:
    """The model in a notebook, without the notes that are `said` below it."""
    blocks: list[Block] = [("heading", f"{spec.formula.text}  [{spec.family}]"), *equation_blocks(spec, said)]
    sections = describe(spec)
    blocks += [
        ("text", f"{title}: {'; '.join(sections[title])}")
        for title in ("Reference levels", "Data")
        if title in sections
    ]
    return [*blocks, prior_block(spec, most=30)]
