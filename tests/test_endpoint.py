import contextlib
import gzip
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import urllib.error
import urllib.parse
from pathlib import Path

import prometheus_client
import pytest
from conftest import PRELUDE
from fake_nvml import FakeNvml
from helpers import Scrape, column, eventually, get, only_folder, run_json, warnings
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from services import promtool, targets_directory

from rl_exporter.outputs import server
from rl_exporter.outputs.scrapers import Scrapers

AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


def address(url):
    parts = urllib.parse.urlsplit(url)
    return parts.hostname, parts.port


@contextlib.contextmanager
def registered(collector):
    prometheus_client.REGISTRY.register(collector)
    yield collector
    prometheus_client.REGISTRY.unregister(collector)


def test_both_formats_are_clean_and_carry_the_run_s_labels(start, monkeypatch):
    FakeNvml(monkeypatch.setattr)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    run = start(labels={"seed": 'a"b'}, config={"lr": 1}, total_steps=10)
    with run.phase("learn"):
        run.step()
        run.episode(-3, 2, duration=1.0)
        run.log(loss=1)
    scrape = Scrape(run)
    assert promtool("check", "metrics", input=scrape.text) == ""
    constant = {"run": "test", "run_id": run.directory.name, "seed": 'a"b'}.items()
    ours = [sample for sample in scrape.samples if sample.name.startswith("rl_")]
    assert all(constant <= sample.labels.items() for sample in ours)
    text = get(run.url, Accept="application/openmetrics-text; version=1.0.0")
    names = {s.name for family in text_string_to_metric_families(text) for s in family.samples}
    assert names >= {sample.name for sample in ours}


def test_the_program_s_own_metrics_are_served_too(run):
    with registered(prometheus_client.Gauge("replay_size", "Size.", registry=None)) as gauge:
        gauge.set(7)
        assert Scrape(run)("replay_size") == 7


def test_built_in_metrics_move_and_the_program_s_own_are_never_stale(run):
    cpu = Scrape(run)("process_cpu_seconds_total")
    eventually(lambda: run._exporter.endpoint.exposition._built_in)
    eventually(lambda: Scrape(run)("process_cpu_seconds_total") > cpu)
    with registered(prometheus_client.Gauge("late", "Late.", registry=None)) as gauge:
        for value in range(3):
            gauge.set(value)
            assert Scrape(run)("late") == value
    assert Scrape(run)("late") is None


def test_a_failing_collector_does_not_fail_the_scrape(run, caplog):
    class Broken:
        def describe(self):
            return []

        def collect(self):
            raise RuntimeError("broken")

    with registered(Broken()):
        assert Scrape(run)("rl_steps_total") == Scrape(run)("rl_steps_total") == 0
    assert len(warnings(caplog)) == 1


def test_the_page_names_the_run_as_text(start):
    run = start("<b>&", labels={"note": "<script>"})
    page = get(run.url.removesuffix("metrics"))
    assert "<h1>&lt;b&gt;&amp;</h1>" in page
    assert "<script>" not in page
    assert 'href="metrics"' in page
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(run.url + "x")


@pytest.mark.parametrize(
    "sent", [b"nonsense\r\n\r\n", b"\r\n\r\n", b"POST /metrics HTTP/1.1\r\n\r\n", b"x" * 70_000]
)
def test_a_bad_request_is_closed_quietly(run, caplog, sent):
    with socket.create_connection(address(run.url), timeout=10) as client:
        client.sendall(sent)
        with contextlib.suppress(ConnectionResetError):
            assert b"rl_steps" not in client.makefile("rb").read()
    assert Scrape(run)("rl_steps_total") == 0
    assert not caplog.records


def test_it_listens_on_loopback_from_port_9464(start, monkeypatch):
    monkeypatch.delenv("RL_EXPORTER_PORT")
    host, port = address(start().url)
    assert host == "127.0.0.1"
    assert 9464 <= port < 10464


def test_a_port_is_free_after_close_and_a_taken_one_is_an_error(run, start):
    port = address(run.url)[1]
    with pytest.raises(OSError, match=f"port {port} is already in use"):
        start("other", port=port)
    Scrape(run)
    run.close()
    assert not list(targets_directory().iterdir())
    assert Scrape(start(port=port))("rl_steps_total") == 0


def test_a_forked_child_does_not_keep_the_port(script, start):
    process = script("""
        url = start_exporter().url
        if os.fork() == 0:
            say(url)
            time.sleep(60)
        input(), die()
    """)
    port = address(process.line())[1]
    process.tell()
    process.wait()
    assert Scrape(start(port=port))("rl_steps_total") == 0
    assert len(list(targets_directory().iterdir())) == 1  # the killed run's file is gone


