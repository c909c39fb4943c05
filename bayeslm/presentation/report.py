"""The report: one page that needs no script and no network."""

import base64
import io
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import matplotlib.style

from bayeslm.factory.description import describe
from bayeslm.families.covariance.likelihood import SubjectLikelihood
from bayeslm.families.cox import CoxLikelihood
from bayeslm.figures import Figure
from bayeslm.formula import display
from bayeslm.intervals import Table, check_interval
from bayeslm.presentation import prose
from bayeslm.presentation.blocks import (
    Block,
    equation_blocks,
    prior_block,
    render,
    table_block,
    text_table,
    verdict_block,
)
from bayeslm.presentation.checks import check
from bayeslm.presentation.columns import ratio_name, slopes
from bayeslm.presentation.data_table import data_columns
from bayeslm.presentation.plots import chains, conditional, estimates, marginal, priors, smooths, survival
from bayeslm.presentation.plots.canvas import varying
from bayeslm.presentation.questions import Questions

MOST_ROWS, MOST_EFFECT_PLOTS, MOST_VISITS = 500, 4, 16
# Text is left to the browser, which has every script's glyphs, and a fixed salt makes one fit give one file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bayeslm", "axes.labelsize": 9.5}


@dataclass(frozen=True)
class Report:
    """Each section is a method that returns its blocks."""

    fit: Any
    questions: Questions
    prob: float
    interval: str
    effects: bool

    def page(self, title: str, description: str, source: str) -> str:
        check_interval(self.prob, self.interval)
        spec = self.fit.spec
        with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            sections = {
                "Data": self._data(source),
                "Model": self._model(),
                "Questions": self._answers(),
                "Estimates": self._estimates(),
                "Effects": self._effects(),
                "Diagnostics": self._diagnostics(),
                "Predictive checks": self._checks(),
                "Prior sensitivity": self._sensitivity(),
                "Methods": self._methods(),
            }
        return render(
            "report.html",
            title=title or f"A model of {display(spec.formula.response.text)}",
            description=description,
            opening=self._opening(),
            sections={name: blocks for name, blocks in sections.items() if blocks},
        )

    @cached_property
    def _said(self) -> list[str]:
        """The notes on the whole fit, which the page gives once, at the top."""
        return self.fit.notes()

    def _table(self, table: Table, most: int | None = MOST_ROWS) -> Block:
        return table_block(table.without_notes(self._said), most)

    def _opening(self) -> list[Block]:
        fit, found = self.fit, self.fit.diagnostics
        headline = "The computation passed its checks." if found.ok else "The fit failed its checks. Do not rely on it."
        notes = [note for note in self._said if note.removeprefix("Warning: ") not in found.problems]
        return [
            ("equations", [fit.spec.formula.text]),
            ("note", f"Family: {fit.spec.family}. {prose.counted(fit.nobs, 'observation')}."),
            (verdict_block(found)[0], [headline, *found.problems]),
            *([("remark", ["To keep in mind", *notes])] if notes else []),
        ]

    def _data(self, source: str) -> list[Block]:
        rows, likelihood = ". ".join(describe(self.fit.spec)["Data"]), self.fit.spec.likelihood
        blocks = [("text", f"{rows}."), text_table(data_columns(self.fit.spec), MOST_ROWS)]
        blocks += [("note", f"Source: {source}")] * bool(source)
        if isinstance(likelihood, SubjectLikelihood) and 0 < len(likelihood.visits) <= MOST_VISITS:
            patterns = self.fit.missingness()
            if (patterns["kind"] != "complete").any():
                pairs = self.fit.visit_pairs()
                blocks += [("heading", "Missed measurements"), self._table(patterns, 15), self._table(pairs)]
        return blocks

    def _model(self) -> list[Block]:
        spec = self.fit.spec
        blocks = equation_blocks(spec, self._said)
        if references := describe(spec).get("Reference levels"):
            blocks.append(("text", f"Reference levels: {'; '.join(references)}"))
        blocks += [("heading", "Priors"), prior_block(spec, MOST_ROWS)]
        if any(name.endswith("Intercept_centered") for name in spec.book.in_force):
            blocks.append(("note", "Intercept_centered is eta at the predictors' means."))
        return blocks

    def _answers(self) -> list[Block]:
        blocks: list[Block] = []
        for answer in self.questions.answers(self.fit, self.prob, self.interval):
            brief = answer.table.drop(columns=["median", "ess_bulk", "ess_tail", "r_hat"], errors="ignore")
            blocks += [("heading", answer.title), self._table(brief, None)]
            if answer.kind != "probabilities" and len(answer.table) > 1:
                blocks.append(_figure(answer.title, marginal.draw_answer(self.fit, answer)))
        return blocks

    def _estimates(self) -> list[Block]:
        fit, level = self.fit, (self.prob, self.interval)
        blocks = [self._table(fit.summary(*level, effects=self.effects), None)]
        if name := ratio_name(fit.spec):
            ratios = fit.summary(*level, ratios=True, direction=True)
            blocks += [("heading", name), self._table(ratios[["median", "lower", "upper", "p_direction"]])]
        if smooths.layouts(fit):
            blocks += [("heading", "Smooths"), self._table(fit.smooths().noted("edf: effective degrees of freedom."))]
        if len(slopes(fit.spec)) > 1:
            blocks.append(_figure("Forest plot", estimates.forest(fit, None, *level, ratios=bool(name))))
        return blocks

    def _effects(self) -> list[Block]:
        fit, spec, prob = self.fit, self.fit.spec, self.prob
        views = conditional.views(spec)
        # With one predictor, the prediction shows a smooth curve better, since the data can be drawn beside it.
        inputs = (2,) if len(views) == 1 else (1, 2)
        alone = {name: layout for name, layout in smooths.layouts(fit).items() if len(layout.inputs) in inputs}
        covered = {name for layout in alone.values() for name in conditional.smooth_columns(layout.special)}
        covered -= {*spec.formula.fixed.variables}
        draw = {name: partial(smooths.smooth, fit, name, prob) for name in alone}
        draw |= {name: partial(conditional.effect, fit, name, by, prob) for name, by in views if name not in covered}
        blocks = [_figure(f"The effect of {name}", plot()) for name, plot in list(draw.items())[:MOST_EFFECT_PLOTS]]
        if left_out := list(draw)[MOST_EFFECT_PLOTS:]:
            blocks.append(("note", f"Not drawn: {prose.listed(left_out)}."))
        if isinstance(spec.likelihood, CoxLikelihood):
            blocks.insert(0, _figure("Survival curves", survival.survival(fit, survival.first_split(spec), prob=prob)))
        if spec.effects(fit.sample.values):
            blocks.append(_figure("Group effects", estimates.groups(fit, prob=self.prob)))
        if any(len(matrix) > 2 for matrix in estimates.correlation_matrices(fit).values()):
            blocks.append(_figure("Correlations", estimates.correlation(fit)))
        return blocks

    def _diagnostics(self) -> list[Block]:
        fit, found = self.fit, self.fit.diagnostics
        outcome = "It passed every check below." if found.ok else " ".join(found.problems)
        if fit.method == "exact":
            outcome = " ".join(found.problems) or "There is no sampler whose convergence could fail."
        blocks: list[Block] = [("text", f"{prose.sampling(fit)} {outcome}")]
        if (table := prose.checks(found))["question"]:
            blocks.append(text_table(table))
        blocks += [("note", f"Before this run: {line}") for line in found.history]
        if fit.method != "exact" and varying(fit):
            blocks.append(_figure("Trace plot", chains.trace(fit)))
        return blocks

    def _checks(self) -> list[Block]:
        finding, figure, tables = check(self.fit, self.prob)
        return [("text", finding), _figure("Check against the data", figure), *map(self._table, tables)]

    def _sensitivity(self) -> list[Block]:
        fit = self.fit
        table = fit.sensitivity(self.questions.contrast_draws(fit) | fit.parameters)
        sensitive = table[table["diagnosis"] != "ok"]
        if len(sensitive):
            finding = f"The priors bear on {prose.listed(sensitive.index)}. Other priors could change those results."
        elif table["reliable"].all():
            finding = "No result is sensitive to the priors."
        else:
            finding = "No result appears sensitive to the priors, but this check is unreliable here."
        how = "The priors, and then the likelihood, were given slightly more and less weight to see what moves."
        blocks: list[Block] = [("text", f"{how} {finding}")]
        if len(sensitive):
            blocks.append(self._table(sensitive.drop(columns=["reliable"] * bool(sensitive["reliable"].all()))))
        else:
            blocks += [("note", note) for note in table.notes[1:] if note not in self._said]
        blocks.append(_figure("Prior sensitivity", priors.draw_sensitivity(table)))
        return blocks + ([_figure("Priors and posteriors", priors.prior(fit))] if varying(fit) else [])

    def _methods(self) -> list[Block]:
        return [("text", prose.methods(self.fit, self.prob, self.interval)), ("note", prose.versions(self.fit))]


def _figure(name: str, figure: Figure) -> Block:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=130, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return "figure", {"name": name, "source": source, "caption": figure.caption}
