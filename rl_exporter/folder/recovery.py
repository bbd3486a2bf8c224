"""Tells a live attempt from a dead one, and finishes what a dead one left unwritten."""

import contextlib
import dataclasses
import functools
import math
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ..health import logger
from ..locks import lock_file
from ..spool import location, store
from ..spool.batch import Batch
from ..spool.store import Spool
from . import log, manifest, tables
from .archive import Archive
from .manifest import Attempt, Manifest

HEARTBEAT_SECONDS = 5.0  # how often a live attempt adds a row to system.csv
SILENCE_SECONDS = 15.0  # after which an attempt whose spool is out of sight counts as dead
_ORPHAN_SECONDS = 24 * 3600.0
_UNWRITABLE_SECONDS = 30 * 24 * 3600
_LOCK_WAIT_SECONDS = 600


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """One thread of one process at a time, on filesystems that have locks."""
    locks = lock_file(folder / ".lock")
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # some cluster filesystems are mounted without locks
            while not locks.acquire(0):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"another process keeps {folder / '.lock'} locked")
                time.sleep(0.01)
            stack.callback(locks.release, 0)
        yield


def is_alive(part: Path, attempt: Attempt, *, wait: bool = False) -> bool:
    """Out of sight of its spool, this goes by heartbeats. With `wait`, it watches for the next."""
    if attempt.state != "running":
        return False
    if spool := _spool_of(part, attempt):
        return spool.is_alive()
    beat = _last_heartbeat(part, attempt)
    deadline = time.monotonic() + min(beat + SILENCE_SECONDS - time.time(), SILENCE_SECONDS)
    while time.monotonic() < deadline:
        if not wait or _last_heartbeat(part, attempt) != beat:
            return True
        time.sleep(0.2)
    return False


def catch_up(part: Path) -> Manifest:
    """Read a part's manifest, after finishing a dead attempt whose spool is on this host."""
    found = manifest.read(part)
    running = found.attempts and found.attempts[-1].state == "running"
    spool = _spool_of(part, found.attempts[-1]) if running else None
    if spool is None or spool.is_alive():
        return found
    with exclusive(part):
        found = manifest.read(part)
        if (found.attempts[-1].spool, found.attempts[-1].state) == (str(spool.path), "running"):
            # Workers that outlive their parent keep recording until the run is resumed.
            _finish_from_spool(part, found, spool, final=not spool.live_pids())
    return found


def settle(part: Path) -> Manifest:
    """End a part's dead attempt for good, with or without its spool, so that another can follow."""
    with exclusive(part):
        found = manifest.read(part)
        if found.attempts and found.attempts[-1].state == "running":
            if spool := _spool_of(part, found.attempts[-1]):
                if spool.is_alive():
                    raise RuntimeError(f"{part} is still being written by another process")
                _finish_from_spool(part, found, spool, final=True)
            else:
                _finish_from_files(part, found)
    return found


def read_last_rows(part: Path, attempt: Attempt) -> None:
    """Bring the totals of an attempt that wrote none up to what its files show."""
    last = {table: table.last_row(part) for table in tables.ALL}
    rows = {
        table: row for table, row in last.items() if row and int(row["attempt"]) == attempt.number
    }
    newest = max(rows.values(), key=lambda row: float(row["time"]), default=None)
    if newest:
        attempt.step = int(newest["step"])
        beat = rows.get(tables.SYSTEM)
        elsewhere = int(beat["step"]) - int(beat["host_step"]) if beat else 0
        attempt.host_step = max(attempt.step - elsewhere, 0)
    if tables.EPISODES in rows:
        attempt.host_episodes = int(rows[tables.EPISODES]["episode"])
    attempt.ended = float(newest["time"]) if newest else attempt.started


