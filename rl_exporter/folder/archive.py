"""Moves records from the spool to episodes.csv and values.csv, each exactly once.

A live run and the recovery of a killed one both use this.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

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
# Training stands still while rows are spelt, so it gets the GIL back after each piece.
_PIECE_ROWS = 400
_MOST_PIECES = 32  # of a batch: each waits up to 5 ms for its turn
_UNKNOWN = -1.0  # in place of NaN, which no dict finds

_Names = dict[float, str]  # cells, by tag


class Archive:
    def __init__(self, part: Path, spool: Spool, manifest: Manifest) -> None:
        self.pieces_begun = 0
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
        names: _Names = dict(enumerate(map(tables.as_cell, batch.names)))
        number = self._entry.episodes
        for episodes, values, event in batch.spans():
            if len(episodes):
                lines = self._episode_lines(episodes, names, number + 1)
                sizes[0] = tables.EPISODES.append(self._part, lines)
                number += len(episodes)
            if len(values):
                sizes[1] = tables.VALUES.append(self._part, self._value_lines(values, names))
            if event and "host_episodes" in event:
                number = event["host_episodes"]
            if event and event["kind"] == "restored":
                self._note_restore(Restore(**event["restore"]))
        self._commit(tuple(sizes), number)

    def _episode_lines(self, episodes: Rows, names: _Names, first: int) -> Iterator[str]:
        numbers = map(str, itertools.count(first))
        for columns in self._pieces(episodes):
            cells = (
                *self._when(columns),  # first, so that zip() ends without taking another number
                numbers,
                map(names.__getitem__, columns[TAG]),
                map(repr, columns[REWARD]),
                _spell_repeats(columns[LENGTH], "%.0f"),
                _spell_repeats(columns[DURATION], "%.6f"),
            )
            yield tables.as_lines(zip(*cells, strict=False))

    def _value_lines(self, values: Rows, names: _Names) -> Iterator[str]:
        for columns in self._pieces(values):
            cells = map(names.__getitem__, columns[TAG]), map(repr, columns[VALUE])
            yield tables.as_lines(zip(*self._when(columns), *cells, strict=True))

    def _pieces(self, table: Rows) -> Iterator[list[list[float]]]:
        """As lists of columns. NumPy's work is done once, first, since it lets go of the GIL."""
        columns = table.T.copy()
        columns[TIME] = (columns[TIME] + self._spool.board.header[board.CLOCK_OFFSET]).round(3)
        columns[LENGTH:] = np.fmax(columns[LENGTH:], _UNKNOWN)
        count = max(_PIECE_ROWS, len(table) // _MOST_PIECES)
        for at in range(0, len(table), count):
            self.pieces_begun += 1
            # A small write is over before the waiting thread has woken to take the GIL.
            if at and count < 4 * _PIECE_ROWS:
                time.sleep(1e-5)
            yield columns[:, at : at + count].tolist()

    def _when(self, columns: list[list[float]]) -> tuple[Iterator[str], Iterator[str]]:
        time_and_attempt = _spell_repeats(columns[TIME], f"%.3f,{self._attempt.number}")
        return time_and_attempt, _spell_repeats(columns[STEP], "%.0f")

    def _note_restore(self, restore: Restore) -> None:
        if restore not in self._attempt.restores:
            self._attempt.restores.append(restore)
        self._manifest.write(self._part)

    def _commit(self, sizes: tuple[int, ...], episodes: int) -> None:
        entry = Entry(sizes, episodes, dict(self._reader.positions))
        self._journal.commit(entry)
        self._entry = entry


def _spell_repeats(column: list[float], form: str) -> Iterator[str]:
    """Each distinct number is formatted once, since that is most of a row's cost."""
    cells = {number: form % number for number in set(column)}
    cells[_UNKNOWN] = ""
    return map(cells.__getitem__, column)
