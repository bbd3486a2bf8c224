"""Stable-Baselines3's SAC on Pendulum, with evaluations and checkpoints. It resumes if run again.

pip install ".[sb3]"
python examples/sb3_pendulum.py
"""

import argparse

from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

from rl_exporter import start_exporter
from rl_exporter.integrations.sb3 import ExporterCallback, model_state

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10_000)
args = parser.parse_args()

run = start_exporter("sac-pendulum", config=args, window=10, resume=True)
print(run.url, run.directory, flush=True)
model = SAC(
    "MlpPolicy",
    "Pendulum-v1",
    learning_rate=1e-3,
    buffer_size=100_000,
    policy_kwargs={"net_arch": [64, 64]},
    seed=0,
)
checkpoints = run.checkpoints(model_state(model), every_steps=2000)
checkpoints.restore()

evaluation = EvalCallback(make_vec_env("Pendulum-v1"), eval_freq=1000, n_eval_episodes=3, verbose=0)
if (remaining := args.steps - model.num_timesteps) > 0:
    callbacks = [ExporterCallback(run, checkpoints), evaluation]
    model.learn(remaining, callbacks, reset_num_timesteps=False)
    checkpoints.save()
print(run.summary())
