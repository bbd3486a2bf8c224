"""Each command on a small run and on one of ten million episodes."""

import os
import subprocess
import sys
import time

import numpy as np

from rl_exporter import start_exporter

from .harness import Row

COMMANDS = {
    "show RUN": "show {run}",
    "show": "show {run}/..",
    "plot": "plot {run}",
    "export --format json": f"export {{run}} -o {os.devnull}",
    "export --format openmetrics": f"export {{run}} --format openmetrics -o {os.devnull}",
}
# A child's peak memory starts at its parent's, so each command reports its own.
MEASURED = """
import sys
from rl_exporter.cli import main
code = main()
print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr)
sys.exit(code)
"""


def make_run(episodes):
    random = np.random.default_rng(0)
    with start_exporter(f"episodes-{episodes}") as run:
        for batch in range(episodes // 100):
            run.step(20_000)
            run.episodes(random.normal(batch, 100, 100), random.integers(10, 400, 100))
            run.log(loss=1 / (batch + 1))
    return run.directory


def measure():
    for episodes in (1000, 10_000_000):
        folder = make_run(episodes)
        for name, words in COMMANDS.items():
            before = time.perf_counter()
            command = [
                sys.executable,
                "-c",
                MEASURED,
                *(w.format(run=folder) for w in words.split()),
            ]
            done = subprocess.run(command, capture_output=True, check=True)
            elapsed, peak = time.perf_counter() - before, int(done.stderr.split()[-2]) / 1024
            target = "10 s, 1 GB" * (episodes > 1000 and not name.startswith("export"))
            yield Row(
                f"`{name}`, {episodes:,} episodes (peak {peak:,.0f} MiB)", elapsed, {}, target
            )
