"""A run's surviving history: its rows, less the passes that a restore went back on."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..folder import tables
from ..folder.manifest import Attempt, Restore
from ..folder.tables import Table
from .reading import Column, Piece, read_table
from .runs import Part, StoredRun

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
    unused = unused_restore(run)
    stretches = [
        stretch
        for number, hosts in run.attempts.items()
        for stretch in _stretches(number, [r for r in _restores(hosts) if r is not unused])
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
    return surviving


def unused_restore(run: StoredRun) -> Restore | None:
    """A last restore that no training followed, as when the best is restored to be evaluated."""
    last = next(reversed(_restores(run.latest)), None)
    ended = run.state != "running"
    return last if last and ended and max(host.step for host in run.latest) <= last.step else None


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
    if any(stretch.stop < math.inf for stretch in stretches):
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
    run: StoredRun, table: Table, last_bytes: int | None = None, most: int = 1000
) -> dict[str, Curve]:
    """Rewards by group, or values by name, in order of step. Only the first `most` are read."""
    key, value = ("group", "reward") if table is tables.EPISODES else ("name", "value")
    found: dict[str, tuple[list[Column], list[Column]]] = {}
    for part in run.parts:
        for columns, texts in surviving_rows(run, part, table, ("step", key, value), last_bytes):
            for index, name in enumerate(texts):
                if name in found or len(found) < most:
                    chosen = columns[key] == index
                    steps, values = found.setdefault(name, ([], []))
                    steps.append(columns["step"][chosen])
                    values.append(columns[value][chosen])
    joined = {name: in_order(*map(np.concatenate, found.pop(name))) for name in list(found)}
    return {name: curve for name, curve in joined.items() if len(curve.steps)}


def in_order(steps: Column, values: Column) -> Curve:
    if (steps[1:] >= steps[:-1]).all():
        return Curve(steps, values)
    order = steps.argsort(kind="stable")
    return Curve(steps[order], values[order])
