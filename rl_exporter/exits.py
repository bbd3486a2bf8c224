"""How the program ended, and which runs the failing code was holding."""

import functools
import math
import sys
import threading
import time
import traceback
from _sitebuiltins import Quitter
from collections.abc import Callable, Iterable, Iterator
from opcode import opname
from types import FrameType
from typing import Any, NamedTuple, NoReturn

_SMALL = 1000  # items of a container that is searched for runs
_LONGEST_CHAIN = 20


class Ending(NamedTuple):
    state: str  # finished, failed or interrupted
    error: str | None = None


class Suspect:
    """A base for what `Cause` looks for."""


class Cause(NamedTuple):
    """It keeps no exception or frame, which would keep the program's variables alive."""

    ending: Ending
    suspects: list[Any]


def ending_for(error: BaseException | None) -> Ending:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return Ending("finished")
    causes = [*_chain(error)] if isinstance(error, SystemExit) else [error]
    # Under asyncio, Ctrl-C reaches a task as its cancellation.
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
    if any(isinstance(cause, (KeyboardInterrupt, cancelled)) for cause in causes):
        return Ending("interrupted")
    shown = next((cause for cause in causes if not isinstance(cause, SystemExit)), error)
    return Ending("failed", "".join(traceback.format_exception_only(shown)).strip()[:1000])


def watch_errors() -> Callable[[], BaseException | None]:
    """Gives the exception that is under way when it is called, unless that already is now.

    The earlier one is marked, and not kept: it may hold a failed model's memory.
    """
    now = time.monotonic()
    if (earlier := sys.exc_info()[1]) is not None:
        vars(earlier).setdefault("_rl_exporter_seen", now)

    def under_way() -> BaseException | None:
        error = sys.exc_info()[1]
        if error is None or isinstance(error, GeneratorExit):  # which a mere `break` raises
            return None
        return None if vars(error).get("_rl_exporter_seen", math.inf) <= now else error

    return under_way


def cause_of(error: BaseException | None, callers: Iterable[FrameType] = ()) -> Cause:
    unwound = (f for each in _chain(error) for f, _ in traceback.walk_tb(each.__traceback__))
    # Not the wrapper's own frame: a copy of its variables would hold the error in a cycle.
    frames = (frame for frame in (*callers, *unwound) if frame.f_globals is not globals())
    held = (value for frame in frames for value in _held_by(frame))
    return Cause(ending_for(error), [value for value in held if issubclass(type(value), Suspect)])


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is not None:
            yield error
            error = error.__context__


def _held_by(frame: FrameType) -> Iterator[object]:
    for value in list(frame.f_locals.values()):
        yield value
        if type(value) in (list, tuple, dict) and len(value) <= _SMALL:
            yield from list(value.values() if type(value) is dict else value)


_uncaught: list[Cause] = []  # the one that ended the program, then any in its context
# By witness, oldest first: each with the script's frame, and the instruction that it was at.
_still_held: dict[int, tuple[Cause, FrameType | None, int]] = {}


def exit_that_ended(*, or_held: bool) -> Cause | None:
    """One that is still referred to, as by an asyncio task, did if the script got no further."""
    held = (cause for cause, f, at in [*_still_held.values()][::-1] if _stopped_by_it(f, at))
    return next(iter(_uncaught), None) or (next(held, None) if or_held else None)


def _stopped_by_it(script: FrameType | None, instruction: int) -> bool:
    """The script is still where the exit came from, or in a handler that let it through."""
    if script is None:
        return False
    code, argument = script.f_code.co_code[script.f_lasti : script.f_lasti + 2]
    raised_again = opname[code] == "RERAISE" or (opname[code], argument) == ("RAISE_VARARGS", 0)
    return raised_again or script.f_lasti == instruction


class _Witness:
    """Goes with a SystemExit. Only one that nothing caught is freed with no frame left."""

    def __init__(self, cause: Cause) -> None:
        script = None
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            script = frame if frame.f_globals.get("__name__") == "__main__" else script
        _still_held[id(self)] = cause, script, script.f_lasti if script else 0

    def __del__(self) -> None:
        if not sys.is_finalizing() and (main := threading.main_thread()).is_alive():
            cause, *_ = _still_held.pop(id(self))
            if sys._getframe().f_back is None and threading.get_ident() == main.ident:
                _uncaught.append(cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # a pool may send the exception to another process


def watch_exits() -> None:
    """Wraps `sys.exit` and the built-in `exit`, since Python tells no exit hook the code. Hydra,
    Click and argparse turn a failure into such a call."""
    sys.exit = _watched(sys.exit)
    Quitter.__call__ = _watched(Quitter.__call__)  # type: ignore[method-assign]


def _watched(original: Callable[..., NoReturn]) -> Any:
    @functools.wraps(original)
    def exit(*given: Any, **named: Any) -> NoReturn:
        try:
            original(*given, **named)
        except SystemExit as error:
            if threading.current_thread() is threading.main_thread():
                callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
                cause = cause_of(error, callers) if error.code else cause_of(None)
                vars(error)["_rl_exporter"] = _Witness(cause)
            raise

    return exit
