"""A run's surviving history: its rows, less the passes that a restore went back on."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..folder import tables
from ..folder.manifest import Attempt, Restore
from ..folder.tables import Table
from .reading import Column, Piece, read_table
from .runs import Part, StoredRun

_MOST_CURVES = 1000
_CLOCK_SLACK = 0.002  # rows are stamped to the millisecond


class Stretch(NamedTuple):
    """Training between one start or restore and the next."""

    attempt: int
    restore: Restore | None = None  # with which it began
    start: float = -math.inf
    stop: float = math.inf
    last_step: float = math.inf


class Curve(NamedTuple):
    steps: Column
    values: Column


def surviving_stretches(run: StoredRun) -> list[Stretch]:
    unused = unused_restores(run)
    skipped = [restore for _, restore in unused]
    stretches = [
        stretch
        for number, hosts in run.attempts.items()
        for stretch in _stretches(number, [r for r in _restores(hosts) if r not in skipped])
    ]
    surviving: list[Stretch] = []
    back_to: Restore | None = None
    for stretch in reversed(stretches):
        if back_to:
            if stretch.attempt != back_to.attempt or stretch.start > back_to.saved:
                continue
            # By time as well as by step: on several hosts, a row's step may be a second old.
            stretch = stretch._replace(stop=back_to.saved + _CLOCK_SLACK, last_step=back_to.step)
        surviving.append(stretch)
        back_to = stretch.restore
    # What followed an unused restore is an evaluation, at a step that training had long passed.
    return surviving + [Stretch(number, start=r.time - _CLOCK_SLACK) for number, r in unused]


@functools.lru_cache(1)
def unused_restores(run: StoredRun) -> list[tuple[int, Restore]]:
    """The last restores, with their attempts, if no training followed them: as when the best is
    restored to be evaluated."""
    if run.state == "running":
        return []
    restores = [(n, restore) for n, hosts in run.attempts.items() for restore in _restores(hosts)]
    reached = max((host.step for host in run.latest), default=0)
    if restores and not (reached or any(restore.step_before for _, restore in restores)):
        trained = _last_training_time(run)
        return [(number, r) for number, r in restores if r.time - _CLOCK_SLACK > trained]
    unused: list[tuple[int, Restore]] = []
    while restores and reached <= restores[-1][1].step:
        unused.insert(0, restores.pop())
        reached = unused[0][1].step_before
    return unused


def _last_training_time(run: StoredRun) -> float:
    """For a program that counts no steps: that of its last episode, or else of its last value."""
    last = 0.0
    for table, key in ((tables.EPISODES, "group"), (tables.VALUES, "name")):
        for part in run.parts:
            for columns, texts in read_table(part.path, table, ("time", key)):
                trains = columns[key] != (texts.index("eval") if "eval" in texts else -1)
                last = np.nanmax(columns["time"][trains], initial=last)
        if last:
            break
    return last


def _restores(hosts: list[Attempt]) -> list[Restore]:
    return max((host.restores for host in hosts), key=lambda each: len(each), default=[])


def _stretches(number: int, restores: list[Restore]) -> list[Stretch]:
    stretches = [Stretch(number)]
    for index, restore in enumerate(restores):
        start = restore.time - _CLOCK_SLACK
        if index == 0 and restore.attempt < number:  # the restore with which an attempt begins
            stretches, start = [], -math.inf
        stretches.append(Stretch(number, restore, start))
    return stretches


def surviving_rows(
    run: StoredRun, part: Part, table: Table, columns: Sequence[str], last_bytes: int | None = None
) -> Iterator[Piece]:
    stretches = surviving_stretches(run)
    needed = ["step", "attempt"] if len(run.attempts) > 1 or len(stretches) > 1 else ["step"]
    if any(stretch.stop < math.inf or stretch.start > -math.inf for stretch in stretches):
        needed.append("time")
    for piece in read_table(part.path, table, [*{*needed, *columns}], last_bytes):
        steps = piece.columns["step"]
        kept = np.zeros(len(steps), bool)
        for stretch in stretches:
            first_step = stretch.restore.step if stretch.restore else 0
            inside = (steps >= first_step) & (steps <= stretch.last_step)
            if "attempt" in needed:
                inside &= piece.columns["attempt"] == stretch.attempt
            if "time" in needed:
                times = piece.columns["time"]
                inside &= (times >= stretch.start) & (times <= stretch.stop)
            kept |= inside
        yield piece._replace(columns={name: piece.columns[name][kept] for name in columns})


def curves(
    run: StoredRun,
    table: Table,
    last_bytes: int | None = None,
    *,
    names: Collection[str] | None = None,
    along: str = "step",
) -> dict[str, Curve]:
    """Rewards by group, or values by name: those `names`, or else the first thousand."""
    key, value = ("group", "reward") if table is tables.EPISODES else ("name", "value")
    found: dict[str, tuple[list[Column], list[Column]]] = {}
    for part in run.parts:
        for columns, texts in surviving_rows(run, part, table, (along, key, value), last_bytes):
            for index, name in enumerate(texts):
                if name in found or (len(found) < _MOST_CURVES if names is None else name in names):
                    chosen = columns[key] == index
                    steps, values = found.setdefault(name, ([], []))
                    steps.append(columns[along][chosen])
                    values.append(columns[value][chosen])
    joined = {name: in_order(*map(np.concatenate, found.pop(name))) for name in list(found)}
    return {name: curve for name, curve in joined.items() if len(curve.steps)}


def in_order(steps: Column, values: Column) -> Curve:
    if (steps[1:] >= steps[:-1]).all():
        return Curve(steps, values)
    order = steps.argsort(kind="stable")
    return Curve(steps[order], values[order])
