"""The commands and examples in the docs work as written, on a small budget."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from cases import ROOT

from driftwork.config import catalogue

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```(python|bash)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [each for each in PAGES if blocks(each)], ids=lambda page: page.name
)
def test_examples(page, cli):
    shutil.copytree(ROOT / "data", "data")
    for day in (2, 4):
        cells = np.random.default_rng(day).normal(day, 1, (60, 2))
        np.savetxt(f"day{day}.csv", cells, "%.4f", ",", header="a,b", comments="")
    for language, code in blocks(page):
        if code.startswith("# model.py"):
            Path("model.py").write_text(code)
        elif language == "python":
            exec(code, {})
        for line in re.findall(r"^driftwork (.*)", code.replace("\\\n", ""), re.MULTILINE):
            short = ["steps=5"] * (line.startswith("train") and "steps=" not in line)
            # Each job of a sweep is a process, and one of them is enough.
            short += ["only=0"] * (" -m " in line)
            status, printed = cli(*shlex.split(line), *short)
            assert status == 0, printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_table_of_methods_names_tests_that_exist_and_every_model_is_timed():
    tests = re.findall(r"`(\w+/test_\w+\.py)`", (ROOT / "docs/methods.md").read_text("utf-8"))
    assert tests and all((ROOT / "tests" / each).exists() for each in tests)
    cases = (ROOT / "benchmarks/width/cases.py").read_text("utf-8")
    assert [name for name in catalogue.options("model") if f'"{name}"' not in cases] == []