def test_starting_a_name_again_replaces_the_run(start):
    first, other, second = start("a"), start("b"), start("a")
    assert run_json(first)["attempts"][0]["state"] == "finished"
    second.step(2)
    other.step(3)
    assert (Scrape(second)("rl_steps_total"), Scrape(other)("rl_steps_total")) == (2, 3)


@pytest.mark.parametrize("count", [20, 3 * server.MAX_CONNECTIONS])
def test_silent_clients_block_nothing(run, count):
    threads = threading.active_count()
    with contextlib.ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(socket.create_connection(address(run.url)))
        assert Scrape(run)("rl_steps_total") == 0
        assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("last_line", "code", "state"),
    [
        ("pass", 0, "finished"),
        ("1 / 0", 1, "failed"),
        ("with run: sys.exit(3)", 3, "failed"),
        ("with run: sys.exit(0)", 0, "finished"),
        ("sys.exit(3)", 3, "failed"),
    ],
)
def test_exit_waits_for_one_last_scrape(script, last_line, code, state):
    process = script(f"run = start_exporter(); say(run.url); input(); run.step(9)\n{last_line}")
    url = process.line()
    get(url, **AS_PROMETHEUS)
    process.tell()
    eventually(lambda: run_json(only_folder())["attempts"][0]["state"] == state)
    final = Scrape(url)  # not a Prometheus, so the run goes on waiting
    assert (final("rl_steps_total"), final("rl_run_state", state=state)) == (9, 1)
    get(url, **AS_PROMETHEUS)
    process.finish(code, timeout=8)  # far less than the wait for a scraper that never comes


KEEPS_AN_EXIT = "def main():\n global kept\n try: exit(2)\n except SystemExit as e: kept = e\n"
EXITS_IN_A_TASK = "import asyncio\nasync def f(): sys.exit(6)\ntry: asyncio.run(f())\n"
IN_A_THREAD = "from concurrent.futures import *; job = ThreadPoolExecutor().submit(sys.exit, 5);job"


@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize(
    ("last_lines", "code", "error"),
    [
        ("sys.exit()", 0, None),
        ("exit()", 0, None),
        ("exit(1)", 1, "SystemExit: 1"),
        ("quit(code=3)", 3, "SystemExit: 3"),
        ("sys.exit('no such task')", 1, "SystemExit: no such task"),
        ("def main():\n try: {}[7]\n except Exception: sys.exit(1)\nmain()", 1, "KeyError: 7"),
        ("try: sys.exit(2)\nfinally: say('bye')", 2, "SystemExit: 2"),
        ("try: sys.exit(2)\nexcept SystemExit: pass", 0, None),
        ("try: sys.exit(2)\nexcept SystemExit: sys.exit(0)", 0, None),
        ("try: sys.exit(0)\nexcept SystemExit: raise KeyError(5)", 1, "KeyError: 5"),
        ("def f():\n try: sys.exit(2)\n except SystemExit: pass\nf(); raise SystemExit", 0, None),
        ("try: sys.exit(2)\nexcept SystemExit: pass\nraise SystemExit(0)", 0, None),
        ("try: sys.exit(2)\nexcept SystemExit as e: kept = e", 0, None),
        ("import contextlib\nwith contextlib.ExitStack(): sys.exit(4)", 4, "SystemExit: 4"),
        ("import threading; threading.Thread(target=sys.exit, args=[1]).start()", 0, None),
        ("import asyncio\nasync def f(): sys.exit(6)\nasyncio.run(f())", 6, "SystemExit: 6"),
        (f"{EXITS_IN_A_TASK}except KeyboardInterrupt: pass", 6, "SystemExit: 6"),
        (f"{EXITS_IN_A_TASK}finally: say('bye')", 6, "SystemExit: 6"),
        (f"{EXITS_IN_A_TASK}except SystemExit: pass", 0, None),
        ("try: sys.exit(2)\nexcept SystemExit: kept = sys.exc_info(); raise", 2, "SystemExit: 2"),
        (f"{KEEPS_AN_EXIT}raise SystemExit(main())", 0, None),
        (f"{KEEPS_AN_EXIT}main()", 0, None),
        (f"{IN_A_THREAD}.exception(); raise SystemExit(0)", 0, None),
        ("import pickle; assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit", 0, None),
    ],
)
def test_the_exit_code_decides_the_state(last_lines, code, error, as_module):
    Path("train.py").write_text(f"{PRELUDE}\nstart_exporter()\n{last_lines}")
    program = ["-m", "train"] if as_module else ["train.py"]
    assert subprocess.run([sys.executable, *program], capture_output=True).returncode == code
    (attempt,) = run_json(only_folder())["attempts"]
    assert (attempt["state"], attempt["error"]) == ("failed" if error else "finished", error)


