"""Phase timers.

A thread keeps one cell for each phase. It subtracts the clock on the way in and adds it on the way
out, so the cell is the time spent, or is negative while the phase is open. One store does both.
"""

from pathlib import Path
from time import monotonic
from typing import Any

from . import board
from .board import Board
from .pool import Pool, pool_for

_UNREAD_CELL = board.PHASES - 1


class Phase:
    """A context manager. Any number of threads may be inside one, and it may be nested."""

    __slots__ = ("_cell", "_local", "_name", "_pool")

    def __init__(self, pool: Pool, name: str) -> None:
        self._pool, self._name = pool, name
        self._local = pool.local
        index = pool.spool.phase_index(name) if pool.spool else None
        self._cell = _UNREAD_CELL if index is None else board.PHASES + index
        if pool.spool and index is None:
            pool.board.header[board.PHASES_REFUSED] += 1
            pool.warn_once(f"a phase is not timed: {name!r} comes after {board.MAX_PHASES} others")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._pool.path, self._name)

    def __enter__(self) -> None:
        try:
            writer = self._local.writer
        except AttributeError:
            writer = self._pool.writer()
        cell = self._cell
        depth = writer.open_phases[cell]
        if not depth:
            writer.cells[cell] = -monotonic() + writer.cells[cell]
        writer.open_phases[cell] = depth + 1

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            writer = self._local.writer
        except AttributeError:
            writer = self._pool.writer()
        cell = self._cell
        depth = writer.open_phases[cell]
        if depth:  # not in a child that was forked inside the phase
            if depth == 1:
                writer.cells[cell] = monotonic() + writer.cells[cell]
            writer.open_phases[cell] = depth - 1


def _unpickle(spool: Path, name: str) -> Phase:
    return Phase(pool_for(spool), name)


def read_phases(shared: Board) -> dict[str, tuple[float, int]]:
    """Each phase's seconds, and the threads that are in it."""
    phases: dict[str, tuple[float, int]] = {}
    for index in range(board.MAX_PHASES):
        if (name := shared.phase_name(index)) is not None:
            cells = shared.column(board.PHASES + index).tolist()
            active = sum(cell < 0 for cell in cells)
            seconds, threads = phases.get(name, (0.0, 0))
            phases[name] = (seconds + sum(cells) + active * monotonic(), threads + active)
    return phases
