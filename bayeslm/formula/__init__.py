"""From a formula and a table to the arrays that a model needs."""

from bayeslm.formula.algebra import Terms
from bayeslm.formula.coding import Columns
from bayeslm.formula.factors import Factor, level_label
from bayeslm.formula.frame import Frame
from bayeslm.formula.parser import SPECIALS, Formula, GroupSpec, Response, Special, crossed_parts, parse_formula
from bayeslm.formula.syntax import display
from bayeslm.formula.transforms import weighted_quantiles

__all__ = [
    "SPECIALS",
    "Columns",
    "Factor",
    "Formula",
    "Frame",
    "GroupSpec",
    "Response",
    "Special",
    "Terms",
    "crossed_parts",
    "display",
    "level_label",
    "parse_formula",
    "weighted_quantiles",
]
