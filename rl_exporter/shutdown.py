"""Work to do when the process ends, and how it ended.

This uses multiprocessing's finalizers rather than atexit. They also run in its workers, never run
in a forked copy of the process, and can come after the non-daemon workers have been joined.
"""

import dis
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any, NamedTuple, NoReturn

_WORKER_MAIN = vars(BaseProcess)["_bootstrap"].__code__


class Ending(NamedTuple):
    state: str  # finished, failed or interrupted
    error: str | None = None


def ending_for(error: BaseException | None) -> Ending:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return Ending("finished")
    if isinstance(error, SystemExit) and isinstance(
        error.__context__, Exception | KeyboardInterrupt
    ):
        error = error.__context__  # it says more than the code
    if isinstance(error, KeyboardInterrupt):
        return Ending("interrupted")
    return Ending("failed", "".join(traceback.format_exception_only(error)).strip()[:1000])


def before_runs_close(work: Callable[[], object]) -> Finalize:
    return Finalize(None, work, exitpriority=-10)


def close_at_exit(close: Callable[[Ending], object]) -> Finalize:
    earlier, exits = _last_uncaught(), _watch_exits()
    # From Python 3.13, a worker's exception is gone by now, but not the exit code made of it.
    worker = [f for f, _ in traceback.walk_stack(None) if f.f_code is _WORKER_MAIN]

    def with_ending() -> None:
        error = sys.exc_info()[1] or _last_uncaught()
        if worker and error is earlier:
            error = SystemExit(worker[0].f_locals.get("exitcode"))
        elif error is earlier:
            error = exits.uncaught() or earlier
        if worker:  # a worker would wait for its threads only after this
            threading._shutdown()  # type: ignore[attr-defined]
        # At a prompt or in a notebook, an uncaught exception didn't end the process.
        close(ending_for(None if error is earlier or hasattr(sys, "ps1") else error))

    return Finalize(None, with_ending, exitpriority=-20)


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


class _Exits:
    """Wraps `sys.exit`, since Python tells no exit hook the code. Hydra, Click and argparse turn
    a failure into that call."""

    def __init__(self) -> None:
        self._last: SystemExit | None = None
        original = sys.exit

        @functools.wraps(original)
        def exit(code: Any = None, /) -> NoReturn:
            try:
                original(code)
            except SystemExit as error:
                if threading.current_thread() is threading.main_thread():
                    self._last = error if error.code else None
                raise

        sys.exit = exit

    def uncaught(self) -> SystemExit | None:
        """The last failing exit, unless the last frame that caught it went on to return."""
        if not (self._last and self._last.__traceback__):
            return None
        frame = self._last.__traceback__.tb_frame
        returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        return None if returned else self._last


_watch_exits = functools.cache(_Exits)
