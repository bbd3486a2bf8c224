"""Announces a run to Prometheus, as a file in a file_sd folder."""

import contextlib
import json
import os
import re
import socket
from pathlib import Path

import psutil

from ..files import replacing


def default_directory() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state) / "rl-exporter" / "targets"


def make_directory(directory: Path) -> None:
    """Readable by all whatever the umask, since Prometheus runs as another user."""
    if not directory.is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)


def announce(directory: Path, address: str, scheme: str) -> Path:
    make_directory(directory)
    host = _process_scope()
    for path in directory.glob("*.json"):
        killed = re.fullmatch(rf"{re.escape(host)}_(\d+)_\d+\.json", path.name)
        if killed and not psutil.pid_exists(int(killed[1])):
            with contextlib.suppress(OSError):  # it may be another user's
                path.unlink()
    path = directory / f"{host}_{os.getpid()}_{address.rpartition(':')[2]}.json"
    with replacing(path, durable=False) as file:
        os.chmod(file.name, 0o644)
        file.write(json.dumps([{"targets": [address], "labels": {"__scheme__": scheme}}]).encode())
    return path


def _process_scope() -> str:
    """Containers may share a host name, and still not see each other's processes."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()}_{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()
