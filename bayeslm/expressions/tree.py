"""An expression as a tree.

Every name and literal is swapped for a placeholder, and Python's parser arranges what is left.
"""

import ast
import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from bayeslm import limits
from bayeslm.errors import BayesLMError
from bayeslm.expressions.messages import shorten
from bayeslm.expressions.operations import OPERATIONS, chained
from bayeslm.expressions.tokens import CONSTANTS, WORD_OPERATORS, Token, checked_text, tokenize

# & and | become and and or so that, as in R, they bind more loosely than a comparison.
_PYTHON_SPELLING = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
_PYTHON_SPELLING |= {"%%": "%", "%/%": "//", "%in%": "in"}


class Node(NamedTuple):
    kind: Literal["constant", "name", "list", "call", "operation"]
    value: Any
    children: tuple["Node", ...] = ()
    keywords: tuple[str, ...] = ()  # the names of a call's last children


def parse(text: str) -> Node:
    return _parse(checked_text(text))


def names_in(text: str) -> list[str]:
    """The variables of an expression, each once, from left to right."""

    def visit(node: Node) -> list[str]:
        own = [node.value] if node.kind == "name" else []
        return own + [name for child in node.children for name in visit(child)]

    return list(dict.fromkeys(visit(parse(text))))


@lru_cache(maxsize=1024)
def _parse(text: str) -> Node:
    leaves: dict[str, Node] = {}
    words = []
    for token in tokenize(text):
        if token.kind == "symbol" or token.text in WORD_OPERATORS:
            words.append(_PYTHON_SPELLING.get(token.text, token.text))
        else:
            words.append(f"_{token.start}")
            leaves[words[-1]] = _leaf(token)
    unreadable = BayesLMError(
        f"Cannot read '{shorten(text)}'. An expression holds names, numbers, arithmetic, "
        "comparisons and function calls; a name with spaces or symbols goes in `backticks`."
    )
    too_deep = BayesLMError(f"'{shorten(text)}' chains more than the limit of {limits.MAX_OPERATION_DEPTH} operations.")

    def convert(node: ast.expr, depth: int) -> Node:
        if depth > limits.MAX_OPERATION_DEPTH:
            raise too_deep

        def each(*children: ast.expr) -> tuple[Node, ...]:
            return tuple([convert(child, depth + 1) for child in children])

        match node:
            case ast.Name(id=placeholder):
                return leaves[placeholder]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Node("list", None, each(*items))
            case ast.BinOp(left=left, op=op, right=right):
                return Node("operation", OPERATIONS[type(op)], each(left, right))
            case ast.UnaryOp(op=unary, operand=operand):
                return Node("operation", OPERATIONS[type(unary)], each(operand))
            case ast.BoolOp(op=connective, values=operands):
                return Node("operation", OPERATIONS[type(connective)], each(*operands))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                return Node("operation", chained([type(op) for op in ops]), each(left, *rest))
            case ast.Call(func=ast.Name(id=placeholder), args=args, keywords=keywords):
                names = [leaves.get(key or "") for key in (placeholder, *(k.arg for k in keywords))]
                name, *keys = [leaf.value if leaf and leaf.kind == "name" else "" for leaf in names]
                if len(set(keys)) < len(keys):
                    raise BayesLMError(f"'{shorten(text)}' gives an argument twice.")
                children = each(*args, *(keyword.value for keyword in keywords))
                if name == "c" and not keys:
                    return Node("list", None, children)
                if name and all(keys):
                    return Node("call", name, children, tuple(keys))
        raise unreadable

    try:
        return convert(ast.parse(" ".join(words), mode="eval").body, 0)
    except SyntaxError:
        raise unreadable from None
    except (RecursionError, MemoryError):  # how Python's parser reports its own depth limit
        raise too_deep from None


def _leaf(token: Token) -> Node:
    if token.kind == "number":
        whole = token.text.replace("_", "").isdigit() and len(token.text) < 19
        return Node("constant", int(token.text) if whole else float(token.text))
    if token.kind == "string":
        return Node("constant", re.sub(r"""\\([\\'"])""", r"\1", token.text[1:-1]))
    if token.text in CONSTANTS:
        return Node("constant", CONSTANTS[token.text])
    return Node("name", token.text.strip("`"))
