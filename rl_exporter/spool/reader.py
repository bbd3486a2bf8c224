"""Reads every writer's new records, in time order, in batches of bounded size."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import board, rows
from .batch import Batch, Chunk, decode
from .store import Spool

_BATCH_ROWS = 8192
_MAX_MAPPED = 64  # each mapping holds a file descriptor, so the other writers' files are copied


class Position(NamedTuple):
    segment: int = 0
    row: int = 1


class _Segment(NamedTuple):
    number: int
    published: "memoryview[int]"
    rows: rows.Rows
    definitions: dict[int, tuple[int, Any]]


class Reader:
    """Each consumer has its own, so one that is stuck doesn't hold up the others."""

    def __init__(self, spool: Spool, positions: dict[int, Position] | None = None) -> None:
        self.positions = positions or {}
        self.missed_segments = False
        self._spool = spool
        self._mapped: dict[int, _Segment] = {}

    def drain(self) -> Iterator[Batch]:
        """All that was recorded before now. `positions` is past each batch when it is yielded."""
        # Writers may outpace the reader, but an ended spool may predate a reboot and its clock.
        started = math.inf if self._spool.board.ending() else time.monotonic()
        horizon = -math.inf
        while horizon < started:
            chunks, horizon = self._read()
            if chunks:
                yield decode(chunks)

    def _read(self) -> tuple[list[Chunk], float]:
        """The next rows, and the time up to which no writer has any more."""
        waiting = {}
        for slot, opened in enumerate(self._spool.board.column(board.SEGMENTS_OPENED)):
            if unread := self._unread(slot, int(opened)):
                waiting[slot] = (*unread, int(opened))
        share = max(_BATCH_ROWS // max(len(waiting), 1), 256)

        stops = {}
        horizon = math.inf
        for slot, (segment, start, published, opened) in waiting.items():
            stops[slot] = stop = _record_boundary(segment.rows, start + share, published)
            if stop < published or segment.number + 1 < opened:
                table = segment.rows[start:stop]
                horizon = min(horizon, table[table[:, rows.TAG] != 0, rows.TIME].max(initial=0))

        chunks = []
        for slot, (segment, start, _, _) in waiting.items():
            stop = stops[slot]
            if horizon < math.inf:
                table = segment.rows[start:stop]
                later = np.flatnonzero((table[:, rows.TAG] != 0) & (table[:, rows.TIME] > horizon))
                stop = start + int(later[0]) if len(later) else stop
            chunks.append(Chunk(segment.rows, start, stop, segment.definitions))
            self.positions[slot] = Position(segment.number, stop)
        return chunks, horizon

    def _unread(self, slot: int, opened: int) -> tuple[_Segment, int, int] | None:
        """A slot's first segment with unread rows, and where they start and end."""
        number, start = self.positions.get(slot, Position())
        while number < opened:
            # Read before the length: only then is the length of a complete segment final.
            complete = (
                number + 1 < opened or number < self._spool.board.slot(slot)[board.SEGMENTS_SEALED]
            )
            if segment := self._map(slot, number):
                published = segment.published[0] // rows.ROW_BYTES
                if published > start:
                    return segment, start, published
            if not complete:
                break
            self._mapped.pop(slot, None)
            number, start = self.positions[slot] = Position(number + 1)
        return None

    def _map(self, slot: int, number: int) -> _Segment | None:
        if (segment := self._mapped.get(slot)) and segment.number == number:
            return segment
        self._mapped.pop(slot, None)
        if (path := self._spool.find_segment(slot, number)) is None:
            self.missed_segments = True
            return None
        if len(self._mapped) < _MAX_MAPPED:
            memory = board.map_file(path)
            published = memoryview(memory)[:8].cast("q")
            self._mapped[slot] = segment = _Segment(number, published, _as_rows(memory), {})
            return segment
        with path.open("rb", buffering=0) as file:
            published = memoryview(file.read(8)).cast("q")
            file.seek(0)
            return _Segment(number, published, _as_rows(file.read(published[0])), {})

    def release(self) -> None:
        """Unmap the segments."""
        self._mapped = {}


def _as_rows(memory: Any) -> rows.Rows:
    return np.frombuffer(memory, np.float64).reshape(-1, rows.WIDTH)


def _record_boundary(table: rows.Rows, wanted: int, published: int) -> int:
    """The first row from `wanted` on that doesn't continue the one before."""
    while wanted < published and table[wanted, rows.TAG] == 0:
        wanted += 1
    return min(wanted, published)
