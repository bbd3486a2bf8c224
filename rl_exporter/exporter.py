"""The exporting process's side of an attempt: starts its parts, runs them, and closes them."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .address import Address
from .exits import Ending
from .folder import recovery
from .folder.keeper import Keeper
from .folder.placement import Placement, place
from .hardware.machine import Machine
from .health import Health, Loop, every
from .outputs import console, discovery, otlp_settings
from .outputs.endpoint import Endpoint
from .outputs.folder import FolderOutput
from .settings import Settings
from .spool import board, figures, spares, store
from .spool.store import Spool
from .training.totals import Totals
from .view import View

if TYPE_CHECKING:
    from .outputs.otlp import OtlpOutput

_TASK_SECONDS = 10.0
_BUILT_IN_SECONDS = 4.0
_OTLP_SECONDS = 2.0  # at close, for the last push

Place = Callable[[Settings], contextlib.AbstractContextManager[Placement]]


class Exporter:
    def __init__(self, settings: Settings, place: Place = place, pid: int | None = None) -> None:
        """`pid` is the root of the process tree to measure, if that is not this process."""
        self.settings = settings
        self.health = health = Health()
        self._closing = threading.Lock()

        with contextlib.ExitStack() as undo:
            self.endpoint = Endpoint(settings, health)
            undo.callback(self.endpoint.close)
            self._otlp = self._make_otlp()
            if settings.tensorboard:
                from .outputs.tensorboard import TensorBoardOutput
            with place(settings) as self.placement:
                self.spool = Spool.create(self.placement.part)
                undo.callback(store.remove, self.spool.path)
                self._set_starting_totals()
                machine = Machine(
                    settings, self.spool, self.placement.folder, health, pid or os.getpid()
                )
                self._keeper = Keeper(
                    settings, self.placement, self.spool, self.endpoint.url, health
                )
            undo.pop_all()

        totals = Totals(self.spool, settings, health)
        self.view = View(totals, machine, health, self.spool.board, self._keeper.attempt)
        self.labels = {"run": settings.name, "run_id": self.placement.folder.name} | settings.labels
        self.address = Address(
            self.spool.path,
            socket.gethostname(),
            os.getpid(),
            self.placement.folder,
            self.placement.attempt,
            self.endpoint.url,
        )
        self._tasks: list[Loop] = []
        self._tensorboard = None
        if settings.tensorboard:
            part, attempt = self.placement.part, self.placement.attempt
            self._tensorboard = TensorBoardOutput(part, attempt, settings.config)
        self._start()

    def add_task(self, source: str, work: Callable[[], object]) -> None:
        """For exchanging totals with other hosts: once a second, and once more before closing."""
        self._tasks.append(Loop(source, 1, work, self.health, last=work))

    def finish_tasks(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.stop()
            task.join(_TASK_SECONDS)

    def close(self, ending: Ending) -> None:
        if not self._closing.acquire(blocking=False):
            return
        self.finish_tasks()
        self.spool.board.end(ending.state)
        ended = time.monotonic()
        try:
            self._say(f"{ending.state}: {self.view.summary()}")
            if ending.error:
                self.health.note(ending.error)
            for loop in self._loops:
                loop.stop()
            self._folder.close(ending)
            if self._otlp:
                self._otlp.close(ended + (0.5 if ending.state == "interrupted" else _OTLP_SECONDS))
            if ending.state != "interrupted":
                self._wait_for_scrapers(ended)
        finally:
            self.endpoint.close()
            self.view.machine.stop()
            self.view.errands.stop()
            self.view.totals.reader.release()
            if self._announcement:
                with contextlib.suppress(OSError):
                    self._announcement.unlink()

    def _make_otlp(self) -> "OtlpOutput | None":
        try:
            if not (wanted := otlp_settings.resolve(self.settings.otlp_endpoint)):
                return None
            from .outputs.otlp import OtlpOutput

            port = self.endpoint.address.rpartition(":")[2]
            return OtlpOutput(wanted, f"{socket.gethostname()}:{port}")
        except (ModuleNotFoundError, ValueError) as error:
            if self.settings.otlp_endpoint:
                raise
            # A cluster may set the variables for every job, and that must not stop this one.
            self.health.warn(f"the OTEL_* variables are ignored: {error}")
            return None

    def _set_starting_totals(self) -> None:
        shared, placement = self.spool.board, self.placement
        shared.header[board.TARGET_STEPS] = self.settings.total_steps or 0
        shared.continue_from(placement.step, placement.episodes, placement.leads)

    def _start(self) -> None:
        health, view = self.health, self.view
        self._print_every = console.interval(self.settings.print_every)
        self._say(
            f"attempt {self.placement.attempt} serves {self.endpoint.url} "
            f"and writes {self.placement.part}"
        )
        view.machine.start()
        self.endpoint.serve(view.snapshot, self.labels)
        self._announcement = self._announce()

        summary_every = self._print_every or console.DEFAULT_SECONDS
        self._folder = FolderOutput(
            self._keeper, self.spool, view, health, summary_every, self._tensorboard
        )
        self._spares = spares.Supply(self.spool.path, self.spool.board)
        self._read_built_in = every(_BUILT_IN_SECONDS, self.endpoint.exposition.read_built_in)
        self._loops = [Loop("the training totals", 1, self._tick, health)]
        if self._otlp:
            self._loops.append(self._otlp.start(view.snapshot, self.labels, health))
        if self._print_every:
            line = every(self._print_every, lambda: console.say(view.summary()))
            self._loops.append(Loop("the console", min(self._print_every, 1), line, health))
        sweep = health.guard("sweeping old spools")(recovery.sweep)
        threading.Thread(target=sweep, name="rl-exporter sweep", daemon=True).start()

    def _say(self, line: str) -> None:
        self.health.note(line)
        if self._print_every:
            console.say(line)

    def _announce(self) -> Path | None:
        chosen = self.settings.targets_directory
        # A container often has no home to write to, and finds its runs in other ways.
        with self.health.guard("announcing the run") if chosen else contextlib.suppress(OSError):
            directory = chosen or discovery.default_directory()
            return discovery.announce(directory, self.endpoint.address, self.endpoint.scheme)
        return None

    def _tick(self) -> None:
        self.spool.set_clock()
        self._spares.tick()
        self.view.totals.tick()
        self.view.machine.tick()
        self._read_built_in()
        if not self.spool.board.ending():
            figures.publish_if_wanted(self.spool, self.view.figures)

    def _wait_for_scrapers(self, ended: float) -> None:
        if self._print_every and (seconds := self.endpoint.scrapers.seconds_to_wait(ended)):
            console.say(f"waiting up to {seconds:.0f} s for Prometheus's last scrape")
        self.endpoint.scrapers.wait_for_last_scrape(ended)
