"""The way back: the exporting process publishes its figures, once a worker has asked for them."""

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..files import replacing
from ..summary import Summary
from . import board
from .board import Board
from .store import Spool

_FILE = "figures"
_WAIT_SECONDS = 10


class Published(NamedTuple):
    summary: Summary
    state: dict[str, Any]


def publish_if_wanted(spool: Spool, current: Callable[[], Published]) -> None:
    if spool.board.header[board.FIGURES_WANTED]:
        with replacing(spool.path / _FILE, durable=False) as file:
            pickle.dump(current(), file)


def fetch(spool_path: Path, shared: Board) -> Published:
    """Up to a second old. The run's first call waits for that long."""
    shared.header[board.FIGURES_WANTED] = 1
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            # The spool is private to the user, so this is the exporter's own pickle.
            published: Published = pickle.loads((spool_path / _FILE).read_bytes())
        except FileNotFoundError:
            if shared.ending() or time.monotonic() > deadline:
                raise RuntimeError(
                    "the process that started the run has closed it, or died"
                ) from None
            time.sleep(0.02)
        else:
            return published
