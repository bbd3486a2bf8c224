"""All the probes of one run."""

import os
import shutil
import time
from pathlib import Path

import psutil

from .. import catalog
from ..catalog import Point
from ..health import Health
from ..settings import Settings
from ..spool.store import Spool
from . import cgroups, cpu
from .gpu import Cards
from .guard import Guard
from .memory import Memory
from .sampler import Lane, Probe
from .tree import Tree

_FIRST_READINGS_SECONDS = 1.0


class Machine:
    def __init__(
        self, settings: Settings, spool: Spool, folder: Path, health: Health, pid: int
    ) -> None:
        """`pid` is the root of the process tree."""
        self.workers: int | None = None
        self._spool = spool
        self._pid = pid
        self._recording_pids: set[int] = set()
        memory = Memory(lambda: cgroups.levels("memory", process=pid))
        tree = Tree(pid)
        guard = Guard(memory, tree, settings, spool.board, health)

        def disk() -> list[Point]:
            return [Point(catalog.DISK_FREE, shutil.disk_usage(folder).free)]

        def find_processes() -> list[Point]:
            return tree.find(self._recording_pids)

        # The guard has a lane to itself, so that no slow probe delays it.
        self._lanes = [Lane(name, health) for name in ("memory", "system", "GPU")]
        self._lanes[0].probes = [
            Probe("memory limits", memory.find_limits, 32),
            Probe("memory", guard, 1 if settings.memory_limit else 1.5, core_share=1),
        ]
        # With a budget for the tree, the guard must hear of a new process in time.
        find_pace = (0.5, 0.02) if settings.memory_limit else (16, 0.0005)
        self._lanes[1].probes = [
            Probe("workers", self._count_workers, 2),
            Probe("process list", find_processes, *find_pace),
            Probe("CPU", cpu.Utilization(), 4),
            Probe("process CPU", tree.cpu, 4),
            Probe("swap", memory.swap, 8),
            Probe("disk space", disk, 16),
            Probe("CPU limit", lambda: cpu.limit(cgroups.levels("cpu", process=pid), pid), 64),
            Probe("process memory", tree.measure_memory, 16, core_share=0.0005),
        ]
        self.cards = Cards(self._lanes[2], self._visible_setting)

    def start(self) -> None:
        for lane in self._lanes:
            lane.start()
        deadline = time.monotonic() + _FIRST_READINGS_SECONDS
        for lane in self._lanes:
            lane.first_round_done.wait(deadline - time.monotonic())

    def stop(self) -> None:
        for lane in self._lanes:
            lane.stop()

    def tick(self) -> None:
        for lane in self._lanes:
            lane.replace_if_stuck()

    def points(self) -> list[Point]:
        return [point for lane in self._lanes for point in lane.points()]

    def _count_workers(self) -> list[Point]:
        self._recording_pids = self._spool.live_pids() - {os.getpid()}
        self.workers = len(self._recording_pids)
        return [Point(catalog.WORKERS, self.workers)]

    def _visible_setting(self) -> str | None:
        own = self._pid == os.getpid()
        return (os.environ if own else psutil.Process(self._pid).environ()).get(
            "CUDA_VISIBLE_DEVICES"
        )
