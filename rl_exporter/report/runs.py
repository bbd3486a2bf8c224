"""Finds run folders, and opens one, whether it is live, finished or killed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..folder import manifest, recovery
from ..folder.manifest import Attempt, Manifest, RunFolderError
from ..health import logger

# When hosts differ, the run's state is the first of these that any has.
_STATES = ("running", "failed", "killed", "interrupted", "finished")


class Part(NamedTuple):
    """One host's files."""

    path: Path
    manifest: Manifest


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.parts = [_open_part(path) for path in manifest.parts(folder)]
        self.manifest = max(self.parts, key=_last_number).manifest
        self.attempts: dict[int, list[Attempt]] = {}  # each host's, by number
        for attempt in (attempt for part in self.parts for attempt in part.manifest.attempts):
            self.attempts.setdefault(attempt.number, []).append(attempt)
        self.attempts = dict(sorted(self.attempts.items()))
        self.latest = self.attempts[max(self.attempts)] if self.attempts else []

    @property
    def state(self) -> str:
        return worst_state(self.latest)


class Faults:
    """A context for the work on one run of many, so that a damaged one doesn't stop the rest."""

    def __init__(self) -> None:
        self._causes: list[str] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if noted := isinstance(error, RunFolderError | OSError):
            self._causes.append(str(error))
        return noted

    def raise_any(self) -> None:
        if self._causes:
            raise RunFolderError("\n".join(self._causes))


def worst_state(hosts: list[Attempt]) -> str:
    return min((attempt.state for attempt in hosts), key=_STATES.index, default="killed")


def find(path: Path) -> list[Path]:
    """The run folders at or under a path."""
    if not path.is_dir():
        raise RunFolderError(
            f"{path} is not a folder" if path.exists() else f"{path} doesn't exist"
        )
    if not (found := list(_walk(path))):
        raise RunFolderError(f"{path} holds no run: there is no {manifest.FILE} in or under it")
    return found


def _walk(path: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(path):
        children[:] = sorted(child for child in children if not child.startswith("."))
        if manifest.FILE in files:
            children.clear()
            yield Path(folder)


def _last_number(part: Part) -> int:
    return max((attempt.number for attempt in part.manifest.attempts), default=0)


def _open_part(path: Path) -> Part:
    try:
        found = recovery.catch_up(path.absolute())
    except OSError as error:
        found = manifest.read(path)
        logger.warning("rl-exporter: the last records of %s can't be written: %s", path, error)
    for attempt in found.attempts:
        if attempt.state == "running":
            if not recovery.is_alive(path, attempt):
                attempt.state = "killed"
            recovery.read_last_rows(path, attempt)
    return Part(path, found)
