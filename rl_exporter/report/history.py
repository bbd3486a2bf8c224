"""A run's surviving history: its rows, less the passes that a restore went back on."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..folder import tables
from ..folder.manifest import Attempt, Restore
from ..folder.tables import Table
from ..summary import is_evaluation
from .reading import Column, Piece, read_table
from .runs import Part, StoredRun, worst_state

_MOST_CURVES = 1000
_CLOCK_SLACK = 0.002  # rows are stamped to the millisecond


class Stretch(NamedTuple):
    """Training between one start or restore and the next."""

    attempt: int
    restore: Restore | None = None  # with which it began
    start: float = -math.inf
    stop: float = math.inf
    last_step: float = math.inf
    ended: float = math.inf  # by the next restore, while `stop` is where that restore went back to


class Curve(NamedTuple):
    steps: Column
    values: Column


def surviving_stretches(run: StoredRun) -> list[Stretch]:
    unused = unused_restores(run)
    stretches: list[Stretch] = []
    totals = (0, 0)
    for number, hosts in run.attempts.items():
        stretches += _stretches(number, [r for r in _restores_of(hosts) if r not in unused], totals)
        totals = sum(host.host_step for host in hosts), sum(host.host_episodes for host in hosts)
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
    return surviving + evaluations(run)


@functools.lru_cache(1)
def evaluations(run: StoredRun) -> list[Stretch]:
    """What followed each restore that no training did, as when the best is restored to be tried."""
    restores = _all_restores(run)
    ends = [(restore.time - _CLOCK_SLACK, restore.step_before) for _, restore in restores[1:]]
    ends.append((math.inf, max((host.step for host in run.latest), default=0)))
    counts_steps = any(step for _, step in ends) or any(r.step_before for _, r in restores)
    trained_until = _last_training_time(run) if restores and not counts_steps else -math.inf
    return [
        Stretch(number, restore, restore.time - _CLOCK_SLACK, stop)
        for (number, restore), (stop, reached) in zip(restores, ends, strict=False)
        if reached <= restore.step and restore.time - _CLOCK_SLACK > trained_until
    ]


def unused_restores(run: StoredRun) -> list[Restore]:
    """Those that only evaluations followed. They abandon nothing."""
    idle = [stretch.restore for stretch in evaluations(run)]
    restores = [restore for _, restore in _all_restores(run)]
    return [*itertools.takewhile(idle.__contains__, reversed(restores))][::-1]


def abandoned_steps(run: StoredRun, attempt: int) -> Iterator[list[int]]:
    """From and to, for each of its restores from which training went on."""
    idle, reached = [stretch.restore for stretch in evaluations(run)], 0
    for number, restore in _all_restores(run):
        reached = max(reached, restore.step_before)
        if restore not in idle:
            if number == attempt and restore.step < reached:
                yield [restore.step, reached]
            reached = 0


def last_training_attempt(run: StoredRun) -> list[Attempt]:
    """Its hosts. Later attempts took no step, so their settings say nothing of the history."""
    found, reached = run.latest, 0
    for hosts in run.attempts.values():
        starts = [reached, *(restore.step for restore in _restores_of(hosts))]
        reached = max(host.step for host in hosts)
        stops = [*(restore.step_before for restore in _restores_of(hosts)), reached]
        if any(stop > start for start, stop in zip(starts, stops, strict=True)):
            found = hosts
    return found


def training_state(run: StoredRun) -> str:
    """The run's state, but evaluating a training that was cut short doesn't finish it."""
    unused = unused_restores(run) if run.state == "finished" else []
    # A resume that finds nothing left to do restores the last step, and has met its target.
    if unused and unused[0].step < max(unused[0].step_before, run.manifest.total_steps or 0):
        return worst_state(last_training_attempt(run))
    return run.state


def _last_training_time(run: StoredRun) -> float:
    """For a program that counts no steps: that of its last episode, or else of its last value."""
    last = 0.0
    for table, key in ((tables.EPISODES, "group"), (tables.VALUES, "name")):
        for part in run.parts:
            for piece in read_table(part.path, table, ("time", key)):
                last = np.nanmax(piece.columns["time"][~_is_of_evaluation(piece)], initial=last)
        if last:
            break
    return last


def _is_of_evaluation(piece: Piece) -> NDArray[np.bool_]:
    names = piece.columns.get("group", piece.columns.get("name", np.nan))
    return np.isin(names, np.flatnonzero([*map(is_evaluation, piece.texts)]))


def _all_restores(run: StoredRun) -> list[tuple[int, Restore]]:
    """In order, each with its attempt."""
    return [(n, restore) for n, hosts in run.attempts.items() for restore in _restores_of(hosts)]


def _restores_of(hosts: list[Attempt]) -> list[Restore]:
    return max((host.restores for host in hosts), key=lambda each: len(each), default=[])


def _stretches(number: int, restores: list[Restore], totals: tuple[int, int]) -> list[Stretch]:
    """`totals` are the steps and episodes that the attempt started from."""
    stretches = [Stretch(number)]
    for index, restore in enumerate(restores):
        start = restore.time - _CLOCK_SLACK
        if index == 0 and restore.attempt < number:  # the restore with which an attempt begins
            stretches = []
            if (restore.step_before, restore.episodes_before) <= totals:  # so no clock is needed
                start = -math.inf
        else:
            stretches[-1] = stretches[-1]._replace(ended=start)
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
                in_time = times <= stretch.stop
                if 0 < stretch.last_step < math.inf:  # a checkpoint is often evaluated once saved
                    late = (steps == stretch.last_step) & (times <= stretch.ended)
                    in_time |= late & _is_of_evaluation(piece)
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
