"""Large segment files that the exporter makes ahead, for threads that record very fast.

Making its own files costs such a thread an eighth of its recording time.
"""

import contextlib
import itertools
import mmap
import os
from pathlib import Path

from . import board, rows

SPARE_BYTES = 32768 * rows.ROW_BYTES
_MOST = 16
_FOLDER = "spares"


def take(segment: Path) -> mmap.mmap | None:
    """Make a spare that segment, if there is one."""
    folder = segment.with_name(_FOLDER)
    with contextlib.suppress(OSError):
        for spare in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):  # another writer came first
                os.replace(os.path.join(folder, spare), segment)
                return board.map_file(segment)
    return None


class Supply:
    def __init__(self, spool: Path, shared: board.Board) -> None:
        self._folder = spool / _FOLDER
        self._board = shared
        self._asked = 0
        self._numbers = itertools.count()

    def tick(self) -> None:
        """Have twice as many as were asked for since the last call. A quiet run has none."""
        before, self._asked = self._asked, int(self._board.total(board.SPARES_ASKED))
        if self._asked > before:
            with contextlib.suppress(OSError):  # then writers make their own, and report the fault
                self._top_up(min(2 * (self._asked - before), _MOST))

    def _top_up(self, wanted: int) -> None:
        self._folder.mkdir(exist_ok=True)
        unfinished = self._folder.with_name("next-spare")
        for _ in range(wanted - len(os.listdir(self._folder))):
            board.allocate(unfinished, SPARE_BYTES).close()
            unfinished.replace(self._folder / str(next(self._numbers)))
