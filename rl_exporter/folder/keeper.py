"""Keeps a live attempt's folder up to date. After the start, only one thread calls this."""

import contextlib
import os
import platform
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from .. import provenance
from ..catalog import Point
from ..exits import Ending
from ..health import Health
from ..settings import Settings
from ..spool import board, store
from ..spool.batch import Batch
from ..spool.store import Spool
from . import log, manifest, recovery, tables
from .archive import Archive
from .manifest import Attempt, Manifest
from .placement import Placement


def new_manifest(settings: Settings, placement: Placement) -> Manifest:
    """This attempt's settings, with its part's history and what a resume leaves unsaid."""
    part = placement.part
    earlier = recovery.settle(part) if (part / manifest.FILE).exists() else None
    return Manifest(
        name=settings.name,
        run_id=placement.folder.name,
        created=earlier.created if earlier else time.time(),
        labels=settings.labels,
        config=settings.config or (earlier.config if earlier else {}),
        git_revision=provenance.git_revision(settings.watched_folder),
        device=None,
        total_steps=settings.total_steps or (earlier.total_steps if earlier else None),
        window=settings.window,
        ram_threshold=settings.ram_threshold,
        reward_buckets=list(settings.reward_buckets),
        attempts=earlier.attempts if earlier else [],
    )


class Keeper:
    def __init__(
        self, settings: Settings, placement: Placement, spool: Spool, url: str, health: Health
    ) -> None:
        self._part = placement.part
        self._spool = spool
        self._health = health
        self._part.mkdir(parents=True, exist_ok=True)
        self.manifest = new_manifest(settings, placement)
        self.attempt = Attempt(
            number=placement.attempt,
            started=time.time(),
            host=socket.gethostname(),
            pid=os.getpid(),
            url=url,
            spool=str(spool.path),
            git_revision=self.manifest.git_revision,
            python_version=platform.python_version(),
            exporter_version=provenance.VERSION,
            config=self.manifest.config,
            step=placement.step,
            host_step=int(spool.board.host_step()),
            host_episodes=int(spool.board.host_episodes()),
        )
        if self.manifest.attempts and (
            changed := _changed(self.manifest.attempts[-1].config, self.manifest.config)
        ):
            health.warn(f"the run resumes with another config: {', '.join(changed)}")
        self.manifest.attempts.append(self.attempt)
        self._heartbeat, self._replaced = self.attempt.started, False
        self.archive = Archive(self._part, spool, self.manifest)
        self.archive.open()
        tables.SYSTEM.append(self._part, [])
        self.manifest.write(self._part)

    def check_not_replaced(self) -> None:
        """After a long silence, as when suspended, another host may have resumed the run."""
        if abs(time.time() - self._heartbeat) > recovery.SILENCE_SECONDS / 2:
            with contextlib.suppress(OSError, ValueError):  # then the write will tell what is wrong
                self._replaced |= (
                    manifest.read(self._part).attempts[-1].number > self.attempt.number
                )
        if self._replaced:
            raise RuntimeError("the run was resumed elsewhere, so its folder is no longer ours")

    def update_manifest(self, device: str | None) -> None:
        """For what is learnt after the start."""
        target = int(self._spool.board.header[board.TARGET_STEPS]) or self.manifest.total_steps
        if (self.manifest.device, self.manifest.total_steps) != (device, target):
            before = self.manifest.device, self.manifest.total_steps
            self.manifest.device, self.manifest.total_steps = device, target
            try:
                self.manifest.write(self._part)
            except OSError:
                self.manifest.device, self.manifest.total_steps = before
                raise

    def write_sample(self, points: list[Point]) -> None:
        when = (f"{time.time():.3f}", self.attempt.number, int(self._spool.board.global_step()))
        lines = tables.as_lines(map(str, when + row) for row in _sample_rows(points))
        tables.SYSTEM.append(self._part, [lines])
        self._heartbeat = time.time()

    def write_notes(self) -> None:
        notes = list(self._health.notes)
        log.append(self._part, notes)
        for _ in notes:
            self._health.notes.popleft()

    def finish(self, ending: Ending, after_batch: Callable[[Batch], object]) -> None:
        """If this fails, the spool stays for a later recovery."""
        try:
            self.check_not_replaced()
            self.archive.flush(after_batch)
            self.attempt.error = ending.error
            self.archive.end_attempt(ending.state, time.time())
            store.remove(self._spool.path)
        finally:
            self._spool.locks.release(store.EXPORTER_LOCK)


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in before | now if before.get(key) != now.get(key)]


def _sample_rows(points: list[Point]) -> Iterator[tuple[object, ...]]:
    """One row for each GPU, or one row if there is none."""
    readings = {
        (metric, labels): int(value) if value % 1 == 0 else round(value, 4)
        for metric, value, labels in points
        if isinstance(value, int | float)
    }
    host = [readings.get((metric, ()), "") for metric in tables.HOST_COLUMNS.values()]
    gpu_metrics = tables.GPU_COLUMNS.values()
    for card in sorted({labels for m, labels in readings if m in gpu_metrics}) or [("", "")]:
        yield (*host, *card, *(readings.get((metric, card), "") for metric in gpu_metrics))
