"""The latest and the smoothed figure of each logged name."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import catalog
from ..catalog import Point

SMOOTHING = 0.99
_MEMORY = 4096  # values this far back have a weight below 1e-17
_WEIGHTS = (1 - SMOOTHING) * SMOOTHING ** np.arange(_MEMORY)[::-1]


@dataclass
class Value:
    last: float = 0.0
    weighted_sum: float = 0.0
    weight: float = 0.0  # dividing by it keeps the first few values from being pulled to 0

    def add(self, values: NDArray[np.float64]) -> None:
        self.last = float(values[-1])
        finite = values[np.isfinite(values)][-_MEMORY:]
        if len(finite):
            kept = SMOOTHING ** len(finite)
            newest = float((finite * _WEIGHTS[-len(finite) :]).sum())
            self.weighted_sum = self.weighted_sum * kept + newest
            self.weight = self.weight * kept + (1 - kept)

    def smoothed(self) -> float | None:
        return self.weighted_sum / self.weight if self.weight else None

    def points(self, name: str) -> Iterator[Point]:
        yield Point(catalog.VALUE, self.last, (name,))
        if (smoothed := self.smoothed()) is not None:
            yield Point(catalog.VALUE_SMOOTHED, smoothed, (name,))
