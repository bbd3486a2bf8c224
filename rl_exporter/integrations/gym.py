"""The wrappers behind `run.watch()`."""

from time import monotonic
from typing import Any, SupportsFloat

import numpy as np

from .. import arguments, deferred
from ..extras import needs
from ..recorder import Recorder
from ..tracking.ledger import Naming
from ..tracking.tracker import Tracker

with needs("gym"):
    import gymnasium
    from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper


def watch(run: Recorder, env: object, group: str, gamma: float | None) -> Any:
    if isinstance(env, VectorEnv):
        return WatchedVectorEnv(env, run, group, gamma)
    if isinstance(env, gymnasium.Env):
        return WatchedEnv(env, run, group, gamma)
    raise TypeError(
        f"env must be a Gymnasium Env or VectorEnv, not {type(env).__name__}. For other vector "
        "environments use run.tracker(), or with Stable-Baselines3 its ExporterCallback"
    )


class WatchedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It sums plain floats: the tracker's arrays would cost ten times as much for one of them."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], run: Recorder, group: str, gamma: float | None
    ) -> None:
        super().__init__(env)
        self._run = run
        self._names = Naming(group, gamma)
        self._gamma, self._counts_steps = self._names.gamma, self._names.counts_steps
        self._restart()

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """That of the wrapped environment: a run has no place in a recipe for making one."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._restart()
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = _, reward, terminated, truncated, info = self.env.step(action)
        if self._over:  # an Autoreset wrapper inside has only reset
            self._restart()
            return result
        if type(reward) is not float:
            # arguments.number checks this too, but calling it adds a fifth to a step.
            plain = type(reward) in arguments.PLAIN_NUMBERS
            reward = (
                float(reward) if plain else arguments.number("the environment's reward", reward)
            )
        self._reward += reward
        if self._gamma:
            self._discounted += reward * self._gamma**self._length
        self._length += 1
        if self._counts_steps:
            self._run.step()
        if terminated or truncated:
            self._finish(info.get("is_success"))
        return result

    def _restart(self) -> None:
        self._reward = self._discounted = 0.0
        self._length = 0
        self._started = monotonic()
        self._over = False

    def _finish(self, success: Any) -> None:
        self._over = True
        names = self._names
        self._run.episode(self._reward, self._length, names.group, monotonic() - self._started)
        if self._gamma:
            self._run.log({names.discounted: self._discounted})
        if success is not None:
            self._run.log({names.success: success})


class WatchedVectorEnv(VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, env: Any, run: Recorder, group: str, gamma: float | None) -> None:
        super().__init__(env)
        # Gymnasium 1.1 shares one metadata dict among all the environments of a class.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        self._none_truncated = bytes(env.num_envs)
        self._same_step = mode is AutoresetMode.SAME_STEP
        next_step = mode is AutoresetMode.NEXT_STEP
        self._tracker = Tracker(run, env.num_envs, group, gamma, resets_take_a_step=next_step)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = options.get("reset_mask") if options else None  # the environment pops it
        result = self.env.reset(seed=seed, options=options)
        self._tracker.reset(mask)
        return result

    def step(self, actions: Any) -> Any:
        result = _, rewards, terminated, truncated, info = self.env.step(actions)
        success = self._success(info) if info else None
        if type(truncated) is not np.ndarray or truncated.tobytes() != self._none_truncated:
            terminated = terminated | truncated
        self._tracker.step(rewards, terminated, success=success)
        return result

    def _success(self, info: Any) -> Any:
        if isinstance(info, list):  # from a DictInfoToList wrapper
            each = (one.get("final_info", one) if self._same_step else one for one in info)
            return np.array([one.get("is_success") for one in each], float)
        info = info.get("final_info", {}) if self._same_step else info
        success = info.get("is_success")
        if success is None or deferred.is_on_gpu(success):
            return success
        return np.where(info.get("_is_success", True), np.asarray(success, float), np.nan)
