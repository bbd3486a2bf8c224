"""Runs probes in the background: each fails alone, is paced by its cost, and expires."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..catalog import Point
from ..health import Health

STUCK_SECONDS = 2.0
_GRACE_SECONDS = 5.0
_FAULT_SECONDS = 30
_MAX_THREADS = 8


@dataclass(eq=False)
class Probe:
    source: str
    read: Callable[[], Iterable[Point]]
    interval: float
    core_share: float = 0.001  # a probe that would take more CPU than this is read less often
    points: list[Point] = field(default_factory=list)
    due: float = 0.0
    expires: float = 0.0
    running: bool = False
    reads: int = 0


class Lane:
    """Probes that share a thread. If one blocks, a new thread takes over the others."""

    def __init__(self, name: str, health: Health) -> None:
        self.probes: list[Probe] = []
        self.first_round_done = threading.Event()
        self._name = name
        self._health = health
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._reading: Probe | None = None

    def start(self) -> None:
        thread = threading.Thread(target=self._run, name=f"rl-exporter {self._name}", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self._reading = None
        thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self.first_round_done.set()

    def replace_if_stuck(self) -> None:
        now, reading = time.monotonic(), self._reading
        stuck = reading and now - reading.due > STUCK_SECONDS
        if stuck and sum(thread.is_alive() for thread in self._threads) < _MAX_THREADS:
            self.start()
        for probe in self.probes:
            if probe.running and now - probe.due > _FAULT_SECONDS:
                self._health.fault(probe.source, f"it has not answered for {_FAULT_SECONDS} s")

    def points(self) -> list[Point]:
        now = time.monotonic()
        return [point for probe in self.probes if now < probe.expires for point in probe.points]

    def _run(self) -> None:
        me = threading.current_thread()
        while me is self._threads[-1] and not self._stopping.is_set():
            now = time.monotonic()
            waiting = [probe for probe in self.probes if not probe.running]
            probe = min(waiting, key=lambda probe: probe.due, default=None)
            if probe and probe.due <= now:
                self._read(probe, now)
            else:
                self.first_round_done.set()
                self._health.charge_thread()
                self._stopping.wait(probe.due - now if probe else 1.0)

    def _read(self, probe: Probe, now: float) -> None:
        probe.running, probe.due = True, now
        self._reading = probe
        points = []
        cpu_before = time.thread_time()
        with self._health.guard(probe.source):
            points = list(probe.read())
        # A first read also pays for imports and look-ups.
        cost = time.thread_time() - cpu_before if probe.reads else 0.0
        pause = max(probe.interval, cost / probe.core_share)
        # On a common beat, so that many probes share one wake-up.
        probe.due = math.floor((time.monotonic() + pause) / probe.interval) * probe.interval
        probe.points, probe.expires = points, probe.due + _GRACE_SECONDS
        probe.reads += 1
        if self._reading is probe:
            self._reading = None
        probe.running = False
