"""Writes one checkpoint at a time, in the background or at once, and prunes the old ones."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..errors import CheckpointError
from ..folder import saves
from ..folder.saves import Save
from ..summary import size
from . import staging, storage
from .link import Link, Progress
from .ranks import Ranks
from .restoring import Loaded


class Capture(NamedTuple):
    save: Save
    content: dict[str, Any]
    tensors: list[torch.Tensor]  # those in the content, which are still the program's own
    started: float


class Writer:
    def __init__(
        self, link: Link, ranks: Ranks, keep: int, on_failure: Callable[[], object]
    ) -> None:
        self.failure: CheckpointError | None = None
        # Those that this attempt may prune: its own, and the ones that it was restored from.
        self.own = [save for save in saves.listing(link.folder) if save.attempt == link.attempt]
        self._link, self._ranks, self._keep, self._on_failure = link, ranks, keep, on_failure
        self._folder = saves.directory(link.folder)
        self._stage = staging.Stage()
        self._thread: threading.Thread | None = None
        self._unconfirmed: Save | None = None  # written here, but maybe not yet on other ranks
        self._number = ranks.gather(max((save.number for save in self.own), default=0))[0]
        if ranks.rank == 0:
            storage.remove_partial_files(link.folder)

    def next_save(self, progress: Progress) -> Save:
        self._number += 1
        return Save(self._link.attempt, self._number, progress.step, progress.reward)

    def adopt(self, loaded: Loaded) -> Save | None:
        """Take over a restored checkpoint and those before it. None if it is another run's."""
        save = saves.parse(loaded.path.name)
        if not (save and loaded.path.parent.resolve() == self._folder.resolve()):
            return None
        earlier = filter(None, map(saves.parse, loaded.shared["earlier"]))
        self.own = sorted({*self.own, *earlier, save}, key=lambda save: save[:3])
        return save

    def write(self, capture: Capture, may_copy: bool) -> Path:
        """From copies, in the background, if that is allowed and they fit. Or else at once."""
        copies = self._stage.copy(capture.tensors, self._link.spare_bytes()) if may_copy else None
        # Ranks differ in memory, and all must wait together or none.
        if self._ranks.highest(copies is None) or copies is None:
            self._stage.release()
            self._write(capture, staging.without_copies(capture.tensors))
            self.wait_together()
        else:
            job = (capture, copies)
            self._thread = threading.Thread(target=self._write, args=job, name="rl-exporter save")
            self._thread.start()
        return self._folder / capture.save.file

    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def wait(self) -> None:
        """On this rank alone."""
        self._join()
        if failure := self.failure:
            if self._ranks.count == 1:  # or else the other ranks have yet to hear of it
                self.failure = None
            raise failure

    def wait_together(self) -> None:
        self._join()
        written, self._unconfirmed = self._unconfirmed, None
        failure, self.failure = self.failure, None
        self._ranks.raise_together(failure)
        if written:
            self.own.append(written)

    def release(self) -> None:
        self._stage.release()

    def _join(self) -> None:
        if self._thread:
            self._thread.join()

    def _write(self, capture: Capture, copies: list[torch.Tensor]) -> None:
        time.sleep(0)  # give the GIL back to the training thread, which is still in save()
        link, leads = self._link, self._ranks.rank == 0
        path = saves.rank_file(self._folder / capture.save.file, self._ranks.rank)
        try:
            substitutes = dict(zip(map(id, capture.tensors), copies, strict=True))
            storage.write(path, staging.substitute(capture.content, substitutes))
            if leads:
                written, duration = path.stat().st_size, time.monotonic() - capture.started
                note = f"saved {path.name} ({size(written)}, {duration:.2f} s)"
                link.report(time=time.time(), duration=duration, size=written, note=note)
            if self._ranks.count == 1:
                self.own.append(capture.save)
            else:
                self._unconfirmed = capture.save
            if leads:
                self.own = storage.prune(link.folder, self.own, self._keep)
        except Exception as error:
            known = error if isinstance(error, CheckpointError) else None
            self.failure = known or CheckpointError(f"while saving {path}: {error}")
            self._on_failure()
            link.report(error=True, note=str(self.failure))
