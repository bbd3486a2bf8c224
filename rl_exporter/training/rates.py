"""Recent rates, from the counters sampled once a second."""

from collections import deque
from typing import NamedTuple

from ..histogram import Histogram, one_two_five

RECENT_SECONDS = 10
FORECAST_SECONDS = 300  # long enough to span collection, learning and evaluation
_SHORTEST_SECONDS = 0.5


class Sample(NamedTuple):
    time: float
    steps: float
    updates: float
    remote_steps: float = 0


class Rates:
    def __init__(self, start: Sample) -> None:
        self.sampled = Histogram((0.0, *one_two_five(7)))
        self._samples = deque([start], maxlen=FORECAST_SECONDS)

    def add(self, now: Sample) -> None:
        before = self._samples[-1]
        if now.time - before.time < _SHORTEST_SECONDS:
            return
        if before.steps:
            self.sampled.add((now.steps - before.steps) / (now.time - before.time))
        # Set-up time is not training time, so begin at the first sample that shows progress.
        if not any(self._samples[0][1:]):
            self._samples = deque([before], maxlen=FORECAST_SECONDS)
        self._samples.append(now)

    def per_second(self, now: Sample, seconds: float) -> Sample | None:
        """Each counter's rise in one second, over about that many seconds."""
        then = self._samples[-1]
        for sample in reversed(self._samples):
            if now.time - sample.time > seconds and now.time - then.time >= _SHORTEST_SECONDS:
                break
            then = sample
        if (elapsed := now.time - then.time) < _SHORTEST_SECONDS:
            return None
        return Sample(*((new - old) / elapsed for new, old in zip(now, then, strict=True)))
