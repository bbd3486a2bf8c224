"""Forks workers without end, and kills some. Each counts its returned calls in a ledger."""

import os
import random
import signal
import sys
import time

import numpy as np

from rl_exporter import start_exporter

PER_WORKER = 1000

ledger = np.memmap("ledger", np.int64, "r+")  # cell 0 is the number of workers so far
chance = random.Random(sys.argv[1])
real_time, clock_error = time.time, [0]
time.time = lambda: real_time() + clock_error[0]
signal.signal(signal.SIGUSR1, lambda *_: clock_error.insert(0, chance.uniform(-7200, 7200)))

run = start_exporter("soak", resume=True)
print(run.url, flush=True)


def work(number, episodes):
    with run.phase("act"):
        for index in range(episodes):
            run.step()
            run.episode(number * PER_WORKER + index, group=f"group {index % 3}")
            run.log(echo=number * PER_WORKER + index)
            ledger[number] = index + 1


while True:
    workers = []
    for _ in range(3):
        ledger[0] += 1
        job = int(ledger[0]), chance.randrange(1, PER_WORKER if chance.random() < 0.1 else 30)
        if (pid := os.fork()) == 0:
            work(*job)
            os._exit(0)
        workers.append(pid)
    time.sleep(chance.uniform(0, 0.004))
    os.kill(chance.choice(workers), signal.SIGKILL)
    for pid in workers:
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)
    run.update()
    time.sleep(0.01)
