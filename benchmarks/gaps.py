"""Check that two tools found the same coefficients."""

import math
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Agreement:
    gap: float  # the largest difference, in the peer's posterior SDs or standard errors
    problem: str | None

    def __str__(self) -> str:
        return self.problem or f"{self.gap:.2f}"


def _spelling(name: str) -> str:
    """One spelling for bayeslm's `arm[drug]`, R's `armdrug` and formulaic's `arm[T.drug]`."""
    return re.sub(r"[\W_]", "", name.replace("[T.", "["))


def compare(ours: dict[str, dict[str, float]], theirs: dict[str, dict[str, float]], tolerance: float) -> Agreement:
    """Compare each of their coefficients with ours, allowing `tolerance` SDs and three Monte Carlo errors.

    Both map a name to its `mean`, `sd` and, if it was sampled, `mcse`.
    """
    ours = {_spelling(name): values for name, values in ours.items()}
    if missing := [name for name in theirs if _spelling(name) not in ours]:
        return Agreement(math.nan, f"NO MATCH for {missing[0]}")
    gaps, beyond = {}, []
    for name, peer in theirs.items():
        own = ours[_spelling(name)]
        gaps[name] = abs(own["mean"] - peer["mean"]) / peer["sd"]
        noise = math.hypot(own.get("mcse", 0), peer.get("mcse", 0)) / peer["sd"]
        if not gaps[name] <= tolerance + 3 * noise:
            beyond.append(name)
    worst = max(beyond or gaps, key=gaps.__getitem__)
    return Agreement(max(gaps.values()), f"DISAGREE by {gaps[worst]:.2f} on {worst}" if beyond else None)
