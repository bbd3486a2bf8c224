import multiprocessing
import os
import pickle
import sys
import threading
import time

import psutil
import pytest
from helpers import Scrape, column, eventually, only_folder, rows, spools

from rl_exporter.spool import board

METHODS = ["fork", "spawn", "forkserver"]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def take_steps(run):
    for _ in range(1000):
        run.step()
    run.close()  # in a worker, this leaves the run open


def record_episode(job):
    run, reward = job
    run.episode(reward)


def hang_in_phase(run):
    run.episode(1)
    with run.phase("act"):
        time.sleep(600)


def read_totals(run):
    return run.steps, run.summary().reward_mean


def run_all(workers):
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


@pytest.mark.parametrize("method", METHODS)
def test_steps_from_processes_are_exact(run, method):
    run.step(0)
    context = multiprocessing.get_context(method)
    run_all([context.Process(target=take_steps, args=(run,)) for _ in range(4)])
    run.log(loss=1)
    assert run.steps == Scrape(run)("rl_steps_total") == 4000
    run.close()
    assert column(run, "step", "values") == [4000]


def test_steps_from_threads_are_exact(run):
    copy = pickle.loads(pickle.dumps(run))
    run_all([threading.Thread(target=take_steps, args=(copy,)) for _ in range(8)])
    assert run.steps == Scrape(run)("rl_steps_total") == 8000


@pytest.mark.parametrize("method", METHODS)
def test_a_pool_that_is_torn_down_loses_nothing(run, method):
    with multiprocessing.get_context(method).Pool(3) as pool:
        pool.map(record_episode, [(run, reward) for reward in range(10_000)], chunksize=20)
    assert Scrape(run)("rl_episodes_total") == 10_000
    run.close()
    assert sorted(column(run, "reward")) == list(range(10_000))
    assert column(run, "episode") == list(range(1, 10_001))


def test_no_step_is_lost_when_threads_switch_all_the_time(run):
    def count():
        for _ in range(200_000):
            run.step(3)
            run.update()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        run_all([threading.Thread(target=count) for _ in range(8)])
    finally:
        sys.setswitchinterval(interval)
    assert (run.steps, run.summary().updates) == (4_800_000, 1_600_000)


def test_a_worker_reads_the_run_s_figures(run):
    run.step(7)
    run.episodes([-1, -3])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(read_totals, (run,)) == (7, -2)


def test_a_killed_worker_leaves_its_phase_and_its_files(run):
    worker = multiprocessing.get_context("fork").Process(target=hang_in_phase, args=(run,))
    worker.start()
    eventually(lambda: Scrape(run)("rl_workers") == Scrape(run)("rl_phase_active") == 1)
    worker.kill()
    eventually(lambda: Scrape(run)("rl_workers") == Scrape(run)("rl_phase_active") == 0)
    seconds = Scrape(run)("rl_phase_seconds_total")
    eventually(lambda: not list(spools()[0].glob("*.*")))
    assert Scrape(run)("rl_phase_seconds_total") == seconds
    assert len(rows(run)) == 1
    worker.join()


def test_a_child_forked_inside_a_phase_does_not_end_it(run):
    with run.phase("collect"):
        phase = run.phase("collect")
        if (pid := os.fork()) == 0:
            phase.__exit__(None, None, None)
            os._exit(0)
        os.waitpid(pid, 0)
        assert Scrape(run)("rl_phase_active") == 1


def test_short_lived_threads_share_slots(run):
    for reward in range(board.MAX_WRITERS + 500):
        run_all([threading.Thread(target=run.episode, args=(reward,))])
    assert Scrape(run)("rl_episodes_total") == board.MAX_WRITERS + 500
    assert len(list(spools()[0].glob("*.0"))) <= 2


def test_threads_past_the_limit_are_counted(run):
    together = threading.Barrier(board.MAX_WRITERS + 2)
    run_all(
        [
            threading.Thread(target=lambda: (run.episode(1), together.wait()))
            for _ in range(together.parties)
        ]
    )
    assert run.summary().episodes == board.MAX_WRITERS
    assert Scrape(run)("rl_exporter_dropped_total", reason="writers") == 2


def test_many_threads_hold_one_descriptor_each_and_give_it_back(run):
    process, together = psutil.Process(), threading.Barrier(301)
    before = process.num_fds()

    def record():
        run.episode(1)
        together.wait()
        together.wait()

    threads = [threading.Thread(target=record) for _ in range(300)]
    for thread in threads:
        thread.start()
    together.wait()
    eventually(lambda: len(rows(run)) == Scrape(run)("rl_episodes_total") == 300)
    held = process.num_fds() - before
    together.wait()
    assert held < 300 + 140
    eventually(lambda: process.num_fds() - before < 40)


def test_a_worker_s_run_lasts_as_long_as_its_threads(script):
    script("""
        import multiprocessing, threading
        def train():
            threading.Timer(0.5, start_exporter("test").episode, [5]).start()
        multiprocessing.get_context("fork").Process(target=train).start()
    """).finish()
    assert column(only_folder(), "reward") == [5]


def test_workers_still_running_at_exit_are_waited_for(script):
    done = script("""
        import multiprocessing
        def late(run):
            time.sleep(0.5)
            run.episode(5)
        if __name__ == "__main__":
            run = start_exporter()
            multiprocessing.Process(target=late, args=(run,)).start()
            say(run.directory)
    """).finish()
    assert column(done.out.strip(), "reward") == [5]


def test_a_phase_pickles(run):
    with pickle.loads(pickle.dumps(run.phase("act"))):
        assert Scrape(run)("rl_phase_active", phase="act") == 1
