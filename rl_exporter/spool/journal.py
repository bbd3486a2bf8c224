"""What has reached the CSV files, kept on the board so that it needs no free disk to update.

There are two copies. A commit fills the spare one and then switches with a single store, so a kill
at any moment leaves one whole state, and the sizes to cut the files back to if it came mid-write.
"""

from typing import NamedTuple

from .board import MAX_WRITERS, Board
from .reader import Position

_COMMITS = 0
_BEGUN = 1
_SIZES_AT_BEGIN = slice(2, 4)
_COPIES_AT = 4
_COPY_CELLS = 4 + 2 * MAX_WRITERS


class Entry(NamedTuple):
    sizes: tuple[int, ...]  # of episodes.csv and values.csv
    episodes: int  # the number of the last episode written
    positions: dict[int, Position]


class Journal:
    def __init__(self, board: Board) -> None:
        self._cells = board.journal

    def read(self) -> Entry:
        copy = self._copy(self._cells[_COMMITS])
        *sizes, episodes, slots = map(int, copy[:4])
        flat = list(map(int, copy[4 : 4 + 2 * slots]))
        positions = dict(enumerate(map(Position, flat[::2], flat[1::2])))
        return Entry(tuple(sizes), episodes, positions)

    def begin(self, sizes: tuple[int, ...]) -> None:
        for index, size in enumerate(sizes):
            self._cells[_SIZES_AT_BEGIN][index] = size
        self._cells[_BEGUN] = self._cells[_COMMITS] + 1

    def unfinished(self) -> tuple[int, ...] | None:
        """If a write began and wasn't committed, the sizes from before it."""
        if self._cells[_BEGUN] > self._cells[_COMMITS]:
            return tuple(map(int, self._cells[_SIZES_AT_BEGIN]))
        return None

    def commit(self, entry: Entry) -> None:
        slots = max(entry.positions, default=-1) + 1
        flat = [*entry.sizes, entry.episodes, slots]
        for slot in range(slots):
            flat += entry.positions.get(slot, Position())
        copy = self._copy(self._cells[_COMMITS] + 1)
        for index, value in enumerate(flat):
            copy[index] = value
        self._cells[_COMMITS] += 1

    def _copy(self, commits: float) -> "memoryview[float]":
        start = _COPIES_AT + int(commits) % 2 * _COPY_CELLS
        return self._cells[start : start + _COPY_CELLS]
