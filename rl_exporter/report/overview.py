"""What `show` says of a run."""

from typing import Any

import numpy as np

from ..folder import saves, tables
from ..summary import is_evaluation, main_groups
from . import history, stretches
from .reading import read_table, whole
from .runs import StoredRun, worst_state

_TAIL_BYTES = 2 << 20


def overview(run: StoredRun, *, brief: bool) -> dict[str, Any]:
    """`brief` reads only the end of the episodes, and leaves out what needs all of them."""
    manifest = run.manifest
    groups = _recent_groups(run) if brief else _groups(run, None)
    means = {name: mean for name, g in groups.items() if (mean := g["reward_mean"]) is not None}
    main = [means[name] for name in main_groups(means)]
    unused = next(iter(stretches.unused_restores(run)), None)
    facts = {
        "name": manifest.name,
        "run_id": manifest.run_id,
        "labels": manifest.labels,
        "folder": str(run.folder),
        "state": stretches.training_state(run),
        "step": unused.step_before if unused else sum(a.host_step for a in run.latest),
        "total_steps": manifest.total_steps,
        "episodes": unused.episodes_before if unused else sum(a.host_episodes for a in run.latest),
        "reward_mean": sum(main) / len(main) if main else None,
        "updated": max((a.ended or a.started for a in run.latest), default=manifest.created),
    }
    if brief:
        return facts
    saved = {s: str(saves.directory(run.folder) / s.file) for s in saves.listing(run.folder)}
    return facts | {
        "groups": groups,
        "window": manifest.window,
        **_peak_memory(run),
        "device": manifest.device,
        "git_revision": manifest.git_revision,
        "config": manifest.config,
        "checkpoints": [*saved.values()],
        "best_checkpoint": next(map(saved.get, saves.best_first([*saved])), None),
        "attempts": [
            {
                "number": number,
                "state": worst_state(hosts),
                "started": min(host.started for host in hosts),
                "ended": max(host.ended or host.started for host in hosts),
                "hosts": {host.host: host.state for host in hosts},
                "urls": [host.url for host in hosts if host.state == "running"],
                "abandoned_steps": [*stretches.abandoned_steps(run, number)],
                "error": next((host.error for host in hosts if host.error), None),
            }
            for number, hosts in run.attempts.items()
        ],
    }


def _groups(run: StoredRun, last_bytes: int | None) -> dict[str, dict[str, Any]]:
    along = "time" if stretches.evaluations(run) else "step"
    groups = {}
    for name, (_, rewards) in history.curves(run, tables.EPISODES, last_bytes, along=along).items():
        finite = rewards[np.isfinite(rewards)]
        groups[name] = {
            "episodes": len(rewards),
            "nonfinite_rewards": len(rewards) - len(finite),
            "reward_mean": float(finite[-run.manifest.window :].mean()) if len(finite) else None,
            "reward_best": float(finite.max()) if len(finite) else None,
        }
    return groups


def _recent_groups(run: StoredRun) -> dict[str, dict[str, Any]]:
    """From as little of the files' ends as fills the window of each group that counts."""
    last_bytes, size = _TAIL_BYTES, max(tables.EPISODES.size(part.path) for part in run.parts)
    while last_bytes < size:
        groups = _groups(run, last_bytes)
        counts = [
            groups[name]["episodes"] for name in main_groups(groups) if not is_evaluation(name)
        ]
        if min(counts, default=0) >= run.manifest.window:
            return groups
        last_bytes *= 8
    return _groups(run, None)


def _peak_memory(run: StoredRun) -> dict[str, int | None]:
    """On the host where it was highest."""
    columns = ("memory_used_bytes", "memory_limit_bytes", "process_tree_memory_bytes")
    pieces = (p for part in run.parts for p in read_table(part.path, tables.SYSTEM, columns))
    used, limit, tree = map(np.nan_to_num, whole(pieces, columns).columns.values())
    peak = int(used.argmax()) if used.any() else None
    return {
        "peak_memory_bytes": None if peak is None else int(used[peak]),
        "memory_limit_bytes": None if peak is None else int(limit[peak]),
        "peak_process_memory_bytes": int(tree.max(initial=0)) or None,
    }
