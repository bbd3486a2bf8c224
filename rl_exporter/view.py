"""A live run as its outputs see it: one snapshot of training, hardware and the exporter itself."""

from . import provenance
from .about import attempt_points, config_points
from .catalog import Point
from .errands import Errands
from .folder.manifest import Attempt
from .hardware.machine import Machine
from .health import Health
from .spool.board import Board
from .spool.figures import Published
from .summary import Summary
from .training.totals import Totals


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
        self._state = "running"

    def fail(self, error: str | None) -> None:
        """The main thread has. The run stays open for as long as its actors go on."""
        self._state = "failed"
        self._health.note(f"the main thread ended with {error}")

    def device(self) -> str | None:
        found = self.machine.cards.any_found
        return None if found is None else provenance.device(found)

    def summary(self) -> Summary:
        return self.errands.run(self._summary)

    def _summary(self) -> Summary:
        return self.totals.summary(self._board.ending() or self._state, self.machine.workers)

    def figures(self) -> Published:
        return self.errands.run(lambda: Published(self._summary(), self.totals.state()))

    def snapshot(self) -> list[Point]:
        # The state is read first: a snapshot that finds the run closed has its final totals.
        about = attempt_points(self._attempt, self.device(), self._board.ending() or self._state)
        measured = [*self.totals.points(), *self.machine.points(), *self._health.points()]
        return about + measured + self._config