CTRL_C_IN_A_TASK = """
import asyncio
signal.signal(signal.SIGINT, signal.default_int_handler)
async def f():
 asyncio.get_running_loop().call_later(0.1, signal.raise_signal, signal.SIGINT)
 try: await asyncio.sleep(60)
"""
ANSWERS_ANYTHING = "class Odd(Exception):\n def __getattr__(self, name): return None\n"


@pytest.mark.parametrize(
    ("lines", "state"),
    [
        ("try: 1 / 0\nfinally: run.close()", "failed"),
        ("try: sys.exit(1)\nfinally: run.close()", "failed"),
        ("try: sys.exit(0)\nfinally: run.close()", "finished"),
        ("try: raise KeyboardInterrupt\nfinally: run.close()", "interrupted"),
        ("try: 1 / 0\nexcept Exception: run.close()", "failed"),
        ("try: 1 / 0\nexcept Exception: pass\nfinally: run.close()", "finished"),
        ("with contextlib.closing(run): 1 / 0", "failed"),
        ("atexit.register(run.close), 1 / 0", "failed"),
        ("atexit.register(run.close)", "finished"),
        ("def f():\n try: yield\n finally: run.close()\nnext(f())", "finished"),
        ("def f():\n with run: yield\nfor _ in f(): 1 / 0", "failed"),
        (f"{CTRL_C_IN_A_TASK} finally: run.close()\nasyncio.run(f())", "interrupted"),
        (f"{ANSWERS_ANYTHING}try: raise Odd\nfinally: run.close()", "failed"),
        ("try: 1 / 0\nexcept Exception: start_exporter(resume=True)", "finished"),
    ],
)
@pytest.mark.parametrize("in_a_handler", [False, True])
def test_close_sees_the_exception_that_is_under_way(lines, state, in_a_handler):
    program = f"import atexit, contextlib\nrun = start_exporter()\n{lines}"
    if in_a_handler:
        program = f"try: open('missing')\nexcept OSError:\n{textwrap.indent(program, ' ')}"
    subprocess.run([sys.executable, "-c", f"{PRELUDE}\n{program}"], capture_output=True)
    assert run_json(only_folder())["attempts"][0]["state"] == state


@pytest.mark.parametrize(("divisor", "state"), [(1, "finished"), (0, "failed")])
def test_a_worker_does_not_inherit_the_error_that_its_parent_is_handling(script, divisor, state):
    script(f"""
        import multiprocessing
        def train(): start_exporter(), 1 / {divisor}
        try: open("missing")
        except OSError: multiprocessing.get_context("fork").Process(target=train).start()
    """).finish()
    assert run_json(only_folder())["attempts"][0]["state"] == state


@pytest.mark.parametrize(
    "actor", ["threading.Thread", "multiprocessing.get_context('fork').Process"]
)
@pytest.mark.parametrize(("last_line", "state"), [("1 / 0", "failed"), ("pass", "running")])
def test_a_crashed_learner_fails_the_run_while_its_actors_go_on(script, actor, last_line, state):
    process = script(f"""
        import multiprocessing, threading
        run = start_exporter()
        def act():
            while not os.path.exists("stop"):
                time.sleep(0.01)
                run.step()
            run.episode(7)
        {actor}(target=act).start()
        say(run.url)
        {last_line}
    """)
    url = process.line()
    eventually(lambda: Scrape(url)("rl_steps_total") > 50)
    assert Scrape(url)("rl_run_state", state=state) == 1
    Path("stop").touch()
    process.finish(state == "failed")
    assert column(only_folder(), "reward") == [7]


def test_the_code_that_main_returns_is_seen(script):
    script("sys.exit(start_exporter() and 3)").finish(3)
    assert run_json(only_folder())["attempts"][0]["state"] == "failed"


def test_a_crashed_main_thread_fails_no_run_of_another_thread(script):
    script("""
        import threading
        started = threading.Event()
        def train():
            with start_exporter() as run:
                started.set(), threading.main_thread().join()
                os._exit(0 if run.summary().state == "running" else 5)
        threading.Thread(target=train).start(), started.wait(), 1 / 0
    """).finish()


