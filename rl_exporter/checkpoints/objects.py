"""The program's objects: taking their state, checking a saved one against them, and loading it."""

import collections
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import nn

from . import generators
from .decoding import decode, tag_of
from .encoding import Encoder
from .merging import Merger, loads_in_place, shape_of

_IN_PLACE = (
    MutableMapping,
    set,
    list,
    collections.deque,
    np.ndarray,
    torch.Tensor,
    *generators.TYPES,
)


def restores_in_place(value: object) -> bool:
    return has_state_dict(value) or isinstance(value, _IN_PLACE)


def is_replicated(value: object) -> bool:
    """Whether it is the same on every rank of a data-parallel job."""
    return isinstance(value, nn.Module | torch.optim.Optimizer)


def capture(name: str, value: Any, encoder: Encoder) -> Any:
    if isinstance(value, nn.Module):
        # With keep_vars, it spends no time on detaching each tensor.
        state = value.state_dict(keep_vars=True) if _is_plain(value) else value.state_dict()
        state = dict(zip(_plain_keys(value, state), state.values(), strict=True))
    else:
        state = value.state_dict() if has_state_dict(value) else value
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
    elif not has_state_dict(value):
        if not loads_in_place(value, saved) and shape_of(value) in (None, shape_of(saved)):
            yield f"{name} is another kind of object in the checkpoint"
        yield from _nested_mismatches(name, value, saved, may_be_empty=False)


def load(objects: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    merger, plain = Merger(), []
    # Containers last, so that an alias in one can't write over a module's weights or an array.
    for name, value in sorted(objects.items(), key=lambda item: _turn(item[1])):
        if isinstance(value, nn.Module):
            _load_module(value, saved[name], merger)
        elif not has_state_dict(value):
            plain.append((value, saved[name]))
        elif not (isinstance(value, torch.amp.GradScaler) and not saved[name]):  # off, on a CPU
            value.load_state_dict(decode(saved[name]))
    merger.load(plain)


def _turn(value: object) -> tuple[bool, bool]:
    return not isinstance(value, nn.Module), shape_of(value) is None


def _load_module(module: nn.Module, saved: Mapping[str, Any], merger: Merger) -> None:
    state = module.state_dict()  # filled in, not replaced, to keep its layers' versions
    for key, plain in zip(list(state), _plain_keys(module, state), strict=True):
        state[key] = saved[plain] if torch.is_tensor(saved[plain]) else decode(saved[plain])
    module.load_state_dict(state)
    for tensor in module.state_dict().values():
        merger.claim(tensor)


def has_state_dict(value: object) -> bool:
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


def _nested_mismatches(
    path: str, value: Any, saved: Any, may_be_empty: bool = True
) -> Iterator[str]:
    if isinstance(value, Mapping) and isinstance(saved, dict) and not tag_of(saved):
        for key, item in value.items():
            if key in saved:
                yield from _nested_mismatches(f"{path}[{key!r}]", item, saved[key])
            elif isinstance(key, str):  # other keys are data, as in a table of values
                yield f"{path}[{key!r}] is not in the checkpoint"
    elif (shape := shape_of(value)) is not None and shape_of(saved) not in (shape, None):
        will_grow = may_be_empty and 0 in shape
        if not will_grow:
            yield f"{path} has shape {shape}, but {shape_of(saved)} in the checkpoint"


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
