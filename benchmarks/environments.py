"""What episode accounting adds to a step."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from rl_exporter import start_exporter

from .harness import Row, per_call, row

STEPS = 256
SPACE = gym.spaces.Discrete(2)


class Single(gym.Env):
    observation_space = action_space = SPACE

    def __init__(self, reward):
        self.reward = reward

    def reset(self, **_):
        return 0, {}

    def step(self, last):
        return 0, self.reward, last, False, {}


class Replay:
    """Plays prepared arrays, so that a step costs next to nothing."""

    def prepare(self, count, length, convert=np.asarray):
        random = np.random.default_rng(0)
        self.rewards = random.normal(size=(STEPS, count)).astype(np.float32)
        self.dones = random.random((STEPS, count)) < 1 / length
        self.dones[1:] &= ~self.dones[:-1]
        self.rewards, self.dones = [*convert(self.rewards)], [*convert(self.dones)]
        self.never, self.infos, self.tick = np.zeros(count, bool), [{}] * count, 0
        return self

    def advance(self):
        self.tick = (self.tick + 1) % STEPS
        return self.rewards[self.tick], self.dones[self.tick]


class GymVector(gym.vector.VectorEnv, Replay):
    def __init__(self, count):
        self.num_envs = count
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, **_):
        return None, {}

    def step(self, actions):
        return None, *self.advance(), self.never, {}


class Sb3Vector(VecEnv, Replay):
    close = env_method = set_attr = reset = step_async = lambda *_: None

    def get_attr(self, name, indices=None):
        return [None]

    def env_is_wrapped(self, wrapper, indices=None):
        return [False]

    def step_wait(self):
        return None, *self.advance(), self.infos


def added(statements, bare, names, calls):
    costs = per_call(
        statements | {f"bare {name}": code for name, code in bare.items()}, names, calls
    )
    return {name: costs[name] - costs[f"bare {name}"] for name in statements}


def single(run, length, reward):
    envs = {
        "ours": run.watch(Single(reward)),
        "RecordEpisodeStatistics": gym.wrappers.RecordEpisodeStatistics(Single(reward)),
        "SB3's Monitor": Monitor(Single(reward)),
    }
    names = {"envs": envs | {"bare": Single(reward)}, "ends": [False] * (length - 1) + [True]}
    play = "env = envs[{!r}]; env.reset()\nfor last in ends: env.step(last)".format
    plays, bare = {name: play(name) for name in envs}, dict.fromkeys(envs, play("bare"))
    costs = added(plays, bare, names, 10_000 // length)
    costs = {name: cost / length for name, cost in costs.items()}
    where = f"one environment, {length}-step episodes, {type(reward).__name__} rewards"
    return row(f"`watch()` on {where}", costs, "0.67x Gymnasium")


def vector(run, count, length):
    def gym_vector():
        return GymVector(count).prepare(count, length)

    def sb3_vector():
        return Sb3Vector(count, SPACE, SPACE).prepare(count, length)

    names = {
        "tracker": run.tracker(count),
        "watched": run.watch(gym_vector()),
        "statistics": gym.wrappers.vector.RecordEpisodeStatistics(gym_vector()),
        "monitor": VecMonitor(sb3_vector()),
        "tensors": Replay().prepare(count, length, torch.from_numpy),
        "gym_bare": gym_vector(),
        "sb3_bare": sb3_vector(),
    }
    for name in ("watched", "statistics", "monitor"):
        names[name].reset()
    contenders = {
        "ours": ("tracker.step(*gym_bare.advance())", "gym_bare.advance()"),
        "tensors": ("tracker.step(*tensors.advance())", "tensors.advance()"),
        "watch": ("watched.step(None)", "gym_bare.step(None)"),
        "RecordEpisodeStatistics": ("statistics.step(None)", "gym_bare.step(None)"),
        "VecMonitor": ("monitor.step_wait()", "sb3_bare.step_wait()"),
    }
    statements, bare = ({name: pair[i] for name, pair in contenders.items()} for i in (0, 1))
    costs = added(statements, bare, names, STEPS)
    watched, where = costs.pop("watch"), f"{count:,} environments, {length}-step episodes"
    tensors = costs.pop("tensors")
    yield row(f"`tracker`, {where}", dict(costs), f"{3 if count > 8 else 2}x Gymnasium, 1x SB3")
    yield Row("the same with CPU tensors", tensors, {})
    yield row(f"`watch()`, {where}", costs | {"ours": watched})


def measure():
    with start_exporter("environments") as run:
        for length, reward in ((20, 1.0), (500, 1.0), (500, np.float32(1))):
            yield single(run, length, reward)
        for count in (8, 4096):
            for length in (20, 500):
                yield from vector(run, count, length)
