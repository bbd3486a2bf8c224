"""All steps are taken on another node: 200, a checkpoint, 60 more, a restore, and 100 more."""

import time

import ray

from rl_exporter import start_exporter


@ray.remote(num_cpus=0, resources={"beta": 0.01})
def play(run, episodes):
    for _ in range(episodes):
        run.step(10)
        run.episode(1, 10)


def play_until(step):
    ray.get(play.remote(run, (step - run.steps) // 10))
    while run.steps < step:
        time.sleep(0.1)
    time.sleep(3)  # for Prometheus to find the run, and for the node to hear of the total


run = start_exporter("rollback")
ray.init("auto")
checkpoints = run.checkpoints({})
play_until(200)
checkpoints.save()
play_until(260)
checkpoints.restore()
time.sleep(3)
play_until(300)
