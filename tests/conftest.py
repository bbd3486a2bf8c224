import contextlib
import multiprocessing.util
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from hosts import Hosts
from services import Services

from rl_exporter import start_exporter

TESTS = Path(__file__).parent


@pytest.fixture(scope="session")
def short_root():
    """Holds each test's TMPDIR. Sockets go there, and pytest's paths can pass their 107 bytes."""
    multiprocessing.util.get_temp_dir()  # this process's fork server outlives any test's folder
    with tempfile.TemporaryDirectory(prefix="rl-", dir="/tmp", ignore_cleanup_errors=True) as root:
        yield root


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, short_root, monkeypatch):
    """Each test has its own working, temporary and state folders, and sees no GPU or collector."""
    for name in list(os.environ):
        if name.startswith(("RL_EXPORTER_", "OTEL_")):
            monkeypatch.delenv(name)
    if request.node.get_closest_marker("gpu"):
        if not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("no NVIDIA GPU")
    else:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    temporary = tempfile.mkdtemp(dir=short_root)
    monkeypatch.setattr(tempfile, "tempdir", temporary)
    monkeypatch.setenv("TMPDIR", temporary)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("RL_EXPORTER_PORT", "0")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}{os.pathsep}{TESTS.parent}")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    runs = []

    def start(name="test", **options):
        runs.append(start_exporter(name, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.close()


@pytest.fixture
def run(start):
    return start()


PRELUDE = """
import os, signal, sys, time
from rl_exporter import start_exporter
def say(*words): print(*words, flush=True)
def die(): os.kill(os.getpid(), signal.SIGKILL)
"""


class Script(subprocess.Popen):
    def line(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return line.strip()

    def tell(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def finish(self, code=0, timeout=120):
        self.out, self.err = self.communicate(timeout=timeout)
        assert self.returncode == code, self.err
        return self


@pytest.fixture
def script(tmp_path):
    """Starts a program in a process group of its own, which is ended after the test."""
    started = []

    def script(source, *arguments, before=(), **environment):
        if not isinstance(source, Path):
            path = tmp_path / f"script{len(started)}.py"
            path.write_text(PRELUDE + textwrap.dedent(source))
            source = path
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*before, sys.executable, source, *map(str, arguments)]
        env = os.environ | environment
        started.append(Script(command, text=True, env=env, start_new_session=True, **pipes))
        return started[-1]

    yield script
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path / "services") as services:
        yield services


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as hosts:
        yield hosts


@pytest.fixture
def tls():
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=run -keyout key.pem -out cert.pem"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return {"tls_certificate": "cert.pem", "tls_key": "key.pem"}
