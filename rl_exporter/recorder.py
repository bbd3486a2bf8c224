"""The calls that training loops make. They write to the spool, and do nothing else.

`step`, `episode` and `log` handle plain numbers without calling another Python function, which
would cost as much as all their work. Anything else goes through a checked path. `episode` has
no keyword-only parameters, since those slow every call down by a fifteenth.
"""

import functools
import struct
from collections.abc import Callable, Mapping
from math import inf, nan
from operator import index
from pathlib import Path
from time import monotonic
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from . import arguments, deferred
from .arguments import MAX_LENGTH, PLAIN_INTEGERS, PLAIN_NUMBERS
from .spool import rows
from .spool.board import EPISODES, FRESH_UNTIL, STEPS, UPDATES
from .spool.phases import Phase
from .spool.pool import pool_for
from .spool.rows import ROW_BYTES

MAX_STEPS_AT_ONCE = 10**12
MAX_EPISODES_AT_ONCE = 5_000_000
_MAX_CACHED_PHASES = 1000
_ONE = 1
_PLAIN_COUNT = 2**29  # small enough for the interpreter's fast comparison
_pack_episode = rows.record_struct(3).pack_into
_UNPACKABLE = (struct.error, OverflowError)  # the segment is full, or a number is too large
_NOT_READY = (AttributeError, KeyError, TypeError, *_UNPACKABLE)  # or no writer, or a new name


