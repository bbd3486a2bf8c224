"""List the runs under a folder, or describe one run.

It also finishes the files of a run that was killed on this host.
"""

import argparse
import json
import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from ..folder import manifest
from ..report import runs
from ..summary import size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        type=Path,
        nargs="?",
        default=Path(os.environ.get("RL_EXPORTER_DIRECTORY") or "runs"),
        help="a run's folder, or a folder of runs (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(options: argparse.Namespace) -> None:
    opened, faults = [], []
    for folder in runs.find(options.path):
        try:
            opened.append(runs.StoredRun(folder))
        except manifest.RunFolderError as fault:
            faults.append(str(fault))
    from ..report.overview import overview  # only now: finishing the files needs no extra

    if (options.path / manifest.FILE).exists() and opened:
        facts = overview(opened[0], brief=False)
        print(json.dumps(facts) if options.json else _aligned(list(_describe(facts))))
    elif opened:
        listed = sorted((overview(each, brief=True) for each in opened), key=lambda f: f["updated"])
        print(json.dumps(listed) if options.json else _aligned(list(_table(listed))))
    if faults:
        raise manifest.RunFolderError("\n".join(faults))


def _table(listed: list[dict[str, Any]]) -> Iterator[Sequence[str]]:
    yield "FOLDER", "LABELS", "STATE", "STEP", "EPISODES", "REWARD", "UPDATED"
    for facts in listed:
        counts = _progress(facts), f"{facts['episodes']:,}", _number(facts["reward_mean"])
        yield facts["folder"], _labels(facts), facts["state"], *counts, _date(facts["updated"])


def _describe(facts: dict[str, Any]) -> Iterator[Sequence[str]]:
    yield "run", f"{facts['name']}/{facts['run_id']} {_labels(facts)}"
    yield "state", facts["state"]
    yield "step", _progress(facts)
    for name, group in facts["groups"].items():
        recent = min(facts["window"], group["episodes"])
        yield (
            f"reward ({name})",
            f"mean {_number(group['reward_mean'])} over the last {recent:,} of "
            f"{group['episodes']:,} episodes, best {_number(group['reward_best'])}",
        )
    if peak := facts["peak_memory_bytes"]:
        own = facts["peak_process_memory_bytes"]
        limit = f"{size(peak)} of {size(facts['memory_limit_bytes'])}"
        yield "peak memory", limit + (f" (the run's processes: {size(own)})" if own else "")
    yield "device", facts["device"] or "-"
    yield "git revision", facts["git_revision"] or "-"
    for index, checkpoint in enumerate(facts["checkpoints"] or ["none"]):
        yield "" if index else "checkpoints", checkpoint
    for attempt in facts["attempts"]:
        lasted = timedelta(seconds=round(attempt["ended"] - attempt["started"]))
        hosts = ", ".join(
            host if state == attempt["state"] else f"{host} ({state})"
            for host, state in attempt["hosts"].items()
        )
        yield (
            f"attempt {attempt['number']}",
            f"{attempt['state']}: from {_date(attempt['started'])} for {lasted} on {hosts}",
        )
        for detail in filter(None, [*attempt["urls"], attempt["error"]]):
            yield "", detail


def _aligned(rows: list[Sequence[str]]) -> str:
    # A name must not move the cursor or recolour the terminal.
    rows = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _labels(facts: dict[str, Any]) -> str:
    return ",".join(map("=".join, facts["labels"].items()))


def _progress(facts: dict[str, Any]) -> str:
    share = f" ({facts['step'] / facts['total_steps']:.0%})" if facts["total_steps"] else ""
    return f"{facts['step']:,}{share}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def _date(when: float) -> str:
    return f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M}"
