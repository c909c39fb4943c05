"""The `bayeslm` command. Results go to standard output, and everything else to standard error."""

import argparse
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NoReturn

from bayeslm import __version__
from bayeslm.errors import BayesLMError, BayesLMWarning
from bayeslm.files import existing, writable

if TYPE_CHECKING:
    from bayeslm.model_file import ModelFile

BAD_INPUT, INTERRUPTED = 2, 130
EXAMPLES = """examples:
  bayeslm fit models/repeated_measures.toml --report trial.html
  bayeslm fit "Reaction ~ Days + (Days | Subject)" --data sleep.csv --seed 1
  bayeslm fit "low ~ smoke" --data births.xlsx --family bernoulli --prior "smoke=Normal(0, 1)" --format json
"""
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# In a label, these would be commands to the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BayesLMError(f"{message}. See {self.prog} --help.")


def _prior(text: str) -> tuple[str, str | float]:
    # A name may hold "=", as in I(x == 1), and so may a prior, as in Normal(sigma=2).
    match = re.fullmatch(rf"(.+)=\s*(?:(\w+\s*\([^()]*\))|({_NUMBER}))\s*", text)
    if match is None:
        raise argparse.ArgumentTypeError(f'write NAME=PRIOR, as in "x=Normal(0, 1)" or sigma=2, not {text!r}')
    return match[1].strip(), match[2] or float(match[3])


def _probability(text: str) -> float:
    if not (re.fullmatch(_NUMBER, text) and 0 < float(text) < 1):
        raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.95, not {text!r}")
    return float(text)


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"give a whole number, {least} or more, not {text!r}")
        return int(text)

    return whole_number


