"""What is asked of a fit besides its summary: probabilities, marginal means, contrasts and tipping points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten, suggest
from bayeslm.factory.spec import Spec
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.sample import Sample
from bayeslm.intervals import Table
from bayeslm.numerics.program import on_draws

type Asked = Sequence[str | Mapping[str, Any]]

REHEARSAL_DRAWS = 20


class Kind(NamedTuple):
    """A kind of question about a factor: the method that answers it, and the types of that method's arguments."""

    title: str
    method: str
    arguments: dict[str, Any]


_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    float: "a decimal",
    list: "a list in square brackets",
    Mapping: "a table",
}
_LEVEL = str | int | float
_AVERAGING = {"factor": str, "by": str | list, "weights": str, "at": Mapping, "scale": str, "groups": str}
KINDS = {
    "contrasts": Kind("Contrasts of", "contrast", _AVERAGING | {"reference": _LEVEL, "benefit": str}),
    "means": Kind("Means of", "means", _AVERAGING),
    "tipping_points": Kind(
        "Tipping point of",
        "tipping_point",
        {"factor": str, "deltas": list | Mapping, "visit": _LEVEL, "reference": _LEVEL, "weights": str},
    ),
}


class Answer(NamedTuple):
    """`kind` is "probabilities" or one of `KINDS`, and `arguments` are those of the question."""

    kind: str
    title: str
    table: Table
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Questions:
    probabilities: Sequence[str] = ()
    means: Asked = ()
    contrasts: Asked = ()
    tipping_points: Asked = ()

    def __post_init__(self) -> None:
        statements = self.probabilities
        if not (isinstance(statements, list | tuple) and all(isinstance(item, str) for item in statements)):
            raise BayesLMError(f'probabilities must be a list such as ["x > 0"], not {shorten(repr(statements))}.')
        for kind in KINDS:
            self._arguments(kind)

    def answers(self, fit: Any, prob: float = 0.95, interval: str = "eti") -> list[Answer]:
        answers = []
        if self.probabilities:
            shares = pd.Series({statement: fit.probability(statement) for statement in self.probabilities})
            table = Table({"probability": shares}).rename_axis("statement")
            answers.append(Answer("probabilities", "Posterior probabilities", table, {}))
        for kind, (title, method, _) in KINDS.items():
            level = {"prob": prob} | ({} if kind == "tipping_points" else {"interval": interval})
            for arguments in self._arguments(kind):
                table, by = getattr(fit, method)(**arguments, **level), arguments.get("by")
                within = f" by {by if isinstance(by, str) else ' and '.join(by)}" if by else ""
                answers.append(Answer(kind, f"{title} {arguments['factor']}{within}", table, arguments))
        return answers

    def contrast_draws(self, fit: Any) -> dict[str, np.ndarray]:
        """The draws of every contrast, by a label that names it in full."""
        return {
            ", ".join(label) if isinstance(label, tuple) else label: draws
            for arguments in self._arguments("contrasts")
            for label, draws in fit.contrast_draws(**{k: v for k, v in arguments.items() if k != "benefit"}).items()
        }

    def _arguments(self, kind: str) -> list[dict[str, Any]]:
        asked = getattr(self, kind)
        if not (isinstance(asked, list | tuple) and all(isinstance(item, str | Mapping) for item in asked)):
            raise BayesLMError(f"{kind} must be a list of factors, or of tables, not {shorten(repr(asked))}.")
        questions = [{"factor": item} if isinstance(item, str) else dict(item) for item in asked]
        for arguments in questions:
            check_entries(arguments, KINDS[kind].arguments, f" in {kind}")
            if "factor" not in arguments:
                raise BayesLMError(f"Each entry of {kind} needs a 'factor': the column whose levels are compared.")
        return questions


def check_entries(entries: Mapping[str, Any], types: Mapping[str, Any], place: str = "") -> None:
    """Refuse an unknown key, or a value of the wrong type."""
    for key, value in entries.items():
        if key not in types:
            raise BayesLMError(f"Unknown key '{shorten(key)}'{place}. {suggest(key, types)}")
        if not isinstance(value, types[key]) or (types[key] is int and isinstance(value, bool)):
            wanted = " or ".join(_TYPE_NAMES[kind] for kind in get_args(types[key]) or [types[key]])
            raise BayesLMError(f"{key}{place} must be {wanted}, not {shorten(repr(value))}.")


def rehearsal(spec: Spec) -> Sample:
    """Arbitrary draws of the right shapes, on which a question that cannot be answered fails before any sampling."""
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> np.ndarray:
        return 1e-9 * rng.standard_normal((REHEARSAL_DRAWS, *shape))

    values = {spec.coefficients.key: noise(len(spec.coefficients.names))}
    values |= {latent.key: noise(latent.width, latent.levels) for latent in spec.latents}
    coordinates = {parameter.key: noise(parameter.size) for parameter in spec.parameters}
    if coordinates:
        drawn = on_draws(lambda x: [each.constrain(x[each.key])[0] for each in spec.parameters], coordinates)
        values |= dict(zip(coordinates, drawn, strict=True))
    return Sample(spec, values, 1, "none", Diagnostics("none"), 0)
