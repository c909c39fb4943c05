"""Imports run one way, in the order that docs/code-map.md gives."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A name may import from the layers before its own, and never from a neighbour in it.
LAYERS = [
    ["errors", "limits", "markup"],
    ["expressions", "files"],
    ["figures", "intervals", "tables"],
    ["numerics"],
    ["priors", "formula"],
    ["families"],
    ["terms"],
    ["factory"],
    ["conjugate"],
    ["inference"],
    ["results", "parallel"],
    ["classical", "workbench", "validation", "storage"],
    ["presentation"],
    ["api"],
    ["model_file"],
    ["cli"],
    ["__main__"],
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in (ROOT / "bayeslm").rglob("*.py")}
SOURCES = {name: ast.parse(path.read_bytes()) for name, path in MODULES.items() if name != "bayeslm"}


def package(module):
    return module.split(".")[1]


def imported(nodes):
    """What the import statements among these nodes take from bayeslm, but for its version."""
    for node in nodes:
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno} has a relative import"
            whole = [f"{node.module}.{alias.name}" for alias in node.names if alias.name != "__version__"]
            names = [name if name in MODULES else node.module for name in whole]
        else:
            continue
        yield from (name for name in names if name.split(".")[0] == "bayeslm")


def test_every_package_has_a_layer():
    assert {package(module) for module in SOURCES} == set(HEIGHT)


@pytest.mark.parametrize("name", HEIGHT)
def test_imports_run_downwards(name):
    """Imports inside functions, and those for type checking, count too."""
    upwards = [
        f"{module} imports {target}"
        for module, source in SOURCES.items()
        if package(module) == name
        for target in imported(ast.walk(source))
        if target == "bayeslm" or (package(target) != name and HEIGHT[package(target)] >= HEIGHT[name])
    ]
    assert upwards == []


def test_modules_load_without_a_cycle():
    needs = {module: set(imported(source.body)) - {module} for module, source in SOURCES.items()}
    assert set(TopologicalSorter(needs).static_order()) == set(SOURCES)


def test_code_map_gives_this_order():
    page = (ROOT / "docs" / "code-map.md").read_text(encoding="utf-8")
    order = re.search(r"## Import order.*?```text\n(.*?)```", page, re.DOTALL)[1]
    assert [re.findall(r"\w+", layer) for layer in order.split("<")] == LAYERS
