"""Agreement among the ranks of a torch.distributed job. A lone process agrees with itself."""

from typing import Any, TypeVar

import torch
import torch.distributed as distributed

_Item = TypeVar("_Item")


class Ranks:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.count = distributed.get_world_size() if joined else 1
        # On the CPU, and apart from the program's own group, so that it never waits for a GPU.
        self._group = distributed.new_group(backend="gloo") if self.count > 1 else None

    def highest(self, value: int) -> int:
        if self.count == 1:
            return value
        shared = torch.tensor([value], device="cpu")
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._group)
        return int(shared)

    def gather(self, item: _Item) -> list[_Item]:
        """Every rank's item, on every rank."""
        items: list[Any] = [item] * self.count
        if self.count > 1:
            distributed.all_gather_object(items, item, self._group)
        return items
