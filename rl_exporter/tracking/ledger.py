"""The episodes under way in a set of environments, for the tracker and every integration."""

from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import arguments
from ..recorder import Recorder
from ..spool import rows
from ..spool.rows import Rows
from ..summary import is_evaluation

_FEW = 8

Moment = tuple[float, float]  # a monotonic time, and the global step then


class Naming:
    """What a group's name decides."""

    def __init__(self, group: str, gamma: float | None) -> None:
        self.group = arguments.text("group", group)
        self.gamma = None if gamma is None else arguments.share("gamma", gamma)
        self.counts_steps = not is_evaluation(self.group)
        prefix = self.group[: arguments.MAX_NAME_LENGTH - 20]
        self.discounted, self.success = f"{prefix}/discounted_return", f"{prefix}/success"


class Ledger:
    def __init__(
        self,
        run: Recorder,
        num_envs: int,
        group: str,
        gamma: float | None,
        resets_take_a_step: bool,
    ) -> None:
        self._run = run
        self._names = Naming(group, gamma)
        self._gamma = self._names.gamma
        self._steps = num_envs if self._names.counts_steps else 0
        self._resets_take_a_step = resets_take_a_step
        self._resetting: NDArray[np.intp] | list[int] | None = None
        self._tick = 0
        self._none_done = bytes(num_envs)  # comparing with it costs a tenth of a search
        # Episode rows, transposed. Length and duration start below 0, by the tick and the time at
        # which the episode began, so that a step has only the rewards to add.
        self._rows = np.zeros((rows.WIDTH, num_envs))
        self._make_views()
        self._discounted, self._weights = np.zeros(num_envs), np.ones(num_envs)
        self._restart(slice(None), monotonic())

    def _make_views(self) -> None:
        self._rewards, self._lengths, self._durations = self._rows[rows.REWARD :]
        # For one environment at a time, these are three times as fast as the arrays.
        self._cells: list[Any] = [row.data for row in self._rows[rows.REWARD :]]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cells": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_views()

    def step(self, rewards: NDArray[Any], dones: NDArray[Any], success: Any = None) -> None:
        """`success` has NaN where it is unknown."""
        self._run.step(self._add(rewards))
        if dones.tobytes() != self._none_done and (count := len(ended := dones.nonzero()[0])):
            if count > _FEW or self._gamma or success is not None:
                self.record(self._finish(ended, self.now(), success))
            else:
                self._finish_few(ended.tolist())

    def step_later(self) -> Moment:
        """Count a step whose rewards and dones will come through `catch_up`."""
        if not self._resets_take_a_step:
            self._run.step(self._steps)
        return self.now()

    def catch_up(self, rewards: Any, dones: Any, success: Any, moment: Moment) -> Rows | None:
        """Gives the episodes that ended, for the caller to `record` many steps' at once."""
        steps = self._add(rewards, moment[0])
        if self._resets_take_a_step:  # only now is it known which calls were steps
            self._run.step(steps)
            moment = moment[0], self.now()[1]
        return self._finish(ended, moment, success) if len(ended := dones.nonzero()[0]) else None

    def record(self, episodes: Rows) -> None:
        self._run._pool.writer().append_episodes(self._names.group, episodes)

    def now(self) -> Moment:
        return monotonic(), self._run._pool.writer().global_step()

    def reset(self, envs: NDArray[np.intp] | slice, now: float) -> None:
        self._restart(envs, now)
        if self._resetting is not None:
            self._resetting = np.setdiff1d(self._resetting, np.arange(len(self._rewards))[envs])

    def _add(self, rewards: NDArray[Any], when: float = 0.0) -> int:
        """Gives the number of training steps that this was."""
        self._rewards += rewards
        self._tick += 1
        if self._gamma:
            self._discounted += self._weights * rewards
            self._weights *= self._gamma
        if self._resetting is None:
            return self._steps
        resetting, self._resetting = self._resetting, None
        now = when or monotonic()
        if type(resetting) is list and not self._gamma:
            rewards, lengths, durations = self._cells
            for env in resetting:
                rewards[env], lengths[env], durations[env] = 0.0, -self._tick, -now
        else:
            self._restart(resetting, now)
        return self._steps and self._steps - len(resetting)

    def _finish_few(self, envs: list[int]) -> None:
        """One at a time, since each NumPy call costs as much as recording an episode."""
        now, tick, group = monotonic(), self._tick, self._names.group
        rewards, lengths, durations = self._cells
        for env in envs:
            self._run.episode(rewards[env], int(lengths[env] + tick), group, durations[env] + now)
            rewards[env], lengths[env], durations[env] = 0.0, -tick, -now
        if self._resets_take_a_step:
            self._resetting = envs

    def _finish(self, envs: NDArray[np.intp], moment: Moment, success: Any) -> Rows:
        now, step = moment
        columns = self._rows.take(envs, 1)
        columns += np.array((0, now, step, 0, self._tick, now))[:, None]
        table: Rows = columns.T.copy()
        if self._gamma:
            self._log(self._names.discounted, table.copy(), self._discounted[envs])
        if success is not None:
            known = ~np.isnan(success[envs])
            self._log(self._names.success, table[known], success[envs][known])
        if self._resets_take_a_step:
            self._resetting = envs
        else:
            self._restart(envs, now)
        return table

    def _restart(self, envs: NDArray[np.intp] | slice | list[int], now: float) -> None:
        self._rewards[envs] = 0.0
        self._lengths[envs] = -self._tick
        self._durations[envs] = -now
        if self._gamma:
            self._discounted[envs], self._weights[envs] = 0, 1

    def _log(self, name: str, table: Rows, values: NDArray[np.float64]) -> None:
        if len(table):
            table[:, rows.VALUE] = values
            self._run._pool.writer().append_values(name, table)
