"""Serve hardware and memory metrics for a training that is already running, until it exits."""

import argparse
import dataclasses
import re
import time
from pathlib import Path

import psutil

from ..hardware.tree import lives
from ..settings import resolve
from ..start import start_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int, help="the training's main process")
    parser.add_argument("--name", help="the run's name (default: the process's script)")
    parser.add_argument("--port", type=int, help="default: the first free one from 9464")
    parser.add_argument("--directory", help="the root of the run folders (default: runs)")
    parser.add_argument("--memory-limit", metavar="BYTES", type=float, help="such as 8e9")
    parser.add_argument("--ram-threshold", metavar="SHARE", type=float, help="default: 0.9")


def run(options: argparse.Namespace) -> None:
    try:
        process = psutil.Process(options.pid)
        process.environ()  # it says which GPUs are the run's
        script = next((Path(word) for word in process.cmdline() if word.endswith(".py")), None)
        name = options.name or re.sub(r"[/\\]", "-", script.stem if script else process.name())
        folder = Path(process.cwd(), script.parent if script else "")
    except psutil.NoSuchProcess:
        raise ValueError(f"there is no process {options.pid}") from None
    except psutil.AccessDenied:
        raise PermissionError(f"process {options.pid} belongs to another user") from None
    settings = dataclasses.replace(resolve(**vars(options) | {"name": name}), watched_folder=folder)
    with start_run(settings, pid=options.pid) as run:
        print(f"Metrics: {run.url}\nFolder:  {run.directory}", flush=True)
        while lives(process):
            time.sleep(0.5)
