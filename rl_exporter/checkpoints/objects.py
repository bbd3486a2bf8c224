"""The program's objects: taking their state, checking a saved one against them, and loading it."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import arguments
from . import generators
from .decoding import decode, load_generator, tag_of, view_array
from .encoding import Encoder

_LAZY = (nn.parameter.UninitializedParameter, nn.parameter.UninitializedBuffer)
_CONTAINERS = (list, collections.deque)
_IN_PLACE = (MutableMapping, set, np.ndarray, torch.Tensor, *_CONTAINERS, *generators.TYPES)


def check(objects: object) -> Mapping[str, Any]:
    if not isinstance(objects, Mapping):
        raise TypeError(f"objects must map names to objects, not {arguments.describe(objects)}")
    for name, value in objects.items():
        arguments.text("a name in objects", name)
        if not (_has_state_dict(value) or isinstance(value, _IN_PLACE)):
            raise TypeError(
                f"objects[{name!r}] can't be restored in place, being of type "
                f"{type(value).__name__}. Put plain values in a dict, and give other objects "
                "state_dict() and load_state_dict()"
            )
    return objects


def is_replicated(value: object) -> bool:
    """Whether it is the same on every rank of a data-parallel job."""
    return isinstance(value, nn.Module | torch.optim.Optimizer)


def capture(name: str, value: Any, encoder: Encoder) -> Any:
    if isinstance(value, nn.Module):
        # With keep_vars, it spends no time on detaching each tensor.
        state = value.state_dict(keep_vars=True) if _is_plain(value) else value.state_dict()
        state = dict(zip(_plain_keys(value, state), state.values(), strict=True))
    else:
        state = value.state_dict() if _has_state_dict(value) else value
    return encoder.encode(name, state, note_devices=not is_replicated(value))


def mismatches(name: str, value: Any, saved: Any) -> Iterator[str]:
    if isinstance(value, nn.Module):
        state = value.state_dict()
        state = dict(zip(_plain_keys(value, state), state.values(), strict=True))
        yield from _nested_mismatches(name, state, saved)
        yield from (
            f"{name}[{key!r}] is only in the checkpoint" for key in saved if key not in state
        )
    elif isinstance(value, torch.optim.Optimizer):
        yield from _optimizer_mismatches(name, value, saved)
    elif not _has_state_dict(value):
        if not _loads_in_place(value, saved) and _shape(value) in (None, _shape(saved)):
            yield f"{name} is another kind of object in the checkpoint"
        yield from _nested_mismatches(name, value, saved, may_be_empty=False)


def load(value: Any, saved: Any) -> None:
    if isinstance(value, nn.Module):
        state = value.state_dict()  # filled in, not replaced, to keep its layers' versions
        for key, plain in zip(list(state), _plain_keys(value, state), strict=True):
            state[key] = saved[plain] if torch.is_tensor(saved[plain]) else decode(saved[plain])
        value.load_state_dict(state)
    elif not _has_state_dict(value):
        _merge(value, saved)
    elif not (isinstance(value, torch.amp.GradScaler) and not saved):  # it was off, as on a CPU
        value.load_state_dict(decode(saved))


def _has_state_dict(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _is_plain(module: nn.Module) -> bool:
    return type(module).state_dict is nn.Module.state_dict


def _plain_keys(module: nn.Module, state: Mapping[str, Any]) -> list[str]:
    """The keys as they are without DataParallel, DistributedDataParallel or torch.compile."""
    keys = list(state)
    if "module." not in (joined := "".join(keys)) and "_orig_mod." not in joined:
        return keys
    parallel = (nn.DataParallel, nn.parallel.DistributedDataParallel)
    # Inner ones first, while the prefixes that lead to them still stand.
    for path, child in reversed(list(module.named_modules(remove_duplicate=False))):
        inner = "module." if isinstance(child, parallel) else "_orig_mod."
        if inner[:-1] in child._modules:
            outer = f"{path}." if path else ""
            prefix = outer + inner
            keys = [outer + key[len(prefix) :] if key.startswith(prefix) else key for key in keys]
    return keys


def _shape(value: Any) -> tuple[int, ...] | None:
    if tag_of(value) in ("array", "tensor"):
        return tuple(value.get("shape", value["data"].shape))
    if isinstance(value, np.ndarray | torch.Tensor) and not isinstance(value, _LAZY):
        return tuple(value.shape)
    return None


def _nested_mismatches(
    path: str, value: Any, saved: Any, may_be_empty: bool = True
) -> Iterator[str]:
    if isinstance(value, Mapping) and isinstance(saved, dict) and not tag_of(saved):
        for key, item in value.items():
            if key in saved:
                yield from _nested_mismatches(f"{path}[{key!r}]", item, saved[key])
            elif isinstance(key, str):  # other keys are data, as in a table of values
                yield f"{path}[{key!r}] is not in the checkpoint"
    elif (shape := _shape(value)) is not None and _shape(saved) not in (shape, None):
        will_grow = may_be_empty and 0 in shape
        if not will_grow:
            yield f"{path} has shape {shape}, but {_shape(saved)} in the checkpoint"


def _optimizer_mismatches(name: str, optimizer: Any, saved: Any) -> Iterator[str]:
    groups = optimizer.param_groups
    saved_groups = saved.get("param_groups", []) if isinstance(saved, dict) else []
    sizes, saved_sizes = ([len(g["params"]) for g in each] for each in (groups, saved_groups))
    if sizes != saved_sizes:
        yield f"{name} has groups of {sizes} parameters, but {saved_sizes} in the checkpoint"
        return
    for group, saved_group in zip(groups, saved_groups, strict=True):
        for parameter, index in zip(group["params"], saved_group["params"], strict=True):
            state = saved["state"].get(index, {})
            for key in ("exp_avg", "square_avg", "momentum_buffer"):
                yield from _nested_mismatches(f"{name}'s {key} {index}", parameter, state.get(key))


def _loads_in_place(value: Any, saved: Any) -> bool:
    tag = tag_of(saved)
    if isinstance(value, generators.TYPES):
        return tag == "generator" and generators.can_load(value, saved["kind"])
    if isinstance(value, np.ndarray):
        return tag == "array" and _shape(value) == _shape(saved) and value.flags.writeable
    if isinstance(value, torch.Tensor):
        return tag != "array" and _shape(value) == _shape(saved)
    if isinstance(value, MutableMapping):
        return isinstance(saved, dict) and tag is None
    if isinstance(value, (*_CONTAINERS, set)):
        return isinstance(saved, list) or tag in ("deque", "set")
    return False


def _merge(value: Any, saved: Any) -> Any:
    """Load into `value` where it can be done, so that other references to it see the result."""
    if not _loads_in_place(value, saved):
        return decode(saved)
    if isinstance(value, generators.TYPES):
        load_generator(value, saved)
    elif isinstance(value, np.ndarray):
        np.copyto(value, view_array(saved), casting="unsafe")
    elif isinstance(value, torch.Tensor):
        with torch.inference_mode(value.is_inference()), torch.no_grad():
            value.copy_(saved["data"] if tag_of(saved) else saved)
    elif isinstance(value, MutableMapping):
        for key in [key for key in value if key not in saved]:
            del value[key]
        for key, item in saved.items():
            value[key] = _merge(_same_type_or_none(value.get(key), item), item)
    else:
        items = saved["data"] if tag_of(saved) else saved
        # Generators, as of one worker each, are the only items that stay where they are.
        kept = [item if isinstance(item, generators.TYPES) else None for item in value]
        kept += [None] * (len(items) - len(kept))
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(map(_merge, kept, items))
    return value


def _same_type_or_none(value: Any, saved: Any) -> Any:
    """In a dict, an array of another dtype is replaced: casting would change the numbers."""
    with contextlib.suppress(AttributeError, TypeError, KeyError):
        if isinstance(value, np.ndarray) and value.dtype != view_array(saved).dtype:
            return None
    return value
