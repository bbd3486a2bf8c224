"""Records numbers that are still on a GPU, without waiting for it.

The caller's thread queues a copy to pinned memory, and behind it a copy that raises a flag. A
background thread watches the flag as plain memory: a CUDA call of its own, even freeing a pinned
tensor, could break a graph capture on the caller's thread.
"""

import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import arguments, shutdown
from .health import Health

_POLL_SECONDS = 0.05
_FLAGS_AT_ONCE = 256
# Any other value raises a flag. Its source may not be filled in yet, if another stream made it.
_LOWERED = 0x4C6F_7765_7265_6421


def is_on_gpu(value: object) -> bool:
    return getattr(value, "is_cuda", False) is True


def is_capturing() -> bool:
    """Work that a CUDA graph is capturing doesn't run now, so there is nothing to record."""
    capturing: bool = sys.modules["torch"].cuda.is_current_stream_capturing()
    if capturing:
        _copies().health.warn_once("capture", "calls inside a CUDA graph capture record nothing")
    return capturing


def check_number(argument: str, value: Any) -> None:
    """All that can be checked without reading the device."""
    if not is_on_gpu(value):
        arguments.number(argument, value)
    elif value.numel() != 1 or value.is_complex():
        raise TypeError(f"{argument} must be one real number, not {arguments.describe(value)}")


def when_copied(values: Iterable[Any], then: Callable[..., object]) -> None:
    """Call `then(*values)` on another thread, once the GPU's values have reached the host."""
    if not is_capturing():
        _copies().start(values, then)


def flushers() -> set[Callable[[], object]]:
    """What must be called to record everything that is still buffered on a GPU."""
    return _copies().flushers


def may_wait() -> bool:
    """For a finalizer, which can run inside anything."""
    return not (
        _copies().collecting.locked() or sys.modules["torch"].cuda.is_current_stream_capturing()
    )


def wait_for_copies() -> None:
    _copies().wait()


def flush() -> None:
    """Wait for the GPU, and record all that was on it."""
    if copies := _by_process.get(os.getpid()):
        copies.flush()


class _Flag(NamedTuple):
    tensor: Any
    cell: "memoryview[int]"  # the same memory


class _Copy(NamedTuple):
    values: list[Any]
    flags: dict[Any, _Flag]  # by device
    then: Callable[..., object]

    def has_arrived(self) -> bool:
        return all(flag.cell[0] != _LOWERED for flag in self.flags.values())


class _Copies:
    def __init__(self) -> None:
        self.health = Health()
        self.flushers: set[Callable[[], object]] = set()
        self._torch = sys.modules["torch"]
        self._pending: deque[_Copy] = deque()
        self._recorded: deque[_Copy] = deque()  # for a caller's thread to free
        self._free_flags: list[_Flag] = []
        self._one = functools.cache(lambda device: self._torch.ones(1, dtype=int, device=device))
        self.collecting = threading.Lock()
        threading.Thread(target=self._watch, name="rl-exporter copies", daemon=True).start()
        shutdown.before_runs_close(self.flush)

    def start(self, values: Iterable[Any], then: Callable[..., object]) -> None:
        if self._recorded:
            self._recycle()
        copies, flags = [], {}
        for value in values:
            if is_on_gpu(value):
                if (device := value.device) not in flags:
                    flags[device] = self._lowered_flag()
                value = value.detach() if value.requires_grad else value
                value = value.to("cpu", non_blocking=True, copy=True)
            elif hasattr(value, "detach"):  # the caller may reuse its buffers
                value = value.detach().clone()
            elif hasattr(value, "copy"):
                value = value.copy()
            copies.append(value)
        for device, flag in flags.items():
            flag.tensor.copy_(self._one(device), non_blocking=True)
        self._pending.append(_Copy(copies, flags, then))

    def flush(self) -> None:
        for flusher in self.flushers.copy():
            with self.health.guard("waiting for the GPU"):
                flusher()
        self.wait()

    def wait(self) -> None:
        with self.health.guard("waiting for the GPU"):
            for device in {device for copy in self._pending.copy() for device in copy.flags}:
                self._torch.cuda.synchronize(device)
        self._collect()

    def _lowered_flag(self) -> _Flag:
        while True:
            try:
                return self._free_flags.pop()
            except IndexError:
                # Outside inference mode, or the flags could never be raised outside it.
                with self._torch.inference_mode(False):
                    shape = (_FLAGS_AT_ONCE, 1)
                    block = self._torch.zeros(shape, dtype=int, device="cpu", pin_memory=True)
                    block.numpy().fill(_LOWERED)
                    self._free_flags += map(
                        _Flag, block.unbind(), (row.data for row in block.numpy())
                    )

    def _recycle(self) -> None:
        while True:
            try:
                copy = self._recorded.popleft()
            except IndexError:
                return
            copy.values.clear()
            for flag in copy.flags.values():
                flag.cell[0] = _LOWERED
                self._free_flags.append(flag)

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self._collect()

    def _collect(self) -> None:
        with self.collecting:
            while self._pending and self._pending[0].has_arrived():
                copy = self._pending.popleft()
                with self.health.guard("recording from a GPU"):
                    copy.then(*copy.values)
                self._recorded.append(copy)


_by_process: dict[int, _Copies] = {}


def _copies() -> _Copies:
    pid = os.getpid()
    return _by_process.get(pid) or _by_process.setdefault(pid, _Copies())
