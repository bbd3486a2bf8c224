import signal
import statistics

import pytest
from helpers import ROOT, column, eventually, only_folder, rows, run_json

pytest.importorskip("stable_baselines3")
EXAMPLES = ROOT / "examples"


def test_ppo_solves_cartpole_through_sigterm_and_sigkill(script):
    for number, saves in ((signal.SIGTERM, "attempt=1*"), (signal.SIGKILL, "attempt=2*")):
        process = script(EXAMPLES / "ppo.py")
        process.line()
        eventually(lambda saves=saves: list(only_folder().glob(f"checkpoints/{saves}")), 120)
        process.send_signal(number)
        process.finish(-number)
    script(EXAMPLES / "ppo.py").finish(timeout=240)
    attempts = run_json(only_folder())["attempts"]
    assert [attempt["state"] for attempt in attempts] == ["interrupted", "killed", "finished"]
    assert attempts[1]["restores"][0]["step"] == attempts[0]["step"]
    assert statistics.mean(column(only_folder(), "reward")[-30:]) > 400


def test_sb3_pendulum(script):
    for steps in (400, 1000):
        script(EXAMPLES / "sb3_pendulum.py", "--steps", steps).finish()
    assert column(only_folder(), "step") == [200, 400, 600, 800, 1000]


def test_a3c(script):
    script(EXAMPLES / "a3c.py", "--steps", 6000, "--checkpoint-episodes", 40).finish()
    folder = only_folder()
    assert {row["group"] for row in rows(folder)} == {"short pole", "long pole"}
    assert (folder / "log.txt").read_text().count("saved attempt=1") >= 2
    assert 6000 <= run_json(folder)["attempts"][0]["step"] <= 6064
