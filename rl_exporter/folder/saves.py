"""The names of checkpoint files. They carry all that listing and pruning need."""

import re
from pathlib import Path
from typing import NamedTuple

_NAME = re.compile(
    r"attempt=(\d+)_save=(\d+)_step=(\d+)(?:_reward=(-?\d+(?:\.\d+)?(?:e[+-]\d+)?))?\.pt"
)


class Save(NamedTuple):
    """Later saves sort after earlier ones."""

    attempt: int
    number: int
    step: int
    reward: float | None  # the recent mean

    @property
    def file(self) -> str:
        reward = "" if self.reward is None else f"_reward={self.reward:.6g}"
        return f"attempt={self.attempt}_save={self.number:04}_step={self.step}{reward}.pt"


def parse(file: str) -> Save | None:
    if match := _NAME.fullmatch(file):
        reward = None if match[4] is None else float(match[4])
        return Save(int(match[1]), int(match[2]), int(match[3]), reward)
    return None


def directory(folder: Path) -> Path:
    return folder / "checkpoints"


def rank_file(path: Path, rank: int) -> Path:
    """Where a rank of a distributed job keeps what is its own."""
    return path.with_suffix(f".rank{rank}.pt") if rank else path


def listing(folder: Path) -> list[Save]:
    """Oldest first."""
    found = filter(None, (parse(path.name) for path in directory(folder).glob("*.pt")))
    return sorted(found, key=lambda save: save[:3])


def best_first(saves: list[Save]) -> list[Save]:
    """Those with a reward. Of equals, the later comes first."""
    return sorted((s for s in saves if s.reward is not None), key=lambda s: (s.reward, s))[::-1]
