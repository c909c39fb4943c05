"""A fit's results as the command line prints them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bayeslm import __version__
from bayeslm.factory.description import as_text, describe
from bayeslm.intervals import Table
from bayeslm.presentation.questions import Answer
from bayeslm.results.estimates import Estimates


def answers_as_text(answers: Sequence[Answer], said: Sequence[str]) -> list[str]:
    """Each answer under its title, without the notes that were `said` already."""
    return [f"{answer.title}\n{answer.table.without_notes(said).as_text()}" for answer in answers]


def verdict(fit: Estimates) -> str:
    chains = fit.sample.chains
    return f"{fit.diagnostics.verdict}\nChains: {chains}. Draws in each: {fit.sample.size // chains}. Seed: {fit.seed}."


def as_page(fit: Estimates, summary: Table, answers: Sequence[Answer]) -> str:
    sections: dict[str, list[str]] = {f"{fit.spec.formula.text}  [{fit.spec.family}]": []} | describe(fit.spec)
    sections.pop("Notes", None)  # they follow the summary
    asked = answers_as_text(answers, summary.notes)
    return "\n\n".join([as_text(sections), f"Estimates\n{summary.as_text()}", *asked, verdict(fit)]) + "\n"


def as_json(fit: Estimates, summary: Table, answers: Sequence[Answer]) -> str:
    """Strict JSON at full precision, in which a figure that does not exist is null."""
    spec = fit.spec
    document: dict[str, Any] = {
        "version": __version__,
        "formula": spec.formula.text,
        "family": str(spec.family),
        "nobs": fit.nobs,
        "dropped": len(spec.frame.source) - len(spec.frame),
        "priors": {name: str(prior) for name, prior in spec.book.in_force.items()},
        "method": fit.method,
        "seed": fit.seed,
        "chains": fit.sample.chains,
        "draws": fit.sample.size // fit.sample.chains,
        "prob": summary.attrs["prob"],
        "interval": summary.attrs["interval"],
        "summary": _records(summary.rename_axis("parameter")),
        "diagnostics": {"ok": fit.diagnostics.ok, **asdict(fit.diagnostics)},
        "notes": summary.notes,
    }
    for answer in answers:
        if answer.kind == "probabilities":
            document[answer.kind] = answer.table["probability"].to_dict()
        else:
            entry = answer.arguments | {"rows": _records(answer.table), "notes": answer.table.notes}
            document.setdefault(answer.kind, []).append(entry)
    return json.dumps(_finite(document), indent=2, allow_nan=False, default=str) + "\n"


def _records(table: Table) -> list[dict[str, Any]]:
    """One mapping a row, led by its labels. The label of a factor named like a column, such as `sd`, ends in `_`."""
    names = [f"{name}_" if name in table.columns else name or "label" for name in table.index.names]
    return table.rename_axis(names).reset_index().to_dict("records")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
