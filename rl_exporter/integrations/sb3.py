"""Stable-Baselines3: one callback, and a model's state for `run.checkpoints()`."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import PLAIN_NUMBERS
from ..extras import needs
from ..run import Run
from ..tracking.ledger import Naming
from .gym import WatchedEnv

with needs("sb3"):
    import torch
    from gymnasium.wrappers import RecordEpisodeStatistics
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
    from stable_baselines3.common.logger import KVWriter
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.save_util import recursive_getattr
    from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped

if TYPE_CHECKING:
    from ..checkpoints.manager import Checkpoints

_TRAIN = Naming("train", None)


class ExporterCallback(BaseCallback):
    """Records steps, episodes, updates, logged values, phases and evaluations.

    With `checkpoints`, it calls `save_if_due()` before each rollout, when the model is consistent.
    """

    def __init__(self, run: Run, checkpoints: "Checkpoints | None" = None) -> None:
        super().__init__()
        self._run = run
        self._checkpoints = checkpoints
        self._phase = contextlib.ExitStack()
        self._hooks = contextlib.ExitStack()

    def _on_training_start(self) -> None:
        self._undo()  # an exception in the last learn() skipped its end
        run, model, env = self._run, self.model, self.training_env
        remaining = self.locals["total_timesteps"] - model.num_timesteps
        run.total_steps = max(run.steps + remaining, run.total_steps or 1)

        self._watched = _is_wrapped(env, WatchedEnv)  # then run.watch() already does the counting
        monitored = is_vecenv_wrapped(env, VecMonitor) or any(
            _is_wrapped(env, wrapper) for wrapper in (Monitor, RecordEpisodeStatistics)
        )
        self._tracker = None if monitored else run.tracker(env.num_envs)
        self._normalizer = model.get_vec_normalize_env()

        # The logger outlives a learn() only when it is the user's own.
        _remove_writers(self.logger)
        self._values = _Values(run, self.logger.name_to_value)
        self.logger.output_formats.append(self._values)
        self._hooks.callback(_remove_writers, self.logger)

        # PPO's own count of updates is of epochs.
        optimizer = getattr(model, "critic", model.policy).optimizer
        hook = optimizer.register_step_post_hook(lambda *_: run.update())
        self._hooks.callback(hook.remove)
        callbacks = _all_callbacks(self.locals.get("callback"))
        evaluators = (each for each in callbacks if isinstance(each, EvalCallback))
        for number, evaluator in enumerate(evaluators, 1):
            if not _is_wrapped(evaluator.eval_env, WatchedEnv):
                names = Naming("eval" if number == 1 else f"eval/{number}", None)
                self._hooks.enter_context(_recording_evaluations(run, names, evaluator))

    def _on_rollout_start(self) -> None:
        self._phase.close()
        self._values.record(self.logger.name_to_value)
        if self._checkpoints:
            self._checkpoints.save_if_due()
        self._phase.enter_context(self._run.phase("collect"))

    def _on_step(self) -> bool:
        dones, infos = self.locals["dones"], self.locals["infos"]
        if self._watched:
            return True
        if self._tracker:
            raw = self._normalizer.get_original_reward() if self._normalizer else None
            success = np.array([i.get("is_success") for i in infos], float) if dones.any() else None
            self._tracker.step(
                self.locals["rewards"] if raw is None else raw, dones, success=success
            )
            return True
        self._run.step(len(dones))
        for info in itertools.compress(infos, dones.tolist()):
            # A lost life is a done with no episode.
            if episode := info.get("episode"):
                _record_episode(self._run, _TRAIN, episode["r"], episode["l"], info)
        return True

    def _on_rollout_end(self) -> None:
        self._phase.close()
        self._phase.enter_context(self._run.phase("learn"))

    def _on_training_end(self) -> None:
        self._values.record(self.logger.name_to_value)
        self._undo()

    def _undo(self) -> None:
        self._phase.close()
        self._hooks.close()


class _Values(KVWriter):
    """An update's values reach the writers a rollout late, and the last update's never. So they
    are read before each rollout too, and remembered so that none is recorded twice."""

    def __init__(self, run: Run, left_from_last_learn: dict[str, Any]) -> None:
        self._run = run
        self._recorded = dict(left_from_last_learn)

    def record(self, values: dict[str, Any]) -> None:
        self._run.log(
            {
                name: value
                for name, value in values.items()
                if self._recorded.get(name) is not value and _is_number(value)
            }
        )
        self._recorded = dict(values)

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        self.record(key_values)
        self._recorded = {}

    def close(self) -> None:
        pass


def _remove_writers(logger: Any) -> None:
    logger.output_formats[:] = [w for w in logger.output_formats if not isinstance(w, _Values)]


def _is_number(value: Any) -> bool:
    one_element = isinstance(value, np.ndarray | torch.Tensor) and value.shape in ((), (1,))
    return one_element or type(value) in PLAIN_NUMBERS


def _is_wrapped(env: Any, wrapper: type) -> bool:
    with contextlib.suppress(NotImplementedError):
        return isinstance(env, VecEnv) and any(env.env_is_wrapped(wrapper))
    return False


def _record_episode(run: Run, names: Naming, reward: Any, length: Any, info: Any) -> None:
    run.episode(reward, length, group=names.group)
    if (success := info.get("is_success")) is not None:
        run.log({names.success: success})


def _all_callbacks(callback: Any) -> Iterator[Any]:
    if callback is not None:
        yield callback
        for child in (*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)):
            yield from _all_callbacks(child)


@contextlib.contextmanager
def _recording_evaluations(run: Run, names: Naming, evaluator: Any) -> Iterator[None]:
    """EvalCallback publishes only means, but passes each step of an evaluation to this method."""
    original: Callable[..., None] = type(evaluator)._log_success_callback

    def on_step(variables: dict[str, Any], module: dict[str, Any]) -> None:
        original(evaluator, variables, module)
        info, index = variables["info"], variables["i"]
        if variables["done"] and not variables["is_monitor_wrapped"]:
            totals = variables["current_rewards"][index], variables["current_lengths"][index]
            _record_episode(run, names, *totals, info)
        elif variables["done"] and "episode" in info:
            _record_episode(run, names, info["episode"]["r"], info["episode"]["l"], info)

    evaluator._log_success_callback = on_step
    try:
        yield
    finally:
        vars(evaluator).pop("_log_success_callback", None)


class _Attributes:
    def __init__(self, owner: object, *names: str) -> None:
        self._owner = owner
        self._names = [name for name in names if hasattr(owner, name)]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self._owner, name) for name in self._names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self._owner).update(state)


def model_state(model: BaseAlgorithm) -> dict[str, Any]:
    """The objects for `run.checkpoints()`: networks, optimisers, counters, buffer, normaliser."""
    with_state_dicts, tensors = model._get_torch_save_params()
    state = {name: recursive_getattr(model, name) for name in (*with_state_dicts, *tensors)}
    counters = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", "exploration_rate")
    state["counters"] = _Attributes(model, *counters)
    if buffer := getattr(model, "replay_buffer", None):
        state["replay"] = {name: item for name, item in vars(buffer).items() if _is_arrays(item)}
        state["replay position"] = _Attributes(buffer, "pos", "full")
    if normalizer := model.get_vec_normalize_env():
        observations = getattr(normalizer, "obs_rms", {})
        by_key = observations if isinstance(observations, dict) else {"observations": observations}
        state["normalizer"] = {key: vars(rms) for key, rms in by_key.items()}
        state["reward normalizer"] = vars(normalizer.ret_rms)
    return {name: value for name, value in state.items() if value is not None}


def _is_arrays(item: object) -> bool:
    if isinstance(item, dict):
        return all(map(_is_arrays, item.values()))
    return isinstance(item, np.ndarray) and not item.dtype.hasobject
