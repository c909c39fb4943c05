"""Model files: data, a formula, priors and the questions to report, in TOML. Nothing in one is run."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bayeslm import api
from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.files import existing
from bayeslm.formula.factors import level_label
from bayeslm.presentation.questions import Questions, check_entries, rehearsal
from bayeslm.tables import read_table

MAX_BYTES = 1_000_000

_TEXT_KEYS = ("formula", "data", "family", "weights", "title", "description", "source")
_KEYS = dict.fromkeys(_TEXT_KEYS, str) | {"seed": int} | dict.fromkeys(("priors", "levels", "report"), Mapping)


@dataclass(frozen=True)
class ModelFile:
    """An analysis as a model file states it. `dataclasses.replace` gives one with other data or priors.

    Attributes
    ----------
    data : the path of the data, or a frame.
    levels : for a column, its levels in order. The first is the reference.
    """

    formula: str
    data: Any = None
    family: str = "gaussian"
    weights: str | None = None
    seed: int | None = None
    priors: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)
    title: str = ""
    description: str = ""
    source: str = ""
    questions: Questions = field(default_factory=Questions)

    def model(self) -> api.Model:
        """The model, checked against the data and the questions."""
        if self.data is None:
            raise BayesLMError('The model has no data. Name a file with --data, or with data = "..." in a model file.')
        table = read_table(self.data)
        for name, levels in self.levels.items():
            table[name] = _ordered(table, name, levels)
        model = api.model(self.formula, table, self.family, self.priors, self.weights)
        if self.questions != Questions():
            self.questions.answers(api.Posterior(rehearsal(model.spec)))
        return model

    def fit(self, seed: int | None = None, **options: Any) -> api.Posterior:
        """The posterior, under the file's seed unless another is given. The `options` are those of `Model.fit`."""
        return self.model().fit(self.seed if seed is None else seed, **options)

    def report(self, fit: api.Posterior, path: str | os.PathLike[str], **options: Any) -> Path:
        """Write the report of a fit with this file's title, description, source and questions."""
        words: dict[str, Any] = {"title": self.title, "description": self.description, "source": self.source}
        return fit.report(path, **words | vars(self.questions) | options)


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    """Read and check a model file. Its `fit()` runs it."""
    file = existing(path, "model file")
    try:
        if file.stat().st_size > MAX_BYTES:
            raise BayesLMError(
                f"It is larger than the limit of {MAX_BYTES:,} bytes. The data go in a file of their own."
            )
        return parse_model_file(file.read_text(encoding="utf-8-sig"), file.absolute().parent)
    except (OSError, UnicodeError) as error:
        raise BayesLMError(f"Cannot read '{file.name}', which must be UTF-8 text: {error}.") from None
    except BayesLMError as error:
        raise BayesLMError(f"In the model file '{file.name}': {error}") from None


def parse_model_file(text: str, folder: Path) -> ModelFile:
    """The analysis in a model file's text. The path of its data is relative to `folder`."""
    try:
        entries = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BayesLMError(f"It is not valid TOML. {shorten(error, 200)}.") from None
    check_entries(entries, _KEYS)
    if "formula" not in entries:
        raise BayesLMError('It needs a line such as formula = "y ~ x", above the first [table].')
    report = entries.pop("report", {})
    for key in report.keys() & _KEYS.keys():
        raise BayesLMError(f"{key} is under [report], but belongs above the first [table].")
    check_entries(report, dict.fromkeys(vars(Questions()), list), " under [report]")
    if "data" in entries:
        entries["data"] = folder / entries["data"]
    for name, prior in entries.get("priors", {}).items():
        if type(prior) not in (str, int, float):
            raise BayesLMError(
                f"The prior of '{shorten(name)}' must be text such as \"Normal(0, 1)\", or a number. "
                'A name with a dot in it goes in quotes, as in "Air.Flow".'
            )
    entries["levels"] = {name: _labels(name, levels) for name, levels in entries.get("levels", {}).items()}
    return ModelFile(**entries, questions=Questions(**report))


def _labels(name: str, levels: Any) -> list[str]:
    if not (isinstance(levels, list) and levels) or any(isinstance(level, list | dict) for level in levels):
        raise BayesLMError(f'The levels of \'{shorten(name)}\' must be a list such as ["placebo", "drug"].')
    labels = pd.Index([level_label(level) for level in levels])
    if labels.has_duplicates:
        raise BayesLMError(f"The levels of '{shorten(name)}' list '{shorten(labels[labels.duplicated()][0])}' twice.")
    return labels.tolist()


def _ordered(table: pd.DataFrame, name: str, levels: list[str]) -> pd.Categorical:
    if list(table.columns).count(name) != 1:
        raise BayesLMError(f"[levels] names '{shorten(name)}', which is not one column. {suggest(name, table.columns)}")
    codes, distinct = pd.factorize(table[name])
    labels = [level_label(value) for value in distinct.tolist()]
    positions = pd.Index(levels).get_indexer(labels).tolist()
    if -1 in positions:
        raise BayesLMError(
            f"Column '{name}' has the value '{shorten(labels[positions.index(-1)])}', which [levels] does not list. "
            "Add it there, or correct the data."
        )
    # A missing value has the code -1, and keeps it.
    return pd.Categorical.from_codes(pd.Index([*positions, -1])[codes], levels, ordered=True)
