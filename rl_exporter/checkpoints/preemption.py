"""Holds SIGTERM back until a checkpoint is saved, then lets it do what it would have done."""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ..health import logger

_SAVE_SECONDS = 300  # beyond the grace, for a save that is under way


class Saver(NamedTuple):
    grace_seconds: float
    request_save: Callable[[], object]
    is_saving: Callable[[], bool]
    before_death: Callable[[], object]


class _Handler:
    """One for the process, however many runs it has."""

    def __init__(self) -> None:
        self.savers: list[Saver] = []
        self.waiting_for: list[Saver] | None = None  # while a signal is held back
        self._due = False
        self._previous: Any = signal.signal(signal.SIGTERM, self._on_signal)
        # Python runs handlers between bytecodes, so never while the main thread is stuck in C.
        # The wake-up socket is written at once, and lets a thread keep the time.
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        theirs = signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        self._owns_wakeup = theirs == -1
        if not self._owns_wakeup:
            signal.set_wakeup_fd(theirs)
        threading.Thread(target=self._keep_time, name="rl-exporter SIGTERM", daemon=True).start()

    def is_installed(self) -> bool:
        return bool(signal.getsignal(signal.SIGTERM) == self._on_signal)

    def uninstall(self) -> None:
        if self.is_installed():
            signal.signal(signal.SIGTERM, self._previous or signal.SIG_DFL)
        if self._owns_wakeup and (theirs := signal.set_wakeup_fd(-1)) != self._bell.fileno():
            signal.set_wakeup_fd(theirs)
        self._bell.close()

    def deliver(self) -> None:
        """From any thread."""
        if not callable(self._previous):
            self._die()
        self._due, self.waiting_for = True, None
        if threading.current_thread() is threading.main_thread() or sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _die(self) -> NoReturn:
        for saver in self.savers:
            saver.before_death()
        # signal.signal() works only on the main thread, which may be stuck.
        ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)
        signal.raise_signal(signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # process 1 of a container is immune to the signal

    def _on_signal(self, number: int, frame: Any) -> None:
        # If this isn't installed, a handler that the program installed later is passing it on.
        if callable(self._previous) and (self._due or not self.is_installed()):
            self._due = False
            self._previous(number, frame)
        elif not self.savers:  # the last run was closed from another thread
            self.deliver()
        else:
            self._hold()
            self._bell.send(b"\0")

    def _hold(self) -> None:
        if self.waiting_for is None:
            self.waiting_for = list(self.savers)
        for saver in self.savers:
            saver.request_save()

    def _keep_time(self) -> None:
        with self._alarm:
            while numbers := self._alarm.recv(64):
                if signal.SIGTERM in numbers and not self.is_installed():
                    for saver in self.savers:
                        saver.request_save()
                elif signal.SIGTERM in numbers and self.savers and not callable(self._previous):
                    self._hold()  # the program's own handler could not run in C either
                if held := self.waiting_for:
                    self._deliver_when_overdue(held)

    def _deliver_when_overdue(self, held: list[Saver]) -> None:
        deadline = time.monotonic() + max((saver.grace_seconds for saver in held), default=0)
        while self.waiting_for is held:
            saving = any(saver.is_saving() for saver in held)
            if time.monotonic() > deadline + _SAVE_SECONDS * saving:
                logger.warning("rl-exporter: no checkpoint was saved in time after SIGTERM")
                self.deliver()
            time.sleep(0.05)


_handler: _Handler | None = None


def protect(saver: Saver) -> None:
    """Only the main thread may install a handler, and a signal that is ignored stays ignored."""
    global _handler
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not _handler and on_main_thread and signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:
        _handler = _Handler()
    if _handler:
        _handler.savers.append(saver)


def saved(saver: Saver) -> None:
    """Deliver a held signal, if this was the last save that it waited for."""
    if _handler and (held := _handler.waiting_for) and saver in held:
        held.remove(saver)
        if not held:
            _handler.deliver()


def release(saver: Saver) -> None:
    global _handler
    if _handler and saver in _handler.savers:
        _handler.savers.remove(saver)
        saved(saver)
        if not _handler.savers and threading.current_thread() is threading.main_thread():
            _handler.uninstall()
            _handler = None


# A pool may terminate a worker as soon as it is forked. Until the child has dropped the handler,
# that signal would be lost to it, and would ring the parent's bell.
_forking = threading.local()


def _block_before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if _handler else None


def _unblock() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _uninstall_in_child() -> None:
    global _handler
    if _handler:
        _handler.uninstall()
        _handler = None
    _unblock()


if sys.platform != "win32":
    os.register_at_fork(
        before=_block_before_fork, after_in_parent=_unblock, after_in_child=_uninstall_in_child
    )
