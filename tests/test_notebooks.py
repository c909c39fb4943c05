"""Every notebook runs from top to bottom, and is committed small, with its outputs."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
MOST_BYTES = 300_000

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def own_kernel():
    """With no folders to search for kernels, "python3" is the running interpreter."""
    return AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook):
    """How many figures and values each cell displays. A finished progress bar leaves an empty one."""
    return [sum(any(output.get("data", {}).values()) for output in cell.outputs) for cell in code_cells(notebook)]


def complaints(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]


@each_notebook
def test_notebook_runs(path, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that the kernel draws figures inline
    folder = tmp_path / "notebooks"
    folder.mkdir()
    notebook = nbformat.read(path, as_version=4)
    committed = shown(notebook)

    NotebookClient(notebook, km=own_kernel(), timeout=600).execute(cwd=str(folder), cleanup_kc=True)

    assert shown(notebook) == committed
    assert not re.search("BayesLMWarning|ConvergenceWarning", str(complaints(notebook)))


@each_notebook
def test_notebook_is_committed_clean(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert not complaints(notebook)
    assert path.stat().st_size < MOST_BYTES


def test_a_fit_shows_a_progress_bar_and_clears_it():
    updates = []

    class Watching(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if msg["msg_type"] == "update_display_data":
                updates.append(msg["content"]["data"]["text/html"])
            return super().process_message(msg, cell, cell_index)

    source = "import bayeslm as bl\nfit = bl.fit('mpg ~ wt', 'models/data/mtcars.csv', seed=1, progress=True)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    Watching(notebook, km=own_kernel()).execute(cwd=str(ROOT), cleanup_kc=True)
    assert '<progress max="100" value="50"></progress> Sampling' in updates
    assert updates[-1] == ""
    assert not complaints(notebook)


def test_index_lists_every_notebook():
    index = (ROOT / "notebooks" / "README.md").read_text(encoding="utf-8")
    assert NOTEBOOKS
    assert sorted(re.findall(r"\]\((\w+\.ipynb)\)", index)) == [path.name for path in NOTEBOOKS]