def _parser() -> argparse.ArgumentParser:
    shared: dict[str, Any] = {"epilog": EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser(prog="bayeslm", description="Bayesian regression from one formula.", **shared)
    parser.add_argument("--version", action="version", version=f"bayeslm {__version__}")
    purpose = "Fit a model and print its credible intervals and diagnostics."
    commands = parser.add_subparsers(dest="command", required=True)
    fit = commands.add_parser("fit", help=purpose, description=purpose, **shared)
    fit.add_argument("model", metavar="FILE_OR_FORMULA", help="a model file (TOML), or a formula in quotes")

    add = fit.add_argument_group("the model (these override a model file)").add_argument
    add("--data", metavar="FILE", help="a CSV, TSV, Parquet or Excel file")
    add("--family", help="such as poisson, cox or \"binomial(link='probit')\" (default: gaussian)")
    add("--prior", metavar="NAME=PRIOR", type=_prior, action="append", default=[], help="may be repeated")
    add("--weights", metavar="COLUMN", help="frequency weights, which mean repeated rows")

    add = fit.add_argument_group("sampling").add_argument
    add("--seed", metavar="N", type=_at_least(0), help="(default: the model file's, or a new one that is printed)")
    add("--chains", metavar="N", type=_at_least(1), default=4, help="(default: 4)")
    add("--draws", metavar="N", type=_at_least(10), default=1000, help="in each chain (default: 1000)")
    add("--cores", metavar="N", type=_at_least(1), help="(default: all)")
    add("--method", choices=["auto", "exact", "batch", "nuts"], default="auto", help="(default: auto)")

    add = fit.add_argument_group("output").add_argument
    add("--prob", metavar="P", type=_probability, default=0.95, help="the intervals' probability (default: 0.95)")
    add("--interval", choices=["eti", "hdi"], default="eti", help="equal-tailed (default) or highest-density")
    add("--effects", action="store_true", help="add a row for each level of each group term")
    add("--format", choices=["table", "csv", "json"], default="table", help="(default: table)")
    add("--report", metavar="FILE", help="write a self-contained HTML report")
    add("--save", metavar="FILE", help="save the fit, for bayeslm.load")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        options = _parser().parse_args(arguments)
        _check_paths(options)
        # PyMC is imported only now, so that --help and a mistyped option do not wait for it.
        with _sparing_collector() if arguments is None else nullcontext():  # a caller's process is left as it is
            analysis = _analysis(options)
        _check_outputs(options, analysis.data)
        _fit(options, analysis)
    except BayesLMError as error:
        _tell(f"bayeslm: error: {error}")
        return BAD_INPUT
    except MemoryError:
        _tell("bayeslm: error: There is not enough memory. Ask for fewer draws, or fit a smaller model.")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


@contextmanager
def _sparing_collector() -> Iterator[None]:
    """Hide what the block imports from the garbage collector, whose walks over it take a quarter of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _fit(options: argparse.Namespace, analysis: "ModelFile") -> None:
    from bayeslm.presentation import formats

    with warnings.catch_warnings(record=True) as caught:  # held back, so that bad input gets one message
        warnings.simplefilter("always", BayesLMWarning)
        fit = analysis.fit(chains=options.chains, draws=options.draws, cores=options.cores, method=options.method)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _tell(f"bayeslm: warning: {message}")

    summary = fit.summary(options.prob, options.interval, options.effects)
    answers = analysis.questions.answers(fit, options.prob, options.interval)
    if options.format == "csv":
        _write(sys.stdout, str(summary.to_csv(index_label="parameter", lineterminator="\n")), encoding="utf-8")
        notes = [note for note in summary.notes if note not in fit.notes()]
        _tell("\n".join([*notes, *formats.answers_as_text(answers, summary.notes), formats.verdict(fit)]))
    else:
        layout = formats.as_json if options.format == "json" else formats.as_page
        _write(sys.stdout, _visible(layout(fit, summary, answers)))
    if options.save is not None:
        fit.save(options.save)
        _tell(f"Saved the fit to {options.save}")
    if options.report is not None:
        analysis.report(fit, options.report, prob=options.prob, interval=options.interval, effects=options.effects)
        _tell(f"Wrote the report to {options.report}")


def _names_file(model: str) -> bool:
    return model.lower().endswith(".toml") or os.path.isfile(model)


def _check_paths(options: argparse.Namespace) -> None:
    if not (_names_file(options.model) or "~" in options.model):
        raise BayesLMError(f'{options.model!r} is neither a model file nor a formula in quotes, such as "y ~ x".')
    inputs = {"model file": options.model if _names_file(options.model) else None, "file": options.data}
    for what, path in inputs.items():
        if path is not None:
            existing(path, what)
    _check_outputs(options, options.data)


def _analysis(options: argparse.Namespace) -> "ModelFile":
    """The model file or the formula, with the options laid over it."""
    import arviz_base  # noqa: F401 - first, for the reason that bayeslm/__init__.py gives

    from bayeslm.model_file import ModelFile, read_model_file
    from bayeslm.priors.book import PriorBook

    analysis = read_model_file(options.model) if _names_file(options.model) else ModelFile(options.model)
    given = {name: getattr(options, name) for name in ("data", "family", "weights", "seed")}
    changes = {name: value for name, value in given.items() if value is not None}
    if "data" in changes:  # the file's words are about its own data
        changes |= {"title": "", "description": "", "source": ""}
    return replace(analysis, priors=PriorBook(analysis.priors).overridden_by(dict(options.prior)), **changes)


def _check_outputs(options: argparse.Namespace, data: str | os.PathLike[str] | None) -> None:
    inputs = {"the model file": options.model, "the data": data}
    files = {role: os.path.expanduser(path) for role, path in inputs.items() if path is not None}
    files = {role: path for role, path in files.items() if os.path.isfile(path)}
    outputs = {"--report": options.report, "--save": options.save}
    files |= {role: writable(path) for role, path in outputs.items() if path is not None}
    for (first, one), (second, other) in combinations(files.items(), 2):
        same = os.path.samefile(one, other) if os.path.exists(one) and os.path.exists(other) else one == other
        if same and second in outputs:
            raise BayesLMError(f"{second} names the same file as {first}, '{other}'. Choose another name.")


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _tell(message: str) -> None:
    _write(sys.stderr, _visible(message) + "\n")


def _write(stream: Any, text: str, encoding: str | None = None) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again on exit
        if not isinstance(error, BrokenPipeError):  # there the reader has what it wants, and files may still be due
            raise BayesLMError(f"Cannot write the results: {error.strerror}.") from None
