"""log.txt."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from ..spool.batch import Batch
from ..spool.board import CLOCK_OFFSET, Board

Note = tuple[float, str]  # Unix time, message


def append(part: Path, notes: Iterable[Note]) -> None:
    lines = [
        f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S} {message}\n"
        for when, message in sorted(notes)
    ]
    if lines:
        with (part / "log.txt").open("a", encoding="utf-8", errors="replace") as file:
            file.writelines(lines)


def notes_in(batch: Batch, shared: Board) -> list[Note]:
    """Of saves and restores. They come through the spool, so they outlast a kill."""
    offset = shared.header[CLOCK_OFFSET]
    return [(when + offset, event["note"]) for when, event in batch.events if "note" in event]
