"""A run's surviving history as JSON columns."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..folder import tables
from ..folder.tables import Table
from . import history
from .reading import Column, Piece, progress, whole
from .runs import StoredRun
from .samples import read_samples

_CELLS_AT_ONCE = 100_000

# A column's JSON cells, for some rows. Columns are written in slices, so none is ever whole.
Cells = Callable[[NDArray[np.intp]], list[str]]


def write(run: StoredRun, file: BinaryIO) -> None:
    about = asdict(run.manifest) | {"state": run.state}
    about["attempts"] = [asdict(host) for hosts in run.attempts.values() for host in hosts]
    file.write(b'{"run": ' + json.dumps(about).encode())
    for key, table in (("episodes", tables.EPISODES), ("values", tables.VALUES)):
        columns, order = _columns(run, table)
        file.write(f',\n"{key}": {{'.encode())
        with progress(key, len(columns) * len(order), " cells") as bar:
            for index, (name, cells) in enumerate(columns.items()):
                file.write(f"{',' * bool(index)}\n {json.dumps(name)}: [".encode())
                for start in range(0, len(order), _CELLS_AT_ONCE):
                    written = cells(order[start : start + _CELLS_AT_ONCE])
                    file.write(f"{',' * bool(start)}{','.join(written)}".encode())
                    bar.update(len(written))
                file.write(b"]")
        file.write(b"}")
    file.write(b"}\n")


def _columns(run: StoredRun, table: Table) -> tuple[dict[str, Cells], NDArray[np.intp]]:
    rows_by_part = [0] * len(run.parts)

    def pieces() -> Iterator[Piece]:
        for index, part in enumerate(run.parts):
            for piece in history.surviving_rows(run, part, table, table.columns):
                rows_by_part[index] += len(piece.columns["time"])
                yield piece

    read, texts = whole(pieces(), table.columns)
    part_of_row = np.arange(len(run.parts), dtype=np.int16).repeat(rows_by_part)
    several_hosts = sum(map(bool, rows_by_part)) > 1
    by = "episode" if "episode" in read and not several_hosts else "time"
    order = read[by].argsort(kind="stable")
    if several_hosts and "episode" in read:  # each host numbers its own
        read["episode"][order] = np.arange(1, len(order) + 1)

    columns = {
        name: _coded(list(map(json.dumps, texts)), column)
        if name in ("group", "name")
        else _numeric(column)
        for name, column in read.items()
    }
    if several_hosts:
        hosts = [
            json.dumps(p.manifest.attempts[-1].host if p.manifest.attempts else None)
            for p in run.parts
        ]
        columns["host"] = _coded(hosts, part_of_row)
    if table is tables.EPISODES:
        columns |= _nearest_hardware(run, read["time"], part_of_row)
    return columns, order


def _nearest_hardware(run: StoredRun, times: Column, part_of_row: Any) -> dict[str, Cells]:
    """Each episode gets the sample of its own host that is nearest in time."""
    cells: dict[str, list[str]] = {}
    nearest = np.zeros(len(times), np.int32)
    count = 1  # index 0 is for a host with no sample
    for index, part in enumerate(run.parts):
        samples = read_samples(part)
        if not len(samples.times):
            continue
        order = samples.times.argsort()
        between = (samples.times[order][1:] + samples.times[order][:-1]) / 2
        rows = part_of_row == index
        nearest[rows] = count + order[between.searchsorted(times[rows])]
        found = {"sample_time": samples.times} | {
            name: column for name, column in samples.host.items() if name not in tables.PROGRESS
        }
        for (gpu, _), card in samples.cards.items():
            found |= {name.replace("gpu", f"gpu{gpu}", 1): column for name, column in card.items()}
        for name, column in found.items():
            known = cells.setdefault(name, [])
            known += ["null"] * (count - len(known)) + _spell(column)
        count += len(samples.times)
    return {n: _coded(c + ["null"] * (count - len(c)), nearest) for n, c in cells.items()}


def _coded(spelt: Sequence[str], indexes: NDArray[Any]) -> Cells:
    options = np.array(spelt, object)
    return lambda rows: options[indexes[rows].astype(int)].tolist()


def _numeric(column: Column) -> Cells:
    return lambda rows: _spell(column[rows])


def _spell(numbers: Column) -> list[str]:
    """JSON has no NaN or infinity, so they become null."""
    finite = np.isfinite(numbers)
    known = numbers[finite]
    is_whole = ((known == known.round()) & (abs(known) < 2**53)).all()
    cells = np.full(len(numbers), "null", object)
    cells[finite] = list(map(repr, (known.astype(int) if is_whole else known).tolist()))
    return list(cells.tolist())
