"""Which stretches of a run survived its restores, and which were only evaluations."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..folder import tables
from ..folder.manifest import Attempt, Restore
from ..summary import is_evaluation
from .reading import Piece, read_table
from .runs import StoredRun, worst_state

CLOCK_SLACK = 0.002  # rows are stamped to the millisecond


class Stretch(NamedTuple):
    """Training between one start or restore and the next."""

    attempt: int
    restore: Restore | None = None  # with which it began
    start: float = -math.inf
    stop: float = math.inf
    last_step: float = math.inf
    ended: float = math.inf  # by the next restore, while `stop` is where that restore went back to


def surviving_stretches(run: StoredRun) -> list[Stretch]:
    unused = unused_restores(run)
    stretches = [stretch for number in run.attempts for stretch in _stretches(run, number, unused)]
    surviving: list[Stretch] = []
    back_to: Restore | None = None
    for stretch in reversed(stretches):
        if back_to:
            if stretch.attempt != back_to.attempt or stretch.start > back_to.saved:
                continue
            # By time as well as by step: on several hosts, a row's step may be a second old.
            stretch = stretch._replace(stop=back_to.saved + CLOCK_SLACK, last_step=back_to.step)
        surviving.append(stretch)
        back_to = stretch.restore
    return surviving + evaluations(run)


@functools.lru_cache(1)
def evaluations(run: StoredRun) -> list[Stretch]:
    """What followed each restore that no training did, as when the best is restored to be tried."""
    restores = _all_restores(run)
    ends = [
        (restore.time - CLOCK_SLACK, _step_left(run, number, restore))
        for number, restore in restores[1:]
    ]
    ends.append((math.inf, max((host.step for host in run.latest), default=0)))
    counts_steps = any(step for _, step in ends) or any(r.step_before for _, r in restores)
    trained_until = _last_training_time(run) if restores and not counts_steps else -math.inf
    return [
        Stretch(number, restore, restore.time - CLOCK_SLACK, stop)
        for (number, restore), (stop, reached) in zip(restores, ends, strict=False)
        if reached <= restore.step and restore.time - CLOCK_SLACK > trained_until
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
                last = np.nanmax(piece.columns["time"][~is_of_evaluation(piece)], initial=last)
        if last:
            break
    return last


def is_of_evaluation(piece: Piece) -> NDArray[np.bool_]:
    names = piece.columns.get("group", piece.columns.get("name", np.nan))
    return np.isin(names, np.flatnonzero([*map(is_evaluation, piece.texts)]))


def _all_restores(run: StoredRun) -> list[tuple[int, Restore]]:
    """In order, each with its attempt."""
    return [(n, restore) for n, hosts in run.attempts.items() for restore in _restores_of(hosts)]


def _restores_of(hosts: list[Attempt]) -> list[Restore]:
    return max((host.restores for host in hosts), key=lambda each: len(each), default=[])


def _opens(run: StoredRun, number: int, restore: Restore) -> bool:
    """Whether the attempt begins with it. What the attempt did before was a warm-up."""
    return restore.attempt < number and restore is _restores_of(run.attempts[number])[0]


def _step_left(run: StoredRun, number: int, restore: Restore) -> int:
    return _totals_before(run, number)[0] if _opens(run, number, restore) else restore.step_before


def _totals_before(run: StoredRun, number: int) -> tuple[int, int]:
    hosts = run.attempts.get(max((n for n in run.attempts if n < number), default=0), [])
    return sum(host.host_step for host in hosts), sum(host.host_episodes for host in hosts)


def _stretches(run: StoredRun, number: int, unused: list[Restore]) -> list[Stretch]:
    stretches = [Stretch(number)]
    for restore in (each for each in _restores_of(run.attempts[number]) if each not in unused):
        start = restore.time - CLOCK_SLACK
        if _opens(run, number, restore):
            stretches = []
            if (restore.step_before, restore.episodes_before) <= _totals_before(run, number):
                start = -math.inf  # there was no warm-up, so no clock need be trusted
        else:
            stretches[-1] = stretches[-1]._replace(ended=start)
        stretches.append(Stretch(number, restore, start))
    return stretches
