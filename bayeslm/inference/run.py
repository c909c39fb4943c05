"""What a sampler is asked for, and what it gives back."""

from dataclasses import dataclass, field

import numpy as np

from bayeslm.inference.progress import ProgressBar


@dataclass(frozen=True)
class Request:
    chains: int
    draws: int
    rng: np.random.Generator
    progress: ProgressBar


@dataclass(frozen=True)
class Effort:
    """How hard a sampler tries: its acceptance target, and multiples of its warm-up and of its steps per kept draw."""

    acceptance: float = 0.85
    warmup: int = 1
    thinning: int = 1


@dataclass(frozen=True)
class Run:
    """Points, (chains, draws, size), and what the sampler recorded of each draw, (chains, draws)."""

    sampler: str
    points: np.ndarray
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    log_weights: np.ndarray | None = None
    work: float = 0.0
