"""The three CSV files: their columns, appending, and mending a torn end."""

import csv
import functools
import io
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .. import catalog
from ..files import append_whole

_TAIL_BYTES = 65536
_ROW_START = re.compile(rb"\n(?=\d+\.\d+,\d+,\d+,)")
_FORMULA = re.compile(r"\s*[=+\-@]|['\t\n]")


class Table(NamedTuple):
    file: str
    columns: tuple[str, ...]

    def size(self, part: Path) -> int:
        try:
            return (part / self.file).stat().st_size
        except FileNotFoundError:
            return 0

    def append(self, part: Path, pieces: Iterable[str]) -> int:
        """Write results of `as_lines`, each whole or not at all, and give the new size."""
        # Opened each time, so that other hosts on NFS see the rows and a removed file comes back.
        with (part / self.file).open("ab", buffering=0) as file:
            header = [] if (size := file.tell()) else [as_lines([self.columns])]
            for piece in itertools.chain(header, pieces):
                size = append_whole(file, size, piece.encode())
        return size

    def cut_to(self, part: Path, size: int) -> None:
        if self.size(part) > size:
            os.truncate(part / self.file, size)

    def whole_size(self, part: Path) -> int:
        """The size without a last row that is torn, or is still being written."""
        return self._tail(part)[0]

    def is_as_written(self, part: Path) -> bool:
        """False once a spreadsheet has saved it in its own way."""
        with (part / self.file).open("rb") as file:
            return file.readline(_TAIL_BYTES) == as_lines([self.columns]).encode()

    def row_start_near_end(self, part: Path, distance: int) -> int:
        with (part / self.file).open("rb") as file:
            offset = file.seek(max(self.size(part) - distance, 0))
            found = _ROW_START.search(file.read(_TAIL_BYTES))
        return offset + found.end() if found and offset else 0

    def last_row(self, part: Path) -> dict[str, str] | None:
        row = self._tail(part)[1].decode(errors="replace")
        return next(csv.DictReader(io.StringIO(row), self.columns), None)

    def _tail(self, part: Path) -> tuple[int, bytes]:
        if not (size := self.size(part)):
            return 0, b""
        with (part / self.file).open("rb") as file:
            offset = file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read(size - offset)
        # A name may hold a line end, so a row is whole only where its quotes are paired.
        for start in reversed([match.end() for match in _ROW_START.finditer(tail)]):
            if row := re.match(rb'(?:[^"\n]|"[^"]*")*\n', tail[start:]):
                return offset + start + row.end(), row[0]
        return offset + tail.rfind(b"\n") + 1, b""


def as_lines(rows: Iterable[Iterable[str]]) -> str:
    """Text must come through `as_cell`."""
    return "\n".join([*map(",".join, rows), ""])


@functools.lru_cache(4096)
def as_cell(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name. Dropping one gives the name back.

    Only text goes through the csv module: numbers need no quotes, and it would double their cost.
    """
    line = io.StringIO()
    csv.writer(line).writerow([f"'{name}" if _FORMULA.match(name) else name])
    return line.getvalue().removesuffix("\r\n")


def _by_column(*metrics: catalog.Metric) -> dict[str, catalog.Metric]:
    return {metric.name.removeprefix("rl_"): metric for metric in metrics}


# Headers never change within a format version.
PROGRESS = {"host_step": catalog.GLOBAL_STEP} | _by_column(catalog.STEPS, catalog.UPDATES)
HOST_COLUMNS = PROGRESS | _by_column(
    catalog.STEP_RATE,
    catalog.UPDATE_RATE,
    catalog.WORKERS,
    catalog.CPU_UTILIZATION,
    catalog.CPU_LIMIT,
    catalog.TREE_CPU,
    catalog.MEMORY_USED,
    catalog.MEMORY_LIMIT,
    catalog.TREE_MEMORY,
    catalog.HOST_MEMORY_USED,
    catalog.HOST_MEMORY_TOTAL,
    catalog.SWAP_USED,
    catalog.SWAP_TOTAL,
    catalog.DISK_FREE,
)
GPU_COLUMNS = _by_column(
    catalog.GPU_UTILIZATION,
    catalog.GPU_BANDWIDTH,
    catalog.GPU_MEMORY_USED,
    catalog.GPU_MEMORY_TOTAL,
    catalog.GPU_TEMPERATURE,
    catalog.GPU_FAN,
    catalog.GPU_POWER,
    catalog.GPU_POWER_LIMIT,
    catalog.GPU_ENERGY,
)
_WHEN = ("time", "attempt", "step")
EPISODES = Table("episodes.csv", (*_WHEN, "episode", "group", "reward", "length", "duration"))
VALUES = Table("values.csv", (*_WHEN, "name", "value"))
SYSTEM = Table("system.csv", (*_WHEN, *HOST_COLUMNS, "gpu", "uuid", *GPU_COLUMNS))
ALL = (EPISODES, VALUES, SYSTEM)
