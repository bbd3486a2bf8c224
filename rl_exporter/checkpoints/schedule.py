"""When a checkpoint is due."""

import enum
import math
from time import monotonic

from ..spool import board
from ..spool.board import Board

_LOOK_SECONDS = 0.05
_FEW_WRITERS = 4


class Due(enum.IntEnum):
    """In order of urgency."""

    NO = 0
    ON_SCHEDULE = 1
    LOW_MEMORY = 2
    FAILED = 3  # a background write, which the next call must raise
    SIGNAL = 4
    RAM_STOP = 5


class Schedule:
    """`save_if_due()` asks `look()` only after `look_at`, or when a counter reaches its mark."""

    def __init__(
        self, shared: Board, seconds: float | None, steps: int | None, episodes: int | None
    ) -> None:
        self.look_at = 0.0
        self.marks: list[tuple[memoryview[float], float]] = []
        self.signalled = False
        self._board = shared
        self._seconds = math.inf if seconds is None else seconds
        counters = (
            (steps, board.STEPS, shared.global_step),
            (episodes, board.EPISODES, shared.global_episodes),
        )
        self._counters = [(every, cell, total) for every, cell, total in counters if every]
        # An alarm that is still on counts: memory is low now.
        self._alarms = shared.header[board.MEMORY_ALARMS] - shared.header[board.MEMORY_LOW]
        self.restart()

    def restart(self) -> None:
        self._deadline = monotonic() + self._seconds
        self._targets = [(total() // every + 1) * every for every, _, total in self._counters]
        self.look_now()

    def look_now(self) -> None:
        self.look_at = 0.0

    def on_signal(self) -> None:
        self.signalled = True
        self.look_now()

    def saved(self) -> None:
        self._alarms = self._board.header[board.MEMORY_ALARMS]
        self.restart()

    def look(self) -> Due:
        now, header = monotonic(), self._board.header
        self.look_at = min(now + _LOOK_SECONDS, self._deadline)
        reached = now >= self._deadline
        self.marks = []
        for (_, cell, total), target in zip(self._counters, self._targets, strict=True):
            column = self._board.column(cell)
            left = target - total()
            reached |= left <= 0
            if len(column) <= _FEW_WRITERS:  # with more, the exact moment is a race anyway
                self.marks.append((column, sum(column) + left))
        if header[board.MEMORY_STOP]:
            return Due.RAM_STOP
        if self.signalled:
            return Due.SIGNAL
        if header[board.MEMORY_ALARMS] > self._alarms:
            return Due.LOW_MEMORY
        return Due.ON_SCHEDULE if reached else Due.NO
