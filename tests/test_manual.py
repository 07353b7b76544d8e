"""Every example in the manual and the README runs, and so does every vignette."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
TEXTS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [p for p in TEXTS if EXAMPLE.search(p.read_text("utf-8"))]
VIGNETTES = [
    pytest.param(
        script, marks=[pytest.mark.long] * (script.stem in ("mavoglurant_selection", "warfarin_report"))
    )
    for script in sorted(ROOT.glob("vignettes/*.py"))
]

pytestmark = pytest.mark.filterwarnings("error::nlmeis.ConvergenceWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, request):
    if page.name == "index.md":  # reporting.md renders the same report
        request.getfixturevalue("without_pixels")
    names = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("script", VIGNETTES, ids=lambda script: script.name)
def test_a_vignette(script):
    runpy.run_path(str(script), run_name="__main__")
