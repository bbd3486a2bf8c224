"""The layout of a segment: a file of 48-byte rows that one writer fills in order.

Row 0 holds the number of bytes published. The first double of every other row is its tag:

    -1      a definition: its size, then JSON of [kind, names]
    n > 0   a record that follows the definition in row n: time, step, then its numbers
    0       the continuation of the row before

A segment defines all that it uses, so it can be read, and deleted, alone.
"""

import json
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]

WIDTH = 6
ROW_BYTES = 8 * WIDTH
_PAYLOAD_BYTES = ROW_BYTES - 8

# Columns. An episode fills its row; logged values start in the column of the reward.
TAG, TIME, STEP, REWARD, LENGTH, DURATION = range(WIDTH)
VALUE = REWARD

# Kinds of definition. An event's content is all in its definition.
EPISODE, VALUES, EVENT = range(3)


def record_struct(numbers: int) -> struct.Struct:
    """Packs a tag, a time, a step and that many numbers into whole rows."""
    full, rest = divmod(numbers + 2, WIDTH - 1)
    rows = ["5d"] * full + [f"{rest}d{_PAYLOAD_BYTES - 8 * rest}x"] * bool(rest)
    return struct.Struct("d" + "8x".join(rows))


def value_cells(positions: NDArray[np.intp]) -> NDArray[np.intp]:
    """How many doubles from its record's start each value lies, by its position in the record."""
    return VALUE + positions + (positions + 2) // (WIDTH - 1)


def encode_definition(kind: int, content: object) -> bytes:
    text = json.dumps([kind, content]).encode()
    # The size lies where a record has its step, and the time is 0, so it sorts before any record.
    payload = struct.pack("=2d", 0, len(text)) + text
    payload += bytes(-len(payload) % _PAYLOAD_BYTES)
    parts = (payload[at : at + _PAYLOAD_BYTES] for at in range(0, len(payload), _PAYLOAD_BYTES))
    return struct.pack("=d", -1) + bytes(8).join(parts)


def decode_definition(segment: Rows, row: int) -> tuple[int, Any]:
    end = 16 + int(segment[row, STEP])
    payload = segment[row : row + end // _PAYLOAD_BYTES + 1, 1:].tobytes()
    kind, content = json.loads(payload[16:end])
    return kind, content
