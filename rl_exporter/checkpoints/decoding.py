"""Turns what `encoding` wrote back into values."""

import collections
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import generators, packing
from .encoding import TAG


def tag_of(encoded: object) -> str | None:
    return encoded.get(TAG) if type(encoded) is dict else None


def view_array(encoded: dict[str, Any]) -> Any:
    """The array, without a copy."""
    array = encoded["data"].numpy()
    if "dtype" in encoded:
        return array.view(np.lib.format.descr_to_dtype(encoded["dtype"])).reshape(encoded["shape"])
    return array


def decode(encoded: Any) -> Any:
    """The result shares no memory with the file. What was one array is one array again."""
    if isinstance(encoded, torch.Tensor):
        if "copied" not in vars(encoded):
            vars(encoded)["copied"] = encoded.clone()
        return vars(encoded)["copied"]
    if type(encoded) in (list, tuple):
        return type(encoded)(map(decode, encoded))
    if not isinstance(encoded, dict):
        return encoded
    if (tag := tag_of(encoded)) is None:
        return type(encoded)({key: decode(value) for key, value in encoded.items()})
    if tag == "array":
        if "copied" not in encoded:
            encoded["copied"] = view_array(encoded).copy()
        return encoded["copied"]
    if tag == "generator":
        return load_generator(generators.new(encoded["kind"]), encoded)
    return _rebuild(tag, decode(encoded["data"]), encoded)


def load_generator(generator: Any, encoded: dict[str, Any]) -> Any:
    generators.load_state(generator, encoded["kind"], decode(encoded["data"]))
    return generator


def _rebuild(tag: str, data: Any, encoded: dict[str, Any]) -> Any:
    match tag:
        case "tensor":
            return data.to(_usable_device(encoded["device"]))
        case "packed":
            return packing.unpack(data)
        case "scalar":
            return np.dtype(encoded["dtype"]).type(data)
        case "item":
            return data[()]
        case "deque":
            return collections.deque(data, encoded["maxlen"])
        case "namedtuple":
            return tuple.__new__(_namedtuple(encoded), data)
        case "bytes":
            return data.encode("latin-1")
        case "path":
            return Path(data)
    return {"set": set, "frozenset": frozenset}[tag](data)


def _usable_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and torch.cuda.is_available():
        return device if device.index < torch.cuda.device_count() else torch.device("cuda")
    return device if device.type == "mps" and torch.mps.is_available() else torch.device("cpu")


def _namedtuple(encoded: dict[str, Any]) -> Any:
    """The program's own class if it has one. Nothing that the file names is imported or called."""
    known = getattr(sys.modules.get(encoded["module"]), encoded["name"], None)
    if isinstance(known, type) and getattr(known, "_fields", None) == encoded["fields"]:
        return known
    key = (encoded["name"], encoded["fields"])
    if key not in _stand_ins:
        _stand_ins[key] = collections.namedtuple(*key, rename=True)
    return _stand_ins[key]


_stand_ins: dict[object, Any] = {}
