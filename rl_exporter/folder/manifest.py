"""run.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..files import replacing

FORMAT = 1
FILE = "run.json"


class RunFolderError(ValueError):
    """A run folder, or a file in it, can't be understood."""


@dataclass
class Restore:
    """Training went back to a checkpoint of `attempt` at `step`, or to step 0 of attempt 0."""

    time: float
    attempt: int
    step: int
    saved: float  # when that checkpoint was taken
    step_before: int
    episodes_before: int


@dataclass
class Attempt:
    number: int
    started: float
    host: str
    pid: int
    url: str
    spool: str | None
    git_revision: str | None
    python_version: str
    exporter_version: str
    config: dict[str, Any]
    state: str = "running"  # then finished, failed, interrupted or killed
    ended: float | None = None
    error: str | None = None
    restores: list[Restore] = field(default_factory=list)
    # As at the start while it runs, then as at the end. A host's shares add up to the run's totals.
    step: int = 0
    host_step: int = 0
    host_episodes: int = 0


@dataclass
class Manifest:
    name: str
    run_id: str
    created: float
    labels: dict[str, str]
    config: dict[str, Any]
    git_revision: str | None
    device: str | None
    total_steps: int | None
    window: int
    ram_threshold: float
    reward_buckets: list[float]
    attempts: list[Attempt]

    def write(self, part: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=1)
        with replacing(part / FILE, durable=True) as file:
            file.write(f"{text}\n".encode())


def read(part: Path) -> Manifest:
    path = part / FILE
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format")) == FORMAT:
            for attempt in fields["attempts"]:
                attempt["restores"] = [Restore(**restore) for restore in attempt["restores"]]
            attempts = [Attempt(**attempt) for attempt in fields.pop("attempts")]
            return Manifest(**fields, attempts=attempts)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunFolderError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    raise RunFolderError(f"{path} has format {version}, and this release reads {FORMAT}: upgrade")


def parts(folder: Path) -> list[Path]:
    """The folders that hold a run's files: its own, and one for each of its other hosts."""
    return [folder, *sorted(path.parent for path in folder.glob(f"hosts/*/{FILE}"))]
