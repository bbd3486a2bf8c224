"""Long sequences of small, like items, such as a deque of transitions, as a few columns.

One by one, each small array would take kilobytes of memory and a file entry of its own to save.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from . import generators

_SHORTEST = 64
_SMALL_BYTES = 1024
_MAX_KINDS = 16


def pack(items: Sequence[Any]) -> dict[str, Any] | None:
    """The items by kind, and the order in which the kinds came. None if that wouldn't help."""
    if len(items) < _SHORTEST:
        return None
    groups: dict[Any, tuple[int, list[Any]]] = {}
    order = np.empty(len(items), np.uint8)
    for index, item in enumerate(items):
        kind = _kind(item)
        if kind is _HELD or len(groups) > _MAX_KINDS:
            return None
        order[index], group = groups.setdefault(kind, (len(groups), []))
        group.append(item)
    if set(groups) == {None}:
        return None
    return {"order": order, "groups": [_pack_group(k, group) for k, (_, group) in groups.items()]}


def unpack(packed: dict[str, Any]) -> list[Any]:
    groups = [iter(_unpack_group(*group)) for group in packed["groups"]]
    return [next(groups[index]) for index in packed["order"].tolist()]


_HELD = object()  # others refer to it, so it must be restored in place


def _kind(item: Any) -> Any:
    """Items of one kind stack. None is the kind of all that don't."""
    kind = type(item)
    if kind is np.ndarray and item.nbytes <= _SMALL_BYTES and not item.dtype.hasobject:
        return "arrays", item.shape, item.dtype
    if isinstance(item, torch.Tensor):
        if item.requires_grad and item.is_leaf:
            return _HELD
        small = (
            kind is torch.Tensor and item.layout is torch.strided and item.nbytes <= _SMALL_BYTES
        )
        return ("tensors", item.shape, item.dtype, item.device) if small else None
    if isinstance(item, np.number | np.bool_):
        return "scalars", item.dtype
    if (kind is tuple or (isinstance(item, tuple) and hasattr(item, "_fields"))) and item:
        return "tuples", kind, len(item)
    if kind is dict and item and all(type(key) is str for key in item):
        return "dicts", tuple(item)
    return _HELD if isinstance(item, generators.TYPES) else None


def _pack_group(kind: Any, group: list[Any]) -> tuple[Any, ...]:
    match kind and kind[0]:
        case "arrays" | "scalars":
            return kind[0], np.array(group, kind[-1])
        case "tensors":
            with torch.no_grad():
                return "tensors", torch.stack(group)
        case "tuples":
            columns = [[item[index] for item in group] for index in range(kind[2])]
            return "tuples", columns, tuple.__new__(kind[1], [None] * kind[2])
        case "dicts":
            return "dicts", [[item[key] for item in group] for key in kind[1]], kind[1]
    return "others", group


def _unpack_group(kind: str, data: Any, form: Any = None) -> Any:
    # Copies, since a view would keep the whole column alive while the buffer turns over.
    match kind:
        case "arrays":
            return (data[index, ...].copy() for index in range(len(data)))
        case "tensors":
            return (row.clone() for row in data)
        case "tuples":
            return (tuple.__new__(type(form), row) for row in zip(*data, strict=True))
        case "dicts":
            return (dict(zip(form, row, strict=True)) for row in zip(*data, strict=True))
    return data
