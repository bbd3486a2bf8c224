"""A run's surviving history: its rows, less the passes that a restore went back on."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..folder import tables
from ..folder.tables import Table
from .reading import Column, Piece, read_table
from .runs import Part, StoredRun
from .stretches import is_of_evaluation, surviving_stretches

_MOST_CURVES = 1000


class Curve(NamedTuple):
    steps: Column
    values: Column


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
                in_time = times <= stretch.stop
                if 0 < stretch.last_step < math.inf:  # a checkpoint is often evaluated once saved
                    late = (steps == stretch.last_step) & (times <= stretch.ended)
                    in_time |= late & is_of_evaluation(piece)
                inside &= (times >= stretch.start) & in_time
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
