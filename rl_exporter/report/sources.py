"""What `plot` can draw: run folders, plain CSV files, and Stable-Baselines3's monitor files."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..folder import manifest, tables
from ..folder.manifest import RunFolderError
from . import experiments, history, runs
from .dialect import sniff
from .history import Curve, in_order
from .reading import TEXT_COLUMNS, Column, NotNumbers, read, whole
from .runs import StoredRun

# Of several in one file, the first counts: a plain "step" may be that within an episode.
_STEPS = ("global_step", "timestep", "timesteps", "time_step", "step", "steps", "total_timesteps")
_LENGTHS = ("l", "length", "episode_length")
_REWARDS = ("episode_reward", "episodic_return", "reward", "rewards", "r", "return")
_NOT_VALUES = {*_STEPS, *_LENGTHS, "", "t", "time", "attempt", "episode", "duration"}

# title: (column, divisor)
_HARDWARE = {
    "Process memory (GiB)": ("process_tree_memory_bytes", 2**30),
    "Host CPU use (%)": ("cpu_utilization_ratio", 0.01),
    "GPU use (%)": ("gpu_utilization_ratio", 0.01),
}


class Source(NamedTuple):
    name: str  # sources that share a name are seeds of one experiment
    rewards: dict[str, Curve]  # by group
    values: dict[str, Curve]
    hardware: dict[str, Curve]


def load(
    *paths: Path, values: Collection[str] | None = None, faults: runs.Faults | None = None
) -> Iterator[Source]:
    """One at a time, since each may be large. With `faults`, a damaged run is noted and skipped."""
    guard = faults or contextlib.nullcontext()
    files: dict[Path, list[Path]] = {}
    stored: list[StoredRun] = []
    for path in paths:
        own = path.name in (tables.EPISODES.file, manifest.FILE)
        if own and (path.parent / manifest.FILE).exists():
            path = path.parent
        if path.is_file():
            files[path] = [path]
        elif not (path / manifest.FILE).exists() and (found := sorted(path.glob("*monitor.csv"))):
            files[path] = found
        else:
            for folder in runs.find(path):
                with guard:
                    stored.append(StoredRun(folder))
    for path, name in experiments.name_files([*files]).items():
        yield _from_files(name, files[path])
    for run, name in zip(stored, experiments.name_runs(stored), strict=True):
        with guard:
            yield _from_run(run, name, values)


def _from_run(run: StoredRun, name: str, values: Collection[str] | None) -> Source:
    columns = ("step", *(column for column, _ in _HARDWARE.values()))
    pieces = (
        p for part in run.parts for p in history.surviving_rows(run, part, tables.SYSTEM, columns)
    )
    samples = whole(pieces, columns).columns
    hardware = {t: _known(samples["step"], samples[c] / unit) for t, (c, unit) in _HARDWARE.items()}
    return Source(
        name,
        history.curves(run, tables.EPISODES),
        history.curves(run, tables.VALUES, names=values),
        {title: curve for title, curve in hardware.items() if len(curve.steps) > 1},
    )


def _from_files(name: str, paths: list[Path]) -> Source:
    """One file, or the monitor files of one training's environments."""
    tables_read = [_read_file(path) for path in paths]
    if len(paths) > 1 and not all({"l", "t"} <= table.keys() for table in tables_read):
        raise RunFolderError(f"{paths[0].parent}: not every monitor file has the columns l and t")
    shared = [column for column in tables_read[0] if all(column in t for t in tables_read)]
    table = {column: np.concatenate([t[column] for t in tables_read]) for column in shared}
    if len(paths) > 1:
        order = table["t"].argsort(kind="stable")
        table = {column: values[order] for column, values in table.items()}
    step, length, reward = (_first(options, shared) for options in (_STEPS, _LENGTHS, _REWARDS))
    steps = table[step] if step else np.nancumsum(table[length])
    values = {c: _known(steps, table[c]) for c in table if c not in {*_NOT_VALUES, reward}}
    values = {column: curve for column, curve in values.items() if len(curve.steps)}
    return Source(name, {"train": _known(steps, table[reward])}, values, {})


def _read_file(path: Path) -> dict[str, Column]:
    dialect = sniff(
        path,
        lambda found: bool(_first(_REWARDS, found) and _first((*_STEPS, *_LENGTHS), found)),
        "the columns timestep and reward, or r and l",
    )
    found = dialect.columns
    needed = (_first(_STEPS, found) or _first(_LENGTHS, found), _first(_REWARDS, found))
    if twice := [column for column in needed if found.count(column) > 1]:
        raise RunFolderError(f"{path} has the column {twice[0]} twice")
    others = [column for column in found if column and column not in TEXT_COLUMNS]
    columns = [*dict.fromkeys([*needed, *filter(dialect.is_numeric, others)])]
    table = whole(read(path, dialect, columns), columns).columns
    for column in others:
        if column not in table and not dialect.cells(column):  # such as a loss during warm-up
            with contextlib.suppress(NotNumbers):
                pair = (needed[1], column)
                table[column] = whole(read(path, dialect, pair), pair).columns[column]
    if (np.isnan(table[needed[0]]) & ~np.isnan(table[needed[1]])).any():
        raise RunFolderError(f"{path} has a row with a {needed[1]} but no {needed[0]}")
    return table


def _first(options: tuple[str, ...], found: list[str]) -> str:
    return next((option for option in options if option in found), "")


def _known(steps: Column, values: Column) -> Curve:
    known = np.isfinite(steps) & np.isfinite(values)
    return in_order(steps[known], values[known])
