"""One attempt's spool on one host: its board, its locks and its segment files."""

import contextlib
import mmap
import os
import shutil
import tempfile
import time
from pathlib import Path

from ..files import replacing
from ..locks import lock_file
from . import board, location, spares
from .board import Board

# Bytes of the lock file.
EXPORTER_LOCK = 0
_SLOT_LOCKS = 1
_PHASE_LOCKS = _SLOT_LOCKS + board.MAX_WRITERS


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.board = Board(board.map_file(path / "board"))
        self.locks = lock_file(path / "locks")

    @classmethod
    def create(cls, folder: Path) -> "Spool":
        """A new spool for a run folder, held as alive by this process."""
        path = Path(tempfile.mkdtemp(prefix="spool-", dir=location.root()))
        try:
            board.allocate(path / "board", board.SIZE).close()
            spool = cls(path)
            spool.locks.acquire(EXPORTER_LOCK)
            spool.set_clock()
            # Last, since a sweep takes a spool that has this file and no lock for dead.
            with replacing(path / "folder", durable=False) as file:
                file.write(os.fsencode(folder))
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
            raise
        return spool

    def folder(self) -> Path:
        return Path(os.fsdecode((self.path / "folder").read_bytes()))

    def is_alive(self) -> bool:
        return self.locks.is_held(EXPORTER_LOCK)

    def set_clock(self) -> None:
        self.board.header[board.CLOCK_OFFSET] = time.time() - time.monotonic()

    def claim_slot(self) -> int | None:
        for index in range(board.MAX_WRITERS):
            if self.locks.acquire(_SLOT_LOCKS + index):
                self._retire(index)
                self.board.slot(index)[board.PID] = os.getpid()
                self.board.mark_used(index)
                self.board.alert_writers()
                return index
        return None

    def live_pids(self) -> set[int]:
        """The processes that hold a slot. Slots of dead ones are retired on the way."""
        pids = set()
        for index, pid in enumerate(self.board.column(board.PID)):
            if pid and self.locks.acquire(_SLOT_LOCKS + index):
                self._retire(index)
                self.locks.release(_SLOT_LOCKS + index)
            elif pid:
                pids.add(int(pid))
        return pids

    def _retire(self, index: int) -> None:
        cells = self.board.slot(index)
        for cell in range(board.PHASES, board.SLOT_CELLS):
            if cells[cell] < 0:  # the writer died inside this phase
                cells[cell] = max(cells[cell] + time.monotonic(), 0)
        cells[board.SEGMENTS_SEALED] = cells[board.SEGMENTS_OPENED]
        cells[board.PID] = 0

    def phase_index(self, name: str) -> int | None:
        """Find or add a phase. Racing writers may add one name twice; the reader sums them."""
        for index in range(board.MAX_PHASES):
            if self.board.phase_name(index) is None and self.locks.acquire(_PHASE_LOCKS + index):
                if self.board.phase_name(index) is None:
                    self.board.name_phase(index, name)
                self.locks.release(_PHASE_LOCKS + index)
            if self.board.phase_name(index) == name:
                return index
        return None

    def create_segment(self, slot: int, number: int, size: int) -> mmap.mmap:
        name = f"{slot}.{number}"
        try:
            return board.allocate(self.path / name, size)
        except OSError:  # its disk is full, or somebody has cleaned it
            return board.allocate(location.make_overflow(self.path) / name, size)

    def take_spare(self, slot: int, number: int) -> mmap.mmap | None:
        self.board.slot(slot)[board.SPARES_ASKED] += 1
        return spares.take(self.path / f"{slot}.{number}")

    def find_segment(self, slot: int, number: int) -> Path | None:
        path = self.path / f"{slot}.{number}"
        if path.exists():
            return path
        overflow = location.find_overflow(self.path)
        return overflow / path.name if overflow and (overflow / path.name).exists() else None

    def delete_segment(self, slot: int, number: int) -> None:
        if path := self.find_segment(slot, number):
            size = path.stat().st_size
            path.unlink()
            self.board.header[board.BYTES_FREED] += size

    def backlog_bytes(self) -> float:
        return self.board.total(board.BYTES_ALLOCATED) - self.board.header[board.BYTES_FREED]

    def keep_from_cleaners(self) -> None:
        """Cleaners of temporary folders go by age, and a run can outlast their limit."""
        for path in (self.path, *self.path.iterdir()):
            with contextlib.suppress(FileNotFoundError):
                os.utime(path)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError, ValueError):
        if not (shared := Spool(path).board).ending():
            shared.end("killed")  # tells the workers that outlived their run
    if overflow := location.find_overflow(path):
        shutil.rmtree(overflow, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)
