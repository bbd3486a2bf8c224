"""The exporter's own faults and cost, and the background loop that accounts for both."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import catalog
from .catalog import Point

logger = logging.getLogger("rl_exporter")


class Health:
    def __init__(self) -> None:
        self.notes: deque[tuple[float, str]] = deque(maxlen=1000)  # on their way to log.txt
        self.on_warning: Callable[[], object] = lambda: None
        self._errors: Counter[str] = Counter()
        self._warned: set[str] = set()
        self._cpu_seconds: dict[threading.Thread, float] = {}

    def note(self, message: str) -> None:
        self.notes.append((time.time(), message))

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")
        logger.warning("rl-exporter: %s", message)
        self.on_warning()

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.warn(message)

    def fault(self, source: str, cause: str) -> None:
        self._errors[source] += 1
        self.warn_once(source, f"{source} failed, and will be retried: {cause}")

    @contextmanager
    def guard(self, source: str) -> Iterator[None]:
        """Turn an exception into one warning and a count."""
        try:
            yield
        except Exception as error:
            self.fault(source, f"{type(error).__name__}: {error}")

    def charge_thread(self) -> None:
        """Count the calling thread, which must be one of the exporter's, into its CPU time."""
        self._cpu_seconds[threading.current_thread()] = time.thread_time()

    def points(self) -> list[Point]:
        errors = dict(self._errors)
        return [
            Point(catalog.EXPORTER_CPU, sum(list(self._cpu_seconds.values()))),
            *(Point(catalog.ERRORS, count, (source,)) for source, count in errors.items()),
        ]


class Loop:
    """Calls `work` on a thread of its own: at once, then every `interval`, then `last` on stop.

    Each output has one, so that an output that hangs holds up no other.
    """

    def __init__(
        self,
        source: str,
        interval: float,
        work: Callable[[], object],
        health: Health,
        last: Callable[[], object] = lambda: None,
    ) -> None:
        self._woken, self._stopping = threading.Event(), False

        def repeat() -> None:
            while True:
                with health.guard(source):
                    work()
                health.charge_thread()
                if self._woken.wait(interval):
                    self._woken.clear()
                if self._stopping:
                    break
            with health.guard(source):
                last()

        self._thread = threading.Thread(target=repeat, name=f"rl-exporter {source}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def join(self, timeout: float) -> bool:
        self._thread.join(max(timeout, 0))
        return not self._thread.is_alive()


def every(seconds: float, work: Callable[[], object], at_once: bool = False) -> Callable[[], None]:
    """For slower work inside a loop: a function that does `work` only when it is due."""
    due = time.monotonic() + (0 if at_once else seconds)

    def if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = max(due + seconds, time.monotonic())
            work()

    return if_due
