"""TensorBoard events, through TensorBoard's own protocol buffers and record writer."""

import io
import json
import math
import socket
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import catalog
from ..catalog import Distribution, Point
from ..extras import needs
from ..files import append_whole
from ..folder.tables import GPU_COLUMNS, HOST_COLUMNS, PROGRESS
from ..spool.batch import Batch
from ..spool.rows import LENGTH, REWARD, STEP, TIME, VALUE, Rows
from ..training.figures import MAX_GROUPS, MAX_NAMES, by_name

with needs("tensorboard"):
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.plugins.text.summary_v2 import text_pb
    from tensorboard.summary.writer.record_writer import RecordWriter

_POINTS_A_BATCH = 50  # of one curve; TensorBoard itself draws only a thousand in all
_MAX_CURVES = MAX_NAMES + 2 * MAX_GROUPS
_HARDWARE = {m: name for name, m in (HOST_COLUMNS | GPU_COLUMNS).items() if name not in PROGRESS}


class TensorBoardOutput:
    def __init__(self, part: Path, attempt: int, config: dict[str, Any]) -> None:
        name = f"events.out.tfevents.{time.time():.0f}.{socket.gethostname()}.{attempt:04}"
        self._path = part / "tensorboard" / name
        self._points_written: Counter[str] = Counter()
        self._counts_written: dict[str, list[int]] = {}
        self._restored_step: int | None = None  # until training goes on from there
        # Indented, it is a Markdown code block and so stays text.
        text = text_pb("config", textwrap.indent(json.dumps(config, indent=1), "    "))
        self._opening = [
            Event(wall_time=time.time(), file_version="brain.Event:2"),
            Event(wall_time=time.time(), summary=text),
        ]

    def write_batch(self, batch: Batch, clock_offset: float) -> None:
        self._write(self._batch_events(batch, clock_offset))

    def write_snapshot(self, points: list[Point], step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        for metric, value, labels in points:
            if metric is catalog.REWARD and isinstance(value, Distribution):
                self._add_histogram(event, f"reward_distribution/{labels[0]}", value)
            elif metric is catalog.REWARD_BEST:
                event.summary.value.add(tag=f"best_reward/{labels[0]}", simple_value=value)
            elif metric in _HARDWARE:
                tag = "/".join(("system", _HARDWARE[metric], *labels[:1]))
                event.summary.value.add(tag=tag, simple_value=value)
        self._write([*self._go_back(step), event])

    def _batch_events(self, batch: Batch, clock_offset: float) -> Iterator[Event]:
        for episodes, values, event in batch.spans():
            yield from self._go_back(max(t[:, STEP].max(initial=0) for t in (episodes, values)))
            for group, table in by_name(episodes, batch.names):
                yield from self._curve(f"reward/{group}", table, REWARD, clock_offset)
                known = table[~np.isnan(table[:, LENGTH])]
                yield from self._curve(f"length/{group}", known, LENGTH, clock_offset)
            for name, table in by_name(values, batch.names):
                yield from self._curve(f"values/{name}", table, VALUE, clock_offset)
            if event and event["kind"] == "restored":
                self._restored_step = event["restore"]["step"]
                if not event["restore"]["step_before"]:  # the program may count no steps
                    yield from self._go_back(math.inf)

    def _go_back(self, step: float) -> Iterator[Event]:
        """Has TensorBoard drop what came after a checkpoint, but not for a mere evaluation."""
        if (restored := self._restored_step) is not None and step > restored:
            self._restored_step = None
            yield _start(restored + 1)

    def _curve(self, tag: str, table: Rows, column: int, clock_offset: float) -> Iterator[Event]:
        """Rows become their mean where they share a step, or where they are too many."""
        before = self._points_written
        if not len(table) or (tag not in before and len(before) >= _MAX_CURVES):
            return
        steps = table[:, STEP]
        if not steps[-1]:  # the program counts no steps
            steps = before[tag] + np.arange(len(table), dtype=float)
        before[tag] += len(table)
        starts = np.flatnonzero(np.diff(steps, prepend=-1))
        starts = starts[:: -(-len(starts) // _POINTS_A_BATCH)]
        stops = np.append(starts[1:], len(table))
        with np.errstate(all="ignore"):
            means = np.add.reduceat(table[:, column], starts) / (stops - starts)
        for last, mean in zip(stops - 1, means, strict=True):
            event = Event(wall_time=table[last, TIME] + clock_offset, step=int(steps[last]))
            event.summary.value.add(tag=tag, simple_value=mean)
            yield event

    def _add_histogram(self, event: Event, tag: str, distribution: Distribution) -> None:
        """Of the episodes since the last one."""
        counts = np.subtract(distribution.counts, self._counts_written.get(tag, 0))
        self._counts_written[tag] = distribution.counts
        if len(used := np.flatnonzero(counts)):
            edges = [distribution.bounds[0], *distribution.bounds, distribution.bounds[-1]]
            histogram = event.summary.value.add(tag=tag).histo
            histogram.min, histogram.max = edges[used[0]], edges[used[-1] + 1]
            histogram.num = counts.sum()
            histogram.bucket_limit.extend(edges[used[0] + 1 : used[-1] + 2])
            histogram.bucket.extend(counts[used[0] : used[-1] + 1].tolist())

    def _write(self, events: Iterable[Event]) -> None:
        if self._opening and not self._path.parent.exists():
            self._opening = [*self._opening[:2], _start(0)]  # one reader ignores a run's first
        records = RecordWriter(buffer := io.BytesIO())
        for event in (*self._opening, *events):
            records.write(event.SerializeToString())
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab", buffering=0) as file:
            append_whole(file, file.tell(), buffer.getvalue())
        self._opening = []


def _start(step: int) -> Event:
    return Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START))
