"""Turns raw rows from many writers into tables of episodes and values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import rows
from .rows import TAG, TIME, Rows

Event = dict[str, Any]


class Chunk(NamedTuple):
    segment: Rows
    start: int
    stop: int
    definitions: dict[int, tuple[int, Any]]  # a cache, by row


class Batch(NamedTuple):
    """Tables in time order, with the columns of `rows`. Each tag is an index into `names`."""

    names: list[str]
    episodes: Rows
    values: Rows
    events: list[tuple[float, Event]]

    def spans(self) -> Iterator[tuple[Rows, Rows, Event | None]]:
        """The episodes and values before each event, then those after the last one."""
        episodes, values = self.episodes, self.values
        for when, event in self.events:
            episode_count = episodes[:, TIME].searchsorted(when, "right")
            value_count = values[:, TIME].searchsorted(when, "right")
            yield episodes[:episode_count], values[:value_count], event
            episodes, values = episodes[episode_count:], values[value_count:]
        yield episodes, values, None


def decode(chunks: list[Chunk]) -> Batch:
    table = np.concatenate([chunk.segment[chunk.start : chunk.stop] for chunk in chunks])
    heads = (table[:, TAG] > 0).nonzero()[0]
    heads = heads[table[heads, TIME].argsort(kind="stable")]

    # Tags are rows of their own segment, so give each chunk a range of its own.
    span = max(chunk.stop for chunk in chunks)
    origins = np.arange(0, span * len(chunks), span).repeat([c.stop - c.start for c in chunks])
    keys = table[heads, TAG].astype(np.intp) + origins[heads]
    distinct, definition_of = np.unique(keys, return_inverse=True)

    ids: dict[str, int] = {}
    name_ids: list[int] = []
    shapes = []  # of each definition: its kind, and its names' start and count in name_ids
    contents = []
    for key in distinct.tolist():
        chunk, row = chunks[key // span], key % span
        if row not in chunk.definitions:
            chunk.definitions[row] = rows.decode_definition(chunk.segment, row)
        kind, content = chunk.definitions[row]
        names = () if kind == rows.EVENT else content
        shapes.append((kind, len(name_ids), len(names)))
        contents.append(content)
        name_ids += [ids.setdefault(name, len(ids)) for name in names]
    kinds, firsts, widths = np.array(shapes, np.intp).reshape(-1, 3)[definition_of].T
    tags = np.array(name_ids)

    chosen = kinds == rows.EPISODE
    episodes = table[heads[chosen]]
    episodes[:, TAG] = tags[firsts[chosen]]

    chosen = kinds == rows.VALUES
    values = _one_row_a_value(table, heads[chosen], firsts[chosen], widths[chosen], tags)

    events = [
        (float(table[heads[index], TIME]), contents[definition_of[index]])
        for index in (kinds == rows.EVENT).nonzero()[0]
    ]
    return Batch(list(ids), episodes, values, events)


def _one_row_a_value(
    table: Rows,
    heads: NDArray[np.intp],
    firsts: NDArray[np.intp],
    widths: NDArray[np.intp],
    tags: NDArray[np.intp],
) -> Rows:
    heads = heads.repeat(widths)
    values = table[heads, : rows.VALUE + 1]
    if len(heads):
        positions = np.arange(len(heads)) - (widths.cumsum() - widths).repeat(widths)
        values[:, TAG] = tags[firsts.repeat(widths) + positions]
        values[:, rows.VALUE] = table.ravel()[heads * rows.WIDTH + rows.value_cells(positions)]
    return values
