"""Loads saved values into the program's own, so that other references to them see the result."""

import collections
import contextlib
import copy
import functools
from collections.abc import Callable, MutableMapping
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
    """Several names may lead to one of the program's objects. It takes the state of the first, in
    this order: as given, as a dict's entry, as a sequence's item. Another name keeps it if that
    one's saved state is the same, and else gets an object of its own."""

    def __init__(self) -> None:
        self._claimed: set[int] = set()  # addresses of memory that has been restored
        self._given: dict[int, tuple[object, Any]] = {}  # each object, and its saved state
        self._sequences: collections.deque[Callable[[], object]] = collections.deque()

    def claim(self, value: Any) -> None:
        if address := _address(value):
            self._claimed.add(address)

    def load(self, pairs: list[tuple[Any, Any]]) -> None:
        """`loads_in_place` must hold for each object and its saved state."""
        self._given.update((id(pair[0]), pair) for pair in pairs)
        for value, saved in pairs:
            self._into(value, saved)
        while self._sequences:
            self._sequences.popleft()()

    def _into(self, value: Any, saved: Any) -> None:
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
            made = isinstance(value, collections.defaultdict) and value.default_factory
            for key, item in saved.items():
                if type(current := value[key] if made else value.get(key)) is tuple:
                    self._sequences.append(functools.partial(self._set, value, key, current, item))
                else:
                    self._set(value, key, current, item)
        else:
            self._sequences.append(functools.partial(self._refill, value, saved))

    def _set(self, mapping: MutableMapping[Any, Any], key: Any, current: Any, saved: Any) -> None:
        mapping[key] = self._entry(current, saved)

    def _refill(self, value: Any, saved: Any) -> None:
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
        if id(value) in self._given:
            if _same(self._given[id(value)][1], saved):
                return value
            if (value := _another(value)) is None:
                return decode(saved)
        if shape_of(value) is not None and not _is_trained(value):
            # A cast would change the numbers, and so would writing through an alias.
            stored = view_array(saved) if isinstance(value, np.ndarray) else _tensor(saved)
            if value.dtype != stored.dtype or _address(value) in self._claimed:
                return decode(saved)
        self._given[id(value)] = value, saved
        self._into(value, saved)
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


def _another(value: Any) -> Any:
    """One of its kind, where a saved state doesn't tell the kind."""
    if isinstance(value, collections.defaultdict):
        return collections.defaultdict(value.default_factory)
    return copy.deepcopy(value) if isinstance(value, torch.nn.Parameter) else None


def _same(one: Any, other: Any) -> bool:
    """Of two saved states. NaN equals NaN."""
    if one is other or type(one) is not type(other):
        return one is other
    if tag_of(one) == tag_of(other) == "array":  # either may hold its decoded copy by now
        return _same(*([*map(each.get, ("data", "dtype", "shape"))] for each in (one, other)))
    if isinstance(one, dict):
        return _same([*one.items()], [*other.items()])
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, torch.Tensor):
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True)
            return True
        return False
    return bool(one == other or (one != one and other != other))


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
