"""The order in which a model's latent weights are eliminated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from bayeslm.terms.base import Latent

# Below this many weights, a factor that the blocked one is nested in costs less in the dense tier.
NESTED_SIZE = 24


@dataclass(frozen=True)
class Tiers:
    """Which latent terms are eliminated level by level, which densely, and which are sampled.

    `outer` terms belong to a factor that the `blocked` one is nested in, so they too split by level.
    """

    blocked: Sequence[Latent]
    dense: Sequence[Latent]
    sampled: Sequence[Latent]
    outer: Sequence[Latent] = ()

    @classmethod
    def split(
        cls, latents: Sequence[Latent], coefficients: int, dense_limit: float, blocks: bool = True, nest: bool = False
    ) -> "Tiers":
        blocked, *others = by_factor(latents if blocks else []) or [[]]
        crowded = coefficients + size_of(latents) - size_of(blocked) > dense_limit
        candidates = (terms for terms in others if nest and (crowded or size_of(terms) >= NESTED_SIZE))
        outer = next((terms for terms in candidates if _is_nested(blocked, terms)), [])
        joint, sampled, room = [], [], dense_limit - coefficients
        for latent in sorted((each for each in latents if each not in blocked + outer), key=lambda each: each.size):
            # The weights of a single level have no smaller blocks to be sampled in.
            if (
                (latent.size <= room and not (latent.loose and dense_limit < np.inf))
                or latent.joint
                or (latent.levels == 1 and latent.width > 1)
            ):
                joint.append(latent)
                room -= latent.size
            else:
                sampled.append(latent)
        return cls(blocked, joint, sampled, outer)

    @property
    def latents(self) -> list[Latent]:
        """Those that are not sampled."""
        return [*self.blocked, *self.outer, *self.dense]

    @property
    def eliminated(self) -> int:
        return size_of(self.latents)

    def stages(self) -> list["Tiers"]:
        """A stage for each sampled grouping factor, smallest first, and then one for the blocked factor.

        The dense tier goes with the first, whose variance is the least certain and so shapes it most.
        """
        factors = by_factor(self.sampled)[::-1]
        if not factors:
            return [self]
        later = [Tiers(terms, (), ()) for terms in factors[1:]]
        return [Tiers(factors[0], self.dense, ()), *later, Tiers(self.blocked, (), (), self.outer)]


def size_of(latents: Sequence[Latent]) -> int:
    return sum(latent.size for latent in latents)


def by_factor(latents: Sequence[Latent]) -> list[list[Latent]]:
    """The terms of each grouping factor, the largest first."""
    factors: dict[str, list[Latent]] = {}
    for latent in latents:
        if latent.grouping is not None:
            factors.setdefault(latent.grouping, []).append(latent)
    return sorted(factors.values(), key=lambda terms: -size_of(terms))


def joined_basis(latents: Sequence[Latent]) -> sp.csr_array:
    return sp.hstack([latent.basis for latent in latents], format="csr")


def _is_nested(inner: Sequence[Latent], outer: Sequence[Latent]) -> bool:
    """Whether the rows of each inner level lie within one outer level."""
    rows, columns = (abs(joined_basis(inner)).T @ abs(joined_basis(outer))).nonzero()
    own, home = rows % inner[0].levels, columns % outer[0].levels
    homes = np.zeros(inner[0].levels, home.dtype)
    homes[own] = home
    return bool((homes[own] == home).all())
