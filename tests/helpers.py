"""Reading what a run serves and writes."""

import csv
import json
import os
import re
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parent.parent
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def unavailable(reason):
    """A missing service skips a test, except in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def get(url, **headers):
    with _direct.open(urllib.request.Request(url, headers=headers), timeout=20) as response:
        return response.read().decode()


class Scrape:
    """`scrape("rl_value", name="loss")` is the one matching value, or None."""

    def __init__(self, run_or_url):
        self.text = get(getattr(run_or_url, "url", run_or_url))
        self.samples = [s for f in text_string_to_metric_families(self.text) for s in f.samples]

    def all(self, metric, /, **labels):
        return [s for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]

    def __call__(self, metric, /, **labels):
        found = self.all(metric, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


def folder_of(run_or_folder):
    return Path(getattr(run_or_folder, "directory", run_or_folder))


def rows(run_or_folder, table="episodes"):
    with (folder_of(run_or_folder) / f"{table}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def column(run_or_folder, name, table="episodes"):
    return [float(row[name]) for row in rows(run_or_folder, table)]


def run_json(run_or_folder):
    return json.loads((folder_of(run_or_folder) / "run.json").read_text())


def only_folder(name="*"):
    (path,) = Path("runs").glob(f"{name}/*/run.json")
    return path.parent.absolute()


def spools():
    return list(Path(os.environ["TMPDIR"]).glob("rl-exporter-*/spool-*"))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "rl_exporter"]


def samples_in(page):
    """The Python code blocks of a page of the docs."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def eventually(check, timeout=30):
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.05)
    return result