def sweep() -> None:
    """Finish the runs of this host's dead spools, and remove the spools that nobody will need."""
    for path in location.root().glob("spool-*"):
        try:
            spool = Spool(path)
            part = spool.folder()
        except (OSError, ValueError):  # it is being made, or is damaged
            keep_for = _ORPHAN_SECONDS
        else:
            try:
                keep_for = math.inf if spool.is_alive() else _finish_dead(spool, part)
            except (OSError, ValueError):  # its folder can't be read or written now
                keep_for = _UNWRITABLE_SECONDS
        if _is_older(path, keep_for):
            store.remove(path)
    for path in location.overflows():
        spool_path = location.root() / path.name.removeprefix("overflow-")
        if not spool_path.exists() and _is_older(path, _ORPHAN_SECONDS):
            shutil.rmtree(path, ignore_errors=True)


def _finish_dead(spool: Spool, part: Path) -> float:
    """Gives the age up to which the spool is worth keeping."""
    if (part / manifest.FILE).exists():
        found = catch_up(part)
        for attempt in found.attempts:
            if attempt.spool == str(spool.path):
                if attempt.state == "running":  # its workers are still recording
                    return math.inf
                if spool.path.exists():
                    _write_late_records(part, dataclasses.replace(found, attempts=[attempt]), spool)
                return -math.inf
    # Its folder may have been moved, or its disk may not be mounted yet.
    return _ORPHAN_SECONDS if spool.backlog_bytes() > 0 else -math.inf


def _is_older(path: Path, seconds: float) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - path.stat().st_mtime > seconds
    return False


def _write_late_records(part: Path, found: Manifest, spool: Spool) -> None:
    """Of an attempt that was resumed out of this spool's sight. Its files have moved on."""
    late = part / "late" / f"attempt-{found.attempts[-1].number}"
    with exclusive(part):
        spool.board.end("killed")
        archive = Archive(late, spool, found)
        if archive.has_unwritten_records():
            late.mkdir(parents=True, exist_ok=True)
            archive.flush(functools.partial(_log_notes, late, spool))
            logger.warning("rl-exporter: the last records of a resumed attempt are in %s", late)


def _spool_of(part: Path, attempt: Attempt) -> Spool | None:
    if attempt.spool and location.is_private(Path(attempt.spool)):
        with contextlib.suppress(FileNotFoundError, ValueError):
            spool = Spool(Path(attempt.spool))
            # A folder that was moved takes its spool along, but a copy doesn't.
            if not _claims(first := spool.folder(), spool) or first.samefile(part):
                return spool
    return None


def _claims(part: Path, spool: Spool) -> bool:
    attempts = manifest.read(part).attempts if (part / manifest.FILE).exists() else []
    return any(attempt.spool == str(spool.path) for attempt in attempts)


def _last_heartbeat(part: Path, attempt: Attempt) -> float:
    row = tables.SYSTEM.last_row(part)
    return max(float(row["time"]) if row else 0, attempt.started)


def _finish_from_spool(part: Path, found: Manifest, spool: Spool, final: bool) -> None:
    attempt = found.attempts[-1]
    archive = Archive(part, spool, found)
    if archive.is_behind_files():
        logger.warning("rl-exporter: after a power cut, %s may lack its last records", part)
        _finish_from_files(part, found)
    else:
        if final and not spool.board.ending():
            spool.board.end("killed")
        try:
            archive.flush(functools.partial(_log_notes, part, spool))
        except (ValueError, IndexError) as error:
            logger.warning("rl-exporter: the spool of %s is damaged: %s", part, error)
        if not final:
            return
        tables.SYSTEM.cut_to(part, tables.SYSTEM.whole_size(part))
        read_last_rows(part, attempt)
        archive.end_attempt(spool.board.ending() or "killed", attempt.ended or attempt.started)
    store.remove(spool.path)


def _log_notes(part: Path, spool: Spool, batch: Batch) -> None:
    try:
        log.append(part, log.notes_in(batch, spool.board))
    except OSError as error:  # the records matter more
        logger.warning("rl-exporter: the log of %s lacks its last lines: %s", part, error)


def _finish_from_files(part: Path, found: Manifest) -> None:
    for table in tables.ALL:
        table.cut_to(part, table.whole_size(part))
    attempt = found.attempts[-1]
    read_last_rows(part, attempt)
    attempt.state = "killed"  # its spool stays on record, in case its own host still has it
    found.write(part)
