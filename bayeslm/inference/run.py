"""What a sampler is asked for, and what it gives back."""

import sys
import time
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# By default a bar appears only once a fit has run this many seconds.
PATIENCE = 2.0


class ProgressBar:
    """One bar on standard error, or in a notebook, that follows the stages of a fit and then disappears."""

    def __init__(self, wanted: bool | None = False) -> None:
        self._wanted, self._began = wanted, time.monotonic()
        self._bar: Progress | None = None

    def show(self, stage: str, done: float, total: float) -> None:
        if self._wanted is False or (self._wanted is None and time.monotonic() - self._began < PATIENCE):
            return
        if self._bar is None:
            console = Console(file=sys.stderr)
            columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
            interactive = console.is_terminal or console.is_jupyter
            self._bar = Progress(
                *columns, console=console, transient=interactive, disable=not (interactive or self._wanted)
            )
            self._task = self._bar.add_task(stage)
            self._bar.start()
        self._bar.update(self._task, description=stage, completed=done, total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()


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
