"""The handle that users hold."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import deferred, shutdown
from .recorder import Recorder
from .shutdown import Ending
from .spool import figures
from .spool.writer import forget_closed_pools
from .summary import Summary

if TYPE_CHECKING:
    from .exporter import Exporter


class Address(NamedTuple):
    """All that another process needs in order to record."""

    spool: Path
    folder: Path
    attempt: int
    url: str


class Run(Recorder):
    """A run, from `start_exporter()`. It works in any thread, and pickles to other processes."""

    def __init__(self, address: Address, exporter: "Exporter | None" = None) -> None:
        super().__init__(address.spool)
        self._address = address
        self._exporter = exporter
        self._at_exit = shutdown.close_at_exit(self._close) if exporter else None

    @property
    def url(self) -> str:
        """The URL of /metrics."""
        return self._address.url

    @property
    def directory(self) -> Path:
        """This run's folder."""
        return self._address.folder

    def summary(self) -> Summary:
        """The current figures. In a worker, all but the totals may be a second old."""
        if exporter := self._own_exporter():
            return exporter.view.summary()
        published = figures.fetch(self._address.spool, self._board).summary
        episodes = int(self._board.global_episodes())
        return dataclasses.replace(published, steps=self.steps, episodes=episodes)

    def close(self) -> None:
        """End the run. It is called at exit too. In a worker, it leaves the run open."""
        self._close(Ending("finished"))

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(shutdown.ending_for(error))

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self._address,)

    def __repr__(self) -> str:
        return f"<Run {self.directory} at {self.url}>"

    def _own_exporter(self) -> "Exporter | None":
        """None in a worker, even one that was forked with the exporter in its memory."""
        return self._exporter if self._exporter and self._exporter.owner == os.getpid() else None

    def _close(self, ending: Ending) -> None:
        deferred.flush()
        if self._at_exit:
            self._at_exit.cancel()
        if exporter := self._own_exporter():
            exporter.close(ending)
            forget_closed_pools()
