"""Names what is plotted, so that only the seeds of one experiment share a name."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..about import flat_config
from ..health import logger
from . import stretches
from .runs import StoredRun

# What is trained, or on what. Such as env_id, task or algo.name.
_SUBJECT = re.compile(
    r"(^|[\W_])(env|environment|task|game|scenario|map|level|domain|dataset|algo|algorithm|agent)"
    r"[\W_]?(id|name|type)?$",
    re.IGNORECASE,
)
_COUNT = re.compile(r"step|frame|episode|num_?seeds|(^|[\W_])n_?seeds")


def name_runs(runs: Sequence[StoredRun]) -> list[str]:
    """Each run's name and labels, and the config entries that set it apart from its namesakes."""
    families = defaultdict(list)
    for index, run in enumerate(stored.manifest for stored in runs):
        labels = sorted(f"{key}={value}" for key, value in run.labels.items() if key != "seed")
        families[" ".join([run.name, *labels])].append(index)
    names = [""] * len(runs)
    for family, indexes in families.items():
        configs = [_trained_config(runs[index]) for index in indexes]
        keys = _telling_keys(configs, [runs[i].manifest.labels.get("seed") for i in indexes])
        for index, config in zip(indexes, configs, strict=True):
            words = (f"{key}={config[key]}" for key in keys if key in config)
            names[index] = " ".join([family, *words])
    return names


def _trained_config(run: StoredRun) -> dict[str, Any]:
    hosts = stretches.last_training_attempt(run)
    return dict(flat_config(hosts[0].config if hosts else run.manifest.config))


def _telling_keys(configs: list[dict[str, Any]], seed_labels: list[str | None]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    seed_keys = [key for key in keys if _is_seed(key.lower())]
    seeds = [
        json.dumps([label, *map(config.get, seed_keys)])
        for label, config in zip(seed_labels, configs, strict=True)
    ]
    telling = []
    for key in keys:
        values = [config.get(key) for config in configs]
        if key not in seed_keys and any(value != values[0] for value in values):
            is_text = all(isinstance(value, str | None) for value in values)
            # Text that no two seeds share is a run's own, such as its output folder.
            unshared = is_text and len(set(zip(values, seeds, strict=True))) == len(set(values))
            if unshared and len(set(seeds)) > 1 and not _SUBJECT.search(key):
                logger.warning("rl-exporter: runs count as seeds although their %s differs", key)
            else:
                telling.append(key)
    return telling


def _is_seed(key: str) -> bool:
    """Such as env_seed or seed_id. Seed steps are those taken at random before learning starts."""
    return "seed" in key and not _COUNT.search(key)


def name_files(paths: Sequence[Path]) -> dict[Path, str]:
    """The shortest ends of the paths that tell them apart."""
    ends = {path: _name_parts(path.absolute()) for path in paths}
    length = 1
    while len({parts[-length:] for parts in ends.values()}) < len(set(ends.values())):
        length += 1
    return {path: "/".join(parts[-length:]) for path, parts in ends.items()}


def _name_parts(path: Path) -> tuple[str, ...]:
    if path.name.endswith("monitor.csv"):  # a training's files go by its folder
        return path.parent.parts
    return (path.with_suffix("") if path.is_file() else path).parts
