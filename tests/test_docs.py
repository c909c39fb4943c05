"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted(
    page for folder in ("", "docs", "notebooks", "benchmarks", "models") for page in (ROOT / folder).glob("*.md")
)

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"(`+).+?\1")
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """A page's Python blocks as one script, each on its own lines so that a traceback points into the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """GitHub's names for a page's headings."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.filterwarnings("error::bayeslm.ConvergenceWarning")
@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=page_name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.name}.py"
    script.write_text(examples(page), encoding="utf-8")
    runpy.run_path(str(script))


@pytest.mark.parametrize("page", MANUAL, ids=page_name)
def test_no_example_is_passed_over(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("```python") == [block[1] for block in FENCE.finditer(text)].count("python")


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_relative_links_resolve(page):
    links = [link for link in LINK.findall(INLINE_CODE.sub("", prose(page))) if ":" not in link]
    assert [link for link in links if not resolves(page, link)] == []
