"""List the runs under a folder, or describe one run.

It also finishes the files of a run that was killed on this host.
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from .. import settings
from ..folder import manifest
from ..report import runs
from ..summary import size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        type=Path,
        nargs="?",
        help="a run's folder, or a folder of runs (default: $RL_EXPORTER_DIRECTORY, or runs)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(options: argparse.Namespace) -> None:
    path = options.path or settings.from_environment("directory") or Path("runs")
    opened, listed, faults = [], [], runs.Faults()
    for folder in runs.find(path):
        with faults:
            opened.append(runs.StoredRun(folder))
    from ..report.overview import overview  # only now: finishing the files needs no extra

    alone = (path / manifest.FILE).exists()
    for stored in opened:
        with faults:
            listed.append(overview(stored, brief=not alone))
    listed.sort(key=lambda facts: facts["updated"])
    if listed and alone:
        print(json.dumps(listed[0]) if options.json else _aligned(list(_describe(listed[0]))))
    elif listed:
        print(json.dumps(listed) if options.json else _aligned(list(_table(listed))))
    faults.raise_any()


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
        recent = min(facts["window"], group["episodes"] - group["nonfinite_rewards"])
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
        best = checkpoint == facts["best_checkpoint"]
        yield "" if index else "checkpoints", checkpoint + " (best)" * best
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
        for step, before in attempt["abandoned_steps"]:
            yield "", f"went back from step {before:,} to {step:,}; the first pass is left out"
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
