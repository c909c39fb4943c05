"""A posterior as something to hand in: a cell, a plot, a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayeslm.files import replacing
from bayeslm.intervals import Table
from bayeslm.presentation import columns
from bayeslm.presentation.blocks import model_blocks, render, table_block, verdict_block
from bayeslm.presentation.questions import Asked, Questions
from bayeslm.results.estimates import Estimates

if TYPE_CHECKING:
    from bayeslm.figures import Figure


class PresentationMethods(Estimates):
    def summary(
        self,
        prob: float = 0.95,
        interval: str = "eti",
        effects: bool = False,
        *,
        ratios: bool = False,
        direction: bool = False,
        rope: float | tuple[float, float] | None = None,
    ) -> Table:
        """One row for each parameter, and with `effects` for each level of each group term.

        Parameters
        ----------
        interval : "eti" (equal-tailed) or "hdi" (highest-density).
        ratios : summarises exp(slope) instead: odds, rate or hazard ratios, as the family has it.
        direction : adds `p_direction`, the probability of the likelier sign.
        rope : adds `p_rope`, the probability of a region of practical equivalence. One number r stands for
            (-r, r), or for (1 / r, r) with `ratios`.
        """
        if not (ratios or direction or rope is not None):
            return super().summary(prob, interval, effects)
        levels = columns.level_draws(self) if effects else {}
        if ratios:
            draws = signed = columns.ratio_draws(self, levels)
            table = self.table(draws, prob, interval).noted(f"{columns.ratio_name(self.spec)}: exp(coefficient).")
        else:
            draws, table = self.parameters | levels, super().summary(prob, interval, effects)
            signed = columns.signed_draws(self) | levels
        if direction:
            table = columns.with_direction(table, signed, null=float(ratios))
        return table if rope is None else columns.with_rope(table, draws, rope, ratios)

    def plot(self, kind: str = "forest", *arguments: Any, **options: Any) -> "Figure":
        """A matplotlib figure, whose `caption` says what it shows.

        `kind` is "forest", "trace", "rank", "ppc", "effect", "smooth", "groups", "means", "contrast", "correlation",
        "survival", "prior" or "sensitivity". docs/reports.md lists the arguments of each.
        """
        from bayeslm.presentation.catalogue import draw

        return draw(self, kind, arguments, options)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "",
        description: str = "",
        source: str = "",
        probabilities: Sequence[str] = (),
        means: Asked = (),
        contrasts: Asked = (),
        tipping_points: Asked = (),
        prob: float = 0.95,
        interval: str = "eti",
        effects: bool = False,
    ) -> Path:
        """Write one self-contained HTML page on the data, the model, the estimates and their checks.

        Parameters
        ----------
        source : the credit and licence of the data.
        probabilities : statements, such as "Days > 5".
        means, contrasts, tipping_points : each a factor, or the arguments of the method that answers it, as in
            {"factor": "arm", "by": "visit"}.
        """
        from bayeslm.presentation.report import Report

        questions = Questions(probabilities, means, contrasts, tipping_points)
        with replacing(path) as scratch:
            page = Report(self, questions, prob, interval, effects).page(title, description, source)
            scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
        return Path(path).expanduser()

    def attach(self, *groups: str) -> xr.DataTree:
        """Compute these groups of `idata`, which some of ArviZ's functions need, and return `idata`.

        They are "posterior_predictive", "log_likelihood", "log_prior" and "prior". The first two hold a number for
        every draw and row.
        """
        from bayeslm.presentation.arviz_groups import attach

        return attach(self, groups)

    def _repr_html_(self) -> str:
        said = [f"Warning: {problem}" for problem in self.diagnostics.problems]
        estimates = table_block(self.summary().without_notes(said), most=120)
        blocks = [*model_blocks(self.spec, self.notes()), estimates, verdict_block(self.diagnostics)]
        return render("cell.html", items=blocks)
