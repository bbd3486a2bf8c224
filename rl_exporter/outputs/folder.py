"""The run folder as an output: one thread does all its I/O, so a slow disk holds up no other."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..exits import Ending
from ..folder import log, recovery
from ..folder.keeper import Keeper
from ..health import Health, Loop, every
from ..spool.batch import Batch
from ..spool.board import CLOCK_OFFSET
from ..spool.store import Spool
from ..view import View

if TYPE_CHECKING:
    from .tensorboard import TensorBoardOutput

_SOURCE = "writing the run folder"
_WRITE_SECONDS = recovery.HEARTBEAT_SECONDS / 2  # records are safe in the spool meanwhile
_PATIENCE_SECONDS = 5.0  # at close, for a disk that makes no progress


class FolderOutput:
    def __init__(
        self,
        keeper: Keeper,
        spool: Spool,
        view: View,
        health: Health,
        summary_every: float,
        tensorboard: "TensorBoardOutput | None",
    ) -> None:
        self._board = spool.board
        self._tensorboard = tensorboard
        self._keeper = keeper
        self._view = view
        self._health = health
        self._ending = Ending("finished")
        chores = (
            self._write_records,
            self._update_manifest,
            every(recovery.HEARTBEAT_SECONDS, self._write_sample, at_once=True),
            every(summary_every, lambda: health.note(str(view.summary()))),
            keeper.write_notes,
            every(3600, spool.keep_from_cleaners),
        )
        self._loop = Loop(
            _SOURCE, _WRITE_SECONDS, lambda: self._do(*chores), health, last=self._finish
        )
        health.on_warning = self._loop.wake  # a kill may be close behind one about memory

    def close(self, ending: Ending) -> None:
        """Waits for as long as records are being written, except after Ctrl-C."""
        self._ending = ending
        self._loop.stop()
        patient = ending.state != "interrupted"
        while True:
            begun = self._keeper.archive.pieces_begun
            if self._loop.join(_PATIENCE_SECONDS if patient else 1):
                break
            if not patient or begun == self._keeper.archive.pieces_begun:
                break
        if self._keeper.attempt.spool:
            self._health.warn(
                "the run folder is not fully written. To finish it, resume the run on this host, "
                "or pass its folder to `rl-exporter show`"
            )

    def _do(self, *chores: Callable[[], object]) -> None:
        for chore in chores:
            with self._health.guard(_SOURCE):
                self._keeper.check_not_replaced()
                chore()

    def _write_records(self) -> None:
        self._keeper.archive.flush(self._after_batch)
        self._free_spool()

    def _after_batch(self, batch: Batch) -> None:
        if notes := log.notes_in(batch, self._board):
            self._health.notes.extend(notes)
            self._do(self._keeper.write_notes)
        self._free_spool()
        if self._tensorboard:
            with self._health.guard("TensorBoard"):
                self._tensorboard.write_batch(batch, self._board.header[CLOCK_OFFSET])

    def _free_spool(self) -> None:
        self._keeper.archive.delete_segments(self._view.totals.reader.positions)

    def _update_manifest(self) -> None:
        self._keeper.update_manifest(self._view.device())

    def _write_sample(self) -> None:
        self._keeper.write_sample(self._view.totals.progress_points() + self._view.machine.points())
        if self._tensorboard:
            with self._health.guard("TensorBoard"):
                step = int(self._board.global_step())
                self._tensorboard.write_snapshot(self._view.snapshot(), step)

    def _finish(self) -> None:
        self._do(self._write_records, self._update_manifest, self._write_sample)
        self._do(self._keeper.write_notes)
        self._keeper.finish(self._ending, self._after_batch)
