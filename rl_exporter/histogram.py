"""Counts in fixed buckets, which may be negative."""

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .catalog import Distribution


def one_two_five(decades: int) -> tuple[float, ...]:
    """1, 2, 5, 10, 20 and so on, up to 10 ** decades."""
    return (
        *(digit * 10.0**power for power in range(decades) for digit in (1, 2, 5)),
        10.0**decades,
    )


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = tuple(bounds)
        self._edges = np.array(bounds)
        self._counts = np.zeros(len(bounds) + 1, np.int64)
        self._total = 0.0

    def add(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._total += value

    def add_all(self, values: NDArray[np.float64]) -> None:
        self._counts += np.bincount(self._edges.searchsorted(values), minlength=len(self._counts))
        self._total += float(values.sum())

    def distribution(self) -> Distribution:
        return Distribution(self._bounds, self._counts.tolist(), self._total)
