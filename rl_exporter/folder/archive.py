"""Moves records from the spool to episodes.csv and values.csv, each exactly once.

A live run and the recovery of a killed one both use this.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..spool import board
from ..spool.batch import Batch
from ..spool.journal import Entry, Journal
from ..spool.reader import Position, Reader
from ..spool.rows import DURATION, LENGTH, REWARD, STEP, TAG, TIME, VALUE, Rows
from ..spool.store import Spool
from . import tables
from .manifest import Manifest, Restore

_TABLES = (tables.EPISODES, tables.VALUES)
_REBOOT_SECONDS = 10  # the monotonic clock restarts, which moves it by at least this
_ROWS_AT_ONCE = 2048  # a join keeps the GIL until it is done


class Archive:
    def __init__(self, part: Path, spool: Spool, manifest: Manifest) -> None:
        self.batches_written = 0
        self._part = part
        self._spool = spool
        self._manifest = manifest
        self._attempt = manifest.attempts[-1]
        self._journal = Journal(spool.board)
        self._entry = self._journal.read()
        self._reader = Reader(spool, dict(self._entry.positions))
        self._deleted: dict[int, int] = {}

    def open(self) -> None:
        """Begin an attempt."""
        sizes = tuple(table.append(self._part, []) for table in _TABLES)
        self._commit(sizes, self._attempt.host_episodes)

    def is_behind_files(self) -> bool:
        """After a power cut, the journal on disk may be older than the rows on disk."""
        grown = (
            table.size(self._part) > size
            for table, size in zip(_TABLES, self._entry.sizes, strict=True)
        )
        offset = self._spool.board.header[board.CLOCK_OFFSET]
        rebooted = abs(time.time() - time.monotonic() - offset) > _REBOOT_SECONDS
        return rebooted and not self._journal.unfinished() and any(grown)

    def has_unwritten_records(self) -> bool:
        return any(True for _ in Reader(self._spool, dict(self._entry.positions)).drain())

    def flush(self, after_batch: Callable[[Batch], object] = lambda batch: None) -> None:
        self._undo_unfinished()
        try:
            for batch in self._reader.drain():
                self._write(batch)
                after_batch(batch)
        except BaseException:
            self._reader.positions = dict(self._entry.positions)
            raise

    def delete_segments(self, other_reader: dict[int, Position]) -> None:
        """Those that are in the files, and that the other reader is done with too."""
        for slot, position in self._reader.positions.items():
            done = min(position.segment, other_reader.get(slot, Position()).segment)
            for number in range(self._deleted.get(slot, 0), done):
                self._spool.delete_segment(slot, number)
                self._deleted[slot] = number + 1

    def end_attempt(self, state: str, ended: float) -> None:
        """Write the totals to run.json. From then on the spool is not needed."""
        shared, attempt = self._spool.board, self._attempt
        attempt.state, attempt.ended, attempt.spool = state, ended, None
        attempt.step, attempt.host_step = int(shared.global_step()), int(shared.host_step())
        attempt.host_episodes = self._entry.episodes
        try:
            self._manifest.write(self._part)
        except OSError:
            attempt.spool = str(self._spool.path)
            raise
        self._reader.release()

    def _undo_unfinished(self) -> None:
        before = self._journal.unfinished() or ()
        for table, *sizes in zip(_TABLES, before, self._entry.sizes, strict=False):
            # Never below what was committed: a file on a mount that was away had a size of 0.
            table.cut_to(self._part, max(sizes))

    def _write(self, batch: Batch) -> None:
        sizes = [table.size(self._part) for table in _TABLES]
        self._journal.begin(tuple(sizes))
        names = np.array([tables.as_cell(name) for name in batch.names], object)
        number = self._entry.episodes
        for episodes, values, event in batch.spans():
            for piece in _pieces(episodes):
                rows = self._rows(
                    piece,
                    map(str, range(number + 1, number + 1 + len(piece))),
                    names[piece[:, TAG].astype(int)].tolist(),
                    map(repr, piece[:, REWARD].tolist()),
                    _spell_repeats(piece[:, LENGTH], "%.0f"),
                    _spell_repeats(piece[:, DURATION], "%.6f"),
                )
                sizes[0] = tables.EPISODES.append(self._part, rows)
                number += len(piece)
            for piece in _pieces(values):
                logged = names[piece[:, TAG].astype(int)].tolist()
                rows = self._rows(piece, logged, map(repr, piece[:, VALUE].tolist()))
                sizes[1] = tables.VALUES.append(self._part, rows)
            if event and event["kind"] == "restored":
                number = event["host_episodes"]
                self._note_restore(Restore(**event["restore"]))
        self._commit(tuple(sizes), number)
        self.batches_written += 1

    def _rows(self, piece: Rows, *columns: Iterable[str]) -> Iterator[tuple[str, ...]]:
        times = (piece[:, TIME] + self._spool.board.header[board.CLOCK_OFFSET]).round(3)
        attempts = itertools.repeat(str(self._attempt.number))
        when = (_spell_repeats(times, "%.3f"), attempts, _spell_repeats(piece[:, STEP], "%.0f"))
        return zip(*when, *columns, strict=False)

    def _note_restore(self, restore: Restore) -> None:
        if restore not in self._attempt.restores:
            self._attempt.restores.append(restore)
        self._manifest.write(self._part)

    def _commit(self, sizes: tuple[int, ...], episodes: int) -> None:
        entry = Entry(sizes, episodes, dict(self._reader.positions))
        self._journal.commit(entry)
        self._entry = entry


def _pieces(table: Rows) -> Iterator[Rows]:
    return (table[at : at + _ROWS_AT_ONCE] for at in range(0, len(table), _ROWS_AT_ONCE))


def _spell_repeats(column: NDArray[np.float64], form: str) -> list[str]:
    """Each distinct number is formatted once, since that is most of a row's cost. NaN is blank."""
    distinct, index = np.unique(column, return_inverse=True)
    cells = ["" if number != number else form % number for number in distinct.tolist()]
    spelt: list[str] = np.array(cells, object)[index].tolist()
    return spelt
