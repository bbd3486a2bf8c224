"""The exporting process's view of training: it folds the spool, and answers from any thread."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from .. import catalog
from ..catalog import Metric, Point
from ..health import Health
from ..settings import Settings
from ..spool import board
from ..spool.batch import Event
from ..spool.phases import read_phases
from ..spool.reader import Reader
from ..spool.store import Spool
from ..summary import Summary
from .figures import MAX_GROUPS, MAX_NAMES, Figures
from .rates import FORECAST_SECONDS, RECENT_SECONDS, Rates, Sample

_LIMITS = {"groups": MAX_GROUPS, "names": MAX_NAMES}
_CHECKPOINT_GAUGES = {
    "time": catalog.CHECKPOINT_TIME,
    "duration": catalog.CHECKPOINT_DURATION,
    "size": catalog.CHECKPOINT_SIZE,
    "interval": catalog.CHECKPOINT_INTERVAL,
}


class Totals:
    def __init__(self, spool: Spool, settings: Settings, health: Health) -> None:
        self.reader = Reader(spool)
        self._board = spool.board
        self._health = health
        self._lock = threading.Lock()
        self._figures = Figures(settings.window, settings.reward_buckets)
        self._seen = self._seen_at_tick = self._sample()
        self._rates = Rates(self._seen)
        self._last_progress: float | None = None
        self._phase_seconds: dict[str, float] = {}
        self._checkpoints: dict[Metric, float] = {}

    def tick(self) -> None:
        """Called once a second."""
        with self._lock:
            scraped = self._seen is not self._seen_at_tick
            self._rates.add(self._sample() if scraped else self._fold())
            self._seen_at_tick = self._seen

    def points(self) -> list[Point]:
        with self._lock:
            now = self._fold()
            return [*self._progress_points(now), *self._figures.points(), *self._other_points()]

    def progress_points(self) -> list[Point]:
        with self._lock:
            return list(self._progress_points(self._sample()))

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        with self._lock:
            self._fold()
            return self._figures.state()

    def summary(self, state: str, workers: int | None) -> Summary:
        header = self._board.header
        with self._lock:
            now = self._fold()
            rates = self._recent_rates(now)
            groups = {name: group.summary() for name, group in self._figures.groups.items()}
            values = self._figures.values
            return Summary(
                state=state,
                steps=int(self._board.global_step()),
                total_steps=int(header[board.TARGET_STEPS]) or None,
                updates=int(now.updates),
                episodes=int(self._board.global_episodes()),
                steps_per_second=rates.steps + rates.remote_steps if rates else None,
                updates_per_second=rates.updates if rates else None,
                seconds_left=self._seconds_left(now),
                groups={n: g for n, g in groups.items() if g.episodes or g.reward_percentiles},
                values={name: value.last for name, value in values.items()},
                smoothed={n: s for n, v in values.items() if (s := v.smoothed()) is not None},
                phase_seconds={name: seconds for name, seconds, _ in self._phases()},
                workers=workers,
                memory_used=int(header[board.MEMORY_USED]) or None,
                memory_limit=int(header[board.MEMORY_LIMIT]) or None,
            )

    def _sample(self) -> Sample:
        shared = self._board
        counts = (shared.steps(), shared.total(board.UPDATES), shared.header[board.REMOTE_STEPS])
        return Sample(time.monotonic(), *counts)

    def _fold(self) -> Sample:
        with self._health.guard("reading the spool"):
            for batch in self.reader.drain():
                for episodes, values, event in batch.spans():
                    if len(episodes) or len(values):
                        self._figures.add(batch.names, episodes, values)
                        self._last_progress = time.time()
                    if event:
                        self._apply(event)
        if self.reader.missed_segments and not self._board.ending():
            self.reader.missed_segments = False
            self._health.fault("the spool", "its files were removed, and records with them")
        for what in self._figures.left_out:
            self._health.warn_once(
                what, f"/metrics shows the first {_LIMITS[what]} {what}; the CSV files keep all"
            )
        now = self._sample()
        if (now.steps, now.updates) != (self._seen.steps, self._seen.updates):
            self._last_progress = time.time()
        self._seen = now
        return now

    def _apply(self, event: Event) -> None:
        if event["kind"] == "restored":
            self._figures.load_state(event["figures"])
        elif event["kind"] == "checkpoint":
            failures = self._checkpoints.get(catalog.CHECKPOINT_FAILURES, 0)
            self._checkpoints[catalog.CHECKPOINT_FAILURES] = failures + ("error" in event)
            for key, metric in _CHECKPOINT_GAUGES.items():
                if event.get(key) is not None:
                    self._checkpoints[metric] = event[key]

    def _recent_rates(self, now: Sample) -> Sample | None:
        return self._rates.per_second(now, RECENT_SECONDS)

    def _seconds_left(self, now: Sample) -> float | None:
        target = self._board.header[board.TARGET_STEPS]
        rates = self._rates.per_second(now, FORECAST_SECONDS)
        if target and rates and (rate := rates.steps + rates.remote_steps):
            return max(target - self._board.global_step(), 0) / rate
        return None

    def _phases(self) -> Iterator[tuple[str, float, int]]:
        for name, (seconds, active) in read_phases(self._board).items():
            # A phase that ends during the read is overcounted by microseconds, and counters
            # must not fall.
            self._phase_seconds[name] = seconds = max(seconds, self._phase_seconds.get(name, 0))
            yield name, seconds, active

    def _progress_points(self, now: Sample) -> Iterator[Point]:
        yield Point(catalog.STEPS, now.steps)
        yield Point(catalog.UPDATES, now.updates)
        yield Point(catalog.GLOBAL_STEP, self._board.host_step())
        if target := self._board.header[board.TARGET_STEPS]:
            yield Point(catalog.TARGET_STEPS, target)
        if rates := self._recent_rates(now):
            yield Point(catalog.STEP_RATE, rates.steps)
            yield Point(catalog.UPDATE_RATE, rates.updates)
        if now.steps:
            yield Point(catalog.SAMPLED_STEP_RATE, self._rates.sampled.distribution())
        if self._last_progress:
            yield Point(catalog.LAST_PROGRESS, self._last_progress)

    def _other_points(self) -> Iterator[Point]:
        for name, seconds, active in self._phases():
            yield Point(catalog.PHASE_SECONDS, seconds, (name,))
            yield Point(catalog.PHASE_ACTIVE, active, (name,))
        for metric, value in self._checkpoints.items():
            yield Point(metric, value)
        dropped = {
            **self._figures.left_out,
            "spool": self._board.total(board.DROPPED),
            "writers": self._board.header[board.WRITERS_REFUSED],
            "phases": self._board.header[board.PHASES_REFUSED],
        }
        for reason, count in dropped.items():
            if count or reason == "spool":
                yield Point(catalog.DROPPED, count, (reason,))
