"""A host's hardware samples, with each GPU's row folded into its sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..catalog import Point
from ..folder import tables
from .reading import Column, read_table, whole
from .runs import Part


class Samples(NamedTuple):
    times: Column
    attempts: Column
    host: dict[str, Column]
    cards: dict[tuple[str, str], dict[str, Column]]  # by gpu and uuid

    def points(self, index: int) -> Iterator[Point]:
        metrics = tables.HOST_COLUMNS | tables.GPU_COLUMNS
        for labels, columns in (((), self.host), *self.cards.items()):
            for name, column in columns.items():
                if not np.isnan(column[index]):
                    yield Point(metrics[name], float(column[index]), labels)


def read_samples(part: Part) -> Samples:
    columns = tables.SYSTEM.columns
    table, uuids = whole(read_table(part.path, tables.SYSTEM, columns), columns)
    first_rows = np.diff(table["time"], prepend=np.nan) != 0
    sample_of_row = first_rows.cumsum() - 1
    cards: dict[tuple[str, str], dict[str, Column]] = {}
    for index, uuid in enumerate(uuids):
        rows = table["uuid"] == index
        if uuid:
            card = cards.setdefault((f"{table['gpu'][rows][0]:.0f}", uuid), {})
            for name in tables.GPU_COLUMNS:
                card[name] = np.full(first_rows.sum(), np.nan)
                card[name][sample_of_row[rows]] = table[name][rows]
    host = {name: table[name][first_rows] for name in tables.HOST_COLUMNS}
    return Samples(table["time"][first_rows], table["attempt"][first_rows], host, cards)
