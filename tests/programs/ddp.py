"""A data-parallel training, for torchrun. A rank's rewards are its own number plus one."""

import argparse
import os
import signal
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed

from rl_exporter import start_exporter

parser = argparse.ArgumentParser()
parser.add_argument("--iterations", type=int, default=20)
parser.add_argument("--kill", type=int, nargs=2, default=(-1, -1), metavar=("RANK", "ITERATION"))
parser.add_argument("--pause", type=float, default=0)
args = parser.parse_args()

run = start_exporter("ddp", window=10)
# After a restart, Gloo may read the dead ranks' addresses from the store, unless its keys are new.
store, rank, size = next(distributed.rendezvous("env://"))
store = distributed.PrefixStore(f"attempt {run.attempt}", store)
distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
noise, loop = np.random.default_rng(rank), {"iteration": 0}
objects = {"model": model, "optimizer": optimizer, "noise": noise, "loop": loop}
# Each rank is due at other times, and they must still save together.
checkpoints = run.checkpoints(objects, every_seconds=0.5 + rank)
checkpoints.restore()

while loop["iteration"] < args.iterations:
    loop["iteration"] += 1
    optimizer.zero_grad()
    model(torch.randn(2) + noise.random()).square().sum().backward()
    optimizer.step()
    run.step(10)
    run.log(rank=rank)
    run.episodes([rank + 1] * (rank + 1))
    time.sleep(args.pause)
    if [rank, loop["iteration"]] == args.kill and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if loop["iteration"] == 5:
        checkpoints.save()
    checkpoints.save_if_due()
Path(f"result-{rank}").write_text(f"{model.module.weight.tolist()} {noise.random()}")
checkpoints.wait()
distributed.barrier()
distributed.destroy_process_group()
