"""The ranks that share a host's exporter. The rank that runs it stays until the others are done."""

import contextlib
import os
import threading
import time
from pathlib import Path

import psutil
import torch.distributed as distributed

from ..exits import Ending
from ..exporter import Exporter
from ..hardware.tree import lives
from ..spool import board

# A rank that exits early, while the others wait for it in a collective, must not hang the job.
_QUIET_SECONDS = 60


class Membership:
    """Ranks leave marks in the spool's folder."""

    def __init__(self, spool: Path, exporter: Exporter | None) -> None:
        self._spool = spool
        self._exporter = exporter
        self._rank = os.environ["RANK"]
        self._left = False
        self._mark(f"joined-{self._rank}-{os.getpid()}")

    def leave(self, ending: Ending) -> None:
        if self._left:
            return
        self._left = True
        if not self._exporter:
            self._mark(f"left-{self._rank}-{ending.state}")
        elif ending.state != "finished":
            self._exporter.close(ending)
        elif (ranks := self._other_ranks()) and threading.main_thread().is_alive():
            # close() can't wait: the others may be waiting for this rank at a barrier.
            threading.Thread(target=self._outstay, args=(self._exporter, ranks)).start()
        else:
            self._outstay(self._exporter, ranks)

    def _mark(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._spool / name).touch()

    def _marks(self, kind: str) -> dict[str, str]:
        return {
            rank: what
            for _, rank, what in (p.name.split("-") for p in self._spool.glob(f"{kind}-*"))
        }

    def _other_ranks(self) -> dict[str, psutil.Process]:
        """Those that have yet to leave, even if they have yet to join."""
        ranks = {}
        for process in _started_by_agent():
            with contextlib.suppress(psutil.Error, KeyError):
                ranks[process.environ()["RANK"]] = process
        for rank, pid in self._marks("joined").items():  # also those of another agent on this host
            with contextlib.suppress(psutil.Error):
                ranks[rank] = psutil.Process(int(pid))
        gone = {self._rank, *self._marks("left")}
        return {
            rank: process for rank, process in ranks.items() if rank not in gone and lives(process)
        }

    def _outstay(self, exporter: Exporter, ranks: dict[str, psutil.Process]) -> None:
        shared = exporter.spool.board
        seen, quiet_since = None, time.monotonic()
        while any(rank not in self._marks("left") and lives(p) for rank, p in ranks.items()):
            progress = [shared.total(cell) for cell in (board.STEPS, board.UPDATES, board.EPISODES)]
            exiting = not threading.main_thread().is_alive()
            if progress != seen or not (exiting and distributed.is_initialized()):
                seen, quiet_since = progress, time.monotonic()
            elif time.monotonic() - quiet_since > _QUIET_SECONDS:
                break
            time.sleep(0.05)
        left = self._marks("left")
        for rank in self._marks("joined").keys() - {self._rank}:
            if left.get(rank) != "finished":
                exporter.close(Ending("failed", f"rank {rank} did not finish"))
        exporter.close(Ending("finished"))


def _started_by_agent() -> list[psutil.Process]:
    """The agent is the nearest ancestor that has no rank itself. A script may come between."""
    with contextlib.suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            if "TORCHELASTIC_RUN_ID" not in ancestor.environ():
                return ancestor.children()
    return []
