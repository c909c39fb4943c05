"""The one evaluator for users' text: formulas' calls, families, priors and functions of draws.

Text is cut into tokens and arranged as a tree, which is walked against a table of functions. So nothing that a user
wrote is ever run.
"""

from bayeslm.expressions.evaluation import Call, evaluate, parse_call
from bayeslm.expressions.messages import listed, shorten, suggest
from bayeslm.expressions.operations import FUNCTIONS, Functions
from bayeslm.expressions.tokens import Token, error_at, quote_name, tokenize
from bayeslm.expressions.tree import names_in

__all__ = [
    "FUNCTIONS",
    "Call",
    "Functions",
    "Token",
    "error_at",
    "evaluate",
    "listed",
    "names_in",
    "parse_call",
    "quote_name",
    "shorten",
    "suggest",
    "tokenize",
]
