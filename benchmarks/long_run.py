"""The exporter's CPU and memory at 10 episodes a second, before and after ten million more."""

import json
import subprocess
import sys
import time

import numpy as np
import psutil

SECONDS = 32


def steady():
    background = time.process_time() - time.thread_time()
    for reward in np.random.default_rng(0).normal(0, 100, 10 * SECONDS).tolist():
        with run.phase("collect"):
            run.step(200)
            run.episode(reward, 200)
        with run.phase("learn"):
            run.log(policy_loss=reward, value_loss=reward, entropy=reward, kl=reward, lr=reward)
            time.sleep(0.1)
    core = (time.process_time() - time.thread_time() - background) / SECONDS
    return core, psutil.Process().memory_info().rss - baseline


np.random.default_rng()
baseline = psutil.Process().memory_info().rss
run = __import__("rl_exporter").start_exporter("long", total_steps=10**10)
command = [sys.executable, "-S", sys.argv[1], run.url, "3600", "1"]
with subprocess.Popen(command, stdout=subprocess.DEVNULL) as scraper:
    time.sleep(2)
    phases = {"at the start": steady()}
    rewards = np.random.default_rng(1).normal(0, 100, 1000)
    for _ in range(10_000):
        run.episodes(rewards)
        time.sleep(0.003)
    size = None
    while size != (size := (run.directory / "episodes.csv").stat().st_size):
        time.sleep(3)
    phases["after ten million episodes"] = steady()
    scraper.kill()

import urllib.request  # noqa: E402

text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(run.url).read()
series = sum(not line.startswith(b"#") for line in text.splitlines())
print(json.dumps({"phases": phases, "series": series, "bytes": len(text)}))
