"""Work to do when the process ends.

This uses multiprocessing's finalizers rather than atexit. They also run in its workers, never run
in a forked copy of the process, and can come after the non-daemon workers have been joined.
"""

import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from types import FrameType
from weakref import WeakSet

from . import exits

OnCause = Callable[[exits.Cause], object]

_WORKER_MAIN = vars(BaseProcess)["_bootstrap"].__code__

exits.watch_exits()  # now, since `sys.exit(main())` looks the function up before a run starts


def before_runs_close(work: Callable[[], object]) -> Finalize:
    return Finalize(None, work, exitpriority=-10)


def close_at_exit(close: OnCause, foresee: OnCause) -> Finalize:
    """`foresee` comes when the main thread ends, since its threads and workers may never do."""
    _watch_the_end()
    end = _End(close, foresee, sys._getframe(1))
    _ends.add(end)
    return Finalize(None, end.close, exitpriority=-20)


class _End:
    def __init__(self, close: OnCause, foresee: OnCause, caller: FrameType) -> None:
        self._close, self._foresee = close, foresee
        self._earlier = _last_uncaught()
        frames = (frame for frame, _ in traceback.walk_stack(caller))
        self._worker = next((frame for frame in frames if frame.f_code is _WORKER_MAIN), None)
        self._of_main_thread = threading.current_thread() is threading.main_thread()

    def foresee(self) -> None:
        if self._of_main_thread:  # another thread's run may yet end well
            self._foresee(self._cause())

    def close(self) -> None:
        if self._worker:  # a worker would wait for its threads only after this
            threading._shutdown()  # type: ignore[attr-defined]
        self._close(self._cause())

    def _cause(self) -> exits.Cause:
        error = _error_of(self._worker) if self._worker else sys.exc_info()[1] or _last_uncaught()
        # At a prompt or in a notebook, an uncaught exception didn't end the process.
        interactive = hasattr(sys, "ps1")
        error = None if error is self._earlier or interactive else error
        by_exit = exits.exit_that_ended(or_held=not (error or interactive))
        return by_exit or exits.cause_of(error)


_ends: WeakSet[_End] = WeakSet()  # each is kept by its finalizer, until that is cancelled


@functools.cache
def _watch_the_end() -> None:
    def foresee() -> None:
        with contextlib.suppress(Exception):  # or Python would not wait for the program's threads
            for end in list(_ends):
                end.foresee()

    with contextlib.suppress(RuntimeError):  # the main thread has already ended
        threading._register_atexit(foresee)  # type: ignore[attr-defined]


def _error_of(worker: FrameType) -> BaseException:
    _, error, trace = sys.exc_info()
    if error and trace and trace.tb_frame is worker:  # and not one that a fork inherited
        return error
    # From Python 3.13, a worker's exception is gone by now, but not the exit code made of it.
    return SystemExit(worker.f_locals.get("exitcode"))


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)
