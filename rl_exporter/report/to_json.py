"""A run's surviving history as JSON columns."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..extras import needs
from ..folder import tables
from ..folder.tables import Table
from . import history, stretches
from .reading import Column, Piece, progress, whole
from .runs import StoredRun
from .samples import read_samples

with needs("report"):
    import pyarrow
    import pyarrow.compute as compute

_CELLS_AT_ONCE = 100_000

Rows = slice | NDArray[np.intp]
# A column's JSON cells, for some rows. Columns are written in slices, so none is ever whole.
Cells = Callable[[Rows], Any]


def write(run: StoredRun, file: BinaryIO) -> None:
    about = asdict(run.manifest) | {"state": stretches.training_state(run)}
    about["attempts"] = [asdict(host) for hosts in run.attempts.values() for host in hosts]
    file.write(b'{"run": ' + json.dumps(about).encode())
    for key, table in (("episodes", tables.EPISODES), ("values", tables.VALUES)):
        file.write(f',\n"{key}": {{'.encode())
        _write_columns(file, key, *_columns(run, table))
        file.write(b"}")
    file.write(b"}\n")


def _write_columns(file: BinaryIO, key: str, columns: dict[str, Cells], slices: list[Rows]) -> None:
    with progress(key, len(columns) * len(slices), " slices") as bar:
        for index, (name, cells) in enumerate(columns.items()):
            file.write(f"{',' * bool(index)}\n {json.dumps(name)}: [".encode())
            for number, spelt in enumerate(map(cells, slices)):
                as_one_list = pyarrow.ListArray.from_arrays([0, len(spelt)], spelt)
                file.write(b"," * bool(number))
                file.write(compute.binary_join(as_one_list, ",")[0].as_buffer())
                bar.update()
            file.write(b"]")


def _columns(run: StoredRun, table: Table) -> tuple[dict[str, Cells], list[Rows]]:
    """And the slices of their rows, in the order in which to write them."""
    rows_by_part = [0] * len(run.parts)

    def pieces() -> Iterator[Piece]:
        for index, part in enumerate(run.parts):
            for piece in history.surviving_rows(run, part, table, table.columns):
                rows_by_part[index] += len(piece.columns["time"])
                yield piece

    read, texts = whole(pieces(), table.columns)
    part_of_row = np.arange(len(run.parts), dtype=np.int16).repeat(rows_by_part)
    several_hosts = sum(map(bool, rows_by_part)) > 1
    # Each host numbers its own episodes, and those that outlast a restore share their numbers.
    numbers = read.get("episode", np.empty(0))
    renumber = several_hosts or (numbers[1:] <= numbers[:-1]).any()
    keys = read["episode" if "episode" in read and not renumber else "time"]
    order = None if (keys[1:] >= keys[:-1]).all() else keys.argsort(kind="stable")
    if renumber and "episode" in read:
        read["episode"][slice(None) if order is None else order] = np.arange(1, len(keys) + 1)

    columns = {
        name: _coded(_texts(texts), column) if name in ("group", "name") else _numeric(column)
        for name, column in read.items()
    }
    if several_hosts:
        hosts = [p.manifest.attempts[-1].host if p.manifest.attempts else None for p in run.parts]
        columns["host"] = _coded(_texts(hosts), part_of_row)
    if table is tables.EPISODES:
        columns |= _nearest_hardware(run, read["time"], rows_by_part)
    slices = (slice(at, at + _CELLS_AT_ONCE) for at in range(0, len(keys), _CELLS_AT_ONCE))
    return columns, [rows if order is None else order[rows] for rows in slices]


def _nearest_hardware(run: StoredRun, times: Column, rows_by_part: list[int]) -> dict[str, Cells]:
    """Each episode gets the sample of its own host that is nearest in time."""
    every_part = [read_samples(part) for part in run.parts]
    # The samples of all hosts, end to end. Index 0 is for a host that has none.
    starts = np.cumsum([1, *(len(samples.times) for samples in every_part)])
    readings: dict[str, Column] = defaultdict(lambda: np.full(starts[-1], np.nan))
    nearest = np.zeros(len(times), np.int32)
    rows = itertools.pairwise(np.cumsum([0, *rows_by_part]))
    for samples, start, (first, stop) in zip(every_part, starts, rows, strict=False):
        if not len(samples.times):
            continue
        order = samples.times.argsort()
        between = (samples.times[order][1:] + samples.times[order][:-1]) / 2
        indexes = (start + order).astype(np.int32)
        nearest[first:stop] = indexes[between.searchsorted(times[first:stop])]
        found = {"sample_time": samples.times} | {
            name: column for name, column in samples.host.items() if name not in tables.PROGRESS
        }
        for (gpu, _), card in samples.cards.items():
            found |= {name.replace("gpu", f"gpu{gpu}", 1): column for name, column in card.items()}
        for name, column in found.items():
            readings[name][start : start + len(column)] = column
    return {name: _coded(_spell(column), nearest) for name, column in readings.items()}


def _texts(texts: Sequence[str | None]) -> Any:
    return pyarrow.array(map(json.dumps, texts), pyarrow.string())


def _coded(spelt: Any, indexes: NDArray[Any]) -> Cells:
    return lambda rows: spelt.take(indexes[rows].astype(np.int32))


def _numeric(column: Column) -> Cells:
    return lambda rows: _spell(column[rows])


def _spell(numbers: Column) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    finite = np.isfinite(numbers)
    known = np.where(finite, numbers, 0)
    is_whole = ((known == known.round()) & (abs(known) < 2**53)).all()
    cells = pyarrow.array(known.astype(np.int64) if is_whole else known, mask=~finite)
    return cells.cast(pyarrow.string()).fill_null("null")