class Recorder:
    def __init__(self, spool_path: Path) -> None:
        self._pool = pool_for(spool_path)
        self._board = self._pool.board
        self._local = self._pool.local
        self._counting = self._pool.counting
        self._phases: dict[str, Phase] = {}

    def step(self, n: SupportsIndex = _ONE) -> None:
        """Count `n` environment steps."""
        try:
            writer = self._counting.writer
        except AttributeError:
            writer = self._pool.writer().counter
        if n is _ONE:
            writer.cells[STEPS] = writer.steps = writer.steps + 1.0
        elif (type(n) is int or type(n := _unboxed(n)) is int) and n >= 0 and n <= _PLAIN_COUNT:
            writer.cells[STEPS] = writer.steps = writer.steps + n
        else:
            self._check_count(self.step, n)

    def update(self, n: SupportsIndex = _ONE) -> None:
        """Count `n` gradient updates."""
        try:
            writer = self._counting.writer
        except AttributeError:
            writer = self._pool.writer().counter
        if n is _ONE:
            writer.cells[UPDATES] = writer.updates = writer.updates + 1.0
        elif (type(n) is int or type(n := _unboxed(n)) is int) and n >= 0 and n <= _PLAIN_COUNT:
            writer.cells[UPDATES] = writer.updates = writer.updates + n
        else:
            self._check_count(self.update, n)

    def _check_count(self, add: Callable[[int], None], n: Any) -> None:
        if deferred.is_on_gpu(n):
            deferred.check_number("n", n)
            return deferred.when_copied([n], add)
        times, rest = divmod(arguments.count("n", n, most=MAX_STEPS_AT_ONCE), _PLAIN_COUNT)
        for amount in [_PLAIN_COUNT] * times + [rest]:
            add(amount)

    @property
    def steps(self) -> int:
        """The global step: the run's total over all threads, processes and attempts."""
        try:
            writer = self._local.writer
        except AttributeError:
            return int(self._board.global_step())
        if writer.cells[FRESH_UNTIL] != inf:  # unless it is the only writer, and is up to date
            writer.refresh()
        return int(writer.counter.steps + writer.others)

    def episode(
        self,
        reward: SupportsFloat,
        length: SupportsIndex | None = None,
        group: str = "train",
        duration: SupportsFloat | None = None,
    ) -> None:
        """Record one finished episode: its total reward, its steps, and its duration in seconds.

        `group` is a skill, a task or "eval". This call counts no steps.
        """
        if (
            type(reward) is not float
            and type(reward) not in PLAIN_NUMBERS
            and type(reward := _unboxed(reward)) not in PLAIN_NUMBERS
        ):
            return self._check_episode(reward, length, group, duration)
        steps: Any
        if type(length) is int and length >= 0 and length <= MAX_LENGTH:
            steps = length
        elif length is None:
            steps = nan
        elif not (type(steps := _unboxed(length)) is int and 0 <= steps <= MAX_LENGTH):
            return self._check_episode(reward, length, group, duration)
        if duration is None:
            seconds = nan
        elif type(duration) is float and 0.0 <= duration < inf:
            seconds = duration
        else:
            return self._check_episode(reward, length, group, duration)
        now = monotonic()
        try:
            writer = self._local.writer
            if now > writer.cells[FRESH_UNTIL]:
                writer.refresh()
            step = writer.counter.steps + writer.others
            tag = writer.groups[group]
            at = writer.at
            writer.at = at + ROW_BYTES
            try:
                _pack_episode(writer.segment, at, tag, now, step, reward, steps, seconds)
            except _UNPACKABLE:
                writer.at = at
                raise
            writer.published[0] = writer.at
            writer.cells[EPISODES] = writer.episodes = writer.episodes + 1.0
            return
        except _NOT_READY:
            pass
        self._check_episode(reward, length, group, duration)

    def _check_episode(self, reward: Any, length: Any, group: str, duration: Any) -> None:
        group = arguments.text("group", group)
        given = (reward, length, duration)
        if any(map(deferred.is_on_gpu, given)):
            for argument, value in zip(("reward", "length", "duration"), given, strict=True):
                if value is not None:
                    deferred.check_number(argument, value)
            return deferred.when_copied(given, lambda r, n, d: self._check_episode(r, n, group, d))
        reward = arguments.number("reward", reward)
        length = None if length is None else arguments.count("length", length, most=MAX_LENGTH)
        duration = None if duration is None else arguments.seconds("duration", duration)
        writer = self._pool.writer()
        writer.global_step()
        if writer.group_tag(group, 1) is not None:
            self.episode(reward, length, group=group, duration=duration)

    def episodes(
        self, rewards: ArrayLike, lengths: ArrayLike | None = None, *, group: str = "train"
    ) -> None:
        """Record many finished episodes, from sequences, arrays or tensors of equal length."""
        group = arguments.text("group", group)
        if deferred.is_on_gpu(rewards) or deferred.is_on_gpu(lengths):
            _check_shapes(np.shape(rewards), None if lengths is None else np.shape(lengths))
            given = (rewards, lengths)
            return deferred.when_copied(given, lambda r, n: self.episodes(r, n, group=group))
        rewards = arguments.numbers("rewards", rewards)
        lengths = None if lengths is None else arguments.lengths("lengths", lengths)
        _check_shapes(rewards.shape, None if lengths is None else lengths.shape)
        if len(rewards):
            writer = self._pool.writer()
            table = np.empty((len(rewards), rows.WIDTH))
            table[:] = (0, monotonic(), writer.global_step(), 0, nan, nan)
            table[:, rows.REWARD] = rewards
            if lengths is not None:
                table[:, rows.LENGTH] = lengths
            writer.append_episodes(group, table)

    def log(
        self, values: Mapping[str, SupportsFloat] | None = None, /, **named: SupportsFloat
    ) -> None:
        """Record named numbers: `log(loss=0.1)`, or `log({"train/loss": 0.1})`."""
        if values is not None:
            if named or type(values) is not dict:
                return self._check_log(values, named)
            named = values
        try:
            writer = self._local.writer
        except AttributeError:
            return self._check_log(named, {})
        key: Any
        numbers: tuple[Any, ...] | None
        if (count := len(named)) == 1:  # the commonest call, and a third cheaper with no sequences
            [key], numbers = named, None
            value = named[key]
            if (
                type(value) is not float
                and type(value) not in PLAIN_NUMBERS
                and type(value := _unboxed(value)) not in PLAIN_NUMBERS
            ):
                return self._check_log(named, {})
        else:
            key = numbers = None
            for key in named:  # noqa: B007 - the cheapest way to the first name
                break
            try:
                key, pick = writer.usual_names[key]
                if len(key) == count:
                    numbers = pick(named)
            except KeyError:
                pass
            if numbers is None:
                key, numbers = tuple(named), tuple(named.values())
            for value in numbers:
                if type(value) is not float and type(value) not in PLAIN_NUMBERS:
                    numbers = tuple(map(_unboxed, numbers))
                    if not PLAIN_NUMBERS.issuperset(map(type, numbers)):
                        return self._check_log(named, {})
                    break
        now = monotonic()
        try:
            if now > writer.cells[FRESH_UNTIL]:
                writer.refresh()
            try:  # both kinds of call reserve and fill with no branch in between: see Writer
                if numbers is None:
                    tag, size, pack = writer.layouts[key]
                    at = writer.at
                    writer.at = at + size
                    pack(writer.segment, at, tag, now, writer.counter.steps + writer.others, value)
                else:
                    tag, size, pack = writer.layouts[key]
                    at = writer.at
                    writer.at = at + size
                    step = writer.counter.steps + writer.others
                    pack(*(writer.segment, at, tag, now, step) + numbers)  # noqa: RUF005 - no list
            except _UNPACKABLE:
                writer.at = at
                raise
            writer.published[0] = writer.at
            return
        except _NOT_READY:
            pass
        self._check_log(named, {})

    def _check_log(self, values: Mapping[str, Any], named: dict[str, Any]) -> None:
        if type(values) is not dict and not isinstance(values, Mapping):
            raise TypeError(f"values must map names to numbers, not {arguments.describe(values)}")
        if not (values := {**values, **named}):
            return
        step = self._pool.writer().global_step()
        record = functools.partial(self._append_log, _checked_names(*values), monotonic(), step)
        if any(map(deferred.is_on_gpu, values.values())):
            for name, value in values.items():
                deferred.check_number(name, value)
            deferred.when_copied(values.values(), record)
        else:
            record(*values.values())

    def _append_log(self, names: tuple[str, ...], now: float, step: float, *values: Any) -> None:
        self._pool.writer().append_record(names, now, step, *map(arguments.number, names, values))

    def phase(self, name: str) -> Phase:
        """A context manager that times a part of the loop, and counts the threads in it."""
        try:
            return self._phases[name]
        except (KeyError, TypeError):
            phase = Phase(self._pool, arguments.text("name", name))
        if len(self._phases) < _MAX_CACHED_PHASES:
            self._phases[name] = phase
        return phase


@functools.lru_cache(256)
def _checked_names(*names: object) -> tuple[str, ...]:
    return tuple(arguments.text("a logged name", name) for name in names)


def _unboxed(value: Any) -> Any:
    """The number in a NumPy integer or a CPU tensor. Anything else comes back as it is."""
    if type(value) in PLAIN_INTEGERS:
        return index(value)
    try:
        return value.item() if getattr(value, "is_cpu", False) else value
    except RuntimeError:  # it has more than one element
        return value


def _check_shapes(rewards: tuple[int, ...], lengths: tuple[int, ...] | None) -> None:
    if len(rewards) != 1:
        raise TypeError(f"rewards must be a flat sequence, not of shape {tuple(rewards)}")
    if lengths is not None and lengths != rewards:
        raise ValueError(f"lengths has shape {tuple(lengths)}, but rewards {tuple(rewards)}")
    if rewards[0] > MAX_EPISODES_AT_ONCE:
        raise ValueError(f"rewards may have {MAX_EPISODES_AT_ONCE:,} entries, not {rewards[0]:,}")
