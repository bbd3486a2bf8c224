"""Chooses the folder and the number of a new attempt."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..settings import Settings
from . import manifest, recovery
from .manifest import Attempt


class Placement(NamedTuple):
    folder: Path
    attempt: int
    step: int = 0  # the totals that the attempt starts from
    episodes: int = 0
    host: str | None = None  # the name of this host's part, if it is not the run's own folder
    leads: bool = True  # one host's share takes over the totals of earlier attempts

    @property
    def part(self) -> Path:
        return self.folder / "hosts" / self.host if self.host else self.folder


@contextlib.contextmanager
def place(settings: Settings, *, restarted: bool = False) -> Iterator[Placement]:
    """The attempt is the caller's alone if it writes run.json before this context ends.

    `restarted` vouches that the attempt before has been stopped.
    """
    runs = settings.directory / settings.name
    runs.mkdir(parents=True, exist_ok=True)
    if not settings.resume:
        yield _new(runs, settings)
        return
    with recovery.exclusive(runs):
        folder = _to_resume(runs, settings)
        yield _resumed(folder, restarted) if folder else _new(runs, settings)


def _new(runs: Path, settings: Settings) -> Placement:
    folder = runs / (settings.run_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
    try:
        folder.mkdir(exist_ok=settings.resume)
    except FileExistsError:
        raise FileExistsError(
            f"run_id {settings.run_id!r} is taken: {folder}. Pass resume=True to continue that run"
        ) from None
    return Placement(folder, attempt=1)


def _to_resume(runs: Path, settings: Settings) -> Path | None:
    folders = [runs / settings.run_id] if settings.run_id else runs.iterdir()
    found, damaged = {}, {}
    for path in (path for path in folders if (path / manifest.FILE).exists()):
        try:
            found[path] = manifest.read(path)
        except manifest.RunFolderError as error:
            damaged[(path / manifest.FILE).stat().st_mtime] = error
    alike = [path for path, run in found.items() if run.labels == settings.labels]
    if settings.run_id and found and not alike:
        labels = found[runs / settings.run_id].labels
        raise ValueError(f"labels differ from those of run {settings.run_id}, which are {labels}")
    newest = max(alike, key=lambda path: found[path].created, default=None)
    if damaged and (newest is None or max(damaged) > found[newest].created):
        raise manifest.RunFolderError(
            f"{damaged[max(damaged)]}. It may be the run to resume. If not, move its folder away"
        )
    return newest


def _resumed(folder: Path, restarted: bool) -> Placement:
    last: dict[Path, Attempt] = {}
    for part in manifest.parts(folder):
        for attempt in recovery.catch_up(part).attempts[-1:]:
            if not restarted and recovery.is_alive(part, attempt, wait=True):
                raise RuntimeError(
                    f"resume=True, but {folder} is still running, as process {attempt.pid} on "
                    f"{attempt.host}. Stop it, or give this run another name or other labels"
                )
            last[part] = attempt
    if folder in last:
        last[folder] = recovery.settle(folder).attempts[-1]
    number = max((attempt.number for attempt in last.values()), default=0)
    last = {part: attempt for part, attempt in last.items() if attempt.number == number}
    for part, attempt in last.items():
        if attempt.state == "running":  # its own host will finish it
            recovery.read_last_rows(part, attempt)
    step = sum(attempt.host_step for attempt in last.values())
    return Placement(folder, number + 1, step, sum(a.host_episodes for a in last.values()))