def test_a_failing_exit_keeps_none_of_the_program_s_variables(script):
    script("""
        import gc, gzip, weakref
        start_exporter()
        gc.disable()
        class Model: pass
        def trial():
            model = Model()
            global alive
            alive = weakref.ref(model)
            sys.exit(1)
        try: trial()
        except SystemExit: pass
        assert alive() is None
        def main():
            file = gzip.open("results.gz", "wt")
            file.write("kept")
            sys.exit(5)
        main()
    """).finish(5)
    assert gzip.decompress(Path("results.gz").read_bytes()) == b"kept"


def test_ctrl_c_that_became_an_exit_is_an_interruption(script):
    script("""
        start_exporter()
        try:
            try: raise KeyboardInterrupt
            except KeyboardInterrupt as error: raise RuntimeError("aborted") from error
        except RuntimeError: sys.exit(1)
    """).finish(1)
    assert run_json(only_folder())["attempts"][0]["state"] == "interrupted"


SWEEPS = {
    "a loop": (
        "for seed in range(2): run = begin(seed); assert seed != 1",
        ["finished", "failed"],
    ),
    "as Hydra does it": (
        "def job(seed): run = begin(seed); assert seed != 1\n"
        "errors = []\n"
        "for seed in range(3):\n try: job(seed)\n except Exception as e: errors.append(e)\n"
        "try: raise errors[0]\nexcept Exception: sys.exit(1)",
        ["finished", "failed", "finished"],
    ),
    "side by side": (
        "runs = [begin(0), begin(1)]\nfor run in runs: assert False",
        ["failed", "failed"],
    ),
    "with no handles": ("begin(0), begin(1), 1 / 0", ["failed", "failed"]),
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sweep_s_error_belongs_to_the_run_that_raised(script, sweep):
    source, states = SWEEPS[sweep]
    begin = "def begin(n): return start_exporter('sweep', run_id=str(n), labels={'seed': n})\n"
    script(begin + source).finish(1)
    folders = sorted(Path("runs/sweep").iterdir())
    assert [run_json(folder)["attempts"][0]["state"] for folder in folders] == states


def test_two_scrapers_on_one_host_are_each_waited_for():
    scrapers, now = Scrapers(), time.monotonic()
    for port, ago in ((1, 21), (2, 20), (1, 6), (2, 5)):
        scrapers.note(("127.0.0.1", port), now - ago)
    scrapers.note(("127.0.0.1", 1), now)
    scrapers.sent(("127.0.0.1", 1))
    assert 9 < scrapers.seconds_to_wait(now - 0.001) <= 12


def test_a_run_that_ends_during_its_first_scrape_waits_for_the_next(run):
    endpoint, waits = run._exporter.endpoint, []
    snapshot = endpoint._snapshot

    def snapshot_as_the_run_ends():
        waits.append(endpoint.scrapers.seconds_to_wait(time.monotonic()))
        return snapshot()

    endpoint._snapshot = snapshot_as_the_run_ends
    for _ in range(2):
        get(run.url, **AS_PROMETHEUS)
    assert waits[0] > 0


def test_a_scraper_is_waited_for_until_its_answer_is_out():
    scrapers, peer, ended = Scrapers(), ("127.0.0.1", 1), time.monotonic()
    scrapers.note(peer, ended + 1)
    assert scrapers.seconds_to_wait(ended) > 0
    scrapers.sent(peer)
    assert scrapers.seconds_to_wait(ended) == 0


def test_the_wait_for_a_scraper_that_is_gone_is_bounded(run):
    for _ in range(2):
        get(run.url, **AS_PROMETHEUS)
    closing = threading.Thread(target=run.close)
    closing.start()
    closing.join(10)
    assert not closing.is_alive()


@pytest.mark.parametrize("interrupted", [False, True])
def test_ctrl_c_and_unscraped_runs_leave_at_once(script, interrupted):
    process = script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run = start_exporter(); say(run.url); input()
    """)
    get(process.line(), **(AS_PROMETHEUS if interrupted else {}))
    if interrupted:
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    else:
        process.tell()
    process.wait(timeout=8)
    state = run_json(only_folder())["attempts"][0]["state"]
    assert state == ("interrupted" if interrupted else "finished")


def test_a_run_started_inside_a_worker_ends_with_it(script):
    script("""
        import multiprocessing
        def train():
            start_exporter("test")
            raise KeyError("oops")
        if __name__ == "__main__":
            multiprocessing.get_context("fork").Process(target=train).start()
    """).finish()
    attempt = run_json(only_folder())["attempts"][0]
    assert attempt["state"] == "failed"
    assert attempt["error"] in ("KeyError: 'oops'", "SystemExit: 1")
