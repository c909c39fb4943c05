"""A progress bar for a terminal or a notebook."""

import sys
import time
from html import escape
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# By default a bar appears only once a fit has run this many seconds.
PATIENCE = 2.0


class ProgressBar:
    """One bar on standard error, or in a notebook, that follows the stages of a fit and then disappears."""

    def __init__(self, wanted: bool | None = False) -> None:
        self._wanted, self._began = wanted, time.monotonic()
        self._bar: _TerminalBar | _NotebookBar | None = None

    def show(self, stage: str, done: float, total: float) -> None:
        if self._wanted is False or (self._wanted is None and time.monotonic() - self._began < PATIENCE):
            return
        if self._bar is None:
            console = Console(file=sys.stderr)
            if not (console.is_jupyter or console.is_terminal or self._wanted):
                self._wanted = False
                return
            self._bar = _NotebookBar() if console.is_jupyter else _TerminalBar(console)
        self._bar.show(stage, done, total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


class _TerminalBar:
    def __init__(self, console: Console) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._progress = Progress(*columns, console=console, transient=console.is_terminal)
        self._task = self._progress.add_task("")
        self._progress.start()

    def show(self, stage: str, done: float, total: float) -> None:
        self._progress.update(self._task, description=stage, completed=done, total=total)

    def close(self) -> None:
        self._progress.stop()


class _NotebookBar:
    """Plain HTML, since rich shows nothing in a notebook without ipywidgets."""

    def __init__(self) -> None:
        from IPython.display import display

        self._shown = ""
        self._handle = display({"text/html": ""}, raw=True, display_id=True)

    def show(self, stage: str, done: float, total: float) -> None:
        self._replace(f'<progress max="100" value="{100 * done / max(total, 1):.0f}"></progress> {escape(stage)}')

    def close(self) -> None:
        self._replace("")

    def _replace(self, html: str) -> None:
        if html != self._shown:
            self._shown = html
            self._handle.update({"text/html": html}, raw=True)
