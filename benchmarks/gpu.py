"""What recording adds to a GPU simulator's step, and the pause of a GPU checkpoint."""

import time

import torch

from rl_exporter import start_exporter

from . import checkpoints
from .harness import interleaved, row

ENVS, STEPS = 4096, 1024


def added_to_a_step(contenders):
    state = torch.randn(ENVS, 512, device="cuda")
    weights = torch.randn(512, 512, device="cuda") / 23

    def loop(record):
        for _ in range(STEPS):
            mixed = (state @ weights).tanh()
            record(mixed[:, 0].contiguous(), torch.rand(ENVS, device="cuda") < 0.005)
        torch.cuda.synchronize()

    contenders = contenders | {"bare": lambda rewards, dones: None}
    loops = {name: lambda record=record: loop(record) for name, record in contenders.items()}
    costs = interleaved(loops, 9, time.perf_counter)
    bare = costs.pop("bare")
    return {name: (cost - bare) / STEPS for name, cost in costs.items()}, bare / STEPS


def measure():
    if not torch.cuda.is_available():
        return
    returns, lengths = torch.zeros(2, ENVS, device="cuda")

    def synchronising(rewards, dones):
        returns.add_(rewards)
        lengths.add_(1)
        ended = dones.nonzero()[:, 0]
        returns[ended].cpu(), lengths[ended].cpu()
        returns[ended] = lengths[ended] = 0

    with start_exporter("gpu") as run:
        contenders = {"ours": run.tracker(ENVS).step, "nonzero() and .cpu()": synchronising}
        costs, bare = added_to_a_step(contenders)
        yield row(f"`tracker` on a GPU, 4,096 environments, {bare * 1e6:.0f} µs step", costs, "5x")
        costs, _ = added_to_a_step(
            {
                "ours": lambda rewards, _: run.log(loss=rewards[0]),
                ".item()": lambda rewards, _: rewards[0].item(),
            }
        )
        yield row("`log()` of a GPU tensor at each such step", costs)
    yield from checkpoints.measure("cuda")
