"""The episodes under way in a set of environments, for the tracker and every integration."""

from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import arguments
from ..recorder import Recorder
from ..spool import rows
from ..spool.rows import Rows

Moment = tuple[float, float]  # a monotonic time, and the global step then


class Naming:
    """What a group's name decides."""

    def __init__(self, group: str, gamma: float | None) -> None:
        self.group = arguments.text("group", group)
        self.gamma = None if gamma is None else arguments.share("gamma", gamma)
        self.counts_steps = self.group != "eval"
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
        self._resetting: NDArray[np.intp] | None = None
        self._tick = 0
        # Episode rows, transposed. Length and duration start below 0, by the tick and the time at
        # which the episode began, so that a step has only the rewards to add.
        self._rows = np.zeros((rows.WIDTH, num_envs))
        self._rewards, self._lengths, self._durations = self._rows[rows.REWARD :]
        self._discounted, self._weights = np.zeros(num_envs), np.ones(num_envs)
        self._restart(slice(None), monotonic())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # a copy's views must be of its own rows
        self._rewards, self._lengths, self._durations = self._rows[rows.REWARD :]

    def step(self, rewards: NDArray[Any], dones: NDArray[Any], success: Any = None) -> None:
        """`success` has NaN where it is unknown."""
        ended = self._add(rewards, dones, None)
        if len(ended):
            self._finish(ended, self.now(), success)

    def step_later(self) -> Moment:
        """Count a step whose rewards and dones will come through `catch_up`."""
        if not self._resets_take_a_step:
            self._run.step(self._steps)
        return self.now()

    def catch_up(self, rewards: Any, dones: Any, success: Any, moment: Moment) -> None:
        ended = self._add(rewards, dones, moment)
        if len(ended):
            self._finish(ended, self.now() if self._resets_take_a_step else moment, success)

    def now(self) -> Moment:
        return monotonic(), self._run._pool.writer().global_step()

    def reset(self, envs: NDArray[np.intp] | slice) -> None:
        self._restart(envs, monotonic())
        if self._resetting is not None:
            reset = np.arange(len(self._rewards))[envs]
            self._resetting = self._resetting[~np.isin(self._resetting, reset)]

    def _add(self, rewards: Any, dones: Any, earlier: Moment | None) -> NDArray[np.intp]:
        self._rewards += rewards
        self._tick += 1
        if self._gamma:
            self._discounted += self._weights * rewards
            self._weights *= self._gamma
        steps = 0 if earlier and not self._resets_take_a_step else self._steps
        if self._resetting is not None:
            self._restart(self._resetting, monotonic())
            steps = steps and steps - len(self._resetting)
            self._resetting = None
        self._run.step(steps)
        ended: NDArray[np.intp] = dones.nonzero()[0]
        return ended

    def _finish(self, envs: NDArray[np.intp], moment: Moment, success: Any) -> None:
        now, step = moment
        table = self._rows.T[envs]
        table = np.add(table, (0, now, step, 0, self._tick, now), order="C")
        self._run._pool.writer().append_episodes(self._names.group, table)
        if self._gamma:
            self._record(self._names.discounted, table, self._discounted[envs])
        if success is not None:
            known = ~np.isnan(success[envs])
            self._record(self._names.success, table[known], success[envs][known])
        if self._resets_take_a_step:
            self._resetting = envs
        else:
            self._restart(envs, now)

    def _restart(self, envs: NDArray[np.intp] | slice, now: float) -> None:
        self._rewards[envs] = 0.0
        self._lengths[envs] = -self._tick
        self._durations[envs] = -now
        if self._gamma:
            self._discounted[envs], self._weights[envs] = 0, 1

    def _record(self, name: str, table: Rows, values: NDArray[np.float64]) -> None:
        if len(table):
            table[:, rows.VALUE] = values
            self._run._pool.writer().append_values(name, table)
