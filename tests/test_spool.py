"""The spool under load: fast writers, many small files, and a reader that must wait."""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import column, eventually, only_folder, spools

from rl_exporter.recorder import Recorder
from rl_exporter.spool import pool, rows, spares, store, writer
from rl_exporter.spool.reader import Reader


@pytest.fixture
def spool():
    spool = store.Spool.create(Path.cwd())
    yield spool
    store.remove(spool.path)
    pool.forget_closed_pools()


def rewards_of(batches):
    return np.concatenate([batch.episodes[:, rows.REWARD] for batch in batches]).tolist()


def test_batches_grow_only_beside_a_thread_that_hogs_the_gil(spool):
    """With batches of one size, the reader fell behind until records were lost."""
    recorder = Recorder(spool.path)
    for first in range(0, 600_000, 1000):
        recorder.episodes(range(first, first + 1000))
    beside_a_slow_disk = [time.sleep(0.01) or batch for batch in islice(Reader(spool).drain(), 9)]
    assert statistics.median(len(batch.episodes) for batch in beside_a_slow_disk) <= 2**13
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(list, Reader(spool).drain())
        while not reading.done():
            pass
    assert rewards_of(reading.result()) == list(range(600_000))
    assert 2**14 < max(len(batch.episodes) for batch in reading.result()) <= 2**18


def test_a_batch_takes_many_small_files_of_several_writers_in_order(spool):
    shared = pool.pool_for(spool.path)
    writers = [writer.Writer(shared, spool.claim_slot()) for _ in range(3)]
    choices = np.random.default_rng(0).integers(0, 3, 900)
    for reward, chosen in enumerate(choices):
        table = np.array([[0, time.monotonic(), 0, reward, 1, 1]], float)
        writers[chosen].append_episodes("train", table)
        writers[chosen].groups.clear()
        writers[chosen].seal()
    descriptors, batches = len(os.listdir("/proc/self/fd")), []
    for batch in Reader(spool).drain():
        batches.append(batch)
        assert len(os.listdir("/proc/self/fd")) < descriptors + 80
    assert rewards_of(batches) == list(range(900))
    assert len(batches) < 30


def test_only_a_fast_writer_is_given_spares(spool, monkeypatch):
    recorder, supply = Recorder(spool.path), spares.Supply(spool.path, spool.board)

    def record_and_count_large_files():
        for _ in range(5):
            for reward in range(10_000):
                recorder.episode(reward)
            supply.tick()
        files = [path for path in spool.path.rglob("*") if path.is_file()]
        return sum(path.stat().st_size == spares.SPARE_BYTES for path in files)

    monkeypatch.setattr(writer, "_FAST_SECONDS", 0)
    assert record_and_count_large_files() == 0
    monkeypatch.setattr(writer, "_FAST_SECONDS", 600)
    assert 2 <= record_and_count_large_files() <= 6
    assert rewards_of(Reader(spool).drain()) == list(range(10_000)) * 10


def test_records_in_a_spare_survive_a_kill(script, start):
    program = script("""
        from rl_exporter.spool import spares, writer
        writer._FAST_SECONDS = 600
        run, count = start_exporter("fast"), 0
        while not count or run._pool.writer().end != spares.SPARE_BYTES:
            run.episodes(range(count, count := count + 1000))
            time.sleep(0.01)
        say(count)
        die()
    """).finish(-9)
    start("fast", resume=True).close()
    assert column(only_folder(), "reward") == list(range(int(program.out)))
    eventually(lambda: not spools())


def test_a_handler_that_opens_a_new_file_loses_no_record_of_the_call_it_cut_into(run):
    def between_filling_and_publishing(frame, event, function):
        if event == "c_return" and function.__name__ == "pack_into":
            sys.setprofile(None)
            run.episodes(np.full(1000, 3))

    run.episode(1)
    sys.setprofile(between_filling_and_publishing)
    run.episode(2)
    run.close()
    assert column(run, "reward") == [1, 2] + [3] * 1000


@pytest.mark.parametrize("call", ["episode(n)", "log(a=n)", "log(a=n, b=n)"])
def test_a_storm_of_handlers_that_record_loses_nothing(script, call):
    source = f"""
        from rl_exporter.spool import writer
        writer._LARGEST_SEGMENT_BYTES = writer._FIRST_SEGMENT_BYTES
        writer._FAST_SECONDS = 0
        run, handled = start_exporter(), []
        def handler(number, frame):
            handled.append(n := -1)
            run.{call}
            signal.setitimer(signal.ITIMER_REAL, 3e-5 * (len(handled) < 50_000))
        signal.signal(signal.SIGALRM, handler)
        handler(0, None)
        for n in range(200_000):
            run.{call}
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        say(len(handled))
    """
    handled, times = int(script(source).finish().out), call.count("n")
    found = column(only_folder(), "reward") + column(only_folder(), "value", "values")
    assert sorted(found) == sorted([*[-1] * handled, *range(200_000)] * times)
