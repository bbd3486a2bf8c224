"""Turns values into what `torch.load(weights_only=True)` opens.

A value that it doesn't open becomes a dict whose `TAG` entry says what it was.
"""

import collections
import contextlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from ..errors import CheckpointError
from . import generators, packing

TAG = "__rl_exporter__"

_AS_THEY_ARE = frozenset(
    {type(None), bool, float, complex, str, torch.dtype, torch.device, torch.Size}
)
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_LARGEST_INT_BITS = 2000  # the safe loader has no opcode for longer ones


class _Refused(Exception):
    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path = ""


class Encoder:
    """Copies containers. Tensors and arrays are not copied: `tensors` lists them for staging."""

    def __init__(self) -> None:
        self._tensors: dict[int, torch.Tensor] = {}
        self._arrays: dict[int, tuple[Any, Any]] = {}  # holding each keeps its id its own
        self._note_devices = True

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(self._tensors.values())

    def encode(self, name: str, value: object, note_devices: bool = True) -> Any:
        self._note_devices = note_devices
        try:
            return self._value(value)
        except _Refused as refused:
            raise CheckpointError(f"can't save {name}{refused.path}: {refused.cause}") from None
        except RecursionError:
            raise CheckpointError(f"can't save {name}: it contains itself") from None

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if kind in _TENSORS:
            self._tensors[id(value)] = value
            if self._note_devices and not value.is_cpu:
                return {TAG: "tensor", "data": value, "device": str(value.device)}
            return value
        if kind in _AS_THEY_ARE or (kind is int and value.bit_length() < _LARGEST_INT_BITS):
            return value
        if isinstance(value, Mapping):
            return self._mapping(value)
        if kind is list:
            return self._sequence(value)
        if kind is tuple:
            return tuple(self._items(value))
        if kind in (np.ndarray, np.memmap):
            if id(value) not in self._arrays:  # frames that transitions share are saved once
                self._arrays[id(value)] = (value, self._array(value))
            return self._arrays[id(value)][1]
        return self._uncommon(value)

    def _sequence(self, values: Any) -> Any:
        if packed := packing.pack(values):
            with contextlib.suppress(_Refused):  # then item by item, to learn which it is
                return {TAG: "packed", "data": self._value(packed)}
        return self._items(values)

    def _items(self, values: Any) -> list[Any]:
        items: list[Any] = []
        try:
            for value in values:
                items.append(self._value(value))
        except _Refused as refused:
            refused.path = f"[{len(items)}]{refused.path}"
            raise
        return items

    def _mapping(self, mapping: Mapping[Any, Any]) -> Any:
        encoded: Any = collections.Counter() if type(mapping) is collections.Counter else {}
        key = None
        try:
            for key, value in mapping.items():
                encoded[key if type(key) is str else _key(key)] = self._value(value)
        except _Refused as refused:
            refused.path = f"[{key!r}]{refused.path}"
            raise
        if TAG in encoded:
            raise _Refused(f"the key {TAG!r} is reserved")
        return encoded

    def _array(self, array: Any) -> dict[str, Any]:
        if array.dtype.hasobject:
            raise _Refused("an array of Python objects could not be loaded back safely")
        encoded: dict[str, Any] = {TAG: "array"}
        if min(array.strides, default=0) < 0 or not array.flags.writeable:
            array = array.copy()
        try:
            tensor = torch.from_numpy(array)
        except (TypeError, ValueError):  # torch lacks the dtype, so keep the bytes
            described: Any = np.lib.format.dtype_to_descr(array.dtype)
            encoded |= {"dtype": described, "shape": array.shape}
            tensor = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        self._tensors[id(tensor)] = tensor
        return {**encoded, "data": tensor}

    def _uncommon(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.generic):
            if value.dtype.kind in "fiubU" and type(plain := value.item()) is not kind:
                return {TAG: "scalar", "data": plain, "dtype": value.dtype.str}
            return {TAG: "item", "data": self._array(np.asarray(value))}
        if kind is collections.deque:
            return {TAG: "deque", "data": self._sequence(value), "maxlen": value.maxlen}
        if kind in (set, frozenset):
            return {TAG: kind.__name__, "data": self._items(value)}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            named = {"module": kind.__module__, "name": kind.__name__, "fields": kind._fields}
            return {TAG: "namedtuple", "data": self._items(value), **named}
        if kind is bytes:
            return {TAG: "bytes", "data": value.decode("latin-1")}
        if isinstance(value, PurePath):
            return {TAG: "path", "data": str(value)}
        if kind is torch.torch_version.TorchVersion:
            return str(value)
        if isinstance(value, generators.TYPES):
            state = self._value(generators.state_of(value))
            return {TAG: "generator", "kind": generators.kind_of(value), "data": state}
        if hasattr(value, "load_state_dict"):
            raise _Refused(
                f"a {kind.__name__} must be in a dict, list or tuple that already held one when "
                "checkpoints() was called. For a set that grows, keep state_dict()s"
            )
        raise _Refused(
            f"a value of type {kind.__name__} could not be loaded back safely. "
            "Use numbers, strings, arrays, tensors, and containers of them"
        )


def _key(key: Any) -> Any:
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    if type(key) not in _AS_THEY_ARE and type(key) is not int:
        raise _Refused(f"a key of type {type(key).__name__} could not be loaded back safely")
    return key
