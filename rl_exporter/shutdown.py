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

from . import exits

_WORKER_MAIN = vars(BaseProcess)["_bootstrap"].__code__


def before_runs_close(work: Callable[[], object]) -> Finalize:
    return Finalize(None, work, exitpriority=-10)


def close_at_exit(close: Callable[[exits.Cause], object]) -> Finalize:
    exits.watch_exits()
    earlier = _last_uncaught()
    # From Python 3.13, a worker's exception is gone by now, but not the exit code made of it.
    worker = [f for f, _ in traceback.walk_stack(None) if f.f_code is _WORKER_MAIN]

    def with_cause() -> None:
        error = sys.exc_info()[1] or _last_uncaught()
        if worker and error is earlier:
            error = SystemExit(worker[0].f_locals.get("exitcode"))
        if worker:  # a worker would wait for its threads only after this
            threading._shutdown()  # type: ignore[attr-defined]
        # At a prompt or in a notebook, an uncaught exception didn't end the process.
        cause = exits.cause_of(None if error is earlier or hasattr(sys, "ps1") else error)
        close(exits.uncaught_exits[0] if exits.uncaught_exits else cause)

    return Finalize(None, with_cause, exitpriority=-20)


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)
