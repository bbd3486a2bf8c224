"""Agreement among the ranks of a torch.distributed job. A lone process agrees with itself."""

import itertools
import pickle
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

_Item = TypeVar("_Item")
_PATIENCE = timedelta(minutes=30)
_groups_made = itertools.count()


class Ranks:
    def __init__(self, attempt: int) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.count = distributed.get_world_size() if joined else 1
        if self.count > 1:
            # On the CPU, so that it never waits for a GPU. Not from new_group(), which after an
            # elastic restart can read the addresses that the dead ranks left in torchrun's store.
            name = f"rl-exporter checkpoints {attempt} {next(_groups_made)}"
            store = distributed.PrefixStore(name, distributed.distributed_c10d._get_default_store())
            self._group: Any = distributed.ProcessGroupGloo(store, self.rank, self.count, _PATIENCE)

    def highest(self, value: int) -> int:
        if self.count == 1:
            return value
        shared = torch.tensor([int(value)], device="cpu")
        self._group.allreduce([shared], distributed.ReduceOp.MAX).wait()
        return int(shared)

    def first(self, fault: _Item) -> _Item | None:
        """That of the first rank that has one, on every rank."""
        return next(filter(None, self.gather(fault)), None)

    def raise_together(self, failure: Exception | None) -> None:
        """Every rank raises if any failed, so that they stay in step."""
        if failure := self.first(failure):
            raise failure

    def gather(self, item: _Item) -> list[_Item]:
        """Every rank's item, on every rank."""
        if self.count == 1:
            return [item]
        data = pickle.dumps(item)  # unpickling ignores the padding
        own = torch.frombuffer(bytearray(data.ljust(self.highest(len(data)))), dtype=torch.uint8)
        received = [torch.empty_like(own) for _ in range(self.count)]
        self._group.allgather([received], [own]).wait()
        return [pickle.loads(each.numpy().tobytes()) for each in received]
