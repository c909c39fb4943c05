"""A rounded slope for a loss with a kink, by which Hamiltonian moves can take longer steps.

Each kink that a path crosses adds to its error, and many weights put many kinks in its way. So paths follow the
slope of a loss whose kink is rounded, and are accepted or rejected by the exact loss, which stays the target.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayeslm.numerics.row_sums import RowFunction

# Half the rounded stretch, as a share of a fitted value's uncertainty.
WIDEST = 0.4
# How far the rounded log likelihood may lie from the exact one. Beyond about 1, no step is short enough to be accepted.
GAP = 0.4


class RoundedKink(RowFunction):
    """rho(u), given the slope that it would have if it rose linearly, by 1, between u = -width and u = width."""

    def __init__(self, rho: Callable[[Any], Any]) -> None:
        super().__init__(lambda u, width: rho(u), 1, 0)
        (u, width), (left, right) = self.inputs, rho(np.array([-1.0, 1.0])) * [-1, 1]
        self.slopes = [(u / (2 * width) + (left + right) / 2).clip(left, right)]


def rounding_widths(blur: np.ndarray, curvature: np.ndarray, tied_slope: np.ndarray) -> np.ndarray:
    """The width for each row, from the uncertainty of its fitted value and its expected curvature.

    Rounding adds width^2 / 6 times the curvature to a row's loss on average. Rows that can all lie on the kink at
    once, and whose slopes jump by `tied_slope`, add up to width / 4 times that.
    """
    by_chance, by_ties = (curvature * blur**2).sum() / 6, (tied_slope * blur).sum() / 4
    return blur * min(WIDEST, np.sqrt(GAP / max(by_chance, 1e-300)), GAP / max(by_ties, 1e-300))
