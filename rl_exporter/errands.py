"""Does the main thread's work on another, where Ctrl-C and signal handlers can't cut into it."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Errands:
    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None]
        self._requests = SimpleQueue()
        self._stopped = False
        threading.Thread(target=self._serve, name="rl-exporter errands", daemon=True).start()

    def run(self, work: Callable[[], _Result]) -> _Result:
        if self._stopped or threading.current_thread() is not threading.main_thread():
            return work()
        reply: SimpleQueue[Any] = SimpleQueue()
        self._requests.put((work, reply))
        if self._stopped:  # another thread has just stopped it, maybe before this request
            return work()
        if isinstance(result := reply.get(), Exception):
            raise result
        done: _Result = result
        return done

    def stop(self) -> None:
        self._stopped = True
        self._requests.put(None)

    def _serve(self) -> None:
        while request := self._requests.get():
            work, reply = request
            try:
                reply.put(work())
            except Exception as error:
                reply.put(error)
