"""What monitoring adds to a whole training.

Trainings that run one after the other differ by more than the 1% in question. So two copies of one
seeded training run at once, and swap cores many times a second: they meet the same noise. Each has
one core, which the exporter's threads must share with it.
"""

import contextlib
import multiprocessing
import os
import statistics
import time

import psutil
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from rl_exporter import start_exporter
from rl_exporter.integrations.sb3 import ExporterCallback

from .background import scraped
from .harness import Row

STEPS, RACES = 16_384, 12


def train(monitored, ready, seconds):
    torch.set_num_threads(1)
    envs = make_vec_env("CartPole-v1", 4, seed=0)
    model = PPO("MlpPolicy", envs, n_steps=512, device="cpu", seed=0)
    with contextlib.ExitStack() as stack:
        callback = None
        if monitored:
            run = stack.enter_context(start_exporter("ppo"))
            stack.enter_context(scraped(run))
            callback = ExporterCallback(run)
        model.learn(2048, callback)
        ready.wait()
        before = time.perf_counter()
        model.learn(STEPS, callback, reset_num_timesteps=False)
        seconds.value = time.perf_counter() - before


def slowdown(monitored, place):
    """Of a training that may be monitored, against one that isn't, in percent."""
    context = multiprocessing.get_context("forkserver")  # so that both have one memory layout
    context.set_forkserver_preload([__name__])
    ready, seconds = context.Barrier(2), [context.Value("d") for _ in range(2)]
    racers = [
        context.Process(target=train, args=(watched, ready, result))
        for watched, result in zip(
            ((monitored, False), (False, monitored))[place], seconds, strict=True
        )
    ]
    for racer in racers:
        racer.start()
    cores = sorted(os.sched_getaffinity(0))[:2]
    while any(racer.is_alive() for racer in racers):
        cores.reverse()
        for racer, core in zip(racers, cores, strict=True):
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                for thread in psutil.Process(racer.pid).threads():
                    os.sched_setaffinity(thread.id, [core])
        time.sleep(0.1)
    return 100 * (seconds[place].value / seconds[1 - place].value - 1)


def measure():
    for case, monitored in (("scraped each second", True), ("unmonitored, as a control", False)):
        slowdowns = [slowdown(monitored, race % 2) for race in range(RACES)]
        error = statistics.stdev(slowdowns) / RACES**0.5
        case = f"SB3 PPO's slowdown, {case} (standard error {error:.2f})"
        yield Row(case, statistics.mean(slowdowns), {}, "1%" * monitored, "%")
