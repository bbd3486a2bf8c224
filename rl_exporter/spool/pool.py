"""Hands a writer to each thread that records, and takes it back when the thread ends."""

import contextlib
import functools
import mmap
import os
import sys
import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..health import logger
from . import board
from .board import Board
from .store import Spool
from .writer import Writer

_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")
_MAX_IDLE_SEGMENTS = 8


class _Shared:
    __slots__ = ("writer",)


def _give_back(writer: Writer, idle: list[Writer], pid: int) -> None:
    if pid == os.getpid():  # a fork ends the parent's threads in the child
        if len(idle) >= _MAX_IDLE_SEGMENTS:
            writer.seal()
        idle.append(writer)


class _Lease:
    """Lives in a thread's locals, and hands the thread's writer back when the thread ends."""

    def __init__(self, give_back: Callable[[], None]) -> None:
        self._give_back = give_back

    def __del__(self) -> None:
        self._give_back()


class Pool:
    """This process's writers for one spool. Get it from `pool_for`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.local = threading.local()  # the thread's `writer`
        # Its `writer` counts steps and updates. Under the GIL, an addition with no call in it
        # can't be interrupted, so all threads may share one and skip the thread-local look-up.
        self.counting: Any = _Shared() if _HAS_GIL else threading.local()
        self._idle: list[Writer] = []
        self._warned: set[str] = set()
        self.spool: Spool | None = None
        try:
            self.spool = Spool(path)
            self.board = self.spool.board
        except FileNotFoundError:
            self.board = Board(mmap.mmap(-1, board.SIZE))
            self.board.end("finished")

    def writer(self) -> Writer:
        """The calling thread's writer."""
        writer: Writer | None = getattr(self.local, "writer", None)
        if writer is None:
            try:
                writer = self._idle.pop()
            except IndexError:
                writer = Writer(self, self._claim_slot())
            self.local.lease = _Lease(
                functools.partial(_give_back, writer, self._idle, os.getpid())
            )
            try:
                writer.counter = self.counting.writer
            except AttributeError:
                writer.counter = self.counting.writer = writer
            self.local.writer = writer
        return writer

    def _claim_slot(self) -> int | None:
        if self.spool is None:
            self.warn_once("records are being dropped: the run is closed, or is on another host")
        elif (slot := self.spool.claim_slot()) is not None:
            return slot
        else:
            self.board.header[board.WRITERS_REFUSED] += 1
            self.warn_once(f"a thread's records are dropped: {board.MAX_WRITERS} others record")
        return None

    def warn_once(self, message: str) -> None:
        topic = message.partition(":")[0]
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("rl-exporter: %s", message)

    def forget_writers(self) -> None:
        """After a fork: the writers are the parent's."""
        self._idle.clear()
        vars(self.local).clear()
        with contextlib.suppress(AttributeError):
            del self.counting.writer


_pools: dict[Path, Pool] = {}


def pool_for(path: Path) -> Pool:
    """Pools outlive the handles, which a process pool unpickles anew for every task."""
    if path not in _pools:
        forget_closed_pools()
        return _pools.setdefault(path, Pool(path))
    return _pools[path]


def forget_closed_pools() -> None:
    for path, pool in list(_pools.items()):
        if pool.board.ending():
            _pools.pop(path, None)


def _forget_after_fork() -> None:
    for pool in _pools.values():
        pool.forget_writers()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)
