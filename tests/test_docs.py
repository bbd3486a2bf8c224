import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_json, samples_in

import rl_exporter
from scripts import metrics_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Those of clusters.md run with torchrun and Ray, in the tests of those.
SAMPLES = {
    f"{page.stem}-{index}": sample
    for page in PAGES
    for index, sample in enumerate(samples_in(page))
    if page.stem != "clusters"
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_code_sample_runs(script, name):
    for module in re.findall(r"^(?:import|from) (\w+)", SAMPLES[name], re.MULTILINE):
        pytest.importorskip(module)
    Path("sample.py").write_text(SAMPLES[name])
    script(Path("sample.py")).finish()
    states = {run_json(folder)["attempts"][0]["state"] for folder in Path("runs").glob("*/2*")}
    assert states == {"finished"}


def test_the_metrics_page_is_not_stale():
    assert metrics_page.PAGE.read_text() == metrics_page.page(), "run: make generate"


def test_every_option_is_documented():
    page = (ROOT / "docs/options.md").read_text()
    options = list(inspect.signature(rl_exporter.start_exporter).parameters)[1:]
    assert [option for option in options if f"`{option}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_a_caller_s_types_are_checked():
    pytest.importorskip("mypy")
    Path("caller.py").write_text(
        "import numpy as np\n"
        "from rl_exporter import start_exporter\n"
        "with start_exporter(labels={'seed': 1}) as run:\n"
        "    run.step(np.int64(1))\n"
        "    run.episode(np.float32(1), 2)\n"
        "    run.log({'a': 1}, b=2.5)\n"
        "    mean: float | None = run.summary().reward_mean\n"
        "    run.episode('high')\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "caller.py"]
    (error,) = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert error.startswith("caller.py:8: error")
