"""The package as users get it: installed outside the checkout, with no extras."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, column, only_folder

PROGRAM = """
import sys, urllib.request
from rl_exporter import start_exporter
run = start_exporter("installed")
run.episode(-3)
text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(run.url).read().decode()
assert any(l.startswith("rl_episode_reward_mean{") and "-3.0" in l for l in text.splitlines())
"""


def call(*command, code=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_with_no_extras(tmp_path, source):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs"))
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", clone)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
            call(*git, *arguments)
        requirement = f"git+{clone.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    shutil.rmtree(clone)

    assert call(python, "-c", PROGRAM) == ""
    assert column(only_folder(), "reward") == [-3]
    assert call("env/bin/rl-exporter", "--version") == call(
        python, "-m", "rl_exporter", "--version"
    )
    assert 'pip install ".[gym]"' in call("env/bin/rl-exporter", "demo", code=1)
    call("env/bin/rl-exporter", "stack", "stack")
    for name in ("deploy/prometheus/alerts.yml", "grafana/dashboards/run.json"):
        assert (tmp_path / "stack" / name).read_bytes() == (ROOT / name).read_bytes()
    assert list(tmp_path.glob("env/lib/*/site-packages/rl_exporter/py.typed"))


def test_importing_loads_no_extra():
    loaded = call(sys.executable, "-c", "import sys, rl_exporter; print(*sys.modules)").split()
    extras = {"torch", "gymnasium", "ray", "opentelemetry", "polars", "matplotlib", "tensorboard"}
    assert not extras & set(loaded)
