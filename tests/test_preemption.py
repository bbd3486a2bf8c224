"""Checkpoints against real signals and real memory."""

import re
import signal
import time

import pytest
from disks import with_own_mounts
from helpers import only_folder, run_json

torch = pytest.importorskip("torch")

TRAINING = """
    import collections, random, numpy as np, torch
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    run = start_exporter(sys.argv[1], resume=True)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 7)
    noise, replay = np.random.default_rng(0), collections.deque(maxlen=20)
    objects = dict(model=model, adam=optimizer, scheduler=scheduler, noise=noise, replay=replay)
    checkpoints = run.checkpoints(objects, every_steps=25)
    checkpoints.restore()
    while run.steps < 100:
        replay.append(noise.random(4, np.float32) + np.float32(np.random.rand()))
        optimizer.zero_grad()
        model(torch.tensor(random.choice(replay))).square().sum().backward()
        optimizer.step(), scheduler.step(), run.step()
        if run.steps == int(sys.argv[2]):
            checkpoints.wait()
            os.kill(os.getpid(), int(sys.argv[3]))
        checkpoints.save_if_due()
    say([parameter.tolist() for parameter in model.parameters()])
"""


def saved_steps():
    return [path.stem.split("step=")[1] for path in sorted(only_folder().glob("checkpoints/*.pt"))]


SAVES_AND_DIES = """
    run = start_exporter("test", resume=True)
    checkpoints = run.checkpoints({})
    checkpoints.restore()
    run.step(25), checkpoints.save(), checkpoints.wait(), die()
"""


def test_a_kill_takes_no_save_or_restore_out_of_the_log(script, start):
    for _ in range(2):
        script(SAVES_AND_DIES).finish(-9)
    start(resume=True).close()
    log = (only_folder() / "log.txt").read_text()
    assert re.findall(r"step=\d+|restored.*", log) == ["step=25", "restored step 25", "step=50"]


def test_a_log_that_cannot_be_written_stops_no_resume(script, start):
    script(SAVES_AND_DIES).finish(-9)
    log = only_folder() / "log.txt"
    log.unlink(missing_ok=True)
    log.mkdir()
    assert start(resume=True).steps == 25


def test_an_interrupted_training_reaches_the_same_weights(script):
    whole = script(TRAINING, "whole", 0, 0)
    script(TRAINING, "broken", 33, int(signal.SIGTERM)).finish(-signal.SIGTERM)
    script(TRAINING, "broken", 61, int(signal.SIGKILL)).finish(-signal.SIGKILL)
    assert script(TRAINING, "broken", 0, 0).finish().out == whole.finish().out != ""
    attempts = run_json(only_folder("broken"))["attempts"]
    assert [a["state"] for a in attempts] == ["interrupted", "killed", "finished"]
    assert [restore["step"] for a in attempts for restore in a["restores"]] == [33, 50]


def test_kill_9_at_100_random_moments_of_saving(script):
    done = script("""
        import random, torch
        import rl_exporter.exporter, rl_exporter.checkpoints.manager
        moments = random.Random(0)
        for attempt in range(101):
            ready, tell = os.pipe()
            if (pid := os.fork()) == 0:
                run = start_exporter("test", resume=True)
                weights = torch.zeros(300_000)
                checkpoints = run.checkpoints({"weights": weights}, keep=1)
                assert checkpoints.restore() == bool(attempt)
                assert weights.unique().tolist() == [run.steps]
                if not attempt:
                    checkpoints.save(), checkpoints.wait()
                os.write(tell, b"!")
                while True:
                    weights += 1
                    run.step(), checkpoints.save()
            os.close(tell)
            assert os.read(ready, 1)
            time.sleep(moments.uniform(0, 0.03))
            os.kill(pid, 9), os.waitpid(pid, 0)
    """).finish(timeout=280)
    assert done.err == ""
    assert len(list(only_folder().glob("checkpoints/.*"))) <= 1


