"""The design matrix of a list of terms, under treatment contrasts.

formulaic decides which factors of each term lose their reference level, from a two-row stand-in
for the data. The matrix is then filled from integer codes, in one pass a term.
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import types

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions import names_in, shorten
from bayeslm.formula.algebra import Terms
from bayeslm.formula.factors import Factor
from bayeslm.formula.syntax import display
from bayeslm.formula.transforms import Basis, check_design_size

type Value = Factor | Basis | np.ndarray
type Product = tuple[str, ...]
type Block = tuple[tuple[str, int], ...]
"""Expressions to multiply, each with the number of leading levels (0 or 1) that it leaves out."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A design matrix, with the name, the term and the data columns of each of its columns.

    `build` gives a new copy of the matrix, for a caller that will change it. `matrix` is built only if it is read.
    """

    build: Callable[[], np.ndarray]
    names: tuple[str, ...]
    terms: tuple[str, ...]
    variables: tuple[frozenset[str], ...]
    numeric_terms: frozenset[str]  # those that are not made of factors alone

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.build()

    def without_first(self) -> "Columns":
        build = partial(_after_first, self.build)
        return Columns(build, self.names[1:], self.terms[1:], self.variables[1:], self.numeric_terms)


def _after_first(build: Callable[[], np.ndarray]) -> np.ndarray:
    return build()[:, 1:]


def _plan(terms: Terms, values: Mapping[str, Value], rows: int) -> tuple[list[tuple[Product, Block]], list[int]]:
    """The blocks of columns and their widths, within the limits."""
    categorical = frozenset(expression for expression, value in values.items() if isinstance(value, Factor))
    _check_sizes(terms, values, rows)
    blocks = _blocks(terms, categorical)
    widths = [math.prod(_width(values[expression]) - skip for expression, skip in block) for _, block in blocks]
    if blocks:
        check_design_size(rows, terms.intercept + sum(widths), _label(blocks[int(np.argmax(widths))][0]))
    return blocks, widths


def build_columns(terms: Terms, values: Mapping[str, Value], rows: int) -> Columns:
    """Code ``terms``, given the value of each of their expressions."""
    blocks, widths = _plan(terms, values, rows)
    described = [("Intercept", "Intercept", frozenset[str]())] * terms.intercept
    for product, block in blocks:
        variables = frozenset(name for expression in product for name in names_in(expression))
        described += [(name, _label(product), variables) for name in _names(block, values)]
    names, labels, used = zip(*described, strict=True) if described else ((), (), ())
    _check_names(names, terms)
    numeric = [product for product in terms.products if not all(isinstance(values[each], Factor) for each in product)]
    build = partial(_matrix, [block for _, block in blocks], widths, terms.intercept, values, rows)
    return Columns(build, names, labels, used, frozenset(map(_label, numeric)))


def _matrix(
    blocks: Sequence[Block], widths: Sequence[int], intercept: bool, values: Mapping[str, Value], rows: int
) -> np.ndarray:
    matrix, first = np.zeros((rows, intercept + sum(widths)), order="F"), int(intercept)
    matrix[:, :first] = 1
    for block, width in zip(blocks, widths, strict=True):
        _fill(matrix[:, first : first + width], block, values)
        first += width
    return matrix


def find_empty_cells(terms: Terms, factors: Mapping[str, Factor]) -> list[dict[str, str]]:
    """The combinations of levels of interacting factors that no row has."""
    interactions = {frozenset(product).intersection(factors): product for product in terms.products}
    cells = []
    for members, product in interactions.items():
        if len(members) < 2:
            continue
        crossing = [factors[expression] for expression in product if expression in members]
        shape = [len(factor.levels) for factor in crossing]
        check_design_size(1, math.prod(size - 1 for size in shape), _label(product))
        empty = np.ones(shape, dtype=bool)
        empty[tuple(factor.codes for factor in crossing)] = False
        for cell in np.argwhere(empty):
            cells.append({factor.name: factor.levels[code] for factor, code in zip(crossing, cell, strict=True)})
    return cells


def _label(product: Product) -> str:
    return ":".join(map(display, product))


def _width(value: Value) -> int:
    return len(value.levels) if isinstance(value, Factor) else value.matrix.shape[1] if isinstance(value, Basis) else 1


def _check_sizes(terms: Terms, values: Mapping[str, Value], rows: int) -> None:
    """Refuse from the fewest columns that the terms can have, before working out their coding."""
    fewest = margins = 0
    for product in terms.products:
        is_factor = [isinstance(values[expression], Factor) for expression in product]
        fewest += math.prod(_width(values[name]) - lost for name, lost in zip(product, is_factor, strict=True))
        check_design_size(rows, fewest, _label(product))
        margins += 2 ** sum(is_factor)
    if margins > 4 * limits.MAX_TERMS:
        raise BayesLMError(f"The interactions and their margins expand past the limit of {limits.MAX_TERMS:,} terms.")


def _check_names(names: tuple[str, ...], terms: Terms) -> None:
    if ("Intercept",) in terms.products and "Intercept" in names[terms.intercept :]:
        raise BayesLMError("The column 'Intercept' has the name of the intercept. Rename it, or write I(Intercept).")
    for name, count in Counter(names).items():
        if count > 1:
            raise BayesLMError(f"Two coefficients would both be named '{shorten(name)}'. Rename a column or a level.")


@lru_cache(maxsize=256)
def _blocks(terms: Terms, categorical: frozenset[str]) -> list[tuple[Product, Block]]:
    """The blocks of columns that span each term without repeating what earlier terms span."""
    # Terms can overlap only if their numeric parts are the same, and one of them has a factor.
    shared = {frozenset(product) - categorical for product in terms.products if categorical.intersection(product)}
    overlapping = [product for product in terms.products if frozenset(product) - categorical in shared]
    coded = _full_rank_coding(overlapping, terms.intercept, categorical) if overlapping else {}
    return [
        (product, block)
        for product in terms.products
        for block in coded.get(product, [tuple((expression, 0) for expression in product)])
    ]


def _full_rank_coding(
    products: list[Product], intercept: bool, categorical: frozenset[str]
) -> dict[Product, list[Block]]:
    expressions = dict.fromkeys(expression for product in products for expression in product)
    alias = {expression: f"v{number}" for number, expression in enumerate(expressions)}
    levels, numbers = pd.Categorical(["a", "b"]), np.ones(2)
    stand_in = pd.DataFrame({name: levels if key in categorical else numbers for key, name in alias.items()})
    listed = [types.Term([types.Factor("1", eval_method="literal")])] * intercept
    listed += [types.Term([types.Factor(alias[key], eval_method="lookup") for key in product]) for product in products]
    design = formulaic.Formula(listed, _ordering="none").get_model_matrix(stand_in, output="numpy", na_action="ignore")
    coded = {}
    for product, structure in zip(products, design.model_spec.structure[intercept:], strict=True):
        skips = [{part.factor.expr: int(part.reduced) for part in scoped.factors} for scoped in structure.scoped_terms]
        coded[product] = [tuple((key, skip[alias[key]]) for key in product if alias[key] in skip) for skip in skips]
    return coded


def _names(block: Block, values: Mapping[str, Value]) -> list[str]:
    """The block's column names, with the first expression varying fastest as in R."""
    parts = []
    for expression, skip in block:
        value, name = values[expression], display(expression)
        if isinstance(value, Factor):
            if len(value.levels) == skip:
                raise BayesLMError(
                    f"{name} has only the level '{shorten(value.levels[0])}' in the rows used, "
                    "so it has no effect to estimate. Take it out of the formula."
                )
            parts.append([f"{name}[{level}]" for level in value.levels[skip:]])
        else:
            parts.append([f"{name}[{k + 1}]" for k in range(_width(value))] if isinstance(value, Basis) else [name])
    return [":".join(reversed(combination)) for combination in itertools.product(*reversed(parts))]


def _fill(target: np.ndarray, block: Block, values: Mapping[str, Value]) -> None:
    coded: list[tuple[np.ndarray, int]] = []
    numeric: list[list[tuple[int, np.ndarray]]] = []
    stride = 1
    for expression, skip in block:
        value = values[expression]
        if isinstance(value, Factor):
            coded.append((value.codes - skip, stride))
        else:
            columns = value.matrix.T if isinstance(value, Basis) else [value]
            numeric.append([(k * stride, column) for k, column in enumerate(columns)])
        stride *= _width(value) - skip
    rows = np.flatnonzero(np.all([codes >= 0 for codes, _ in coded], axis=0)) if coded else slice(None)
    cell = sum(codes[rows] * step for codes, step in coded)
    for combination in itertools.product(*numeric):
        with np.errstate(over="ignore", invalid="ignore"):
            entries = reduce(operator.mul, [column[rows] for _, column in combination]) if combination else 1
        if len(combination) > 1 and not np.isfinite(entries).all():
            raise BayesLMError(f"{_label(tuple(dict(block)))} overflows. Rescale its columns.")
        target[rows, cell + sum(shift for shift, _ in combination)] = entries
