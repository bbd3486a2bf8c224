"""Replays a run's files through the live code, as timestamped samples for Prometheus's backfill."""

import urllib.parse
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from .. import catalog
from ..about import attempt_points, config_points
from ..catalog import Point
from ..folder import tables
from ..folder.manifest import Attempt
from ..folder.tables import Table
from ..outputs.exposition import Format
from ..spool import rows
from ..training.figures import NO_STATE, Figures
from .reading import progress, read_table
from .runs import Part, StoredRun
from .samples import Samples, read_samples
from .stretches import CLOCK_SLACK

_LONG_RUN_SECONDS = 3600
_THINNING = 3  # past that, every third sample: one each 15 s
_NO_ROWS = np.empty((0, rows.WIDTH))


def write(run: StoredRun, file: BinaryIO) -> None:
    for part in run.parts:
        samples = read_samples(part)
        recorded = _Recorded(part)
        with progress("samples", len(samples.times), " samples") as bar:
            for attempt in part.manifest.attempts:
                labels = {"job": "rl-exporter", "instance": instance(attempt)}
                labels |= {"run": run.manifest.name, "run_id": run.manifest.run_id}
                form = Format("application/openmetrics-text", labels | run.manifest.labels)
                for when, points in _replay(part, attempt, samples, recorded):
                    file.write(form.samples_at(points, when).encode())
                    bar.update(int(samples.times.searchsorted(when)) - bar.n)
    file.write(b"# EOF\n")


def instance(attempt: Attempt) -> str:
    return f"{attempt.host}:{urllib.parse.urlsplit(attempt.url).port}"


def _replay(
    part: Part, attempt: Attempt, samples: Samples, recorded: "_Recorded"
) -> Iterator[tuple[float, list[Point]]]:
    manifest = part.manifest
    figures = Figures(manifest.window, manifest.reward_buckets)
    constant = [
        Point(catalog.MEMORY_THRESHOLD, manifest.ram_threshold),
        *config_points(attempt.config),
    ]
    if manifest.total_steps:
        constant.append(Point(catalog.TARGET_STEPS, manifest.total_steps))
    indexes = np.flatnonzero(samples.attempts == attempt.number).tolist()
    if indexes and samples.times[indexes[-1]] - attempt.started > _LONG_RUN_SECONDS:
        indexes = [*indexes[:-1:_THINNING], indexes[-1]]
    for index in indexes:
        last, when = index == indexes[-1], float(samples.times[index])
        recorded.fold(figures, attempt.number, np.inf if last else when)
        # A killed attempt was running when last heard from, as a scraper would have seen.
        state = attempt.state if last and attempt.state != "killed" else "running"
        about = attempt_points(attempt, manifest.device, state)
        yield when, [*about, *constant, *samples.points(index), *figures.points()]


class _Recorded:
    """A part's episodes and values, and the restores that took its figures back."""

    def __init__(self, part: Part) -> None:
        self._episodes, self._values = _Feed(part, tables.EPISODES), _Feed(part, tables.VALUES)
        self._saved: dict[float, dict[str, Any]] = {}  # figures, by the time of their checkpoint
        events = []  # attempt, time, whether it is a restore, the time of the checkpoint
        for attempt in part.manifest.attempts:
            for restore in attempt.restores:
                events.append((restore.attempt, restore.saved, False, restore.saved))
                events.append((attempt.number, restore.time, True, restore.saved))
        self._events = sorted(events, reverse=True)

    def fold(self, figures: Figures, attempt: int, until: float) -> None:
        while self._events and self._events[-1][:2] <= (attempt, until):
            number, when, restores, saved = self._events.pop()
            if number == attempt:
                self._add_rows(figures, attempt, when + (-CLOCK_SLACK if restores else CLOCK_SLACK))
                if restores:
                    figures.load_state(self._saved.get(saved, NO_STATE))
                else:
                    self._saved[saved] = figures.state()
        self._add_rows(figures, attempt, until)

    def _add_rows(self, figures: Figures, attempt: int, until: float) -> None:
        for names, table in self._episodes.take(attempt, until):
            figures.add(names, table, _NO_ROWS)
        for names, table in self._values.take(attempt, until):
            figures.add(names, _NO_ROWS, table)


class _Feed:
    """A file's rows in the layout of the spool, handed out up to a moment at a time."""

    def __init__(self, part: Part, table: Table) -> None:
        episode = ("group", "time", "attempt", "reward", "length", "duration")
        self._columns = episode if table is tables.EPISODES else ("name", *episode[1:3], "value")
        self._pieces = read_table(part.path, table, self._columns)
        self._names: list[str] = []
        self._rows = _NO_ROWS

    def take(self, attempt: int, until: float) -> Iterator[tuple[list[str], rows.Rows]]:
        while True:
            attempts = self._rows[:, rows.STEP]  # the figures don't need the step
            due = (attempts < attempt) | (
                (attempts == attempt) & (self._rows[:, rows.TIME] <= until)
            )
            count = len(due) if due.all() else int(due.argmin())
            yield self._names, self._rows[:count][attempts[:count] == attempt]
            self._rows = self._rows[count:]
            if len(self._rows) or (piece := next(self._pieces, None)) is None:
                return
            table = np.column_stack([piece.columns[name] for name in self._columns])
            self._names, self._rows = piece.texts, table[~np.isnan(table[:, rows.TIME])]
