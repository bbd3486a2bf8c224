"""The handle that users hold."""

import atexit
import dataclasses
import functools
import os
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import arguments, deferred, shutdown
from .address import Address
from .exits import Cause, Ending, Suspect, ending_for, watch_errors
from .extras import needs
from .recorder import Recorder
from .spool import board, figures
from .spool.pool import forget_closed_pools
from .summary import Summary
from .tracking.tracker import Tracker

if TYPE_CHECKING:
    from multiprocessing.util import Finalize

    from .checkpoints.manager import Checkpoints
    from .exporter import Exporter

_Env = TypeVar("_Env")


class Run(Recorder, Suspect):
    """A run, from `start_exporter()`. It works in any thread, and pickles to other processes."""

    def __init__(
        self,
        address: Address,
        exporter: "Exporter | None" = None,
        end: Callable[[Ending], object] | None = None,
    ) -> None:
        """`end` takes over the closing, for a run that other ranks or hosts share."""
        super().__init__(address.spool)
        self._address = address
        self._exporter = exporter
        self._checkpoints: Checkpoints | None = None
        self._error_under_way = watch_errors()
        self._foreseen = Ending("finished")
        self._at_exit = self._close_at_exit() if exporter or end else None
        self._end_shared = end
        self._pid = os.getpid()

    @property
    def url(self) -> str:
        """The URL of /metrics."""
        return self._address.url

    @property
    def directory(self) -> Path:
        """This run's folder."""
        return self._address.folder

    @property
    def attempt(self) -> int:
        """1 at first, and one more at each resume."""
        return self._address.attempt

    @property
    def total_steps(self) -> int | None:
        """The global step at which training ends. Set it if it wasn't known at the start."""
        return int(self._board.header[board.TARGET_STEPS]) or None

    @total_steps.setter
    def total_steps(self, steps: int) -> None:
        self._board.header[board.TARGET_STEPS] = arguments.count("total_steps", steps, 1)

    def summary(self) -> Summary:
        """The current figures. In a worker, all but the totals may be a second old."""
        if exporter := self._own_exporter():
            return exporter.view.summary()
        published = self._figures().summary
        episodes = int(self._board.global_episodes())
        return dataclasses.replace(published, steps=self.steps, episodes=episodes)

    def watch(self, env: _Env, *, group: str = "train", gamma: float | None = None) -> _Env:
        """Wrap a Gymnasium `Env` or `VectorEnv`, to record its steps and episodes.

        Groups "eval" and "eval/..." count no steps. With `gamma`, discounted returns are logged.
        """
        from .integrations.gym import watch

        return cast(_Env, watch(self, env, group, gamma))

    def tracker(
        self, num_envs: int, *, group: str = "train", gamma: float | None = None
    ) -> Tracker:
        """For any other set of environments: call its `step(rewards, dones)` at each step."""
        return Tracker(self, num_envs, group, gamma)

    def checkpoints(
        self,
        objects: Mapping[str, object],
        *,
        every_seconds: float | None = 600,
        every_steps: int | None = None,
        every_episodes: int | None = None,
        keep: int = 3,
        grace_seconds: float = 25,
    ) -> "Checkpoints":
        """Keep checkpoints of some objects, of the global generators, and of the run's own state.

        Args:
            objects: By name: anything with `state_dict` and `load_state_dict`, generators,
                tensors, arrays, and dicts and lists of those or of plain values.
            every_seconds: How often `save_if_due()` saves. None for no timer.
            every_steps: Also save each time the global step passes a multiple of this.
            every_episodes: The same for the episodes of all workers.
            keep: How many of the latest to keep, besides the best by recent mean reward.
            grace_seconds: How long SIGTERM is held back for a `save_if_due()` to come.
        """
        with needs("torch"):
            from .checkpoints.link import Link
            from .checkpoints.manager import Checkpoints
            from .checkpoints.nests import Objects
            from .checkpoints.schedule import Schedule

        state = Objects(objects)
        seconds = (
            None if every_seconds is None else arguments.seconds("every_seconds", every_seconds)
        )
        steps, episodes = (
            None if every is None else arguments.count(name, every, 1)
            for name, every in (("every_steps", every_steps), ("every_episodes", every_episodes))
        )
        keep = arguments.count("keep", keep, 1)
        grace_seconds = arguments.seconds("grace_seconds", grace_seconds)
        if self._checkpoints:
            self._checkpoints.close(lambda failure: None)
        interrupt = functools.partial(self._end, Ending("interrupted", "SIGTERM"))
        link = Link(
            self.directory,
            self.attempt,
            self._pool,
            bool(self._own_exporter()),
            self._figures,
            interrupt,
        )
        schedule = Schedule(self._board, seconds, steps, episodes)
        self._checkpoints = Checkpoints(link, state, schedule, keep, grace_seconds)
        self._at_exit = self._at_exit or self._close_at_exit()
        link.report(interval=seconds or None)
        return self._checkpoints

    def close(self) -> None:
        """End the run. It is called at exit too. In a worker, it leaves the run open.

        In a `finally` or `except` block, it ends the run as `with` would for that exception.
        """
        error = self._error_under_way()
        self._close(self._foreseen if error is None else ending_for(error))

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(ending_for(error))

    def __reduce__(self) -> tuple[Any, ...]:
        exporter = self._own_exporter()
        if "ray" in sys.modules and exporter and not (self._end_shared or self._board.ending()):
            from .cluster.ray_driver import Nodes

            self._end_shared = Nodes(exporter).close
            if self._at_exit:
                atexit.register(self._at_exit)  # later than Ray's own exit hook, so it runs first
        return _unpickle, (self._address,)

    def __deepcopy__(self, memo: object) -> "Run":
        return self

    def __repr__(self) -> str:
        return f"<Run {self.directory} at {self.url}>"

    def _own_exporter(self) -> "Exporter | None":
        """None in a worker, even one that was forked with the exporter in its memory."""
        return self._exporter if self._pid == os.getpid() else None

    def _figures(self) -> figures.Published:
        exporter = self._own_exporter()
        return exporter.view.figures() if exporter else figures.fetch(self._pool.path, self._board)

    def _close_at_exit(self) -> "Finalize":
        return shutdown.close_at_exit(lambda cause: self._close(self._share(cause)), self._foresee)

    def _foresee(self, cause: Cause) -> None:
        self._foreseen = ending = self._given_sigterm(self._share(cause))
        if ending.state == "failed" and (exporter := self._own_exporter()):
            exporter.view.fail(ending.error)

    def _share(self, cause: Cause) -> Ending:
        """A sweep leaves many runs of one name open. Its error belongs to the one that raised."""
        name = self.directory.parent.name
        blamed = [run.directory for run in cause.suspects if run.directory.parent.name == name]
        return Ending("finished") if blamed and self.directory not in blamed else cause.ending

    def _given_sigterm(self, ending: Ending) -> Ending:
        if ending.state == "failed" and self._checkpoints and self._checkpoints.holds_sigterm():
            # The signal has most likely killed a worker, which then failed the loop.
            return Ending("interrupted", f"SIGTERM, then {ending.error}")
        return ending

    def _close(self, ending: Ending) -> None:
        deferred.flush()
        ending = self._given_sigterm(ending)
        if self._checkpoints:
            self._checkpoints.close(
                lambda failure: self._end(ending_for(failure) if failure else ending)
            )
        else:
            self._end(ending)

    def _end(self, ending: Ending) -> None:
        if self._end_shared and self._pid == os.getpid():
            self._end_shared(ending)
        elif exporter := self._own_exporter():
            exporter.close(ending)
        forget_closed_pools()
        if self._at_exit:
            self._at_exit.cancel()


def _unpickle(address: Address) -> Run:
    elsewhere = address.host != socket.gethostname() and not address.spool.is_dir()
    if elsewhere and "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from .cluster.ray_node import local_address

        address = local_address(address)
    return Run(address)
