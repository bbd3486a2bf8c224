"""RLlib's PPO with one runner on each host. It writes its own counts, for the test to compare."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import gymnasium as gym
import ray
from ray.rllib.algorithms.ppo import PPOConfig

from rl_exporter import start_exporter
from rl_exporter.integrations.rllib import exporter_callback

LEDGER = Path("episodes.ledger").absolute()


class Audited(gym.Wrapper):
    """Writes each episode to a file, apart from both RLlib and the exporter."""

    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1"))
        self.group = config.get("group", "train")

    def reset(self, **options):
        self.length = 0
        return super().reset(**options)

    def step(self, action):
        result = super().step(action)
        self.length += 1
        if result[2] or result[3]:
            with LEDGER.open("a") as file:
                file.write(f"{self.group} {self.length} {socket.gethostname()}\n")
        return result


@ray.remote(num_cpus=0, resources={"beta": 0.01})
def record_on_beta(run):
    run.log(from_a_task=run.steps)


run = start_exporter("rllib")
ray.init("auto")
algorithm = (
    PPOConfig()
    .environment(Audited, disable_env_checking=True)
    .env_runners(num_env_runners=2, rollout_fragment_length=50)
    .training(train_batch_size_per_learner=400, minibatch_size=200, num_epochs=1)
    .evaluation(
        evaluation_interval=2,
        evaluation_duration=2,
        evaluation_config={"env_config": {"group": "eval"}},
    )
    .fault_tolerance(delay_between_env_runner_restarts_s=0)
    .callbacks(exporter_callback(run))
    .build_algo()
)


def runner_on_beta():
    places = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: (socket.gethostname(), os.getpid()), local_env_runner=False
    )
    return dict(places)["beta"]


for iteration in range(6):
    result = algorithm.train()
    if iteration == 1:
        os.kill(killed := runner_on_beta(), signal.SIGKILL)
        time.sleep(8)
time.sleep(3)
ray.get(record_on_beta.remote(run))
counts = {
    "steps": float(result["env_runners"]["num_env_steps_sampled_lifetime"]),
    "loss": float(result["learners"]["default_policy"]["total_loss"]),
    "restarted": runner_on_beta() != killed,
    "run.steps": run.steps,
}
Path("counts.json").write_text(json.dumps(counts))
