"""Loads saved values into the program's own, so that other references to them see the result."""

import collections
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import torch

from . import generators
from .decoding import decode, load_generator, tag_of, view_array
from .encoding import Encoder

MOST_PARTS = 1000  # a longer container is data
_LAZY = (torch.nn.parameter.UninitializedParameter, torch.nn.parameter.UninitializedBuffer)


def shape_of(value: Any) -> tuple[int, ...] | None:
    """Of an array or a tensor, live or saved."""
    if tag_of(value) in ("array", "tensor"):
        return tuple(value.get("shape", value["data"].shape))
    if isinstance(value, np.ndarray | torch.Tensor) and not isinstance(value, _LAZY):
        return tuple(value.shape)
    return None


def loads_in_place(value: Any, saved: Any) -> bool:
    tag = tag_of(saved)
    if isinstance(value, generators.TYPES):
        return tag == "generator" and generators.can_load(value, saved["kind"])
    if isinstance(value, np.ndarray):
        return tag == "array" and shape_of(value) == shape_of(saved) and value.flags.writeable
    if isinstance(value, torch.Tensor):
        return tag != "array" and shape_of(value) == shape_of(saved)
    if isinstance(value, MutableMapping):
        return isinstance(saved, dict) and tag is None
    if isinstance(value, list | collections.deque | set):
        return isinstance(saved, list) or tag in ("deque", "set", "packed")
    return False


class Merger:
    def __init__(self) -> None:
        self._claimed: set[int] = set()  # addresses of memory that has been restored
        self._tables: dict[int, tuple[object, Any]] = {}  # each defaultdict, and what it was given

    def claim(self, value: Any) -> None:
        if address := _address(value):
            self._claimed.add(address)

    def into(self, value: Any, saved: Any) -> None:
        """`loads_in_place` must hold."""
        self.claim(value)
        if isinstance(value, generators.TYPES):
            load_generator(value, saved)
        elif isinstance(value, np.ndarray):
            np.copyto(value, view_array(saved), casting="unsafe")
        elif isinstance(value, torch.Tensor):
            with torch.inference_mode(value.is_inference()), torch.no_grad():
                value.copy_(_tensor(saved))
        elif isinstance(value, MutableMapping):
            for key in [key for key in value if key not in saved]:
                del value[key]
            for key, item in saved.items():
                made = isinstance(value, collections.defaultdict) and value.default_factory
                value[key] = self._entry(value[key] if made else value.get(key), item)
        else:
            saved = saved["data"] if tag_of(saved) in ("deque", "set") else saved
            if tag_of(saved) == "packed" and len(value) <= MOST_PARTS and _kept(list(value)):
                encoder = Encoder()
                saved = [encoder.encode("an item", item) for item in decode(saved)]
            items = decode(saved) if tag_of(saved) else self._items(value, saved)
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)

    def _entry(self, value: Any, saved: Any) -> Any:
        """`value` with the saved state in it, or else a replacement."""
        if type(value) is type(saved) is tuple:
            return tuple(self._items(value, saved))
        if not loads_in_place(value, saved):
            return decode(saved)
        if isinstance(value, collections.defaultdict):
            _, first = self._tables.setdefault(id(value), (value, saved))
            if first is not saved:  # it stays shared, unless it was two tables when it was saved
                if _same(first, saved):
                    return value
                value = collections.defaultdict(value.default_factory)
        if shape_of(value) is not None and not _is_trained(value):
            # A cast would change the numbers, and so would writing through an alias.
            stored = view_array(saved) if isinstance(value, np.ndarray) else _tensor(saved)
            if value.dtype != stored.dtype or _address(value) in self._claimed:
                return decode(saved)
        self.into(value, saved)
        return value

    def _items(self, values: Any, saved: Any) -> list[Any]:
        """A sequence is data, and is replaced. Only what others hold on to stays where it is.

        Not a plain array, which may be a constant, such as a recurrent network's first state.
        """
        kept = list(map(_kept, values))
        kept += [None] * (len(saved) - len(kept))
        return list(map(self._entry, kept, saved))


def _tensor(saved: Any) -> Any:
    return saved["data"] if tag_of(saved) else saved


def _is_trained(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf


def _kept(item: Any) -> Any:
    """What a sequence's item is restored into, if anything.

    A defaultdict's factory isn't saved, so it stays, in new containers that hold nothing else.
    """
    if isinstance(item, collections.defaultdict) or _is_held(item):
        return item
    if isinstance(item, list | tuple | dict):
        parts = list(map(_kept, item.values() if isinstance(item, dict) else item))
        if any(part is not None for part in parts):
            if not isinstance(item, dict):
                return parts if isinstance(item, list) else tuple(parts)
            kind = collections.OrderedDict if isinstance(item, collections.OrderedDict) else dict
            return kind(zip(item, parts, strict=True))
    return None


def _same(one: Any, other: Any) -> bool:
    """Of two saved values."""
    if type(one) is not type(other):
        return False
    if tag_of(one) == tag_of(other) == "array":  # one may hold its decoded copy by now
        return np.array_equal(view_array(one), view_array(other))
    if isinstance(one, dict):
        return _same([*one.items()], [*other.items()])
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return torch.equal(one, other) if isinstance(one, torch.Tensor) else bool(one == other)


def _is_held(value: Any) -> bool:
    if isinstance(value, (torch.nn.Parameter, *generators.TYPES)):
        return True
    if isinstance(value, list | tuple | dict):
        return any(map(_is_held, value.values() if isinstance(value, dict) else value))
    return _is_trained(value)


def _address(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return int(value.data_ptr()) if dense else 0
