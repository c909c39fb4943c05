"""The covariance of one `gp()`: a sum of products of kernels, read from text, with its parameters and priors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayeslm.errors import BayesLMError
from bayeslm.expressions import evaluate, suggest
from bayeslm.formula.syntax import Span
from bayeslm.numerics.program import on_draws
from bayeslm.priors.book import POSITIVE
from bayeslm.priors.parameters import Scalars, Symbols, Values, scale_prior
from bayeslm.priors.prior import Prior
from bayeslm.terms.smooths.base import Layout, Points
from bayeslm.terms.smooths.kernels import KERNELS, Given, Inputs, Kernel, Periodic

MOST_KERNELS = 8
# Added to the diagonal, as a share of the variance, so that a Cholesky factor exists.
JITTER = 1e-10


@dataclass(frozen=True, eq=False)
class _Named:
    """One kernel as the text names it."""

    name: str
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Scanned(Scalars):
    """Parameters along which the posterior may have several modes, with values to try: (trials, len(names))."""

    trials: np.ndarray | None = None

    def alternatives(self) -> np.ndarray:
        if self.trials is None or not self.size:
            return np.zeros((0, self.size))
        grid = np.linspace(-12, 12, 2401)
        (values,) = on_draws(lambda s: [self.constrain(s["x"])[0]], {"x": np.tile(grid[:, None], self.size)})
        return np.column_stack([np.interp(np.log(self.trials[:, i]), np.log(values[:, i]), grid) for i in self._free])


def _products(span: Span) -> list[tuple[_Named, ...]]:
    """The text multiplied out into a sum of products."""
    if len(summands := span.parts("+")) > 1:
        products = [product for summand in summands for product in _products(summand)]
    elif len(factors := span.parts("*")) > 1:
        products = [()]
        for factor in map(_products, factors):
            products = [left + right for left in products for right in factor][: MOST_KERNELS + 1]
    elif span.is_bracketed and len(span) > 2:
        products = _products(span[1:-1])
    elif span.function is not None or (len(span) == 1 and span.tokens[0].kind == "name"):
        unnamed, named = span.arguments() if span.function else ([], {})
        if unnamed:
            raise span.error("A kernel's options need names, as in periodic(period=12)")
        products = [(_Named(span.tokens[0].text, {key: evaluate(value.written, str) for key, value in named.items()}),)]
    else:
        raise span.error("A kernel is a name such as rbf, or a sum or product of those")
    if max(len(products), *map(len, products)) > MOST_KERNELS:
        raise span.error(f"The limit is {MOST_KERNELS} products of {MOST_KERNELS} kernels each")
    return products


class Covariance:
    """k = sum over products of amplitude^2 times the product's kernels, and zero between levels of `by`.

    `starts` are values of parameters, by key, from which the search for the posterior's modes begins.
    """

    def __init__(self, layout: Layout, starts: Mapping[str, Any]) -> None:
        self.layout, self._starts, self.parameters = layout, starts, list[Scalars]()
        self.text, self.isotropic = layout.option("kernel", "rbf"), layout.option("isotropic", False)
        if not isinstance(self.text, str) or not self.text.strip():
            raise BayesLMError(f'In {layout.text}, kernel must be text, as in kernel="matern32".')
        if not isinstance(self.isotropic, bool):
            raise BayesLMError(f"In {layout.text}, isotropic must be True or False.")
        products = _products(Span.of(self.text))
        named = list(dict.fromkeys(each for product in products for each in product))
        totals, seen, labels = Counter(each.name for each in named), Counter[str](), {}
        for each in named:
            seen[each.name] += 1
            labels[each] = each.name + (f"_{seen[each.name]}" if totals[each.name] > 1 else "")
        built = {each: self._kernel(each, [labels[each]] if len(named) > 1 else []) for each in named}
        self.kernels = [kernel for kernel, _ in built.values()]
        self.products = [[built[each] for each in product] for product in products]
        self.notes = [
            f"{labels[each]} " * (len(named) > 1) + kernel.note for each, (kernel, _) in built.items() if kernel.note
        ]

        scales = [layout.site.scale.spread / np.prod([kernel.size for kernel, _ in each]) for each in self.products]
        names = [["*".join(labels[each] for each in product)] if len(products) > 1 else [] for product in products]
        self.amplitude = self._add("amplitude", [], names, list(map(scale_prior, scales)), 0.7 * np.array(scales))

    def _kernel(self, named: _Named, label: list[str]) -> tuple[Kernel, list[int]]:
        """A kernel, and the positions of the inputs that it reads."""
        layout, given = self.layout, self.layout.site.kernels
        if named.name not in given and named.name not in KERNELS:
            raise BayesLMError(
                f"{layout.text} has the unknown kernel {named.name!r}. {suggest(named.name, [*KERNELS, *given])}"
            )
        allowed = ["on", *(() if named.name in given else KERNELS[named.name].options)]
        for option in named.options.keys() - {*allowed}:
            raise BayesLMError(f"The kernel {named.name} has no option {option!r}. {suggest(option, allowed)}")
        on = named.options.get("on", layout.inputs)
        on = on if isinstance(on, list) and on else [on]
        for name in (name for name in on if name not in layout.inputs):
            raise BayesLMError(f"{layout.text} has no input {name!r}. {suggest(name, layout.inputs)}")
        columns = [layout.inputs.index(name) for name in on]

        def constant(option: str, default: np.ndarray) -> np.ndarray:
            learnt = layout.recall(f"{option} {label}", lambda: default)
            value = np.atleast_1d(np.asarray(named.options.get(option, learnt), dtype=object))
            numbers = all(isinstance(each, int | float) and abs(each) < 1e300 for each in value)
            if not numbers or len(value) not in (1, len(default)):
                several = f", or a list of {len(default)}" * (len(default) > 1)
                raise BayesLMError(f"In {layout.text}, {option} must be a finite number{several}.")
            return np.broadcast_to(value.astype(float), default.shape)

        def parameter(kind: str, low: Any, high: Any, trials: np.ndarray | None) -> str:
            low, high = np.log(np.broadcast_arrays(np.atleast_1d(low), high))
            # 95% of the default's mass lies between the two.
            priors = [Prior("LogNormal", (a + b) / 2, (b - a) / 3.92) for a, b in zip(low, high, strict=True)]
            if kind in named.options:
                priors = [Prior("Fixed", value) for value in constant(kind, 0 * low)]
            names = [[name] for name in on] if len(low) > 1 else [[]]
            return self._add(kind, label, names, priors, np.exp((low + high) / 2), trials)

        inputs = Inputs(layout.points.x[:, columns], layout.site.frame.weights, self.isotropic, parameter, constant)
        kernel = Given(named.name, given[named.name], inputs) if named.name in given else KERNELS[named.name](inputs)
        return kernel, columns

    def _add(
        self,
        kind: str,
        label: list[str],
        labels: list[list[str]],
        defaults: list[Prior],
        start: Any,
        trials: np.ndarray | None = None,
    ) -> str:
        """Add a vector of parameters, and return its key."""

        def name(parts: list[str]) -> str:
            return self.layout.parameter(kind) + (f"[{','.join(parts)}]" if parts else "")

        key, names, book = name(label), [name(label + each) for each in labels], self.layout.site.book
        # A value stated in the kernel's text gives way only to a prior under the parameter's own name.
        classes = [key] if defaults[0].name == "Fixed" else [key, *self.layout.classes(kind)]
        priors = [book.choose(each, default, classes, POSITIVE) for each, default in zip(names, defaults, strict=True)]
        book.defaults -= {each for each, default in zip(names, defaults, strict=True) if default.name == "Fixed"}
        start = [prior.get("value", first) for prior, first in zip(priors, self._starts.get(key, start), strict=True)]
        self.parameters.append(Scanned(key, names, priors, np.array(start), trials=trials))
        return key

    @property
    def start(self) -> dict[str, np.ndarray]:
        """The parameters' starting values, as one draw."""
        return {parameter.key: parameter.start[None] for parameter in self.parameters}

    @property
    def lengths(self) -> list[Scalars]:
        """The length scales that are in the inputs' units and are learnt."""
        keys = [kernel.length for kernel in self.kernels]
        return [parameter for parameter in self.parameters if parameter.key in keys and parameter.size]

    @property
    def learns_period(self) -> bool:
        keys = [kernel.period for kernel in self.kernels if isinstance(kernel, Periodic)]
        return any(parameter.size for parameter in self.parameters if parameter.key in keys)

    def _sum(self, symbols: Symbols, part: Callable[[Kernel, list[int]], Any]) -> TensorVariable:
        variances = pt.square(symbols[self.amplitude])
        terms = [variances[i] * reduce(mul, [part(*pair) for pair in each]) for i, each in enumerate(self.products)]
        return pt.add(*terms)

    def matrix(self, symbols: Symbols, s: Points, t: Points | None = None) -> TensorVariable:
        matrix = self._sum(symbols, lambda k, on: k.matrix(symbols, s.x[:, on], None if t is None else t.x[:, on]))
        same = s.level[:, None] == (s if t is None else t).level
        return matrix if same.all() else matrix * same.astype(float)

    def diagonal(self, symbols: Symbols, s: Points) -> TensorVariable:
        return self._sum(symbols, lambda kernel, on: kernel.diagonal(symbols, s.x[:, on]))

    def jitter(self, symbols: Symbols, s: Points) -> TensorVariable:
        return JITTER * self.diagonal(symbols, s).mean()

    def regularised(self, symbols: Symbols, s: Points) -> TensorVariable:
        """`matrix` with the jitter. A trace of it off the diagonal keeps out subnormal numbers, which are slow."""
        return self.matrix(symbols, s) + self.jitter(symbols, s) * (np.eye(len(s.x)) + JITTER)

    def check(self, s: Points) -> None:
        for product in self.products:
            for kernel, on in product:
                kernel.check(s.x[:, on])

    def evaluate(
        self, function: Callable[[Symbols], Sequence[Any]], values: Values, **others: np.ndarray
    ) -> list[np.ndarray]:
        """`function` of the parameters and of `others`, for each draw."""
        return on_draws(function, {parameter.key: values[parameter.key] for parameter in self.parameters} | others)

    def at_one_draw(self, values: Values, s: Points, t: Points | None = None) -> np.ndarray:
        constants = {key: pt.as_tensor(draws[0]) for key, draws in values.items()}
        return on_draws(lambda _: [self.matrix(constants, s, t)], {})[0][0]
