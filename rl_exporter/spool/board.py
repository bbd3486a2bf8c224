"""The board: one mapped file of doubles that every process of a run shares.

It has a header for the run and a slot for each recording thread. A cell has one writer at a time,
and an aligned 8-byte store is seen whole, so nothing needs a lock. A slot's counters are never
reset: the next thread to claim it carries on, which keeps the sums exact whoever dies.
"""

import mmap
from pathlib import Path

MAX_WRITERS = 1024
MAX_PHASES = 64

# Cells of a slot.
STEPS = 0
UPDATES = 1
EPISODES = 2
DROPPED = 3
PID = 4
SEGMENTS_OPENED = 5
SEGMENTS_SEALED = 6
BYTES_ALLOCATED = 7
FRESH_UNTIL = 8  # until when the writer may trust what it last read from the other slots
SPARES_ASKED = 9
PHASES = 16  # then one cell for each phase
SLOT_CELLS = PHASES + MAX_PHASES  # a whole number of cache lines

# Cells of the header.
ENDING = 0  # 0 while the run is open, then 1 + an index into ENDINGS
CLOCK_OFFSET = 1  # Unix time minus monotonic time
BASE_STEPS = 2  # the global step, less this attempt's steps
BASE_EPISODES = 3
REMOTE_STEPS = 4  # taken in this attempt on the run's other hosts
REMOTE_EPISODES = 5
TARGET_STEPS = 6
BYTES_FREED = 7
WRITERS_REFUSED = 8
PHASES_REFUSED = 9
FIGURES_WANTED = 10
MEMORY_USED = 11
MEMORY_LIMIT = 12
MEMORY_ALARMS = 13  # times that ram_threshold was crossed
MEMORY_LOW = 14  # 1 from a crossing until the guard re-arms
MEMORY_STOP = 15  # 1 while at or above ram_stop
HOST_BASE_STEPS = 16  # this host's share of the global step, less its steps in this attempt
HOST_BASE_EPISODES = 17
MEMORY_THRESHOLD = 18
RESTORES = 19  # times that the totals were set
_HEADER_CELLS = 32

ENDINGS = ("finished", "failed", "interrupted", "killed")
JOURNAL_CELLS = 32 + 4 * MAX_WRITERS

_PHASE_NAME_BYTES = 1024
_USED_AT = 8 * _HEADER_CELLS
_NAMES_AT = _USED_AT + 2 * MAX_WRITERS
_JOURNAL_AT = _NAMES_AT + MAX_PHASES * _PHASE_NAME_BYTES
_SLOTS_AT = _JOURNAL_AT + 8 * JOURNAL_CELLS
SIZE = _SLOTS_AT + 8 * SLOT_CELLS * MAX_WRITERS

_ZEROS = b"\0" * 2**18


def allocate(path: Path, size: int) -> mmap.mmap:
    """Map a new file. Its blocks are written now, so a full disk is an error and never SIGBUS."""
    try:
        with path.open("w+b") as file:
            for at in range(0, size, len(_ZEROS)):
                file.write(_ZEROS[: size - at])
            file.flush()
            return mmap.mmap(file.fileno(), size)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def map_file(path: Path) -> mmap.mmap:
    with path.open("r+b", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0)


class Board:
    def __init__(self, memory: mmap.mmap) -> None:
        if len(memory) != SIZE:
            raise ValueError("the spool's board has the wrong size")
        view = memoryview(memory)
        self.header = view[:_USED_AT].cast("d")
        self.journal = view[_JOURNAL_AT:_SLOTS_AT].cast("d")
        self._memory = memory
        self._used = view[_USED_AT:_NAMES_AT]
        self._slots = view[_SLOTS_AT:].cast("d")
        self._counted = 0
        self._steps = self._slots[:0]

    def slot(self, index: int) -> "memoryview[float]":
        return self._slots[index * SLOT_CELLS : (index + 1) * SLOT_CELLS]

    def mark_used(self, index: int) -> None:
        # Flags, and all those below too: racing processes would lose updates to a shared count.
        self._used[: index + 1] = b"\1" * (index + 1)

    def slot_count(self) -> int:
        return self._memory.find(b"\0", _USED_AT) - _USED_AT

    def column(self, cell: int) -> "memoryview[float]":
        """One cell of every slot that has been used."""
        return self._slots[cell : self.slot_count() * SLOT_CELLS : SLOT_CELLS]

    def total(self, cell: int) -> float:
        return sum(self.column(cell))

    def steps(self) -> float:
        """`total(STEPS)`, kept ready because training loops ask at every turn."""
        if self._used[self._counted]:
            column = self.column(STEPS)
            self._steps, self._counted = column, len(column)
        return sum(self._steps)

    def global_step(self) -> float:
        return self.header[BASE_STEPS] + self.header[REMOTE_STEPS] + self.steps()

    def global_episodes(self) -> float:
        return self.header[BASE_EPISODES] + self.header[REMOTE_EPISODES] + self.total(EPISODES)

    def host_step(self) -> float:
        """This host's share of the global step."""
        return self.header[HOST_BASE_STEPS] + self.steps()

    def host_episodes(self) -> float:
        return self.header[HOST_BASE_EPISODES] + self.total(EPISODES)

    def continue_from(self, step: float, episodes: float, leads: bool) -> None:
        """Set the run's totals. They all count as the share of the one host that `leads`."""
        self.header[BASE_STEPS] += step - self.global_step()
        self.header[BASE_EPISODES] += episodes - self.global_episodes()
        self.header[HOST_BASE_STEPS] += step * leads - self.host_step()
        self.header[HOST_BASE_EPISODES] += episodes * leads - self.host_episodes()
        self.header[RESTORES] += 1
        self.alert_writers()

    def alert_writers(self) -> None:
        """Make every writer read the header and the other slots again before its next record."""
        column = self.column(FRESH_UNTIL)
        for index in range(len(column)):
            column[index] = 0.0

    def ending(self) -> str | None:
        code = int(self.header[ENDING])
        return ENDINGS[code - 1] if code else None

    def end(self, ending: str) -> None:
        self.header[ENDING] = 1 + ENDINGS.index(ending)
        self.alert_writers()

    def phase_name(self, index: int) -> str | None:
        at = _NAMES_AT + index * _PHASE_NAME_BYTES
        if not self._memory[at]:
            return None
        return self._memory[at + 1 : self._memory.find(b"\0", at)].decode()

    def name_phase(self, index: int, name: str) -> None:
        at = _NAMES_AT + index * _PHASE_NAME_BYTES
        encoded = name.encode() + b"\0"
        self._memory[at + 1 : at + 1 + len(encoded)] = encoded
        self._memory[at] = 1  # last, so that nobody reads half a name
