"""The host's CPU use, and the cores that the run may use."""

import os
from collections.abc import Iterator

import psutil

from .. import catalog
from ..catalog import Point
from .cgroups import Level


class Utilization:
    """From the CPU time counters: psutil's own percentage keeps a baseline for each thread."""

    def __init__(self) -> None:
        self._before = _busy_and_total()

    def __call__(self) -> Iterator[Point]:
        now = _busy_and_total()
        busy, total = (new - old for new, old in zip(now, self._before, strict=True))
        if total >= 0.25 * (os.cpu_count() or 1):  # too few clock ticks say nothing
            self._before = now
            yield Point(catalog.CPU_UTILIZATION, min(max(busy / total, 0), 1))


def _busy_and_total() -> tuple[float, float]:
    times = psutil.cpu_times()._asdict()
    # Linux counts guest time in user time as well.
    total = sum(times.values()) - times.get("guest", 0) - times.get("guest_nice", 0)
    return total - times["idle"] - times.get("iowait", 0), total


def limit(levels: list[Level], pid: int) -> Iterator[Point]:
    cores = len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if limits := [amount for amount in (cores, *map(Level.cpu_limit, levels)) if amount]:
        yield Point(catalog.CPU_LIMIT, min(limits))
