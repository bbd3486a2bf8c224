"""A line and its band, from one run's points or from several seeds'."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from .history import Curve
from .reading import Column

_POINTS = 400
_NEARLY = 0.95
_MAX_WINDOW_SAMPLE = 20_000  # for the band; the mean takes every point


class Band(NamedTuple):
    steps: Column
    middle: Column
    low: Column
    high: Column


def smooth(curve: Curve, window: int | None) -> Band:
    """The mean, and percentiles 10 to 90, of a window that is centred on each step."""
    finite = np.isfinite(curve.values)
    steps, values = curve if finite.all() else (curve.steps[finite], curve.values[finite])
    count = len(values)
    window = window or max(count // 20, min(count // 8, 10), 1)
    rows = []
    for step in np.unique(
        steps[np.linspace(0, count - 1, min(count, _POINTS)).round().astype(int)]
    ):
        near = values[_around(steps, step, window)]
        band = np.percentile(near[:: 1 + len(near) // _MAX_WINDOW_SAMPLE], (10, 90))
        rows.append((step, near.mean(), *band))
    return Band(*np.array(rows).reshape(-1, 4).T)


def _around(steps: Column, step: float, window: int) -> slice:
    """Points that share a step, such as an evaluation's episodes, are all in or all out."""
    first, after = bisect_left(steps, step), bisect_right(steps, step)
    centre = (first + after) // 2
    start, stop = centre - window // 2, centre + (window + 1) // 2
    start = bisect_right(steps, steps[start - 1]) if start > 0 else 0
    stop = bisect_left(steps, steps[stop]) if stop < len(steps) else len(steps)
    return slice(min(start, first), max(stop, after))


def across_seeds(seeds: list[Band]) -> Band:
    """The mean and standard deviation of the seeds that have got as far as each step."""
    first, last = min(seed.steps[0] for seed in seeds), max(seed.steps[-1] for seed in seeds)
    steps = np.linspace(first, last, _POINTS)
    # Seeds never end on the same step, and the line would jump as each one dropped out.
    ends = [np.nan if s.steps[-1] < _NEARLY * last else s.middle[-1] for s in seeds]
    lines = np.ma.masked_invalid(
        [np.interp(steps, s.steps, s.middle, right=end) for s, end in zip(seeds, ends, strict=True)]
    )
    mean, spread = lines.mean(0).filled(np.nan), lines.std(0).filled(np.nan)
    return Band(steps, mean, mean - spread, mean + spread)
