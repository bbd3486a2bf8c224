"""How long a checkpoint pauses training, beside `torch.save` of the same state."""

import statistics
import time

import torch

from rl_exporter import start_exporter

from .harness import row

# name: (tensors, bytes in each)
STATES = {
    "10 MB": (20, 500_000),
    "200 MB": (50, 4_000_000),
    "2 GB": (100, 20_000_000),
    "5,000 tensors of 4 kB": (5000, 4000),
}


def seconds(work):
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    before = time.perf_counter()
    work()
    return time.perf_counter() - before


def pauses(count, size, device):
    model = torch.nn.ParameterList(torch.randn(size // 4, device=device) for _ in range(count))
    costs = {"ours": [], "torch.save": []}
    with start_exporter("checkpoints") as run:
        checkpoints = run.checkpoints({"model": model}, keep=1)
        for _ in range(4 if count * size > 10**9 else 10):
            costs["ours"].append(seconds(checkpoints.save))
            checkpoints.wait()
            costs["torch.save"].append(seconds(lambda: torch.save(model.state_dict(), "peer.pt")))
    # The first save also allocates the buffers.
    return {name: statistics.median(each[1:]) for name, each in costs.items()}


def measure(device="cpu"):
    for name, (count, size) in STATES.items():
        target = "4x" if device == "cpu" else "20x"
        yield row(f"checkpoint pause, {name}, {device}", pauses(count, size, device), target)
