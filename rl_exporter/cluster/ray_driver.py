"""The driver's side of a run on Ray: starts the nodes' exporters, and adds up their totals."""

import dataclasses
from typing import Any

import ray

from ..exits import Ending
from ..exporter import Exporter
from ..spool import board
from .ray_node import NAMESPACE, SHARED_CELLS, Counts, actor_prefix

_CALL_SECONDS = 5
_CLOSE_SECONDS = 90  # a node waits for its last scrape


class Nodes:
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._board = exporter.spool.board
        self._settings = dataclasses.replace(exporter.settings, on_low_memory=None, print_every=0)
        self._actors: dict[str, Any] = {}
        self._counts: dict[Any, Counts] = {}  # by actor; a lost node's still count
        self._taken_over: dict[Any, Counts] = {}
        self._restores = self._board.header[board.RESTORES]
        exporter.add_task("reaching the Ray nodes", self._exchange)

    def _exchange(self) -> None:
        if not ray.is_initialized():  # any other call would start Ray
            return
        self._notice_restore()
        prefix = actor_prefix(self._exporter.address)
        for found in ray.util.list_named_actors(all_namespaces=True):
            name = found["name"]
            if (
                found["namespace"] == NAMESPACE
                and name.startswith(prefix)
                and name not in self._actors
            ):
                self._actors[name] = actor = ray.get_actor(name, NAMESPACE)
                actor.start.remote(self._settings, self._exporter.placement, *self._totals(actor))
        calls = {a.exchange.remote(*self._totals(a)): name for name, a in self._actors.items()}
        finished = _finished(list(calls), _CALL_SECONDS)
        self._notice_restore()
        for call in finished:
            try:
                self._counts[self._actors[calls[call]]] = ray.get(call)
            except ray.exceptions.RayActorError:
                del self._actors[calls[call]]
        header = self._board.header
        header[board.REMOTE_STEPS] = sum(counts.steps for counts in self._counts.values())
        header[board.REMOTE_EPISODES] = sum(counts.episodes for counts in self._counts.values())
        self._board.alert_writers()

    def _notice_restore(self) -> None:
        """It made all that the nodes had reported part of the driver's share."""
        if self._restores != (restores := self._board.header[board.RESTORES]):
            self._restores, self._taken_over = restores, dict(self._counts)

    def close(self, ending: Ending) -> None:
        self._exporter.finish_tasks()
        actors, self._actors = list(self._actors.values()), {}
        if not (actors and ray.is_initialized()):
            self._exporter.close(ending)
            return
        guard = self._exporter.health.guard
        closing = []
        with guard("closing the Ray nodes"):
            closing = [actor.close.remote(ending) for actor in actors]
        self._exporter.close(ending)
        with guard("closing the Ray nodes"):
            _finished(closing, _CLOSE_SECONDS)
            for actor in actors:
                ray.kill(actor)

    def _totals(self, actor: Any) -> tuple[list[float], Counts, Counts]:
        here = Counts(self._board.steps(), self._board.total(board.EPISODES))
        others = [here, *(counts for other, counts in self._counts.items() if other is not actor)]
        elsewhere = Counts(*map(sum, zip(*others, strict=True)))
        cells = [self._board.header[cell] for cell in SHARED_CELLS]
        return cells, elsewhere, self._taken_over.get(actor, Counts())


def _finished(calls: list[Any], timeout: float) -> list[Any]:
    return ray.wait(calls, num_returns=len(calls), timeout=timeout)[0] if calls else []
