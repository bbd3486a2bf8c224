"""`Checkpoints`, the object that `run.checkpoints()` returns."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from .. import deferred
from ..errors import CheckpointError, MemoryLimitError
from ..folder import saves
from ..folder.saves import Save
from ..health import logger
from ..spool import board
from ..summary import size
from . import generators, objects, preemption, restoring, staging, storage
from .encoding import Encoder
from .link import Link, Progress
from .ranks import Ranks
from .schedule import Due, Schedule


class Checkpoints:
    """Saves happen only inside `save()` and `save_if_due()`, so the state is consistent.

    Under torch.distributed, every rank must make the same calls.
    """

    def __init__(
        self,
        link: Link,
        state: Mapping[str, Any],
        schedule: Schedule,
        keep: int,
        grace_seconds: float,
    ) -> None:
        self._link = link
        self._objects = objects.check(state)
        self._schedule = schedule
        self._ranks = Ranks(link.attempt)
        self._keep = keep
        self._pid = os.getpid()
        self._stage = staging.Stage()
        self._writing: threading.Thread | None = None
        self._capturing = self._closed = False
        self._failure: CheckpointError | None = None
        # Those that this attempt may prune: its own, and the ones that it was restored from.
        self._own = [s for s in saves.listing(link.folder) if s.attempt == link.attempt]
        self._unrestored = not self._own and bool(saves.listing(link.folder))
        self._unconfirmed: Save | None = None  # written here, but maybe not yet on other ranks
        self._number = self._ranks.gather(max((s.number for s in self._own), default=0))[0]
        if self._ranks.rank == 0:
            storage.remove_partial_files(link.folder)
        link.join(self._ranks)
        self._on_signal = preemption.Saver(
            grace_seconds, self._request_save, self._is_saving, link.interrupt
        )
        preemption.protect(self._on_signal)

    def restore(self, which: str | os.PathLike[str] | None = None) -> bool:
        """Load the newest good checkpoint, or "best", or a file. False if there is none yet."""
        self._wait_together()
        link, ranks = self._link, self._ranks
        paths = ranks.gather(restoring.candidates(link.folder, which))[0]
        if paths:
            loaded = restoring.first_good(paths, ranks)
            restoring.load(loaded, self._objects, ranks)
            save = saves.parse(loaded.path.name)
            if save and loaded.path.parent.resolve() == saves.directory(link.folder).resolve():
                earlier = filter(None, map(saves.parse, loaded.shared["earlier"]))
                self._own = sorted({*self._own, *earlier, save}, key=lambda save: save[:3])
            else:
                save = None  # another run's
            progress = Progress(**(loaded.own or loaded.shared)["run"])
            link.continue_from(progress, save.attempt if save else 0, ranks)
        elif link.attempt > 1 and which is None:
            if step := int(link.board.global_step()):
                logger.warning("rl-exporter: no checkpoint, so back from step %d to 0", step)
            link.continue_from(None, 0, ranks)  # the model starts afresh, so the count must too
        self._unrestored = False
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
        self._join()
        if failure := self._failure:
            if self._ranks.count == 1:  # or else the other ranks have yet to hear of it
                self._failure = None
            raise failure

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
            self._stage.release()
            then(failure)
            preemption.release(self._on_signal)

    def _join(self) -> None:
        if self._pid != os.getpid():
            raise CheckpointError("checkpoints belong to the process that called run.checkpoints()")
        if self._writing:
            self._writing.join()

    def _wait_together(self) -> None:
        """Every rank raises if any failed, so that they stay in step."""
        self._join()
        written, self._unconfirmed = self._unconfirmed, None
        failure, self._failure = self._failure, None
        if failure := next(filter(None, self._ranks.gather(failure)), None):
            raise failure
        if written:
            self._own.append(written)

    def _request_save(self) -> None:
        self._schedule.signalled = True
        self._schedule.look_at = 0.0

    def _is_saving(self) -> bool:
        return self._capturing or bool(self._writing and self._writing.is_alive())

    def _look(self) -> bool:
        schedule = self._schedule
        due = schedule.look()
        if due is Due.ON_SCHEDULE and self._is_saving():
            due = Due.NO  # it stays due; waiting for the disk would only pause training
        if self._failure:
            due = max(due, Due.FAILED)
        signalled = schedule.signalled and due >= Due.SIGNAL
        try:
            if self._ranks.count > 1:
                schedule.look_at = 0.0  # every call must reach the other ranks
                due = Due(self._ranks.highest(due))
            if due is Due.FAILED:
                self._wait_together()
            if due >= Due.SIGNAL:
                with contextlib.suppress(CheckpointError):  # it must not cost the last chance
                    self._wait_together()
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
        self._wait_together()
        if self._closed:
            raise CheckpointError("the run is closed, or has newer checkpoints()")
        if self._unrestored:
            self._unrestored = False
            logger.warning("rl-exporter: the run was resumed, but restore() was never called")
        self._capturing = True
        try:
            return self._capture_and_write(due)
        finally:
            self._capturing = False
            self._schedule.saved()

    def _capture_and_write(self, due: Due) -> Path:
        started, link, ranks = monotonic(), self._link, self._ranks
        deferred.flush()
        progress = link.progress(ranks)
        self._number += 1
        save = Save(link.attempt, self._number, progress.step, progress.reward)
        encoder = Encoder()
        try:
            content = self._capture(encoder, progress)
        except CheckpointError as error:
            self._fail(error)
        self._wait_together()
        copies = None
        if due is Due.ON_SCHEDULE and not link.board.header[board.MEMORY_LOW]:
            copies = self._stage.copy(encoder.tensors, link.spare_bytes())
        # Ranks differ in memory, and all must wait together or none.
        if ranks.highest(copies is None) or copies is None:
            self._stage.release()
            tensors = staging.without_copies(encoder.tensors)
            self._write(save, content, encoder.tensors, tensors, started)
            self._wait_together()
        else:
            job = (save, content, encoder.tensors, copies, started)
            self._writing = threading.Thread(target=self._write, args=job, name="rl-exporter save")
            self._writing.start()
        return saves.directory(link.folder) / save.file

    def _capture(self, encoder: Encoder, progress: Progress) -> dict[str, Any]:
        global_generators = generators.global_state()
        global_generators["numpy"] = encoder.encode("np.random", global_generators["numpy"])
        return {
            "objects": {
                name: objects.capture(name, value, encoder)
                for name, value in self._objects.items()
                if self._ranks.rank == 0 or not objects.is_replicated(value)
            },
            "generators": global_generators,
            "run": progress._asdict(),
            "ranks": self._ranks.count,
            "earlier": [save.file for save in self._own],
        }

    def _write(
        self, save: Save, content: Any, tensors: list[Any], copies: list[Any], started: float
    ) -> None:
        time.sleep(0)  # give the GIL back to the training thread, which is still in save()
        link, rank = self._link, self._ranks.rank
        path = saves.rank_file(saves.directory(link.folder) / save.file, rank)
        try:
            substitutes = dict(zip(map(id, tensors), copies, strict=True))
            storage.write(path, staging.substitute(content, substitutes))
            if rank == 0:
                written, duration = path.stat().st_size, monotonic() - started
                note = f"saved {path.name} ({size(written)}, {duration:.2f} s)"
                link.report(time=time.time(), duration=duration, size=written, note=note)
            if self._ranks.count == 1:
                self._own.append(save)
            else:
                self._unconfirmed = save
            if rank == 0:
                self._own = storage.prune(link.folder, self._own, self._keep)
        except CheckpointError as error:
            self._fail(error)
        except Exception as error:
            self._fail(CheckpointError(f"while saving {path}: {error}"))

    def _fail(self, error: CheckpointError) -> None:
        self._failure = error
        self._schedule.look_at = 0.0
        self._link.report(error=True, note=str(error))
