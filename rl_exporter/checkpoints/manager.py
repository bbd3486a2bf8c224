"""`Checkpoints`, the object that `run.checkpoints()` returns."""

import os
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from .. import deferred
from ..errors import CheckpointError, MemoryLimitError
from ..folder import saves
from ..health import logger
from ..spool import board
from ..summary import size
from . import generators, objects, preemption, restoring
from .encoding import Encoder
from .link import Link, Progress
from .nests import Objects
from .ranks import Ranks
from .schedule import Due, Schedule
from .writing import Capture, Writer


class Checkpoints:
    """Saves happen only inside `save()` and `save_if_due()`, so the state is consistent.

    Under torch.distributed, every rank must make the same calls.
    """

    def __init__(
        self,
        link: Link,
        state: Objects,
        schedule: Schedule,
        keep: int,
        grace_seconds: float,
    ) -> None:
        self._link = link
        self._objects = state
        self._schedule = schedule
        self._ranks = Ranks(link.attempt)
        self._writer = Writer(link, self._ranks, keep, schedule.look_now)
        self._pid = os.getpid()
        self._capturing = self._closed = False
        self._could_restore = not self._writer.own and bool(saves.listing(link.folder))
        link.join(self._ranks)
        self._on_signal = preemption.Saver(
            grace_seconds, schedule.on_signal, self._is_saving, link.interrupt
        )
        preemption.protect(self._on_signal)

    def restore(self, which: str | os.PathLike[str] | None = None) -> bool:
        """Load the newest good checkpoint, or "best", or a file. False if there is none yet."""
        self._check_process()
        self._writer.wait_together()
        deferred.flush()  # or what is still on a GPU would count as training after the restore
        link, ranks = self._link, self._ranks
        paths = ranks.gather(restoring.candidates(link.folder, which))[0]
        if paths:
            loaded = restoring.first_good(paths, ranks)
            restoring.load(loaded, self._objects.by_name(), ranks)
            save = self._writer.adopt(loaded)
            progress = Progress(**(loaded.own or loaded.shared)["run"])
            link.continue_from(progress, save.attempt if save else 0, ranks)
        elif which is not None:
            logger.warning("rl-exporter: nothing was restored: %s has no checkpoint", link.folder)
        elif link.attempt > 1:
            if step := int(link.board.global_step()):
                logger.warning("rl-exporter: no checkpoint, so back from step %d to 0", step)
            link.continue_from(None, 0, ranks)  # the model starts afresh, so the count must too
        self._schedule.restart()
        return bool(paths)

    def save(self) -> Path:
        """Take a checkpoint now, and give its path. `wait()` returns once it is on disk."""
        return self._save(Due.ON_SCHEDULE)

    def save_if_due(self) -> bool:
        """Save if it is time, if memory is low, or on SIGTERM. True if it saved."""
        schedule = self._schedule
        if monotonic() < schedule.look_at:
            for counts, mark in schedule.marks:
                if sum(counts) >= mark:
                    break
            else:
                return False
        return self._look()

    def wait(self) -> None:
        """Return once the last checkpoint is safe on disk. Raises if it couldn't be written."""
        self._check_process()
        self._writer.wait()

    def close(self, then: Callable[[CheckpointError | None], object]) -> None:
        """For the run: wait, call `then` with any failure, and let a held SIGTERM through."""
        if self._closed or self._pid != os.getpid():
            then(None)
            return
        self._closed = True
        failure = None
        try:
            self.wait()
        except CheckpointError as error:
            failure = error
            raise
        finally:
            self._writer.release()
            then(failure)
            preemption.release(self._on_signal)

    def holds_sigterm(self) -> bool:
        return self._schedule.signalled

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise CheckpointError("checkpoints belong to the process that called run.checkpoints()")

    def _is_saving(self) -> bool:
        return self._capturing or self._writer.is_busy()

    def _look(self) -> bool:
        schedule = self._schedule
        due = schedule.look()
        if due is Due.ON_SCHEDULE and self._is_saving():
            due = Due.NO  # it stays due; waiting for the disk would only pause training
        if self._writer.failure:
            due = max(due, Due.FAILED)
        signalled = schedule.signalled and due >= Due.SIGNAL
        try:
            if self._ranks.count > 1:
                schedule.look_now()  # every call must reach the other ranks
                due = Due(self._ranks.highest(due))
            if due is Due.FAILED:
                self._writer.wait_together()
            if due:
                path = self._save(due)
        finally:
            if signalled:
                schedule.signalled = False
                preemption.saved(self._on_signal)
        if due is Due.RAM_STOP:
            header = self._link.board.header
            used, limit = size(header[board.MEMORY_USED]), size(header[board.MEMORY_LIMIT])
            raise MemoryLimitError(f"memory reached ram_stop ({used} of {limit}). Saved {path}")
        return bool(due)

    def _save(self, due: Due) -> Path:
        self._check_process()
        try:
            self._writer.wait_together()
        except CheckpointError as error:
            if due < Due.SIGNAL:
                raise
            logger.warning("rl-exporter: %s. Saving again, for the last time", error)
        if self._closed:
            raise CheckpointError("the run is closed, or has newer checkpoints()")
        if self._could_restore and not self._link.was_restored():
            logger.warning("rl-exporter: the run was resumed, but restore() was never called")
        self._could_restore = False
        self._capturing = True
        try:
            may_copy = due is Due.ON_SCHEDULE and not self._link.board.header[board.MEMORY_LOW]
            return self._writer.write(self._capture(), may_copy)
        finally:
            self._capturing = False
            self._schedule.saved()

    def _capture(self) -> Capture:
        started, ranks = monotonic(), self._ranks
        deferred.flush()
        progress = self._link.progress(ranks)
        save, encoder = self._writer.next_save(progress), Encoder()
        captured, refusal = {}, None
        try:
            for name, value in self._objects.by_name().items():
                if ranks.rank == 0 or not objects.is_replicated(value):
                    captured[name] = objects.capture(name, value, encoder)
        except CheckpointError as error:
            refusal = error
            self._link.report(error=True, note=str(error))
        ranks.raise_together(refusal)
        global_generators = generators.global_state()
        global_generators["numpy"] = encoder.encode("np.random", global_generators["numpy"])
        content = {
            "objects": captured,
            "generators": global_generators,
            "run": progress._asdict(),
            "ranks": ranks.count,
            "earlier": [earlier.file for earlier in self._writer.own],
        }
        return Capture(save, content, encoder.tensors, started)
