"""The series that describe an attempt, whether it is live or stored."""

import contextlib
from collections.abc import Iterator
from typing import Any

from . import arguments, catalog
from .catalog import Point
from .folder.manifest import Attempt

MAX_CONFIG_NUMBERS = 200
_STATES = ("running", "finished", "failed")


def attempt_points(attempt: Attempt, device: str | None, state: str) -> list[Point]:
    versions = (attempt.python_version, attempt.exporter_version)
    about = (attempt.host, attempt.git_revision or "", device or "", *versions)
    state = state if state in _STATES else "failed"
    return [
        Point(catalog.RUN_INFO, 1, about),
        Point(catalog.RUN_ATTEMPT, attempt.number),
        Point(catalog.RUN_START, attempt.started),
        *(Point(catalog.RUN_STATE, int(each == state), (each,)) for each in _STATES),
    ]


def config_points(config: dict[str, Any]) -> list[Point]:
    """Numbers only: a config's strings may be secrets."""
    numbers: dict[str, float] = {}
    for name, value in flat_config(config):
        if isinstance(value, int | float) and len(numbers) < MAX_CONFIG_NUMBERS:
            with contextlib.suppress(ValueError):  # it can't be a series, and is still in run.json
                numbers[arguments.text("name", name)] = arguments.number("value", value)
    return [Point(catalog.CONFIG, value, (name,)) for name, value in numbers.items()]


def flat_config(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
