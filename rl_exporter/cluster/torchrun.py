"""Joins the ranks of a torchrun job into one run, through the store of torchrun's own agent.

That store lasts as long as the job and belongs to it alone. So it outlives an elastic restart,
and two jobs can never meet in it.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import os
import pickle
import socket
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import psutil
import torch.distributed as distributed

from ..address import Address
from ..exits import Ending
from ..exporter import Exporter
from ..folder import manifest
from ..folder.keeper import new_manifest
from ..folder.placement import Placement, place
from ..run import Run
from ..settings import Settings
from ..spool import board, location
from ..spool.store import Spool
from .membership import Membership

_PATIENCE = timedelta(minutes=15)  # a resume may first have much to write
_CLOSING_SECONDS = 300

_left: set[Address] = set()


def join(settings: Settings) -> Run:
    attempt = _Job(settings).next_attempt()
    exporter = None
    if attempt.store.add(f"ranks on {_host_key()}", 1) > 1:
        address: Address = attempt.wait_for(f"address on {_host_key()}")
        membership = Membership(address.spool, None)
    else:
        with attempt.announcing(f"address on {_host_key()}") as announce:
            exporter = _start_exporter(settings, attempt)
            membership = Membership(exporter.spool.path, exporter)
            announce(address := exporter.address)
        if attempt.has_several_hosts:
            exporter.add_task("sharing totals with other hosts", _Exchange(attempt.store, exporter))

    def leave(ending: Ending) -> None:
        membership.leave(ending)
        _left.add(address)

    return Run(address, exporter, end=leave)


def _start_exporter(settings: Settings, attempt: "_Attempt") -> Exporter:
    """A run that this rank has left keeps its folder and port until the host's other ranks have."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    resumable = [a for a in _left if settings.resume and a.folder.parent.name == settings.name]
    while any(map(_is_writing, resumable)) and time.monotonic() < deadline:
        time.sleep(0.1)
    was_ours = any(address.url.endswith(f":{settings.port}/metrics") for address in _left)
    while True:
        try:
            return Exporter(settings, attempt.place)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not was_ours or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _is_writing(address: Address) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return Spool(address.spool).is_alive()
    return False


@functools.cache
def _job_store() -> Any:
    """If the agent shares none, the first rank serves one, as `init_process_group()` does."""
    shared = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return distributed.TCPStore(
        os.environ["MASTER_ADDR"],
        int(os.environ["MASTER_PORT"]),
        is_master=not shared and os.environ["RANK"] == "0",
        timeout=_PATIENCE,
        wait_for_workers=False,
        multi_tenant=True,
    )


def _host_key() -> str:
    """Containers may share a host name and still not see each other's spools."""
    return f"{socket.gethostname()} {location.root()} {location.root().stat().st_ino}"


def _process_key() -> str:
    return f"{socket.gethostname()} {os.getpid()}"


class _Job:
    def __init__(self, settings: Settings) -> None:
        name = json.dumps([settings.name, sorted(settings.labels.items())])
        self._store = distributed.PrefixStore(f"rl-exporter {name}", _job_store())
        self._rank = f"rank {os.environ['RANK']}"

    def next_attempt(self) -> "_Attempt":
        """The first attempt that isn't over. The agents' restart counts differ, so can't say."""
        size, restarts, number = os.environ["WORLD_SIZE"], None, 0
        while True:
            store = distributed.PrefixStore(f"attempt {number}", self._store)
            member = store.get(self._rank).decode() if store.check([self._rank]) else None
            resized = store.compare_set("size", "", size).decode() != size
            if not (member or resized or _has_dead_exporter(store)):
                store.set(self._rank, _process_key())
                return _Attempt(store, restarts)
            before = pickle.loads(store.get("placement")) if store.check(["placement"]) else None
            if member == _process_key():
                restarts = None  # the program is starting another run
            elif isinstance(before, Placement):
                restarts = before.folder.name
            number += 1


def _has_dead_exporter(store: Any) -> bool:
    if not store.check([key := f"address on {_host_key()}"]):
        return False
    address = pickle.loads(store.get(key))
    return isinstance(address, Address) and not psutil.pid_exists(address.pid)


class _Attempt:
    def __init__(self, store: Any, restarts: str | None) -> None:
        """`restarts` is the id of the run that an elastic restart continues."""
        self.store = store
        self.has_several_hosts = int(os.environ["GROUP_WORLD_SIZE"]) > 1
        self._restarts = restarts

    @contextlib.contextmanager
    def announcing(self, key: str) -> Iterator[Any]:
        """Others wait for this key, so they must hear of a failure too."""
        try:
            yield lambda value: self.store.set(key, pickle.dumps(value))
        except Exception as error:
            self.store.set(key, pickle.dumps(RuntimeError(f"another rank failed: {error}")))
            raise

    def wait_for(self, key: str) -> Any:
        # Whoever can write to this store can already send pickles to the job's collectives.
        if isinstance(value := pickle.loads(self.store.get(key)), Exception):
            raise value
        return value

    @contextlib.contextmanager
    def place(self, settings: Settings) -> Iterator[Placement]:
        """The first host to come chooses the folder for all."""
        if self.store.add("hosts", 1) > 1:
            placement = self.wait_for("placement")._replace(leads=False)
            yield self._own_part(placement, settings)
            return
        if self._restarts:
            settings = dataclasses.replace(settings, resume=True, run_id=self._restarts)
        restarted = self._restarts is not None
        with (
            self.announcing("placement") as announce,
            place(settings, restarted=restarted) as placement,
        ):
            yield self._own_part(placement, settings)
            announce(placement)

    def _own_part(self, placement: Placement, settings: Settings) -> Placement:
        if not self.has_several_hosts:
            return placement
        if not (placement.folder / manifest.FILE).exists():
            placement.folder.mkdir(parents=True, exist_ok=True)
            new_manifest(settings, placement).write(placement.folder)
        host = socket.gethostname()
        namesakes = self.store.add(f"parts called {host}", 1)
        return placement._replace(host=host if namesakes == 1 else f"{host}-{namesakes}")


class _Exchange:
    """Adds this host's new steps and episodes to the job's, and learns the other hosts'."""

    def __init__(self, store: Any, exporter: Exporter) -> None:
        self._store = store
        self._board = exporter.spool.board
        self._sent = {board.STEPS: 0, board.EPISODES: 0}

    def __call__(self) -> None:
        for cell, remote in (
            (board.STEPS, board.REMOTE_STEPS),
            (board.EPISODES, board.REMOTE_EPISODES),
        ):
            own = int(self._board.total(cell))
            everywhere = self._store.add(f"total {cell}", own - self._sent[cell])
            self._sent[cell] = own
            self._board.header[remote] = everywhere - own
        self._board.alert_writers()
