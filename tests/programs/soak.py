"""Throws faults at soak_trainer.py, then checks its files: soak.py SEED SECONDS FREEZABLE

`runs` and TMPDIR must be small disks of their own. FREEZABLE is True if they are ext4.
"""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

import numpy as np
import psutil
from disks import frozen
from helpers import Scrape, column, only_folder, spools

from rl_exporter import start_exporter

PER_WORKER = 1000
chance, seconds = random.Random(sys.argv[1]), float(sys.argv[2])
ledger = np.memmap("ledger", np.int64, "w+", shape=2_000_000)


class Trainer(psutil.Popen):
    def __init__(self):
        command = [
            sys.executable,
            Path(__file__).with_name("soak_trainer.py"),
            str(chance.random()),
        ]
        with open("errors", "a") as errors:
            super().__init__(command, stdout=subprocess.PIPE, stderr=errors, start_new_session=True)
        self.url = self.stdout.readline().decode().strip()
        assert self.url, Path("errors").read_text()

    def crash(self):
        assert self.poll() is None, Path("errors").read_text()
        self.kill()
        time.sleep(0.05)  # its workers go on without it
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


@contextlib.contextmanager
def full(folder):
    with contextlib.suppress(OSError), open(f"{folder}/hog", "wb", buffering=0) as hog:
        while True:
            hog.write(bytes(1 << 20))
    yield
    os.remove(f"{folder}/hog")


@contextlib.contextmanager
def hung_file(_):
    path = only_folder() / chance.choice(["episodes.csv", "values.csv"])
    os.mkfifo("runs/pipe")
    os.link("runs/pipe", "runs/swap")
    os.link(path, "runs/aside")
    os.replace("runs/swap", path)
    yield
    os.replace("runs/aside", path)
    os.close(os.open("runs/pipe", os.O_RDWR))
    os.remove("runs/pipe")


@contextlib.contextmanager
def stopped(trainer):
    """Nothing reads the spool."""
    trainer.suspend()
    yield
    with contextlib.suppress(psutil.NoSuchProcess):
        trainer.resume()


@contextlib.contextmanager
def stepped_clock(trainer):
    trainer.send_signal(signal.SIGUSR1)
    yield


@contextlib.contextmanager
def stalled_scrapers(trainer):
    address = ("127.0.0.1", urllib.parse.urlsplit(trainer.url).port)
    with contextlib.ExitStack() as clients:
        for _ in range(80):
            sent = chance.choice([b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n" * 2])
            clients.enter_context(socket.create_connection(address)).sendall(sent)
        yield


def frozen_spool(_):
    return frozen(os.environ["TMPDIR"], chance.uniform(1, 4))


FAULTS = [
    lambda _: full("runs"),
    lambda _: full(os.environ["TMPDIR"]),
    hung_file,
    stopped,
    stepped_clock,
    stalled_scrapers,
]
if sys.argv[3] == "True":
    FAULTS += [frozen_spool, lambda _: frozen("runs", chance.uniform(1, 4))]


def is_old(path):
    with contextlib.suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > 8
    return False


def resources(trainer):
    """The least of several readings, so that what is merely in flight doesn't count."""
    readings = []
    # On a busy machine, the backlog that the faults left takes a while to be written.
    while len(readings) < 12 or (readings[-1][-1] > 8 and len(readings) < 100):
        time.sleep(0.4)
        assert not any(s.value for s in Scrape(trainer.url).all("rl_exporter_dropped_total"))
        files = sum(is_old(path) for spool in spools() for path in spool.iterdir())
        readings.append(
            (trainer.memory_info().rss, trainer.num_threads(), trainer.num_fds(), files)
        )
    print("old spool files:", *(reading[-1] for reading in readings), file=sys.stderr)
    return np.min(readings, 0)


def suffer(trainer, until, kill_chance):
    kills, faults = 0, []
    while time.monotonic() < until:
        faults = faults or chance.sample(FAULTS, len(FAULTS))
        killed = chance.random() < kill_chance
        with (fault := faults.pop())(trainer):
            time.sleep(chance.uniform(0.5, 3))
            if fault not in (stopped, frozen_spool):
                assert Scrape(trainer.url)("rl_updates_total") is not None
            if killed:
                trainer.crash()
        if killed:
            trainer, kills = Trainer(), kills + 1
    return trainer, kills


began = time.monotonic()
trainer, kills = suffer(Trainer(), began + seconds / 2, kill_chance=0.6)
try:
    early = resources(trainer)
    suffer(trainer, began + seconds, kill_chance=0)
    late = resources(trainer)
finally:
    trainer.crash()
start_exporter("soak", resume=True).close()

assert "Traceback" not in Path("errors").read_text(), Path("errors").read_text()
assert (late - early <= (16 << 20, 0, 8, 8)).all(), (early, late)
assert not spools()
returned = ledger[1 : ledger[0] + 1]
for table, name in (("episodes", "reward"), ("values", "value")):
    workers, indexes = np.divmod(
        np.sort(column(only_folder(), name, table)).astype(int), PER_WORKER
    )
    written = np.bincount(workers, minlength=len(returned) + 1)
    # Each worker's rows are 0, 1, 2... with none twice. A kill may have cut one call short.
    assert (indexes == np.arange(len(indexes)) - (written.cumsum() - written)[workers]).all()
    assert np.isin(written[1:] - returned, (0, 1)).all()
assert column(only_folder(), "episode") == list(range(1, len(column(only_folder(), "step")) + 1))
print(f"{len(returned)} workers, {returned.sum()} episodes, {kills + 1} kills of the exporter")
print("RSS, threads, descriptors, old spool files:", early, "then", late)
