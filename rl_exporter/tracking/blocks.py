"""Buffers a tracker's steps on the GPU, and brings them to the host a block at a time."""

import threading
from collections import deque
from time import monotonic
from typing import Any

import numpy as np
import torch

from .. import deferred
from .ledger import Ledger, Moment

BLOCK_STEPS = 64
BLOCK_SECONDS = 1.0
_RESET = -1.0  # in place of a global step


class Blocks:
    def __init__(self, ledger: Ledger, num_envs: int, device: torch.device) -> None:
        self._ledger = ledger
        self._shape = (BLOCK_STEPS, num_envs)
        self._device = device
        self._buffers: list[torch.Tensor] = []  # rewards, dones, and success if it is ever given
        self._slots: list[tuple[torch.Tensor, ...]] = []  # each step's row of every buffer
        self._moments: list[Moment] = []
        self._arrived: deque[tuple[list[Moment], tuple[torch.Tensor, ...]]] = deque()
        self._lock = threading.RLock()  # a checkpoint on another thread flushes too
        self._abandoned = False
        deferred.flushers().add(self.flush)

    def add(self, given: list[Any]) -> None:
        """A step's rewards, its dones, and maybe its success."""
        if deferred.is_capturing():
            return
        with self._lock:
            if len(self._buffers) < len(given):
                self._allocate(given[0], len(given))
            slots = self._slots[len(self._moments)]
            for slot, values in zip(slots, given, strict=False):
                _copy(slot, values)
            if len(given) < len(slots):
                slots[-1].fill_(torch.nan)
            self._advance(self._ledger.step_later())

    def reset(self, mask: Any) -> None:
        """It takes a place among the steps, with the mask where the dones would be."""
        if self._slots and not deferred.is_capturing():
            with self._lock:
                slot = self._slots[len(self._moments)][1]
                if mask is None:
                    slot.fill_(True)
                else:
                    _copy(slot, mask)
                self._advance((monotonic(), _RESET))

    def flush(self) -> None:
        with self._lock:
            torch.cuda.synchronize(self._device)  # the steps may be on another thread's stream
            self._send()
            deferred.wait_for_copies()
            self._catch_up()
            if self._abandoned:
                deferred.flushers().discard(self.flush)

    def abandon(self) -> None:
        """Its tracker was collected. If this is a bad place to flush, the run's next flush does."""
        self._abandoned = True
        if self.flush in deferred.flushers() and deferred.may_wait():  # not in a forked child
            self.flush()

    def _advance(self, moment: Moment) -> None:
        self._moments.append(moment)
        if len(self._moments) == BLOCK_STEPS or moment[0] - self._moments[0][0] > BLOCK_SECONDS:
            self._send()
        if self._arrived:
            self._catch_up()

    def _allocate(self, rewards: Any, count: int) -> None:
        self._send()
        # Narrower rewards fit a float exactly, and the sums are made on the host, in doubles.
        kinds = (torch.float32 if rewards.itemsize <= 4 else torch.float64, torch.bool, torch.half)
        with torch.inference_mode(False):
            self._buffers = [
                torch.empty(self._shape, dtype=kind, device=self._device) for kind in kinds[:count]
            ]
            self._slots = list(zip(*(buffer.unbind() for buffer in self._buffers), strict=True))

    def _send(self) -> None:
        if moments := self._moments:
            self._moments = []
            filled = [buffer[: len(moments)] for buffer in self._buffers]
            deferred.when_copied(filled, lambda *copies: self._arrived.append((moments, copies)))

    def _catch_up(self) -> None:
        # On the caller's thread: NumPy gives up the GIL at each of these calls, and another thread
        # would interrupt training to take it back every time.
        while self._arrived:
            moments, copies = self._arrived.popleft()
            rewards, dones, *success = (copy.numpy() for copy in copies)
            ended = []
            for index, moment in enumerate(moments):
                if moment[1] == _RESET:
                    self._ledger.reset(dones[index].nonzero()[0], moment[0])
                else:
                    known = success[0][index] if success else None
                    ended.append(self._ledger.catch_up(rewards[index], dones[index], known, moment))
            if tables := [table for table in ended if table is not None]:
                self._ledger.record(np.concatenate(tables))


def _copy(slot: torch.Tensor, values: Any) -> None:
    if not isinstance(values, torch.Tensor):
        values = torch.tensor(values, device="cpu")
    slot.copy_(values.detach() if values.requires_grad else values, non_blocking=True)
