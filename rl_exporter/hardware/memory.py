"""RAM and swap, measured against the limit that will kill the job."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from .. import catalog
from ..catalog import Point
from .cgroups import Level


class Scope(NamedTuple):
    name: str
    used: int
    limit: int


class Memory:
    def __init__(self, find_levels: Callable[[], list[Level]]) -> None:
        self._find_levels = find_levels
        self._limited: list[tuple[Level, int]] = []

    def find_limits(self) -> list[Point]:
        """Limits seldom change, so this is read less often than the usage."""
        host_total = psutil.virtual_memory().total
        limits = [(level, level.memory_limit()) for level in self._find_levels()]
        # Of groups with one limit, the outermost holds the most, so the others need no reading.
        outermost = {limit: level for level, limit in limits if limit and limit < host_total}
        self._limited = [(level, limit) for limit, level in outermost.items()]
        return []

    def scopes(self) -> list[Scope]:
        """The host first, then each cgroup that has a limit."""
        host = psutil.virtual_memory()
        return [
            Scope("the host's memory", host.total - host.available, host.total),
            *(Scope("the cgroup's limit", lv.memory_used(), limit) for lv, limit in self._limited),
        ]

    def swap(self) -> Iterator[Point]:
        host = psutil.swap_memory()
        used, total = host.used, host.total
        if self._limited and (swap := self._limited[0][0].swap()):
            used, total = swap[0], total if swap[1] is None else min(swap[1], total)
        yield Point(catalog.SWAP_USED, used)
        yield Point(catalog.SWAP_TOTAL, total)


def tightest(scopes: list[Scope]) -> Scope:
    return min(scopes, key=lambda scope: scope.limit - scope.used)
