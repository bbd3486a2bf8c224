"""Reads every writer's new records, in time order, in batches of bounded size."""

import itertools
import math
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import board, rows
from .batch import Batch, Chunk, decode
from .store import Spool

_FEWEST_ROWS, _MOST_ROWS = 2**13, 2**18  # in a batch
_FAR_BEHIND_SECONDS = 10
_SEGMENTS_AT_ONCE = 64
_MAX_MAPPED = 64  # each mapping holds a file descriptor, so the other writers' files are copied


class Position(NamedTuple):
    segment: int = 0
    row: int = 1


class _Segment(NamedTuple):
    number: int
    published: "memoryview[int]"
    rows: rows.Rows
    definitions: dict[int, tuple[int, Any]]


class _Unread(NamedTuple):
    segment: _Segment
    start: int
    stop: int

    def times(self) -> rows.Rows:
        """Of each row, or 0 for one that continues another."""
        table = self.segment.rows[self.start : self.stop]
        return np.where(table[:, rows.TAG], table[:, rows.TIME], 0)


class Reader:
    """Each consumer has its own, so one that is stuck doesn't hold up the others."""

    def __init__(self, spool: Spool, positions: dict[int, Position] | None = None) -> None:
        self.positions = positions or {}
        self.missed_segments = False
        self._spool = spool
        self._batch_rows = _FEWEST_ROWS
        self._mapped: dict[int, _Segment] = {}

    def drain(self) -> Iterator[Batch]:
        """All that was recorded before now. `positions` is past each batch when it is yielded."""
        # Writers may outpace the reader, but an ended spool may predate a reboot and its clock.
        started = math.inf if self._spool.board.ending() else time.monotonic()
        horizon = -math.inf
        while horizon < started:
            began, cpu_before = time.monotonic(), time.thread_time()
            chunks, horizon = self._read()
            if chunks:
                yield decode(chunks)
            if horizon < math.inf:
                waited = time.monotonic() - began > 3 * (time.thread_time() - cpu_before)
                self._resize(waited and (began - horizon > _FAR_BEHIND_SECONDS or _gil_is_hogged()))

    def _resize(self, grow: bool) -> None:
        """Beside a busy thread, each NumPy or system call waits 5 ms for the GIL, whatever its
        size. Larger batches make up for that, but cost memory."""
        rows_wanted = self._batch_rows * 4 if grow else self._batch_rows // 2
        self._batch_rows = min(max(rows_wanted, _FEWEST_ROWS), _MOST_ROWS)

    def _read(self) -> tuple[list[Chunk], float]:
        """The next rows, and the time up to which no writer has any more."""
        waiting = {}
        for slot, opened in enumerate(self._spool.board.column(board.SEGMENTS_OPENED)):
            parts = self._unread(slot, int(opened))
            if first := next(parts, None):
                waiting[slot] = itertools.chain([first], parts), int(opened)

        taken, reached = {}, {}
        for slot, (unread, opened) in waiting.items():
            some = itertools.islice(unread, max(_SEGMENTS_AT_ONCE // len(waiting), 1))
            taken[slot], cut = _first_rows(some, max(self._batch_rows // len(waiting), 256))
            if cut or taken[slot][-1].segment.number + 1 < opened:
                latest = (part.times().max() for part in reversed(taken[slot]))
                reached[slot] = next(filter(None, latest), 0.0)  # a part may hold only a definition
        horizon = min(reached.values(), default=math.inf)

        chunks = []
        for slot, share in taken.items():
            whole = reached.get(slot, math.inf) == horizon
            for segment, start, stop in share if whole else _until(share, horizon):
                chunks.append(Chunk(segment.rows, start, stop, segment.definitions))
                self.positions[slot] = Position(segment.number, stop)
        return chunks, horizon

    def _unread(self, slot: int, opened: int) -> Iterator[_Unread]:
        """What is left of each of a slot's segments. Its position skips those that are done."""
        number, start = self.positions.get(slot, Position())
        found = False
        while number < opened:
            # Read before the length: only then is the length of a complete segment final.
            complete = (
                number + 1 < opened or number < self._spool.board.slot(slot)[board.SEGMENTS_SEALED]
            )
            segment = self._map(slot, number)
            if segment and (published := segment.published[0] // rows.ROW_BYTES) > start:
                found = True
                yield _Unread(segment, start, published)
            if not complete:
                break
            self._mapped.pop(slot, None)
            number, start = following = Position(number + 1)
            if not found:
                self.positions[slot] = following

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


def _gil_is_hogged() -> bool:
    """Twice over, since once may be the scheduler's doing."""
    for _ in range(2):
        before = time.monotonic()
        time.sleep(1e-5)
        if time.monotonic() - before < sys.getswitchinterval():
            return False
    return True


def _as_rows(memory: Any) -> rows.Rows:
    return np.frombuffer(memory, np.float64).reshape(-1, rows.WIDTH)


def _first_rows(parts: Iterator[_Unread], count: int) -> tuple[list[_Unread], bool]:
    """About that many rows, and whether the last part had to be cut."""
    taken = []
    for segment, start, published in parts:
        stop = _record_boundary(segment.rows, start + count, published)
        taken.append(_Unread(segment, start, stop))
        if (count := count - (stop - start)) <= 0:
            return taken, stop < published
    return taken, False


def _until(parts: list[_Unread], horizon: float) -> Iterator[_Unread]:
    """Up to the first record that is later."""
    for part in parts:
        if len(later := np.flatnonzero(part.times() > horizon)):
            yield part._replace(stop=part.start + int(later[0]))
            return
        yield part


def _record_boundary(table: rows.Rows, wanted: int, published: int) -> int:
    """The first row from `wanted` on that doesn't continue the one before."""
    while wanted < published and table[wanted, rows.TAG] == 0:
        wanted += 1
    return min(wanted, published)
