"""Install with plain pip outside the checkout, and run the main job there under awkward conditions.

python -m benchmarks.install

The wheel is built from the working tree and installed into a new environment. The git URL, which gives the last
commit, then replaces it in that environment, so the dependencies are downloaded once.
"""

import argparse
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.process import ROOT

MAIN_JOB = ["fit", "models/repeated_measures.toml", "--format", "csv"]
# Root can write anywhere, unless it gives up that right.
WITHOUT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


class Failure(Exception):
    """A step that did not do what a user expects."""


class Trial:
    """A folder with its own Python environment, home and copy of the model files."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.scripts = folder, folder / "environment" / "bin"
        self.home = folder / "home"
        self.expected: str | None = None
        shutil.copytree(ROOT / "models", folder / "models", dirs_exist_ok=True)

    def run(self, *command: str | Path) -> None:
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise Failure(done.stderr.strip().splitlines()[-1])

    def main_job(self, copies: int = 1, compiler: bool = True) -> None:
        """Every run must write its report and print the numbers of the first run."""
        path = [str(self.scripts), *([os.environ["PATH"]] if compiler else [])]
        environment = {"HOME": str(self.home), "PATH": os.pathsep.join(path), "LANG": "C.UTF-8"}
        guard = [shutil.which(part) or part for part in WITHOUT_OVERRIDE]
        reports = [self.folder / f"report-{copy}.html" for copy in range(copies)]
        self.home.mkdir(exist_ok=True)
        processes = []
        for report in reports:
            report.unlink(missing_ok=True)
            command = [*guard, self.scripts / "bayeslm", *MAIN_JOB, "--report", report]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, **pipes))
        outputs = [process.communicate() for process in processes]
        for process, report, (table, messages) in zip(processes, reports, outputs, strict=True):
            self.expected = self.expected or table
            if process.returncode or "Traceback" in messages:
                print(messages, file=sys.stderr)
                raise Failure(f"exit status {process.returncode}: {messages.strip().splitlines()[-1]}")
            if table != self.expected or "r_hat" not in table:
                raise Failure("the results differ from the first run's")
            if "<img" not in report.read_text():
                raise Failure("the report has no figures")

    def wheel(self) -> None:
        self.run(sys.executable, "-m", "venv", self.scripts.parent)
        self.run(self.scripts / "pip", "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT)
        self.run(self.scripts / "pip", "uninstall", "--yes", "bayeslm")
        self.run(self.scripts / "pip", "install", *self.folder.glob("wheels/*.whl"))
        self.run(self.scripts / "pip", "check")
        if not any(self.scripts.parent.glob("lib/*/site-packages/bayeslm/py.typed")):
            raise Failure("py.typed was not installed")
        self.empty_home()
        self.main_job()

    def damaged_caches(self) -> None:
        files = [path for path in self.home.rglob("*") if path.is_file()]
        if not files:
            raise Failure("there is no cache to damage")
        for path in files:
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + b"\xff\0")
        self.main_job()

    def read_only_caches(self) -> None:
        modes = {path: stat.S_IMODE(path.stat().st_mode) for path in [self.home, *self.home.rglob("*")]}
        try:
            for path, mode in modes.items():
                path.chmod(mode & ~0o222)
            self.main_job()
        finally:
            for path, mode in modes.items():
                path.chmod(mode)

    def read_only_home(self) -> None:
        self.empty_home()
        self.read_only_caches()

    def no_compiler(self) -> None:
        self.empty_home()
        self.main_job(compiler=False)

    def two_at_once(self) -> None:
        self.empty_home()
        self.main_job(copies=2)

    def git(self) -> None:
        self.run(self.scripts / "pip", "uninstall", "--yes", "bayeslm")
        self.run(self.scripts / "pip", "install", f"git+{ROOT.as_uri()}")
        self.expected = None  # the last commit may differ from the working tree
        self.main_job()

    def empty_home(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()


STEPS: dict[str, Callable[[Trial], None]] = {
    "A wheel": Trial.wheel,
    "Damaged caches": Trial.damaged_caches,
    "Read-only caches": Trial.read_only_caches,
    "A read-only home with no caches": Trial.read_only_home,
    "No C compiler": Trial.no_compiler,
    "Two processes at once on empty caches": Trial.two_at_once,
    "A git URL": Trial.git,
}


def attempt_all(folder: Path) -> bool:
    trial, passed = Trial(folder), True
    print("| Case | Seconds | Result |\n|---|---|---|", flush=True)
    for name, step in STEPS.items():
        start, result = time.perf_counter(), "passed"
        try:
            step(trial)
        except (Failure, OSError) as failure:
            result, passed = f"FAILED: {failure}", False
        print(f"| {name} | {time.perf_counter() - start:.0f} | {result} |", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="work here, and keep the environment for another run")
    with tempfile.TemporaryDirectory(prefix="bayeslm-install-") as temporary:
        passed = attempt_all(Path(parser.parse_args().folder or temporary).resolve())
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
