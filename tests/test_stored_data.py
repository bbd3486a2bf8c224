"""data/stored/ was written by release 0.1.0. Never rewrite it: add a folder for each new format.

Attempt 1 saved at step 200 and was killed at 260. Attempt 2 restored that and finished at 300.
An episode ends every 20 steps, with reward step * attempt - 100.
"""

import collections
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import TESTS
from helpers import column, run_json

from rl_exporter.cli import main

SURVIVING = [step - 100 for step in range(20, 201, 20)] + [340, 380, 420, 460, 500]


@pytest.fixture
def folder():
    return shutil.copytree(TESTS / "data/stored", Path("runs/stored")) / "format-1"


def test_it_is_shown_drawn_and_exported(folder, capfd):
    pytest.importorskip("pyarrow")
    assert main(["show", str(folder), "--json"]) == main(["export", str(folder)]) == 0
    shown, exported = map(json.loads, capfd.readouterr().out.split("\n", 1))
    assert (shown["state"], shown["step"], shown["episodes"]) == ("finished", 300, 15)
    assert shown["reward_mean"] == np.mean(SURVIVING[-10:])
    assert [attempt["state"] for attempt in shown["attempts"]] == ["killed", "finished"]
    assert (shown["config"]["lr"], len(shown["checkpoints"])) == (0.001, 1)
    assert exported["episodes"]["reward"] == SURVIVING
    assert set(exported["episodes"]["gpu0_power_watts"]) == {695.194}
    assert set(exported["values"]["name"]) == {"=loss, raw"}
    assert main(["plot", str(folder)]) == main(["export", str(folder), "--format=openmetrics"]) == 0


def test_it_resumes(folder, start):
    before = (folder / "episodes.csv").read_bytes()
    with start("stored", labels={"seed": 1}, resume=True) as run:
        run.step()
        run.episode(1)
    assert (folder / "episodes.csv").read_bytes().startswith(before)
    assert [column(folder, name)[-1] for name in ("attempt", "step", "episode")] == [3, 301, 16]
    assert len(run_json(folder)["attempts"]) == 3


def test_its_checkpoint_restores(folder, start):
    torch = pytest.importorskip("torch")
    run = start("stored", labels={"seed": 1}, resume=True)
    model, noise = torch.nn.Linear(2, 1), np.random.default_rng()
    optimizer = torch.optim.Adam(model.parameters())
    replay, stats = collections.deque(maxlen=100), {"mean": np.zeros(2)}
    objects = {"model": model, "optimizer": optimizer, "noise": noise, "replay": replay}
    assert run.checkpoints({**objects, "stats": stats}).restore()
    assert model.weight.tolist() == [[-0.10529406368732452, 0.27932417392730713]]
    assert optimizer.state_dict()["state"][0]["step"] == 100
    assert (noise.random(), torch.rand(1).item()) == (0.4799879238078322, 0.13203048706054688)
    assert [seen.tolist() for seen, _ in replay] == [[step, step] for step in range(2, 201, 2)]
    assert stats["mean"].tolist() == [100, 100]
    assert (run.steps, run.summary().reward_mean) == (200, 10)
