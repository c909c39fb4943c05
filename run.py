"""Run bayeslm from a clone, installing it into .venv on first use.

python run.py fit models/repeated_measures.toml    any arguments of the bayeslm command
python run.py test [pytest arguments]              the test suite
python run.py setup                                install everything, ruff and mypy too, and stop
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / "python"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def find_python() -> str:
    """The path of a Python that is 3.12 or later."""
    probe = "import sys; sys.version_info >= (3, 12) and print(sys.executable)"
    # pyenv's shims read the project's .python-version only if asked from its folder, with no version inherited.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYENV_VERSION", "PYENV_DIR")}
    for name in (sys.executable, "python3.12", "python3.13", "python3.14", "python3"):
        if shutil.which(name):
            answer = subprocess.run([name, "-c", probe], cwd=ROOT, env=environment, capture_output=True, text=True)
            if answer.stdout.strip():
                return answer.stdout.strip()
    sys.exit(
        f"bayeslm needs Python 3.12 or later. This is Python {sys.version.split()[0]}, and none newer is on PATH.\n"
        "Install Python 3.12 (with pyenv: pyenv install 3.12), then run this command again."
    )


def succeeds(*command: str | Path) -> bool:
    """Run one set-up step, keeping standard output free for results."""
    return subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode == 0


def install(extras: list[str]) -> None:
    """Bring .venv up to date with pyproject.toml and the pins, unless it already is."""
    inputs = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    stamps = VENV / f"installed-{hashlib.sha256(inputs).hexdigest()[:16]}"
    parts = ["base", *extras]
    if shutil.which(str(PYTHON)) and all((stamps / part).exists() for part in parts):
        return

    print(f"Installing bayeslm into {VENV}. This is done once.", file=sys.stderr)
    if not shutil.which(str(SCRIPTS / "pip")) and not succeeds(find_python(), "-m", "venv", VENV):
        sys.exit(f"Could not create {VENV}; the reason is above.")
    project = ["--constraint", "constraints.txt", "--editable", f".[{','.join(extras)}]" if extras else "."]
    pip = [PYTHON, "-m", "pip", "install"]
    uv = [PYTHON, "-m", "uv", "pip", "install", "--python", VENV, "--compile-bytecode"]
    # uv is several times faster, but only pip knows of an index or a certificate set in pip's configuration.
    if not ((succeeds(*pip, "--quiet", "uv") and succeeds(*uv, *project)) or succeeds(*pip, *project)):
        sys.exit(f"Could not install bayeslm; the reason is above. To start afresh, delete {VENV}.")

    for stale in VENV.glob("installed-*"):
        if stale != stamps:
            shutil.rmtree(stale)
    stamps.mkdir(exist_ok=True)
    for part in parts:
        (stamps / part).touch()


def hand_over(*command: str | Path) -> None:
    """Become the command, so that its exit status and Ctrl-C are its own."""
    if os.name == "nt":  # there exec returns to the shell before the command ends
        sys.exit(subprocess.run(command).returncode)
    os.execv(command[0], command)


def main(arguments: list[str]) -> None:
    if not arguments:
        print(__doc__)
    elif arguments == ["setup"]:
        install(["test", "dev"])
    elif arguments[0] == "test":
        install(["test"])
        os.chdir(ROOT)
        os.environ.update(ONE_THREAD)
        hand_over(PYTHON, "-m", "pytest", "-n", "2", "--dist", "loadfile", *arguments[1:])
    else:
        install([])
        hand_over(SCRIPTS / "bayeslm", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
