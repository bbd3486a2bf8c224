"""Episode figures, by group."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import catalog
from ..catalog import Point
from ..histogram import Histogram, one_two_five
from ..spool.rows import DURATION, LENGTH, REWARD, Rows
from ..summary import GroupSummary

PERCENTILES = (5, 25, 50, 75, 95)
_LENGTH_BUCKETS = one_two_five(5)
_QUANTILES = np.array(PERCENTILES) / 100


class Group:
    def __init__(self, window: int, reward_buckets: Sequence[float]) -> None:
        self.episodes = 0
        self._window = window
        self._best = -math.inf
        self._positive = self._negative = 0.0
        self._recent = {column: np.empty(0) for column in (REWARD, LENGTH, DURATION)}
        self._histograms = {REWARD: Histogram(reward_buckets), LENGTH: Histogram(_LENGTH_BUCKETS)}
        self._summary: GroupSummary | None = None

    def add(self, episodes: Rows) -> None:
        self.episodes += len(episodes)
        self._summary = None
        for column, recent in self._recent.items():
            known = episodes[:, column]
            known = known[np.isfinite(known)]
            if len(known):
                self._recent[column] = np.concatenate((recent, known[-self._window :]))[
                    -self._window :
                ]
                if column in self._histograms:
                    self._histograms[column].add_all(known)
                if column == REWARD:
                    self._add_rewards(known)

    def _add_rewards(self, rewards: NDArray[np.float64]) -> None:
        self._best = max(self._best, float(rewards.max()))
        self._positive += float(rewards[rewards > 0].sum())
        self._negative -= float(rewards[rewards < 0].sum())

    def summary(self) -> GroupSummary:
        if self._summary is None:
            rewards = self._recent[REWARD]
            count = len(rewards)
            means = [float(r.sum()) / len(r) if len(r) else None for r in self._recent.values()]
            self._summary = GroupSummary(
                episodes=self.episodes,
                reward_last=float(rewards[-1]) if count else None,
                reward_mean=means[0],
                reward_best=self._best if count else None,
                reward_percentiles=_percentiles(rewards) if count else {},
                length_mean=means[1],
                duration_mean=means[2],
            )
        return self._summary

    def points(self, name: str) -> Iterator[Point]:
        labels = (name,)
        summary = self.summary()
        for metric, value in (
            (catalog.EPISODES, self.episodes),
            (catalog.REWARD_POSITIVE, self._positive),
            (catalog.REWARD_NEGATIVE, self._negative),
            (catalog.REWARD_LAST, summary.reward_last),
            (catalog.REWARD_MEAN, summary.reward_mean),
            (catalog.REWARD_BEST, summary.reward_best),
            (catalog.LENGTH_MEAN, summary.length_mean),
            (catalog.DURATION_MEAN, summary.duration_mean),
        ):
            if value is not None:
                yield Point(metric, value, labels)
        for percentile, reward in summary.reward_percentiles.items():
            yield Point(catalog.REWARD_PERCENTILE, reward, (name, str(percentile)))
        # Even when empty: a mean by rate() divides the reward sums by this count.
        yield Point(catalog.REWARD, self._histograms[REWARD].distribution(), labels)
        if len(self._recent[LENGTH]):
            yield Point(catalog.LENGTH, self._histograms[LENGTH].distribution(), labels)

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps. Counters are left out: they restart with each attempt."""
        return {"best": self._best, "recent": [r.tolist() for r in self._recent.values()]}

    def load_state(self, state: dict[str, Any] | None) -> None:
        self._best = state["best"] if state else -math.inf
        for index, column in enumerate(self._recent):
            self._recent[column] = np.array(
                state["recent"][index][-self._window :] if state else []
            )
        self._summary = None


def _percentiles(rewards: NDArray[np.float64]) -> dict[int, float]:
    # The same as np.percentile, at a tenth of its cost.
    ranks = np.arange(len(rewards))
    levels = np.interp(_QUANTILES * ranks[-1], ranks, np.sort(rewards))
    return dict(zip(PERCENTILES, levels.tolist(), strict=True))
