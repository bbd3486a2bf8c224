"""Byte locks that the kernel frees when a process dies, and that children don't inherit."""

import os
import sys
import weakref
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, byte: int, shared: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int, byte: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, byte: int, shared: bool) -> None:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, 1, byte)

    def _unlock(descriptor: int, byte: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)


class LockFile:
    """No call waits. Get one from `lock_file`."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.twins: list[LockFile] = []
        # The kernel tells processes apart; this tells the threads of one process apart.
        self.held: dict[int, object] = {}

    def acquire(self, byte: int) -> bool:
        token = object()
        if self.held.setdefault(byte, token) is not token:
            return False
        acquired = False
        try:
            acquired = self._try(byte, shared=False)
        finally:
            if not acquired:
                del self.held[byte]
        return acquired

    def release(self, byte: int) -> None:
        _unlock(self._descriptor, byte)
        self.held.pop(byte, None)

    def is_held(self, byte: int) -> bool:
        # A shared lock, so that two processes that only look don't mistake each other for a holder.
        if byte in self.held or not self._try(byte, shared=True):
            return True
        _unlock(self._descriptor, byte)
        return False

    def _try(self, byte: int, shared: bool) -> bool:
        try:
            _lock(self._descriptor, byte, shared)
        except (BlockingIOError, PermissionError):
            return False
        return True


_open: weakref.WeakValueDictionary[Path, LockFile] = weakref.WeakValueDictionary()


def lock_file(path: Path) -> LockFile:
    """This process's one handle on a file: closing a second would drop all its locks there."""
    if (known := _open.get(path)) is None:
        fresh = LockFile(path)
        if (known := _open.setdefault(path, fresh)) is not fresh:
            known.twins.append(fresh)
    return known


def _forget_after_fork() -> None:
    for locks in list(_open.values()):
        locks.held.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)
