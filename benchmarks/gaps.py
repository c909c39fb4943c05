"""Check that two tools found the same coefficients."""

import math
import re
from dataclasses import dataclass

Moments = dict[str, dict[str, float]]  # each name's `mean`, `sd` and, if it was sampled, `mcse`
WIDTH_TOLERANCE = 1.25


@dataclass(frozen=True)
class Agreement:
    gap: float  # the largest difference, in the larger of the two SDs or standard errors
    problem: str | None

    def __str__(self) -> str:
        return self.problem or f"{self.gap:.2f}"


def _spelling(name: str) -> str:
    """One spelling for bayeslm's `arm[drug]`, R's `armdrug` and formulaic's `arm[T.drug]`."""
    return re.sub(r"[\W_]", "", name.replace("[T.", "["))


def compare(ours: Moments, theirs: Moments, tolerance: float, widths: bool = False) -> Agreement:
    """Compare each of their coefficients with ours, allowing `tolerance` SDs and three Monte Carlo errors.

    With `widths`, one SD may not exceed the other by more than a quarter and those errors.
    """
    ours = {_spelling(name): values for name, values in ours.items()}
    if missing := [name for name in theirs if _spelling(name) not in ours]:
        return Agreement(math.nan, f"NO MATCH for {missing[0]}")
    gaps, problems = {}, {}
    for name, peer in theirs.items():
        own = ours[_spelling(name)]
        narrower, wider = sorted([own["sd"], peer["sd"]])
        gaps[name] = abs(own["mean"] - peer["mean"]) / wider
        noise = 3 * math.hypot(own.get("mcse", 0), peer.get("mcse", 0)) / wider
        if not gaps[name] <= tolerance + noise:
            problems[name] = f"DISAGREE by {gaps[name]:.2f} on {name}"
        elif widths and wider / narrower > WIDTH_TOLERANCE + noise:
            problems[name] = f"DISAGREE on the SD of {name}, {own['sd'] / peer['sd']:.2f} times the peer's"
    return Agreement(max(gaps.values()), problems[max(problems, key=gaps.__getitem__)] if problems else None)
