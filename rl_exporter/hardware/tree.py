"""The run's processes: one root with its descendants, and any other process that records."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from .. import catalog
from ..catalog import Point

# Processes come and go between any two calls.
_gone = contextlib.suppress(psutil.Error)


def lives(process: psutil.Process) -> bool:
    with _gone:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _parent_of(pid: int) -> int | None:
    with _gone:
        return psutil.Process(pid).ppid()
    return None


class _Usage(NamedTuple):
    proportional: int
    resident: int


class Tree:
    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._processes = [self._root]
        self._host_pids: set[int] = set()
        self._usage: dict[psutil.Process, _Usage] = {}
        self._measure_after = 0.0
        self._cpu: dict[psutil.Process, tuple[int, float]] = {}  # parent, seconds
        self._cpu_of_departed = self._cpu_total = 0.0
        self._cpu_at_start: float | None = None

    def find(self, other_roots: Iterable[int]) -> list[Point]:
        found = {process.pid: process for process in self._processes if process.is_running()}
        before, self._host_pids = self._host_pids, set(psutil.pids())
        # A search reads a file of every process on the host, so it waits for a new child.
        if not before or any(_parent_of(pid) in found for pid in self._host_pids - before):
            with _gone:
                found = {child.pid: child for child in self._root.children(recursive=True)} | found
        for pid in other_roots:
            if pid not in found:
                with _gone:
                    found[pid] = psutil.Process(pid)
        self._processes = list(found.values())
        return []

    def measure_memory(self) -> list[Point]:
        """Exact, and costly: the kernel walks every page."""
        usage = {}
        for process in self._processes:
            with _gone:
                info = process.memory_full_info()
                usage[process] = _Usage(getattr(info, "pss", info.uss), info.rss)
        self._usage = usage
        total = sum(used.proportional for used in usage.values())
        return [Point(catalog.TREE_MEMORY, total)] if usage else []

    def memory_near(self, alarm: float) -> int:
        """The tree's memory: estimated while far from `alarm`, and measured when it may be past.

        The estimate moves the last measurement by the change in resident size, which is cheap to
        read. That counts a new fork's shared pages twice and misses copies made on write.
        """
        estimate = ceiling = 0
        for process, resident in self._resident_sizes():
            known = self._usage.get(process, _Usage(0, 0))
            estimate += max(known.proportional + resident - known.resident, 0)
            ceiling += resident
        measured = sum(used.proportional for used in self._usage.values())
        crossing = measured < alarm <= estimate
        if not (crossing or (ceiling >= alarm and time.monotonic() > self._measure_after)):
            return estimate
        cpu_before = time.thread_time()
        self.measure_memory()
        self._measure_after = time.monotonic() + 50 * (time.thread_time() - cpu_before)
        return sum(used.proportional for used in self._usage.values())

    def largest(self, count: int) -> list[tuple[str, int]]:
        """Names and resident sizes."""
        largest = []
        for process, resident in sorted(self._resident_sizes(), key=lambda s: -s[1])[:count]:
            with _gone:
                largest.append((f"{process.name()} (pid {process.pid})", resident))
        return largest

    def _resident_sizes(self) -> Iterator[tuple[psutil.Process, int]]:
        for process in self._processes:
            with _gone:
                yield process, process.memory_info().rss

    def cpu(self) -> Iterator[Point]:
        now = {}
        for process in self._processes:
            with _gone, process.oneshot():
                now[process] = (process.ppid(), sum(process.cpu_times()[:4]))
        # A parent in the tree takes over the time of each child that it reaps. Keep the others'.
        pids = {process.pid for process in self._cpu}
        for process, (parent, seconds) in self._cpu.items():
            if process not in now and parent not in pids:
                self._cpu_of_departed += seconds
        self._cpu = now
        total = self._cpu_of_departed + sum(seconds for _, seconds in now.values())
        self._cpu_total = max(self._cpu_total, total)
        if self._cpu_at_start is None:
            self._cpu_at_start = self._cpu_total
        yield Point(catalog.TREE_CPU, self._cpu_total - self._cpu_at_start)
