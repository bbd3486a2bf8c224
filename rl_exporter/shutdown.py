"""Work to do when the process ends.

This uses multiprocessing's finalizers rather than atexit. They also run in its workers, never run
in a forked copy of the process, and can come after the non-daemon workers have been joined.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from types import FrameType

from . import exits

_WORKER_MAIN = vars(BaseProcess)["_bootstrap"].__code__


def before_runs_close(work: Callable[[], object]) -> Finalize:
    return Finalize(None, work, exitpriority=-10)


def close_at_exit(close: Callable[[exits.Cause], object]) -> Finalize:
    exits.watch_exits()
    earlier = _last_uncaught()
    # Not sys._current_frames(), which can deadlock with the garbage collector in Python 3.11.
    callers = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    worker = next((frame for frame in callers if frame.f_code is _WORKER_MAIN), None)
    program = callers[-1] if threading.current_thread() is threading.main_thread() else None

    def with_cause() -> None:
        error = _error_of(worker) if worker else sys.exc_info()[1] or _last_uncaught()
        if worker:  # a worker would wait for its threads only after this
            threading._shutdown()  # type: ignore[attr-defined]
        # At a prompt or in a notebook, an uncaught exception didn't end the process.
        interactive = hasattr(sys, "ps1")
        error = None if error is earlier or interactive else error
        by_exit = exits.exit_that_ended(None if error or interactive else program)
        close(by_exit or exits.cause_of(error))

    return Finalize(None, with_cause, exitpriority=-20)


def _error_of(worker: FrameType) -> BaseException:
    _, error, trace = sys.exc_info()
    if error and trace and trace.tb_frame is worker:  # and not one that a fork inherited
        return error
    # From Python 3.13, a worker's exception is gone by now, but not the exit code made of it.
    return SystemExit(worker.f_locals.get("exitcode"))


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)
