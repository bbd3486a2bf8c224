"""What episode accounting adds to a step, and what monitoring adds to a whole training."""

import contextlib
import statistics
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from rl_exporter import start_exporter
from rl_exporter.integrations.sb3 import ExporterCallback

from .background import exporter_cpu, scraped
from .harness import Row, per_call, row

STEPS = 256
SPACE = gym.spaces.Discrete(2)


class Single(gym.Env):
    observation_space = action_space = SPACE

    def reset(self, **_):
        return 0, {}

    def step(self, last):
        return 0, 1.0, last, False, {}


class Replay:
    """Plays prepared arrays, so that a step costs next to nothing."""

    def prepare(self, count, length):
        random = np.random.default_rng(0)
        self.rewards = random.normal(size=(STEPS, count)).astype(np.float32)
        self.dones = random.random((STEPS, count)) < 1 / length
        self.dones[1:] &= ~self.dones[:-1]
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


def single(run, length):
    envs = {
        "ours": run.watch(Single()),
        "RecordEpisodeStatistics": gym.wrappers.RecordEpisodeStatistics(Single()),
        "SB3's Monitor": Monitor(Single()),
    }
    names = {"envs": envs | {"bare": Single()}, "ends": [False] * (length - 1) + [True]}
    play = "env = envs[{!r}]; env.reset()\nfor last in ends: env.step(last)".format
    costs = added({name: play(name) for name in envs}, dict.fromkeys(envs, play("bare")), names, 20)
    costs = {name: cost / length for name, cost in costs.items()}
    return row(f"`watch()` on one environment, {length}-step episodes", costs, "0.67x Gymnasium")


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
        "gym_bare": gym_vector(),
        "sb3_bare": sb3_vector(),
    }
    for name in ("watched", "statistics", "monitor"):
        names[name].reset()
    contenders = {
        "ours": ("tracker.step(*gym_bare.advance())", "gym_bare.advance()"),
        "watch": ("watched.step(None)", "gym_bare.step(None)"),
        "RecordEpisodeStatistics": ("statistics.step(None)", "gym_bare.step(None)"),
        "VecMonitor": ("monitor.step_wait()", "sb3_bare.step_wait()"),
    }
    statements, bare = ({name: pair[i] for name, pair in contenders.items()} for i in (0, 1))
    costs = added(statements, bare, names, STEPS if count < 100 else 32)
    watched, where = costs.pop("watch"), f"{count:,} environments, {length}-step episodes"
    yield row(f"`tracker`, {where}", dict(costs), f"{3 if count > 8 else 2}x Gymnasium, 1x SB3")
    yield row(f"`watch()`, {where}", costs | {"ours": watched})


def training(pairs=12):
    """Timings of whole trainings vary by more than 1%, so the exporter's own time is given too."""
    model = PPO(
        "MlpPolicy", make_vec_env("CartPole-v1", 4, seed=0), 3e-4, 512, device="cpu", seed=0
    )
    model.learn(2048)

    def seconds(monitored):
        with contextlib.ExitStack() as stack:
            callback = None
            if monitored:
                run = stack.enter_context(start_exporter("ppo"))
                stack.enter_context(scraped(run))
                callback, background = TimedCallback(run), exporter_cpu()
            before = time.perf_counter()
            model.learn(6144, callback, reset_num_timesteps=False)
            elapsed = time.perf_counter() - before
            if monitored:
                shares.append((callback.spent + exporter_cpu() - background) / elapsed)
            return elapsed

    shares = []
    orders = [(True, False), (False, True)] * (pairs // 2)
    timed = [{monitored: seconds(monitored) for monitored in order} for order in orders]
    slowdowns = [100 * (pair[True] / pair[False] - 1) for pair in timed]
    spread = statistics.stdev(slowdowns) / pairs**0.5
    case = f"SB3 PPO scraped each second: slowdown (standard error {spread:.1f})"
    yield Row(case, statistics.mean(slowdowns), {}, "1%", "%")
    yield Row(
        "the same: time in the callback and threads", 100 * statistics.median(shares), {}, "1%", "%"
    )


class TimedCallback(ExporterCallback):
    spent = 0.0

    def _on_step(self):
        before = time.perf_counter()
        super()._on_step()
        self.spent += time.perf_counter() - before
        return True


def measure():
    with start_exporter("environments") as run:
        for length in (20, 500):
            yield single(run, length)
        for count in (8, 4096):
            for length in (20, 500):
                yield from vector(run, count, length)
    yield from training()
