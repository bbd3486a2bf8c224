"""Train a small NumPy policy on CartPole, and serve its metrics."""

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..extras import needs
from ..run import Run
from ..start import start_exporter

_EPISODES_PER_UPDATE = 8
_LEARNING_RATE = 0.04
_DISCOUNT = 0.99
_OBSERVATION_SCALE = np.array([2.4, 1.5, 0.1, 0.8])

Array = NDArray[np.float64]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=300_000, help="default: %(default)s")
    parser.add_argument(
        "--seconds",
        type=float,
        default=60,
        help="slow down to last this long, so that there is time to look (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--port", type=int, help="default: the first free one from 9464")
    parser.add_argument("--directory", help="the root of the run folders (default: runs)")


def run(options: argparse.Namespace) -> None:
    with needs("gym"):
        import gymnasium

    with start_exporter(
        "demo",
        port=options.port,
        directory=options.directory,
        labels={"seed": options.seed},
        config={"learning_rate": _LEARNING_RATE, "discount": _DISCOUNT},
        total_steps=options.steps,
        print_every=2,
    ) as run:
        print(f"Metrics: {run.url}\nFolder:  {run.directory}", flush=True)
        env = run.watch(gymnasium.make("CartPole-v1"))
        env.reset(seed=options.seed)
        _train(run, env, options)


def _train(run: Run, env: Any, options: argparse.Namespace) -> None:
    """REINFORCE, on a logistic policy."""
    random = np.random.default_rng(options.seed)
    weights = np.zeros(4)
    started = time.monotonic()
    while run.steps < options.steps:
        with run.phase("collect"):
            played = [_play(env, weights, random) for _ in range(_EPISODES_PER_UPDATE)]
        with run.phase("learn"):
            observations, actions, returns = map(np.concatenate, zip(*played, strict=True))
            right = _chance_of_right(observations, weights)
            advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
            gradient = (advantages * (actions - right)) @ observations / len(actions)
            weights += _LEARNING_RATE * gradient / (np.linalg.norm(gradient) + 1e-8)
            surprise = -np.log(np.where(actions, right, 1 - right))
            run.update()
            run.log(loss=(advantages * surprise).mean(), entropy=surprise.mean())
        with run.phase("wait"):
            due = started + options.seconds * min(run.steps / options.steps, 1)
            time.sleep(max(due - time.monotonic(), 0))


def _play(env: Any, weights: Array, random: np.random.Generator) -> tuple[Array, Array, Array]:
    observations, actions = [], []
    observation, _ = env.reset()
    done = False
    while not done:
        observations.append(observation / _OBSERVATION_SCALE)
        actions.append(int(random.random() < _chance_of_right(observations[-1], weights)))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        done = terminated or truncated
    # CartPole pays 1 a step, and an episode that was cut short would have gone on paying.
    left = np.arange(len(actions), 0, -1) if terminated else np.full(len(actions), np.inf)
    return np.array(observations), np.array(actions), (1 - _DISCOUNT**left) / (1 - _DISCOUNT)


def _chance_of_right(observations: Array, weights: Array) -> Array:
    return np.asarray(0.5 * (1 + np.tanh(observations @ weights / 2)))
