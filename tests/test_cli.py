import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeslm as bl
from bayeslm.cli import main

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "bayeslm"]


@pytest.fixture
def run(small, tmp_path, monkeypatch, capsys):
    """Run `bayeslm fit` in a folder that holds small.csv: (status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)
    small.to_csv("small.csv", index=False)
    return lambda *arguments: (main(["fit", *arguments]), *capsys.readouterr())


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_csv_is_the_summary_at_full_precision(run, small):
    options = ["--seed=3", "--chains=2", "--draws=600", "--prob=0.8", "--interval=hdi", "--effects", "--format=csv"]
    status, out, err = run("y ~ x + (1 | g)", "--data", "small.csv", "--prior", "x=Normal(mu=1, sigma=2)", *options)
    fit = bl.fit("y ~ x + (1 | g)", small, priors={"x": "Normal(1, 2)"}, seed=3, chains=2, draws=600)
    printed = pd.read_csv(io.StringIO(out), index_col="parameter", dtype=object).map(float)
    expected = pd.DataFrame(fit.summary(0.8, "hdi", effects=True)).rename_axis("parameter")
    assert status == 0
    pd.testing.assert_frame_equal(printed, expected, check_exact=True, check_index_type=False)
    assert "80% highest-density" in err
    assert fit.diagnostics.verdict in err


def test_json_is_strict_and_matches_least_squares(run, small):
    priors = ["--prior", "sigma=2", "--prior", "coef=Flat()", "--prior", "Intercept=Flat()"]
    status, out, err = run("y ~ x", "--data", "small.csv", "--format", "json", *priors)
    result = strict(out)
    rows = {row["parameter"]: row for row in result["summary"]}
    assert (status, err) == (0, "")
    assert rows["x"]["mean"] == pytest.approx(np.polyfit(small.x, small.y, 1)[0], abs=5 * rows["x"]["mcse"])
    assert rows["sigma"]["r_hat"] is None
    assert (result["prob"], result["interval"], result["diagnostics"]["ok"]) == (0.95, "eti", True)


def test_the_printed_seed_repeats_the_run(run):
    first = run("y ~ x", "--data", "small.csv")[1]
    assert run("y ~ x", "--data", "small.csv", "--seed", first.split("Seed: ")[1].strip(".\n"))[1] == first


def test_options_override_a_model_file(run):
    Path("m.toml").write_text(
        'formula = "y ~ x + f"\ndata = "small.csv"\nseed = 1\n[priors]\nx = "Normal(0, 1)"\nsigma = 2\n'
        '[report]\nprobabilities = ["x > 0"]\ncontrasts = ["f"]\n'
    )
    result = strict(run("m.toml", "--seed", "0", "--prior", "x=Normal(5, 1)", "--format", "json")[1])
    assert (result["seed"], result["priors"]["x"], result["priors"]["sigma"]) == (0, "Normal(5, 1)", "Fixed(2)")
    assert result["probabilities"]["x > 0"] > 0.99
    assert result["contrasts"][0]["rows"][0]["mean"] == pytest.approx(result["summary"][2]["mean"], abs=0.1)


def test_a_failed_check_is_a_warning_and_is_in_the_result(run):
    status, out, err = run("y ~ x", "--data", "small.csv", "--draws", "20", "--seed", "1", "--format", "json")
    assert status == 0
    assert not strict(out)["diagnostics"]["ok"]
    assert err.startswith("bayeslm: warning:")


def test_report_and_saved_fit(run):
    outputs = ["--report", "r.html", "--save", "fit.nc", "--format", "json"]
    status, out, _ = run("y ~ x", "--data", "small.csv", "--seed", "1", *outputs)
    assert status == 0
    assert bl.load("fit.nc").summary().loc["x", "mean"] == strict(out)["summary"][1]["mean"]
    assert Path("r.html").read_text().rstrip().endswith("</html>")
    assert sorted(os.listdir()) == ["fit.nc", "r.html", "small.csv"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["y ~ x"], "--data"),
        (["y", "--data", "small.csv"], "neither"),
        (["absent.toml"], "absent.toml"),
        (["small.csv"], "TOML"),
        (["y ~ x", "--data", "absent.csv"], "absent.csv"),
        *(
            (["y ~ x", "--data", "small.csv", *options], named)
            for options, named in [
                (["--family", "poison"], "poisson"),
                (["--family", "poisson"], "whole number"),
                (["--prior", "x"], "NAME=PRIOR"),
                (["--prior", "w=Normal(0, 1)"], "'w'"),
                (["--weights", "absent"], "absent"),
                (["--prob", "95"], "between 0 and 1"),
                (["--draws", "many"], "--draws"),
                (["--format", "xml"], "--format"),
                (["--report", "small.csv"], "the data"),
                (["--save", "link.csv"], "the data"),
                (["--report", "out", "--save", "./out"], "--report"),
                (["--report", "absent/r.html"], "no folder"),
                (["--report", "."], "folder"),
            ]
        ),
    ],
)
def test_bad_input_exits_2_with_one_message_before_sampling(run, monkeypatch, arguments, named):
    monkeypatch.setattr(bl.Model, "fit", lambda *_, **__: pytest.fail("it sampled"))
    os.link("small.csv", "link.csv")
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert err.startswith("bayeslm: error:")
    assert named in err
    assert err.count("\n") == 1


def test_labels_cannot_command_the_terminal(run, small):
    small.assign(f=["a", "b\x1b[2J"] * 6).to_csv("small.csv", index=False)
    out = run("y ~ f", "--data", "small.csv", "--prior", "sigma=1")[1]
    assert "\x1b" not in out
    assert "[2J" in out


def test_ctrl_c_is_quiet(run, monkeypatch):
    monkeypatch.setattr(bl.Model, "fit", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    assert run("y ~ x", "--data", "small.csv") == (130, "", "")


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "-h"], capture_output=True, cwd=ROOT
    )
    assert done.returncode == 0
    assert b"--prior" in done.stdout
    assert b"numpy" not in done.stderr


def test_an_ascii_terminal(small, tmp_path):
    small.assign(f=["a", "é"] * 6).to_csv(tmp_path / "d.csv", index=False)
    arguments = ["fit", "y ~ f", "--data", tmp_path / "d.csv", "--prior", "sigma=1"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, cwd=ROOT, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"f[\xe9]" in done.stdout


def test_a_closed_pipe_is_quiet_and_the_fit_is_still_saved(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["fit", "models/linear.toml", "--save", tmp_path / "fit.nc"]
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE, cwd=ROOT, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, f"Saved the fit to {tmp_path / 'fit.nc'}\n")


@pytest.mark.parametrize("arguments", [["y ~ x", "--prob=2"], ["y ~ x", "--chains=0"], ["absent.toml"], ["y"]])
def test_a_bad_option_is_refused_before_any_library_is_imported(arguments):
    script = "import sys; from bayeslm.cli import main; print(main(), 'numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "fit", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "2 False\n"
