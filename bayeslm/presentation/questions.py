"""What is asked of a fit besides its summary: probabilities, marginal means and contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeslm.errors import BayesLMError
from bayeslm.expressions import shorten
from bayeslm.factory.spec import Spec
from bayeslm.inference.diagnostics import Diagnostics
from bayeslm.inference.routes import Sample
from bayeslm.intervals import Table
from bayeslm.numerics.program import on_draws

type Asked = Sequence[str | Mapping[str, Any]]

REHEARSAL_DRAWS = 20


class Comparison(NamedTuple):
    """The levels of `factor`, within each level of `by`."""

    factor: str
    by: str | list[str] | None = None

    def __str__(self) -> str:
        by = [self.by] if isinstance(self.by, str) else self.by
        return f"{self.factor} by {' and '.join(by)}" if by else self.factor


class Answer(NamedTuple):
    """`kind` is "probabilities", "means" or "contrasts"."""

    kind: str
    title: str
    table: Table
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Questions:
    probabilities: tuple[str, ...] = ()
    means: tuple[Comparison, ...] = ()
    contrasts: tuple[Comparison, ...] = ()

    @classmethod
    def read(cls, probabilities: Sequence[str] = (), means: Asked = (), contrasts: Asked = ()) -> "Questions":
        """Check questions as a model file or a caller of `report` states them."""
        if not (isinstance(probabilities, list | tuple) and all(isinstance(item, str) for item in probabilities)):
            raise BayesLMError(f'probabilities must be a list such as ["x > 0"], not {shorten(repr(probabilities))}.')
        return cls(tuple(probabilities), _comparisons("means", means), _comparisons("contrasts", contrasts))

    def answers(self, fit: Any, prob: float = 0.95, interval: str = "eti") -> list[Answer]:
        answers = []
        for kind, title, method in (("means", "Means of", "means"), ("contrasts", "Contrasts of", "contrast")):
            for asked in getattr(self, kind):
                table = getattr(fit, method)(asked.factor, by=asked.by, prob=prob, interval=interval)
                answers.append(Answer(kind, f"{title} {asked}", table, asked))
        if self.probabilities:
            shares = pd.Series({statement: fit.probability(statement) for statement in self.probabilities})
            table = Table({"probability": shares}).rename_axis("statement")
            answers.append(Answer("probabilities", "Posterior probabilities", table))
        return answers


def _comparisons(name: str, asked: Any) -> tuple[Comparison, ...]:
    def is_valid(item: Any) -> bool:
        if not (isinstance(item, Mapping) and item.keys() <= {"factor", "by"}):
            return isinstance(item, str)
        by = item.get("by")
        columns = [item.get("factor"), *([] if by is None else by if isinstance(by, list) else [by])]
        return all(isinstance(column, str) for column in columns)

    if not (isinstance(asked, list | tuple) and all(map(is_valid, asked))):
        raise BayesLMError(
            f"{name} must be a list in which each entry has a column as its 'factor' and may have another as its "
            f"'by', not {shorten(repr(asked))}."
        )
    return tuple(Comparison(item) if isinstance(item, str) else Comparison(**item) for item in asked)


def rehearsal(spec: Spec) -> Sample:
    """Arbitrary draws of the right shapes, on which a question that cannot be answered fails before any sampling."""
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> np.ndarray:
        return 1e-9 * rng.standard_normal((REHEARSAL_DRAWS, *shape))

    values = {spec.coefficients.key: noise(len(spec.coefficients.names))}
    values |= {latent.key: noise(latent.width, latent.levels) for latent in spec.latents}
    for parameter in spec.parameters:
        (value,) = on_draws(lambda symbols, p=parameter: p.constrain(symbols["x"])[:1], {"x": noise(parameter.size)})
        values[parameter.key] = value
    return Sample(spec, values, 1, "none", Diagnostics("none"), 0)
