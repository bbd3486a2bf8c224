"""Everything that follows from episodes and logged values, within the limits on series."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import Any, TypeVar

import numpy as np

from .. import catalog
from ..catalog import Point
from ..spool.rows import REWARD, TAG, VALUE, Rows
from .episodes import Group
from .values import Value

MAX_GROUPS = 256
MAX_NAMES = 1000
NO_STATE: dict[str, Any] = {"groups": {}, "values": {}}
_OTHER_NAMES = "(other)"

_Tracked = TypeVar("_Tracked")


def by_name(table: Rows, names: Sequence[str]) -> Iterator[tuple[str, Rows]]:
    """Split a table by its tags. Each part stays in time order."""
    if len(table):
        table = table[table[:, TAG].argsort(kind="stable")]
        tags = table[:, TAG]
        starts = [0, *((tags[1:] != tags[:-1]).nonzero()[0] + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(table)], strict=True):
            yield names[int(tags[start])], table[start:stop]


class Figures:
    def __init__(self, window: int, reward_buckets: Sequence[float]) -> None:
        self._new_group = functools.partial(Group, window, reward_buckets)
        # With its counters at 0 from the start, rate() sees the first episodes too.
        self.groups = {"train": self._new_group()}
        self.values: dict[str, Value] = {}
        self.left_out: Counter[str] = Counter()
        self._nonfinite: Counter[str] = Counter()

    def add(self, names: Sequence[str], episodes: Rows, values: Rows) -> None:
        with np.errstate(all="ignore"):
            for name, table in by_name(episodes, names):
                if group := _track(self.groups, name, MAX_GROUPS, self._new_group):
                    group.add(table)
                else:
                    self.left_out["groups"] += len(table)
            for name, table in by_name(values, names):
                if value := _track(self.values, name, MAX_NAMES, Value):
                    value.add(table[:, VALUE])
                else:
                    self.left_out["names"] += len(table)
        if count := len(episodes) - int(np.isfinite(episodes[:, REWARD]).sum()):
            self._nonfinite["reward"] += count
        for name, table in by_name(values[~np.isfinite(values[:, VALUE])], names):
            self._nonfinite[name if name in self.values else _OTHER_NAMES] += len(table)

    def points(self) -> Iterator[Point]:
        for name, group in self.groups.items():
            yield from group.points(name)
        for name, value in self.values.items():
            yield from value.points(name)
        for name, count in {"reward": 0, **self._nonfinite}.items():
            yield Point(catalog.NONFINITE, count, (name,))

    def state(self) -> dict[str, Any]:
        return {
            "groups": {name: group.state() for name, group in self.groups.items()},
            "values": {name: list(astuple(value)) for name, value in self.values.items()},
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for name in state["groups"]:
            _track(self.groups, name, MAX_GROUPS, self._new_group)
        for name, group in self.groups.items():
            group.load_state(state["groups"].get(name))
        self.values = {name: Value(*fields) for name, fields in state["values"].items()}


def _track(
    tracked: dict[str, _Tracked], name: str, limit: int, new: Callable[[], _Tracked]
) -> _Tracked | None:
    if name not in tracked and len(tracked) < limit:
        tracked[name] = new()
    return tracked.get(name)
