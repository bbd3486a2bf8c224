"""Seeded: whatever was shared at the save and at the restore, each entry gets its saved value."""

import collections
import io
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from rl_exporter.checkpoints import objects  # noqa: E402
from rl_exporter.checkpoints.encoding import Encoder  # noqa: E402

LEAVES = [
    float,
    np.random.default_rng,
    lambda n: np.full(2, n),
    lambda n: torch.tensor([n]),
    lambda n: torch.nn.Parameter(torch.tensor([float(n)])),
]
CONTAINERS = [
    list,
    tuple,
    collections.deque,
    lambda items: dict(enumerate(items)),
    lambda items: collections.OrderedDict(enumerate(items)),
    lambda items: collections.defaultdict(float, enumerate(items)),
]


def draw_plan(rng, depth):
    """A maker, and for a container the plans of its items. These repeat, so they can be shared."""
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAVES), None
    choices = [draw_plan(rng, depth - 1) for _ in range(2)]
    return rng.choice(CONTAINERS), tuple(rng.choices(choices, k=rng.randint(0, 3)))


def build(plan, rng, built, sharing):
    if built[plan] and rng.random() < sharing:
        return rng.choice(built[plan])
    make, parts = plan
    content = rng.randint(0, 3) if parts is None else [build(p, rng, built, sharing) for p in parts]
    built[plan].append(make(content))
    return built[plan][-1]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return type(value)(map(plain, value))
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.tolist() if hasattr(value, "tolist") else value


def test_each_entry_gets_its_own_saved_value():
    for seed in range(1500):
        rng = random.Random(seed)
        plan = draw_plan(rng, 4)
        before, after = (
            {"it": build(plan, rng, collections.defaultdict(list), rng.choice([0, 0.5, 1]))}
            for _ in range(2)
        )
        file = io.BytesIO()
        torch.save({"state": objects.capture("state", before, Encoder())}, file)
        objects.load({"state": after}, torch.load(io.BytesIO(file.getvalue())))
        assert plain(after) == plain(before), f"seed {seed}"
