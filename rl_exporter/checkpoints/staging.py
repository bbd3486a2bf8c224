"""Copies tensors into reused buffers, so that training can go on while they are written."""

from operator import attrgetter
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

Substitutes = dict[int, torch.Tensor]  # by the id of the tensor that each stands for


# Of a tensor: all that its buffer depends on.
_TRAITS: list[Any] = [*map(attrgetter, ("shape", "dtype", "layout")), torch.Tensor.get_device]


class Stage:
    def __init__(self) -> None:
        self.release()

    def release(self) -> None:
        self._layout: list[list[Any]] = []  # for each trait, that of every tensor
        self._buffers: list[torch.Tensor] = []
        self._gpus: set[torch.device] = set()

    def copy(self, tensors: list[torch.Tensor], spare_bytes: float) -> list[torch.Tensor] | None:
        """Copies of the tensors, or None if new buffers would need more than `spare_bytes`."""
        layout = [[*map(trait, tensors)] for trait in _TRAITS]
        if layout != self._layout and not self._allocate(tensors, layout, spare_bytes):
            return None
        _wait_for(self._gpus)  # other streams may still be writing
        if tensors:
            with torch.no_grad():
                torch._foreach_copy_(self._buffers, tensors, non_blocking=bool(self._gpus))
        _wait_for(self._gpus)
        return self._buffers

    def _allocate(
        self, tensors: list[torch.Tensor], layout: list[list[Any]], spare_bytes: float
    ) -> bool:
        reusable: dict[tuple[Any, ...], list[torch.Tensor]] = {}
        for form, buffer in zip(zip(*self._layout, strict=True), self._buffers, strict=True):
            reusable.setdefault(form, []).append(buffer)
        self.release()
        forms = zip(*layout, strict=True)
        kept = [reusable[form].pop() if reusable.get(form) else None for form in forms]
        reusable.clear()
        new = [tensor for tensor, buffer in zip(tensors, kept, strict=True) if buffer is None]
        if not all(map(_is_dense, new)):
            return False
        # The allocator of pinned memory rounds a size up to a power of two.
        if sum(tensor.nbytes * (2 if tensor.is_cuda else 1) for tensor in new) > spare_bytes:
            return False
        with torch.inference_mode(False):
            self._buffers = [
                torch.empty(t.shape, dtype=t.dtype, device="cpu", pin_memory=t.is_cuda)
                if buffer is None
                else buffer
                for t, buffer in zip(tensors, kept, strict=True)
            ]
        self._layout, self._gpus = layout, _gpus_of(tensors)
        return True


def without_copies(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """For saving straight from the tensors. torch.save would write a view's whole storage."""
    _wait_for(_gpus_of(tensors))
    aliases = [tensor.detach() for tensor in tensors]
    for index, alias in enumerate(aliases):
        if _is_dense(alias) and alias.untyped_storage().nbytes() > alias.nbytes:
            with torch.cuda.device_of(alias):
                aliases[index] = from_dlpack(alias.resolve_conj())
    return aliases


def _gpus_of(tensors: list[torch.Tensor]) -> set[torch.device]:
    return {tensor.device for tensor in tensors if tensor.is_cuda}


def _wait_for(gpus: set[torch.device]) -> None:
    for gpu in gpus:
        torch.cuda.synchronize(gpu)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_quantized


def substitute(tree: Any, substitutes: Substitutes) -> Any:
    """The encoder's dicts and lists are its own, so they are changed in place."""
    if isinstance(tree, dict | list):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            tree[key] = substitute(item, substitutes)
    elif type(tree) is tuple:
        return tuple(substitute(item, substitutes) for item in tree)
    return substitutes.get(id(tree), tree)
