"""A run's current figures. What is not known yet is None."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class GroupSummary:
    """Means and percentiles cover the last `window` episodes."""

    episodes: int
    reward_last: float | None
    reward_mean: float | None
    reward_best: float | None
    reward_percentiles: dict[int, float]
    length_mean: float | None
    duration_mean: float | None


@dataclass(frozen=True)
class Summary:
    """`steps` and `episodes` cover all attempts; the other counts and times cover this one."""

    state: str
    steps: int
    total_steps: int | None
    updates: int
    episodes: int
    steps_per_second: float | None
    updates_per_second: float | None
    seconds_left: float | None
    groups: dict[str, GroupSummary]
    values: dict[str, float]
    smoothed: dict[str, float]
    phase_seconds: dict[str, float]
    workers: int | None
    memory_used: int | None
    memory_limit: int | None

    @property
    def reward_mean(self) -> float | None:
        """Recent mean reward of the group "train", or else the mean over the other groups."""
        means = [group.reward_mean or 0.0 for group in self._main_groups()]
        return sum(means) / len(means) if means else None

    def _main_groups(self) -> list[GroupSummary]:
        rewarded = {name: g for name, g in self.groups.items() if g.reward_mean is not None}
        return [rewarded[name] for name in main_groups(rewarded)]

    def __str__(self) -> str:
        """The one-line summary of the console and log.txt."""
        parts = [f"step {self.steps:,}"]
        if self.total_steps:
            parts[0] += f" ({self.steps / self.total_steps:.0%})"
        parts.append(f"episode {self.episodes:,}")
        if len(groups := self._main_groups()) == 1:
            parts.append(f"reward {groups[0].reward_last:.5g}")
        if groups:
            parts.append(f"mean {self.reward_mean:.5g}")
        if self.steps_per_second is not None:
            parts.append(f"{_rate(self.steps_per_second)} steps/s")
        if self.updates and self.updates_per_second is not None:
            parts.append(f"{_rate(self.updates_per_second)} updates/s")
        if self.workers:
            parts.append(f"workers {self.workers}")
        if self.memory_used is not None and self.memory_limit:
            parts.append(f"RAM {size(self.memory_used)} of {size(self.memory_limit)}")
        if self.seconds_left:
            parts.append(f"{timedelta(seconds=round(min(self.seconds_left, 1e10)))} left")
        return " | ".join(parts)


def is_evaluation(group: str) -> bool:
    return group == "eval" or group.startswith("eval/")


def main_groups(names: Collection[str]) -> list[str]:
    """The groups that stand for a run: "train", or else all but evaluations, or else those."""
    if "train" in names:
        return ["train"]
    return [name for name in names if not is_evaluation(name)] or list(names)


def _rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def size(byte_count: float) -> str:
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:.1f} GiB"
    return f"{byte_count / 2**20:.0f} MiB" if byte_count >= 2**20 else f"{byte_count:,.0f} bytes"
