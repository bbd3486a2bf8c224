"""Finding a good checkpoint, and loading it into the program's objects."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CheckpointError
from ..folder import saves
from ..health import logger
from . import generators, objects, storage
from .decoding import decode
from .ranks import Ranks

_MISMATCHES_SHOWN = 10


class Loaded(NamedTuple):
    path: Path
    shared: dict[str, Any]  # the first rank's file
    own: dict[str, Any] | None  # None on a rank that the saving job didn't have


def candidates(folder: Path, which: str | os.PathLike[str] | None) -> list[Path]:
    if which is not None and which != "best":
        if not Path(which).is_file():
            raise CheckpointError(f"there is no checkpoint file at {Path(which).absolute()}")
        return [Path(which).absolute()]
    found = saves.listing(folder)
    ordered = saves.best_first(found) if which == "best" else found[::-1]
    if found and not ordered:
        raise CheckpointError("no checkpoint is best: none was saved after an episode had ended")
    return [saves.directory(folder) / save.file for save in ordered]


def first_good(paths: list[Path], ranks: Ranks) -> Loaded:
    faults: list[str | None] = []
    for path in paths:
        loaded = fault = None
        try:
            loaded = _read(path, ranks.rank)
        except storage.Damaged as damaged:
            fault = str(damaged)
        fault = ranks.first(fault)
        if loaded and not fault:
            for skipped in faults:
                logger.warning("rl-exporter: %s. Restoring %s instead", skipped, path.name)
            return loaded
        faults.append(fault)
    raise CheckpointError(f"no checkpoint is good: {'; '.join(map(str, faults))}")


def _read(path: Path, rank: int) -> Loaded:
    shared = storage.read(path)
    if rank >= shared["ranks"]:
        return Loaded(path, shared, None)
    return Loaded(path, shared, storage.read(saves.rank_file(path, rank)) if rank else shared)


def load(loaded: Loaded, current: Mapping[str, Any], ranks: Ranks) -> None:
    saved = loaded.shared["objects"] | (loaded.own["objects"] if loaded.own else {})
    problems = [f"{name} is only in the checkpoint" for name in saved if name not in current]
    for name, value in current.items():
        if name in saved:
            problems += objects.mismatches(name, value, saved[name])
        else:
            problems.append(f"{name} is not in the checkpoint")
    if problems := ranks.first(problems) or []:
        more = len(problems) - _MISMATCHES_SHOWN
        shown = "; ".join(problems[:_MISMATCHES_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        raise CheckpointError(f"{loaded.path} doesn't fit, so nothing was restored: {shown}")

    # A new rank keeps its own generators, or it would repeat the first rank's draws.
    kept = () if loaded.own else generators.TYPES
    objects.load({n: value for n, value in current.items() if not isinstance(value, kept)}, saved)
    if loaded.own:
        generators.load_global_state(decode(loaded.own["generators"]))
