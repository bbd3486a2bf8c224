"""Turns the rewards and dones of many environments into steps and episodes."""

import weakref
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import arguments, deferred
from ..recorder import Recorder
from .ledger import Ledger

if TYPE_CHECKING:
    from .blocks import Blocks


_ARRAY, _BOOL = np.ndarray, np.dtype(bool)


class Tracker:
    """From `run.tracker()`. Use each from one thread."""

    def __init__(
        self,
        run: Recorder,
        num_envs: int,
        group: str,
        gamma: float | None,
        *,
        resets_take_a_step: bool = False,
    ) -> None:
        """With `resets_take_a_step`, an environment's call after a done only resets it."""
        num_envs = arguments.count("num_envs", num_envs, 1, 2**24)
        self._shape = (num_envs,)
        self._ledger = Ledger(run, num_envs, group, gamma, resets_take_a_step)
        self._blocks: Blocks | None = None

    def step(self, rewards: Any, dones: Any, *, success: Any = None) -> None:
        """Count one step of every environment, and record the episodes of those that are done.

        All arguments have shape (num_envs,). They may be arrays, or tensors on any device.
        """
        if (
            type(rewards) is type(dones) is _ARRAY
            and success is self._blocks is None
            and rewards.shape == dones.shape == self._shape
            and dones.dtype is _BOOL
            and rewards.dtype.kind in "fiu"
        ):
            self._ledger.step(rewards, dones)
        else:
            self._step_any(rewards, dones, success)

    def reset(self, mask: Any = None) -> None:
        """Forget the unfinished episodes of all environments, or of those in a boolean mask."""
        if self._blocks and deferred.is_on_gpu(mask):
            self._check_shape("mask", mask.shape)
        elif mask is not None:
            mask = self._on_host("mask", mask).astype(bool)
        if self._blocks:
            self._blocks.reset(mask)
        else:
            self._ledger.reset(slice(None) if mask is None else mask.nonzero()[0], monotonic())

    def flush(self) -> None:
        """Wait for the GPU, and record the steps that are buffered there."""
        if self._blocks:
            self._blocks.flush()

    def _step_any(self, rewards: Any, dones: Any, success: Any) -> None:
        if self._blocks or deferred.is_on_gpu(rewards) or deferred.is_on_gpu(dones):
            given = [self._anywhere("rewards", rewards), self._anywhere("dones", dones)]
            if success is not None:
                given.append(self._anywhere("success", success))
            (self._blocks or self._start_blocks(rewards, dones)).add(given)
        else:
            self._ledger.step(
                self._on_host("rewards", rewards),
                self._on_host("dones", dones),
                None if success is None else self._on_host("success", success),
            )

    def _start_blocks(self, rewards: Any, dones: Any) -> "Blocks":
        from .blocks import Blocks

        device = (rewards if deferred.is_on_gpu(rewards) else dones).device
        self._blocks = Blocks(self._ledger, self._shape[0], device)
        weakref.finalize(self, self._blocks.abandon).atexit = False
        return self._blocks

    def _anywhere(self, argument: str, values: Any) -> Any:
        if not deferred.is_on_gpu(values):
            return self._on_host(argument, values).astype(float)
        self._check_shape(argument, values.shape)
        return values

    def _on_host(self, argument: str, values: Any) -> NDArray[Any]:
        try:
            array = arguments.numbers(argument, values)
        except TypeError:
            self._check_shape(argument, getattr(values, "shape", self._shape))
            raise
        self._check_shape(argument, array.shape)
        return array

    def _check_shape(self, argument: str, shape: Any) -> None:
        if shape != self._shape:
            raise ValueError(f"{argument} has shape {tuple(shape)}, but must have {self._shape}")