@pytest.mark.parametrize("installed", ["before", "after"])
def test_the_program_s_own_handler_still_runs(script, installed):
    source = """
        stop = []
        def install(when):
            if when == sys.argv[1]:
                signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
        install("before")
        run = start_exporter()
        checkpoints = run.checkpoints({})
        install("after")
        run.step(3)
        os.kill(os.getpid(), signal.SIGTERM)
        while not checkpoints.save_if_due():
            time.sleep(0.01)
        say(stop, run.summary().state)
    """
    assert script(source, installed).finish().out == "[1] running\n"
    assert saved_steps() == ["3"]


@pytest.mark.parametrize("how", ["chained", "process 1"])
def test_the_process_still_ends(script, how):
    source = """
        run = start_exporter()
        checkpoints = run.checkpoints({})
        if sys.argv[1] == "chained":
            earlier = signal.signal(signal.SIGTERM, lambda *signalled: earlier(*signalled))
        run.step(3)
        os.kill(os.getpid(), signal.SIGTERM)
        for _ in range(1000):
            checkpoints.save_if_due(), time.sleep(0.01)
    """
    container = [*with_own_mounts(), "unshare", "-pf", "--mount-proc"] if how != "chained" else []
    script(source, how, before=container).finish(143 if container else -signal.SIGTERM)
    assert saved_steps() == ["3"]


def test_a_forked_worker_just_dies(script):
    done = script("""
        import multiprocessing
        checkpoints = start_exporter().checkpoints({}, grace_seconds=0.1)
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        worker.start(), worker.terminate(), worker.join()
        time.sleep(0.5)
        say(worker.exitcode, checkpoints.save_if_due())
    """).finish()
    assert done.out == "-15 False\n"


@pytest.mark.parametrize(
    "stuck",
    ["time.sleep(600)", "lock = libc.malloc(64); libc.pthread_spin_init(lock, 0); hang(lock)"],
    ids=["in Python", "in C"],
)
def test_sigterm_gets_through_when_no_safe_point_comes(script, stuck):
    process = script(f"""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc = ctypes.create_string_buffer
        def hang(lock): libc.pthread_spin_lock(lock), libc.pthread_spin_lock(lock)
        start_exporter().checkpoints({{}}, grace_seconds=1)
        say("ready")
        {stuck}
    """)
    process.line()
    time.sleep(0.3)
    process.terminate()
    process.finish(-signal.SIGTERM, timeout=20)
    assert run_json(only_folder())["attempts"][0]["state"] == "interrupted"


def test_after_close_sigterm_is_as_it_was(script):
    script("""
        with start_exporter() as run:
            run.checkpoints({})
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert signal.set_wakeup_fd(-1) == -1
    """).finish()


def test_a_replay_buffer_that_outgrows_the_limit_ends_with_a_good_checkpoint(script, start):
    done = script("""
        import numpy as np, psutil, resource, torch
        from rl_exporter import MemoryLimitError
        limit = psutil.Process().memory_info().rss + (600 << 20)
        run = start_exporter("test", memory_limit=limit, ram_threshold=0.7, ram_stop=0.9)
        replay = []
        checkpoints = run.checkpoints({"replay": replay})
        try:
            while len(replay) < 120:
                replay.append(np.full(1 << 20, len(replay)))
                run.step()
                time.sleep(0.2 if len(replay) > 35 else 0)
                checkpoints.save_if_due()
        except MemoryLimitError as error:
            peak = psutil.Process().memory_info().rss
            say(len(replay), resource.getrusage(0).ru_maxrss * 1024 - peak < 50 << 20, error)
    """).finish()
    length, no_second_copy, message = done.out.split(" ", 2)
    assert no_second_copy == "True"
    assert "ram_stop" in message
    assert done.err.count("past the threshold") == 1
    assert len(saved_steps()) == 2  # at the threshold, and at the stop
    replay = []
    assert start(resume=True).checkpoints({"replay": replay}).restore()
    assert [(array.min(), array.max()) for array in replay] == [(n, n) for n in range(int(length))]


def test_an_error_that_follows_sigterm_is_an_interruption(script):
    script("""
        start_exporter("test").checkpoints({})
        signal.raise_signal(signal.SIGTERM)
        raise EOFError("a worker is gone")
    """).finish(-signal.SIGTERM)
    (attempt,) = run_json(only_folder())["attempts"]
    assert attempt["state"] == "interrupted"
    assert attempt["error"] == "SIGTERM, then EOFError: a worker is gone"
