"""Start-up, scrapes, pauses, and what a run costs while it goes on."""

import compileall
import contextlib
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from pathlib import Path

import prometheus_client
import psutil

import rl_exporter
from rl_exporter import start_exporter

from . import peers
from .harness import Row, interleaved, row

BUILT_IN = (
    prometheus_client.GCCollector,
    prometheus_client.PlatformCollector,
    prometheus_client.ProcessCollector,
)
SCRAPER = Path(__file__).with_name("scraper.py")


@contextlib.contextmanager
def scraped(run):
    """Once a second, from another process."""
    command = [sys.executable, "-S", SCRAPER, run.url, "3600", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as scraper:
        yield
        scraper.kill()


def scrape_seconds(url, meanwhile=lambda: time.sleep(0.01)):
    command = [sys.executable, "-S", SCRAPER, url, "15", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as scraper:
        while scraper.poll() is None:
            meanwhile()
        return statistics.median(map(float, scraper.stdout))


def spin():
    until = time.perf_counter() + 0.5
    while time.perf_counter() < until:
        pass


def scrapes():
    for groups, meanwhile in ((1, {}), (200, {}), (1, {"meanwhile": spin})):
        peer = peers.prometheus(labels=["group"])
        for collector in BUILT_IN:  # ours serves them too
            collector(registry=peer.registry)
        server, _ = prometheus_client.start_http_server(0, "127.0.0.1", peer.registry)
        with start_exporter("scrape") as run:
            for group in map(str, range(groups)):
                run.episode(1.5, 200, group=group)
                for metric in (peer.episodes, peer.reward, peer.length, peer.last):
                    metric.labels(group)
            scrape_seconds(run.url)
            time.sleep(5)  # past the first scrapes, which also read those collectors
            urls = {"ours": run.url, "prometheus_client": f"http://127.0.0.1:{server.server_port}/"}
            costs = {name: scrape_seconds(url, **meanwhile) for name, url in urls.items()}
        server.shutdown()
        yield row(f"a scrape, {groups} group(s){', beside a busy thread' * bool(meanwhile)}", costs)


def act(run, stop):
    while not stop.wait(0.05):
        with run.phase("act"):
            run.step(10)
            run.episode(1.5, 10)


def scrapes_with_workers():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    for count in (1, 64):
        with start_exporter("workers") as run:
            stop = context.Event()
            workers = [context.Process(target=act, args=(run, stop)) for _ in range(count)]
            for worker in workers:
                worker.start()
            while run.summary().workers != count:
                time.sleep(0.2)
            yield Row(f"a scrape, {count} live worker(s)", scrape_seconds(run.url), {})
            stop.set()
            for worker in workers:
                worker.join()


def start_up():
    compileall.compile_dir(Path(rl_exporter.__file__).parent, quiet=1)  # as an install does
    programs = {
        "ours": "import rl_exporter; rl_exporter.start_exporter()",
        "prometheus_client": "import prometheus_client as p; p.start_http_server(0, '127.0.0.1')",
        "TensorBoard": "from tensorboard.summary import Writer; Writer('events').close()",
        "NumPy": "",
    }
    commands = {name: [sys.executable, "-c", f"import numpy; {c}"] for name, c in programs.items()}
    runs = {name: lambda c=c: subprocess.run(c, check=True) for name, c in commands.items()}
    costs = interleaved(runs, 9, time.perf_counter)
    numpy = costs.pop("NumPy")
    yield row("import, start and exit, beyond NumPy", {n: c - numpy for n, c in costs.items()})


def worst_pause(record, seconds=12):
    """The longest that a loop of pure Python stands still, at 5,000 records a second."""
    worst, last = 0, time.perf_counter()
    end, due = last + seconds, last
    while (now := time.perf_counter()) < end:
        worst, last = max(worst, now - last), now
        if now > due:
            due += 0.0002
            record()
    return worst


def pauses():
    with start_exporter("pauses") as run, scraped(run):
        costs = {"ours": worst_pause(lambda: run.episode(1.5, 200))}
    with contextlib.closing(peers.sb3_csv()) as logger:
        costs["SB3's CSV logger"] = worst_pause(lambda: (logger.record("r", 1.5), logger.dump()))
    with peers.tensorboard() as writer:
        costs["TensorBoard"] = worst_pause(lambda: writer.add_scalar("r", 1.5))
    yield row("the worst pause of a busy loop in 12 s", costs)
    yield Row("the same with nothing recorded", worst_pause(lambda: None), {})


def keeping_up(records=4_000_000):
    """How fast a backlog reaches the CSV file while a thread never lets go of the GIL."""
    process = psutil.Process()
    with start_exporter("backlog") as run:
        before, began = process.memory_info(), time.perf_counter()
        for index in range(records):
            run.step()
            run.log(error=index / 7)
        peak = 0
        while run._pool.spool.backlog_bytes() > 4 * 2**20:
            spin()
            now = process.memory_info()
            peak = max(peak, now.rss - now.shared - (before.rss - before.shared))
        rate = records / (time.perf_counter() - began)
    yield Row("values written beside a busy thread", rate, {}, "", "a second")
    yield Row("the same: more memory meanwhile", peak / 2**20, {}, "", "MiB")


def long_run():
    """In a process of its own, which has loaded nothing else."""
    program = Path(__file__).with_name("long_run.py")
    found = json.loads(subprocess.check_output([sys.executable, program, SCRAPER]))
    for when, (core, memory) in found.pop("phases").items():
        yield Row(f"scraped each second, {when}: CPU", 100 * core, {}, "0.5%", "% of a core")
        yield Row("the same: memory beyond NumPy", memory / 2**20, {}, "20 MiB", "MiB")
    yield Row("series of that run", found["series"], {}, "", "series")
    yield Row("bytes of one scrape", found["bytes"], {}, "", "bytes")


def measure():
    for part in (start_up, scrapes, scrapes_with_workers, pauses, keeping_up, long_run):
        yield from part()
