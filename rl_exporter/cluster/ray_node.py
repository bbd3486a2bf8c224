"""A run's exporter on another node of a Ray cluster: an actor that its first worker starts."""

import contextlib
import functools
import os
import socket
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..address import Address
from ..exits import Ending
from ..folder import manifest
from ..folder.placement import Placement
from ..health import logger
from ..settings import Settings
from ..spool import board
from ..spool.pool import pool_for

if TYPE_CHECKING:
    from ..exporter import Exporter

NAMESPACE = "rl-exporter"
_START_SECONDS = 60
_SILENCE_SECONDS = 120  # after which the driver counts as dead
_RETRY_SECONDS = 0.05

# What the driver's board says, and a node's should.
SHARED_CELLS = (board.BASE_STEPS, board.BASE_EPISODES, board.TARGET_STEPS)


class Counts(NamedTuple):
    steps: float = 0
    episodes: float = 0


def actor_prefix(address: Address) -> str:
    return f"{address.host} {address.spool.name} "


@functools.cache
def local_address(address: Address) -> Address:
    """Called as a `Run` is unpickled on another host. Only a process's first call waits."""
    node = ray.get_runtime_context().get_node_id()
    options = {
        "name": actor_prefix(address) + socket.gethostname(),
        "namespace": NAMESPACE,
        "get_if_exists": True,
        "lifetime": "detached",  # or it would die with this worker
        "num_cpus": 0,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
        # It asks for no GPU, and must still see the node's.
        "runtime_env": {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    }
    try:
        actor = ray.remote(NodeExporter).options(**options).remote()
        deadline = time.monotonic() + _START_SECONDS
        while not (local := ray.get(actor.address.remote(), timeout=_START_SECONDS)):
            if time.monotonic() > deadline:
                raise TimeoutError("the process that started the run doesn't answer")
            time.sleep(_RETRY_SECONDS)
    except Exception as error:
        logger.warning("rl-exporter: no exporter could be started on this node: %s", error)
        return address
    return address._replace(spool=local.spool, host=local.host, pid=local.pid)


class NodeExporter:
    """The driver finds it by name, starts it, and calls it once a second."""

    def __init__(self) -> None:
        self._exporter: Exporter | None = None
        self._failure: Exception | None = None
        self._taken_over = Counts()
        self._heard = time.monotonic()
        threading.Thread(target=self._outlive_driver, daemon=True).start()

    def address(self) -> Address | None:
        if self._failure:
            raise self._failure
        return self._exporter.address if self._exporter else None

    def start(self, settings: Settings, placement: Placement, *totals: Any) -> None:
        from ..exporter import Exporter

        placement = placement._replace(host=socket.gethostname(), leads=False)
        try:
            self._exporter = Exporter(
                settings.for_host(ray.util.get_node_ip_address()),
                lambda _: contextlib.nullcontext(placement),
            )
        except Exception as error:
            self._failure = error
            raise
        self.exchange(*totals)

    def exchange(self, cells: list[float], elsewhere: Counts, taken_over: Counts) -> Counts:
        """`taken_over` is this node's counts at the last restore, which the driver now has."""
        self._heard = time.monotonic()
        if not self._exporter:
            return Counts()
        shared = self._exporter.spool.board
        remote_cells = (board.REMOTE_STEPS, board.REMOTE_EPISODES)
        for cell, value in zip((*SHARED_CELLS, *remote_cells), (*cells, *elsewhere), strict=True):
            shared.header[cell] = value
        shared.alert_writers()
        if taken_over != self._taken_over:
            self._taken_over = taken_over
            shared.header[board.HOST_BASE_STEPS] = -taken_over.steps
            shared.header[board.HOST_BASE_EPISODES] = -taken_over.episodes
            event = {"kind": "renumbered", "host_episodes": int(shared.host_episodes())}
            pool_for(self._exporter.spool.path).writer().append_event(event)
        return Counts(shared.steps(), shared.total(board.EPISODES))

    def close(self, ending: Ending) -> None:
        if self._exporter:
            self._exporter.close(ending)

    def _outlive_driver(self) -> None:
        ending = None
        while not ending:
            time.sleep(1)
            silence = time.monotonic() - self._heard
            if silence > _SILENCE_SECONDS:
                ending = Ending("failed", "the process that started the run is gone")
            elif silence > 3:  # the driver may have left Ray before it closed the run
                ending = self._ending_in_folder()
        self.close(ending)
        os._exit(0)

    def _ending_in_folder(self) -> Ending | None:
        if self._exporter:
            placement = self._exporter.placement
            with contextlib.suppress(OSError, ValueError):
                for attempt in manifest.read(placement.folder).attempts:
                    if attempt.number == placement.attempt and attempt.state != "running":
                        return Ending(attempt.state, attempt.error)
        return None
