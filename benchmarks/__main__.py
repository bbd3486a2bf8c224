"""Prints one table: python -m benchmarks [PART ...]"""

import importlib
import multiprocessing.util
import os
import platform
import sys
import tempfile
from pathlib import Path

from .harness import HEADER, line

PARTS = ("recording", "environments", "training", "checkpoints", "gpu", "background", "commands")

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    sys.path.insert(0, str(Path(__file__).parent.parent))
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print(HEADER)
    multiprocessing.util.get_temp_dir()  # outside the scratch folder, since it removes its own
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        tempfile.tempdir = scratch
        os.environ.update(TMPDIR=scratch, XDG_STATE_HOME=scratch, RL_EXPORTER_PRINT_EVERY="0")
        for part in sys.argv[1:] or PARTS:
            for row in importlib.import_module(f"benchmarks.{part}").measure():
                print(line(row), flush=True)
