"""Real Prometheus and Alertmanager processes, on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import urllib.error
import urllib.parse
from pathlib import Path

import yaml
from helpers import ROOT, eventually, get, unavailable


def program(*names):
    path = f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/usr/bin'}"
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    unavailable(f"{names[0]} is not installed: run scripts/fetch-tools")


def promtool(*arguments, input=None):
    command = [program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def targets_directory():
    return Path(os.environ["XDG_STATE_HOME"]) / "rl-exporter/targets"


class Prometheus:
    def __init__(self, url, get):
        self.url, self._get = url, get

    def api(self, path, **parameters):
        try:
            query = urllib.parse.urlencode(parameters)
            return json.loads(self._get(f"{self.url}/api/v1/{path}?{query}"))["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expression, **parameters):
        return self.api("query", query=expression, **parameters)["result"]

    def value(self, expression, **parameters):
        found = self.query(expression, **parameters)
        assert len(found) <= 1, found
        return float(found[0]["value"][1]) if found else None


class Services(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.before, self.get = [], get  # how to start a server, and how to reach it
        folder.mkdir(exist_ok=True)

    def serve(self, name, command):
        """Start a server of the Prometheus family, and give its URL once it is ready."""
        address = f"127.0.0.1:{free_port()}"
        log = self.folder / f"{name}.log"
        process = subprocess.Popen(
            [*self.before, *map(str, command), f"--web.listen-address={address}"],
            stderr=self.enter_context(log.open("w")),
        )
        self.callback(process.wait)
        self.callback(process.kill)

        def ready():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(OSError):
                return self.get(f"http://{address}/-/ready") is not None

        eventually(ready, 60)
        return f"http://{address}"

    def prometheus(self, config_file=None, **job):
        """By default it scrapes, every second, the runs that announce themselves."""
        if config_file is None:
            targets_directory().mkdir(parents=True, exist_ok=True)
            files = [{"files": [f"{targets_directory()}/*.json"], "refresh_interval": "1s"}]
            job = {"job_name": "rl", "scrape_interval": "1s", "file_sd_configs": files} | job
            config_file = self.folder / "prometheus.yml"
            config_file.write_text(yaml.safe_dump({"scrape_configs": [job]}))
        command = [program("prometheus"), f"--config.file={config_file}"]
        command += [f"--storage.tsdb.path={self.folder / 'data'}"]
        return Prometheus(self.serve("prometheus", command), self.get)
