"""Two hosts made from namespaces, each with its own name, address and TMPDIR, and no route out."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from helpers import unavailable

ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Hosts(contextlib.ExitStack):
    def __init__(self, shared):
        """`shared` is the folder that both hosts see, besides the checkout."""
        super().__init__()
        self.shared = shared
        self._namespaces = {host: f"rl-{host}-{secrets.token_hex(3)}" for host in ADDRESSES}
        self._holders = {}
        self._count = 0
        self._token = secrets.token_hex()

    def __enter__(self):
        if os.geteuid() or not shutil.which("ip"):
            unavailable("making hosts needs root and iproute2")
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._connect()
            for host in ADDRESSES:
                self._boot(host)
            undo.pop_all()
        return self

    def _connect(self):
        for namespace in self._namespaces.values():
            ip(f"netns add {namespace}")
            self.callback(ip, f"netns delete {namespace}")
            self.callback(self._kill_all, namespace)
        alpha, beta = self._namespaces.values()
        ip(f"-n {alpha} link add eth0 type veth peer name eth0 netns {beta}")
        for host, namespace in self._namespaces.items():
            ip(f"-n {namespace} address add {ADDRESSES[host]}/24 dev eth0")
            ip(f"-n {namespace} link set eth0 up")
            ip(f"-n {namespace} link set lo up")

    def _boot(self, host):
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (self.shared / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        # The checkout and the shared folder may themselves be under /tmp, so TMPDIR is /mnt.
        setup = (
            f"hostname {host} && mount --bind {self.shared}/hosts /etc/hosts && "
            "mount -t tmpfs tmpfs /mnt && mount -t tmpfs tmpfs /dev/shm && echo && exec sleep 3600"
        )
        command = [
            "ip",
            "netns",
            "exec",
            self._namespaces[host],
            "unshare",
            "-um",
            "sh",
            "-c",
            setup,
        ]
        self._holders[host] = holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert holder.stdout.readline()

    def _kill_all(self, namespace):
        """Only what the test started is in this namespace."""
        for pid in subprocess.check_output(["ip", "netns", "pids", namespace]).split():
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(int(pid)).kill()

    def power_off(self, host):
        self._kill_all(self._namespaces[host])

    def command(self, host, *words):
        settings = {
            "TMPDIR": "/mnt",
            "RL_EXPORTER_HOST": "0.0.0.0",
            "RL_EXPORTER_PORT": "",
            "GLOO_SOCKET_IFNAME": "eth0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "no_proxy": "*",
        }
        enter = [
            "nsenter",
            *["-n", "-u", "-m", "-t"],
            str(self._holders[host].pid),
            f"--wd={self.shared}",
            "env",
        ]
        return [*enter, *map("=".join, settings.items()), *map(str, words)]

    def start(self, host, *words):
        """Its output goes to the file `log`."""
        self._count += 1
        log = self.shared / f"{host}-{self._count}.log"
        output = self.enter_context(log.open("w"))
        process = subprocess.Popen(self.command(host, *words), stdout=output, stderr=output)
        process.log = log
        return process

    def prometheus(self, services):
        """On alpha's loopback, which the test can reach only through a process there."""
        fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"

        def get(url):
            done = subprocess.run(
                self.command("alpha", sys.executable, "-S", "-c", fetch, url),
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise OSError(done.stderr)
            return done.stdout

        services.before, services.get = self.command("alpha"), get
        return services.prometheus()


def succeeded(process, timeout=240):
    assert process.wait(timeout) == 0, Path(process.log).read_text()[-6000:]
    return Path(process.log).read_text()
