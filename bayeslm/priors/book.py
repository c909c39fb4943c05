"""Match the priors that a user gave with the parameters of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayeslm.errors import BayesLMError
from bayeslm.expressions import suggest
from bayeslm.priors.prior import CONTINUOUS, Prior, as_prior

type GivenPriors = Mapping[str, Prior | str | float]

REAL = (-np.inf, np.inf)
POSITIVE = (0.0, np.inf)
# Where a frame's memory keeps the default priors of the rows that a model was first built on.
FROZEN_DEFAULTS = "default priors"


def _spelling(key: str) -> str:
    return key.replace(" ", "").replace("`", "").replace("^", "**")


class PriorBook:
    """Hands each parameter its prior while a model is built, and records what it handed out.

    Attributes
    ----------
    given : dict
        The user's priors, by the user's keys.
    in_force : dict
        Every prior handed out, by parameter. One on a variance is listed as `sigma**2`.
    defaults : set
        The keys of `in_force` that the user did not choose.
    """

    def __init__(self, given: GivenPriors | None, frozen: Mapping[str, str] | None = None) -> None:
        if given is not None and not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
            raise BayesLMError("priors must map names to priors, as in {'x': 'Normal(0, 1)'}.")
        self.given: dict[str, Prior] = {}
        for key, prior in (given or {}).items():
            try:
                self.given[key] = as_prior(prior)
            except BayesLMError as error:
                raise BayesLMError(f"The prior for {key!r}: {error}") from error
        self.frozen = dict(frozen or {})
        self.in_force: dict[str, Prior] = {}
        self.defaults: set[str] = set()
        self._loosely = {_spelling(key): key for key in self.given}
        self._valid: dict[str, None] = {}
        self._read: set[str] = set()

    def find(self, *keys: str) -> Prior | None:
        """The user's prior under the first of these keys that has one. All of them become valid keys."""
        self._valid.update(dict.fromkeys(keys))
        matches = [key if key in self.given else self._loosely.get(_spelling(key)) for key in keys]
        # Spaces are ignored, except where they tell two parameters apart.
        found = [
            m for key, m in zip(keys, matches, strict=True) if m is not None and (m == key or m not in self._valid)
        ]
        self._read.update(found)
        return self.given[found[0]] if found else None

    def covers(self, *keys: str) -> bool:
        """Whether one of these keys, or its square, has a prior from the user or from the rows first fitted."""
        stated = {_spelling(key).removesuffix("**2") for key in (*self.given, *self.frozen)}
        self._valid.update(dict.fromkeys(keys))
        return any(_spelling(key) in stated for key in keys)

    def choose(
        self,
        name: str,
        default: Prior,
        classes: Sequence[str] = (),
        support: tuple[float, float] = REAL,
        accepts: Sequence[str] = (*CONTINUOUS, "Fixed"),
    ) -> Prior:
        """The prior of one parameter: under its own name, else under the first of `classes`, else the default."""
        given = None
        for key in reversed([name, *classes]):
            plain, squared = self.find(key), None
            if support == POSITIVE:
                squared = self.find(f"{key}**2")
                del self._valid[f"{key}**2"]
            if plain and squared:
                raise BayesLMError(f"Both {key!r} and '{key}**2' have a prior. Keep one.")
            given = plain or (squared and replace(squared, power=2)) or given
        for label, power in ((name, 1), (f"{name}**2", 2)):
            if label in self.frozen and (self.frozen[label], power) != (default.text(), default.power):
                default = replace(as_prior(self.frozen[label]), power=power)
        prior = (given or default).within(*support)
        if given and prior.name not in accepts:
            kinds = "a continuous distribution such as Normal" if "Normal" in accepts else " or ".join(accepts)
            raise BayesLMError(f"{prior.text(4)} cannot be the prior of {name!r}, which takes {kinds}.")
        lower, upper = prior.support
        if not (lower < prior["value"] < upper if prior.name == "Fixed" else lower < upper):
            raise BayesLMError(f"{name!r} lies in ({support[0]:g}, {support[1]:g}), where {prior.text(4)} has no mass.")
        label = name if prior.power == 1 else f"{name}**2"
        if label in self.in_force:
            raise BayesLMError(
                f"Two parameters would be named {name!r}. If a column has that name, rename it or write I({name}); "
                "if a term is repeated, remove it."
            )
        self.in_force[label] = prior
        if given is None:
            self.defaults.add(label)
        return prior

    def overridden_by(self, priors: GivenPriors) -> dict[str, Prior]:
        """The user's priors with these added. An earlier one under another spelling of the same key gives way."""
        added = PriorBook(priors).given

        def subject(key: str) -> str:
            return _spelling(key).removesuffix("**2").removesuffix("_centered")

        return {key: prior for key, prior in self.given.items() if subject(key) not in map(subject, added)} | added

    def refuse_unknown_keys(self) -> None:
        for key in self.given.keys() - self._read:
            valid = [*self._valid]
            listed = ", ".join(valid[:60]) + (", ..." if len(valid) > 60 else "")
            close = suggest(key, valid)
            hint = close.split("?")[0] + "? " if close.startswith("Did you mean") else ""
            raise BayesLMError(f"No parameter of this model is called {key!r}. {hint}Valid keys: {listed}.")
