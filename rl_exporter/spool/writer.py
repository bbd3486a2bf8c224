"""A recording thread's end of the spool."""

import math
import mmap
import time
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from . import board, rows, spares

if TYPE_CHECKING:
    from .pool import Pool

MAX_BACKLOG_BYTES = 512 * 2**20
_FIRST_SEGMENT_BYTES = 256 * rows.ROW_BYTES
_LARGEST_SEGMENT_BYTES = 8192 * rows.ROW_BYTES
_FAST_SECONDS = 4.0  # a writer that fills the largest segment in this time takes spares
_RETRY_SECONDS = 0.1
# With several writers, summing their steps for every record would make each pay for all.
_OTHERS_FRESH_SECONDS = 0.001

_NO_SEGMENT = mmap.mmap(-1, 1)

Layout = tuple[float, int, Callable[..., None]]  # tag, size, pack_into


class Writer:
    """Appends rows to one slot's segments.

    `Recorder` does the appending for single records itself, since a call here would double their
    cost. The protocol: move `at` past the record, fill the rows, then publish `at`. A signal
    handler that records before the last step then gets rows of its own. No branch or call may come
    between reading a tag and filling the rows, since Python runs handlers at those.
    """

    __slots__ = (
        "_opened_at",
        "_pool",
        "_retry_at",
        "_slot",
        "at",
        "cells",
        "counter",
        "end",
        "episodes",
        "groups",
        "layouts",
        "open_phases",
        "others",
        "published",
        "segment",
        "steps",
        "updates",
        "usual_names",
    )

    published: "memoryview[int]"

    def __init__(self, pool: "Pool", slot: int | None) -> None:
        """With no slot, it counts into memory of its own and drops every record."""
        self._pool = pool
        self._slot = slot
        self._opened_at = self._retry_at = 0.0
        self.cells = _scratch_cells() if slot is None else pool.board.slot(slot)
        # Copies of the cells, which are cheaper to read.
        self.steps, self.updates = self.cells[board.STEPS], self.cells[board.UPDATES]
        self.episodes = self.cells[board.EPISODES]
        self.segment = _NO_SEGMENT
        self.at = self.end = 0
        self.counter = self  # the writer that this thread's steps go to
        self.others = 0.0  # the global step, less the counter's steps
        self.groups: dict[str, float] = {}
        self.layouts: dict[tuple[str, ...] | str, Layout] = {}
        # By first name, the first names to be logged with it, and a getter of their values.
        # One call to that costs less than listing a dict's keys and values.
        self.usual_names: dict[str, tuple[tuple[str, ...], itemgetter[Any]]] = {}
        self.open_phases = [0] * board.SLOT_CELLS

    def refresh(self) -> None:
        """Catch up with the rest of the board."""
        shared, cells = self._pool.board, self.cells
        cells[board.FRESH_UNTIL] = math.inf  # first, so that an alert from now on is not lost
        while True:  # again if another thread added to the counter in between
            own = self.counter.steps
            self.others = shared.global_step() - own
            if own == self.counter.steps:
                break
        if shared.slot_count() > 1:
            cells[board.FRESH_UNTIL] = time.monotonic() + _OTHERS_FRESH_SECONDS
        if shared.header[board.ENDING]:
            self.segment, self.end = _NO_SEGMENT, 0

    def global_step(self) -> float:
        if time.monotonic() > self.cells[board.FRESH_UNTIL]:
            self.refresh()
        return self.counter.steps + self.others

    def group_tag(self, group: str, episodes: int) -> float | None:
        """Make room for some episodes and give their tag, or count them as dropped."""
        size = episodes * rows.ROW_BYTES
        if group not in self.groups or self.at + size > self.end:
            with _Aside(self._pool):
                if (tag := self._define(rows.EPISODE, [group], size, episodes)) is None:
                    return None
                self.groups[group] = tag
        return self.groups.get(group, 0.0)

    def layout(self, names: tuple[str, ...], records: int = 1) -> Layout | None:
        """Make room for records of values and give their layout, or count them as dropped."""
        key = names[0] if len(names) == 1 else names  # as `Recorder.log` looks it up
        if (layout := self.layouts.get(key)) and self.at + records * layout[1] <= self.end:
            return layout
        record = rows.record_struct(len(names))
        with _Aside(self._pool):
            tag = self._define(rows.VALUES, names, records * record.size, records * len(names))
            if tag is None:
                return None
            self.layouts[key] = layout = (tag, record.size, record.pack_into)
            if len(names) > 1:
                self.usual_names.setdefault(names[0], (names, itemgetter(*names)))
        return layout

    def append_episodes(self, group: str, table: rows.Rows) -> None:
        """Append whole rows. Their tags are filled in here."""
        with _Aside(self._pool):
            if (tag := self.group_tag(group, len(table))) is not None:
                self._append(tag, table)
                self.cells[board.EPISODES] = self.episodes = self.episodes + len(table)

    def append_values(self, name: str, table: rows.Rows) -> None:
        """Append whole rows that hold one value each."""
        with _Aside(self._pool):
            if (layout := self.layout((name,), len(table))) is not None:
                self._append(layout[0], table)

    def append_record(self, names: tuple[str, ...], *time_step_values: float) -> None:
        with _Aside(self._pool):
            if (layout := self.layout(names)) is not None:
                tag, size, pack = layout
                pack(self.segment, self.at, tag, *time_step_values)
                self.at = self.published[0] = self.at + size

    def append_event(self, event: dict[str, Any]) -> None:
        table = np.array([[0, time.monotonic(), self.global_step(), 0, 0, 0]])
        with _Aside(self._pool):
            if (tag := self._define(rows.EVENT, event, rows.ROW_BYTES, 1)) is not None:
                self._append(tag, table)

    def _append(self, tag: float, table: rows.Rows) -> None:
        table[:, rows.TAG] = tag
        self._write(table.data.cast("B"))

    def _write(self, data: "bytes | memoryview") -> int:
        at = self.at
        self.segment[at : at + len(data)] = data
        self.at = self.published[0] = at + len(data)
        return at

    def seal(self) -> None:
        """Give up the current segment, so that it and its file descriptor can be freed."""
        self.end = 0
        self.cells[board.SEGMENTS_SEALED] = self.cells[board.SEGMENTS_OPENED]
        self.segment, self.published = _NO_SEGMENT, memoryview(bytearray(8)).cast("q")

    def _define(self, kind: int, content: object, size: int, records: int) -> float | None:
        definition = rows.encode_definition(kind, content)
        needed = len(definition) + size
        if self.at + needed > self.end and not self._open_segment(needed):
            self.cells[board.DROPPED] += records
            return None
        return float(self._write(definition) // rows.ROW_BYTES)

    def _open_segment(self, needed: int) -> bool:
        pool, cells, now = self._pool, self.cells, time.monotonic()
        if self._slot is None or pool.spool is None or now < self._retry_at:
            return False
        # A signal handler may have come between a record and its publication.
        if 0 < self.at <= self.end:
            self.published[0] = self.at
        size = min(max(2 * self.end, _FIRST_SEGMENT_BYTES), _LARGEST_SEGMENT_BYTES)
        size = max(size, needed + rows.ROW_BYTES)
        fast = self.end >= _LARGEST_SEGMENT_BYTES and now < self._opened_at + _FAST_SECONDS
        place = self._slot, int(cells[board.SEGMENTS_OPENED])
        try:
            if pool.board.ending():
                raise OSError("the run is closed")
            if (backlog := pool.spool.backlog_bytes()) + size > MAX_BACKLOG_BYTES:
                raise OSError(f"{MAX_BACKLOG_BYTES >> 20} MiB are waiting to be written")
            # Spares are larger, so a thousand writers can't each have one.
            fits = size <= spares.SPARE_BYTES and backlog < MAX_BACKLOG_BYTES / 2
            spare = pool.spool.take_spare(*place) if fast and fits else None
            segment = spare or pool.spool.create_segment(*place, size)
        except OSError as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self.seal()
            pool.warn_once(f"episodes and values are being dropped: {error}")
            return False
        published, size, self._opened_at = memoryview(segment)[:8].cast("q"), len(segment), now
        self.segment, self.published, self.at, self.end = segment, published, rows.ROW_BYTES, size
        self.groups, self.layouts, self.usual_names = {}, {}, {}
        cells[board.BYTES_ALLOCATED] += size
        cells[board.SEGMENTS_OPENED] += 1
        return True


def _scratch_cells() -> "memoryview[float]":
    return memoryview(bytearray(8 * board.SLOT_CELLS)).cast("d")


class _Aside:
    """Takes the thread's writer out of reach while it is being changed.

    A signal handler or finalizer that records meanwhile gets another, which goes back afterwards.
    """

    __slots__ = ("_attributes", "_saved")

    def __init__(self, pool: "Pool") -> None:
        self._attributes = pool.local.__dict__

    def __enter__(self) -> None:
        self._saved = self._attributes.copy()
        self._attributes.clear()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._attributes.update(self._saved)
