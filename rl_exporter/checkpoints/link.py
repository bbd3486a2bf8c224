"""What checkpoints need from their run: its totals, its figures, its memory and its metrics."""

import math
import socket
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ..folder.manifest import Restore
from ..spool import board
from ..spool.figures import Published
from ..spool.pool import Pool
from ..training.figures import NO_STATE
from .ranks import Ranks


class Progress(NamedTuple):
    time: float
    step: int
    episodes: int
    reward: float | None
    figures: dict[str, Any]  # of this rank's host


class Link:
    def __init__(
        self,
        folder: Path,
        attempt: int,
        pool: Pool,
        exports: bool,
        figures: Callable[[], Published],
        interrupt: Callable[[], object],
    ) -> None:
        self.folder = folder
        self.attempt = attempt
        self.board = pool.board
        self.interrupt = interrupt
        self._pool = pool
        self._figures = figures
        self._exports = exports
        self._speaks_for_host = self._leads = True

    def join(self, ranks: Ranks) -> None:
        """One rank speaks for each host: the exporting one if it can, for it has fresh figures."""
        places = ranks.gather(((socket.gethostname(), self._pool.path), not self._exports))
        host = places[ranks.rank][0]
        _, self._speaker = min(
            (worker, rank) for rank, (at, worker) in enumerate(places) if at == host
        )
        self._speaks_for_host, self._leads = self._speaker == ranks.rank, host == places[0][0]

    def progress(self, ranks: Ranks) -> Progress:
        ranks.highest(0)  # every rank has now recorded all that it will before this save
        share: tuple[float, float, float | None] = (0, 0, None)
        figures = NO_STATE
        if self._speaks_for_host:
            summary, figures = self._figures()
            share = (self.board.host_step(), self.board.host_episodes(), summary.reward_mean)
        steps, episodes, means = zip(*ranks.gather(share), strict=True)
        # The next attempt's speaker may be another rank, so each keeps its host's figures.
        figures = ranks.gather(figures)[self._speaker]
        known = [mean for mean in means if mean is not None and math.isfinite(mean)]
        reward = float(f"{sum(known) / len(known):.6g}") if known else None
        if ranks.count == 1:  # other hosts, as under Ray, are not ranks
            steps, episodes = (self.board.global_step(),), (self.board.global_episodes(),)
        return Progress(time.time(), int(sum(steps)), int(sum(episodes)), reward, figures)

    def continue_from(self, progress: Progress | None, attempt: int, ranks: Ranks) -> None:
        """Go back to a checkpoint of that attempt, or with None to the very start."""
        saved, step, episodes, _, figures = progress or Progress(0, 0, 0, None, NO_STATE)
        if self._speaks_for_host:
            before = int(self.board.global_step()), int(self.board.global_episodes())
            self.board.continue_from(step, episodes, self._leads)
            self._event(
                "restored",
                restore=asdict(Restore(time.time(), attempt, step, saved, *before)),
                host_episodes=episodes * self._leads,
                figures=figures,
                note=f"restored step {step:,}" if progress else "no checkpoint yet: back to step 0",
            )
        ranks.highest(0)

    def was_restored(self) -> bool:
        return self.board.header[board.RESTORES] > 1  # the attempt's start sets the totals too

    def report(self, **facts: object) -> None:
        self._event("checkpoint", **facts)

    def spare_bytes(self) -> float:
        """Memory that a copy of the state may take: half the way to the RAM guard's threshold."""
        header = self.board.header
        if not header[board.MEMORY_LIMIT]:
            return 0
        alarm = header[board.MEMORY_THRESHOLD] * header[board.MEMORY_LIMIT]
        return (alarm - header[board.MEMORY_USED]) / 2

    def _event(self, kind: str, **facts: object) -> None:
        self._pool.writer().append_event({"kind": kind, **facts})
