"""A live run as its outputs see it: one snapshot of training, hardware and the exporter itself."""

from collections.abc import Iterator
from typing import Any

from . import arguments, catalog, provenance
from .catalog import Point
from .errands import Errands
from .folder.manifest import Attempt
from .hardware.machine import Machine
from .health import Health
from .spool.board import Board
from .spool.figures import Published
from .summary import Summary
from .training.totals import Totals

MAX_CONFIG_NUMBERS = 200
_STATES = ("running", "finished", "failed")


class View:
    def __init__(
        self, totals: Totals, machine: Machine, health: Health, shared: Board, attempt: Attempt
    ) -> None:
        self.totals = totals
        self.machine = machine
        self.errands = Errands()
        self._health = health
        self._board = shared
        self._attempt = attempt
        self._config = config_points(attempt.config)

    def device(self) -> str | None:
        found = self.machine.cards.any_found
        return None if found is None else provenance.device(found)

    def summary(self) -> Summary:
        return self.errands.run(self._summary)

    def _summary(self) -> Summary:
        return self.totals.summary(self._board.ending() or "running", self.machine.workers)

    def figures(self) -> Published:
        return self.errands.run(lambda: Published(self._summary(), self.totals.state()))

    def snapshot(self) -> list[Point]:
        # The state is read first: once a snapshot says that the run is over, its totals are final.
        about = attempt_points(self._attempt, self.device(), self._board.ending() or "running")
        measured = [*self.totals.points(), *self.machine.points(), *self._health.points()]
        return about + measured + self._config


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
    numbers = list(dict(config_numbers(config)).items())[:MAX_CONFIG_NUMBERS]
    return [Point(catalog.CONFIG, value, (name,)) for name, value in numbers]


def config_numbers(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from config_numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            try:
                yield arguments.text("name", prefix + key), arguments.number("value", value)
            except ValueError:
                continue  # it can't be a series, and is still in run.json
