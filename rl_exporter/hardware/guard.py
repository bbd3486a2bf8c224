"""The RAM guard: watches the scope with the least headroom, and raises the alarm in time."""

import threading
from collections.abc import Iterator

from .. import catalog
from ..catalog import Point
from ..health import Health
from ..settings import Settings
from ..spool import board
from ..spool.board import Board
from ..summary import size
from .memory import Memory, Scope, tightest
from .tree import Tree

REARM_BELOW = 0.95  # of the threshold, so that use that hovers there warns once


class Guard:
    def __init__(
        self, memory: Memory, tree: Tree, settings: Settings, shared: Board, health: Health
    ) -> None:
        self._memory = memory
        self._tree = tree
        self._settings = settings
        self._header = shared.header  # checkpoints in any process read the alarm from there
        self._header[board.MEMORY_THRESHOLD] = min(settings.ram_threshold, settings.ram_stop or 1)
        self._health = health

    def __call__(self) -> Iterator[Point]:
        settings = self._settings
        scopes = self._memory.scopes()
        if limit := settings.memory_limit:
            alarm = limit * self._header[board.MEMORY_THRESHOLD]
            scopes.append(Scope("memory_limit", self._tree.memory_near(alarm), limit))
        scope = tightest(scopes)
        self._judge(scope)
        yield Point(catalog.MEMORY_USED, scope.used)
        yield Point(catalog.MEMORY_LIMIT, scope.limit)
        yield Point(catalog.MEMORY_THRESHOLD, settings.ram_threshold)
        yield Point(catalog.HOST_MEMORY_USED, scopes[0].used)
        yield Point(catalog.HOST_MEMORY_TOTAL, scopes[0].limit)

    def _judge(self, scope: Scope) -> None:
        header, settings = self._header, self._settings
        share = scope.used / scope.limit
        header[board.MEMORY_USED], header[board.MEMORY_LIMIT] = scope.used, scope.limit
        header[board.MEMORY_STOP] = float(share >= (settings.ram_stop or float("inf")))
        if share < settings.ram_threshold * REARM_BELOW:
            header[board.MEMORY_LOW] = 0
        elif share >= settings.ram_threshold and not header[board.MEMORY_LOW]:
            header[board.MEMORY_LOW] = 1
            header[board.MEMORY_ALARMS] += 1
            self._raise_alarm(scope, share)

    def _raise_alarm(self, scope: Scope, share: float) -> None:
        largest = ", ".join(f"{name} {size(used)}" for name, used in self._tree.largest(3))
        self._health.warn(
            f"memory is at {share:.0%} of {scope.name} ({size(scope.used)} of {size(scope.limit)}),"
            f" past the threshold of {self._settings.ram_threshold:.0%}."
            f" The run's largest processes: {largest}"
        )
        if callback := self._settings.on_low_memory:
            # On its own thread: a slow callback must not blind the guard.
            guarded = self._health.guard("on_low_memory")(callback)
            threading.Thread(target=guarded, name="rl-exporter on_low_memory", daemon=True).start()
