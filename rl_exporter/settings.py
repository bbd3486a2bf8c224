"""The options of `start_exporter()`: checked, and completed from the environment."""

import argparse
import dataclasses
import inspect
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, MutableSequence
from pathlib import Path
from typing import Any

import numpy as np

from . import arguments
from .catalog import RESERVED_LABELS

MAX_LABELS = 20
MAX_BUCKETS = 500
MAX_WINDOW = 100_000

_MAGNITUDES = [
    *(float(f"{digits}e{power}") for power in range(-1, 5) for digits in (1, 1.5, 2, 3, 5, 7)),
    1e5,
]
REWARD_BUCKETS = (*(-bound for bound in reversed(_MAGNITUDES)), 0.0, *_MAGNITUDES)


@dataclasses.dataclass(frozen=True)
class Settings:
    name: str
    port: int | None = None
    host: str = "127.0.0.1"
    directory: Path = dataclasses.field(default_factory=lambda: Path("runs").absolute())
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    total_steps: int | None = None
    resume: bool = False
    run_id: str | None = None
    ram_threshold: float = 0.9
    ram_stop: float | None = None
    memory_limit: int | None = None
    on_low_memory: Callable[[], object] | None = None
    window: int = 100
    reward_buckets: tuple[float, ...] = REWARD_BUCKETS
    print_every: float | None = None
    otlp_endpoint: str | None = None
    tensorboard: bool = False
    targets_directory: Path | None = None
    token: str | None = dataclasses.field(default=None, repr=False)
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    watched_folder: Path | None = None  # no option: where the script is, if another process runs it

    def for_host(self, own_address: str) -> "Settings":
        """On another host, an address of the first host's stands for that host's own."""
        anywhere = self.host in ("0.0.0.0", "::", "::1", "localhost") or self.host.startswith(
            "127."
        )
        return self if anywhere else dataclasses.replace(self, host=own_address)


def resolve(name: str | None, **options: Any) -> Settings:
    """Build settings from arguments, in which None means "not given"."""
    chosen = {}
    for option, (check, _) in _OPTIONS.items():
        if options.get(option) is not None:
            chosen[option] = check(option, options[option])
        elif (value := from_environment(option)) is not None:
            chosen[option] = value
    settings = Settings(_folder_name("name", _script_name() if name is None else name), **chosen)
    if (settings.tls_certificate is None) != (settings.tls_key is None):
        raise ValueError("tls_certificate and tls_key must be given together")
    return settings


def from_environment(option: str) -> Any:
    """The checked value of an option's variable, or None."""
    check, parse = _OPTIONS[option]
    variable = f"RL_EXPORTER_{option.upper()}"
    written = os.environ.get(variable, "").strip()
    # Kubernetes sets RL_EXPORTER_PORT to such a URL wherever a Service is called rl-exporter.
    if not (parse and written) or (option == "port" and written.startswith("tcp://")):
        return None
    try:
        value = parse(written)
    except (ValueError, KeyError):
        raise ValueError(f"{variable} is not a valid {option}: {written!r}") from None
    return check(variable, value)


def _script_name() -> str:
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "run")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return name.strip("<>") or "run"  # code piped to Python is called <stdin>


def _folder_name(argument: str, value: object) -> str:
    name = arguments.text(argument, value)
    if re.search(r"[/\\\x00-\x1f]", name) or not name.strip(". ") or len(name.encode()) > 255:
        raise ValueError(
            f"{argument} names a folder, so it can't hold slashes or control characters, "
            f"be only dots, or pass 255 bytes: {name!r}"
        )
    return name


def _path(argument: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{argument} must be a path, not {arguments.describe(value)}")
    return Path(value).expanduser().absolute()


def _flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False, not {arguments.describe(value)}")
    return bool(value)


def _labels(argument: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{argument} must be a mapping, not {arguments.describe(value)}")
    if len(value) > MAX_LABELS:
        raise ValueError(f"{argument} may have {MAX_LABELS} entries, not {len(value)}")
    labels = {}
    for name, label in value.items():
        if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name if isinstance(name, str) else ""):
            raise ValueError(
                f"{argument}: {name!r} is not a label name: use letters, digits and underscores, "
                "and don't start with a digit or two underscores"
            )
        if name in RESERVED_LABELS:
            raise ValueError(f"{argument}: the label name {name!r} is reserved")
        plain = str(label) if type(label) in arguments.PLAIN_NUMBERS else label
        labels[name] = arguments.text(f"{argument}[{name!r}]", plain)
    return labels


def _config(argument: str, value: object) -> dict[str, Any]:
    try:
        config = _json_ready(value)
    except RecursionError:
        raise ValueError(f"{argument} contains itself") from None
    if not isinstance(config, dict):
        raise TypeError(
            f"{argument} must be a mapping, a dataclass or an argparse.Namespace, "
            f"not {arguments.describe(value)}"
        )
    return config


def _json_ready(value: Any) -> Any:
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, MutableSequence | tuple):  # such as Hydra's lists
        return [_json_ready(item) for item in value]
    finite = isinstance(value, float) and math.isfinite(value)
    if finite or value is None or isinstance(value, int):
        return value
    # Neither a set's order nor an object's address is the same from one process to the next.
    if isinstance(value, set | frozenset):
        return sorted(map(_json_ready, value), key=str)
    return str(value) if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _bytes(argument: str, value: object) -> int:
    return arguments.count(argument, arguments.number(argument, value) // 1, 1)


def _callback(argument: str, value: Any) -> Any:
    try:
        inspect.signature(value).bind()
    except TypeError:
        raise TypeError(f"{argument} must be a function that takes no arguments") from None
    except ValueError:
        pass  # some built-in functions have no signature to check
    return value


def _buckets(argument: str, value: object) -> tuple[float, ...]:
    bounds: list[float] = arguments.numbers(argument, value).astype(float).tolist()
    if bounds[-1:] == [math.inf]:
        bounds.pop()
    rising = all(low < high for low, high in itertools.pairwise(bounds))
    if not (0 < len(bounds) <= MAX_BUCKETS and rising and all(map(math.isfinite, bounds))):
        raise ValueError(f"{argument} must be 1 to {MAX_BUCKETS} finite numbers in rising order")
    return tuple(bounds)


def _url(argument: str, value: object) -> str:
    if not isinstance(value, str) or not re.match(r"https?://[^/\s]", value):
        raise ValueError(f"{argument} must be a URL that starts with http:// or https://")
    return value


def _token(argument: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value):
        raise ValueError(f"{argument} must be printable ASCII with no spaces")
    return value


def _parse_flag(written: str) -> bool:
    truths = dict.fromkeys(("1", "true", "yes", "on"), True)
    return (truths | dict.fromkeys(("0", "false", "no", "off"), False))[written.lower()]


def parse_labels(written: str) -> dict[str, str]:
    pairs = (pair.split("=", 1) for pair in written.split(","))
    return {name.strip(): value.strip() for name, value in pairs}


# option: (its check, the parser of its environment variable if it has one)
_OPTIONS: dict[str, tuple[Callable[[str, Any], Any], Callable[[str], Any] | None]] = {
    "port": (lambda name, value: arguments.count(name, value, most=65535), int),
    "host": (arguments.text, str),
    "directory": (_path, str),
    "labels": (_labels, parse_labels),
    "config": (_config, None),
    "total_steps": (lambda name, value: arguments.count(name, value, 1), None),
    "resume": (_flag, _parse_flag),
    "run_id": (_folder_name, str),
    "ram_threshold": (arguments.share, float),
    "ram_stop": (arguments.share, float),
    "memory_limit": (_bytes, float),
    "on_low_memory": (_callback, None),
    "window": (lambda name, value: arguments.count(name, value, 1, MAX_WINDOW), None),
    "reward_buckets": (_buckets, None),
    "print_every": (arguments.seconds, float),
    "otlp_endpoint": (_url, str),
    "tensorboard": (_flag, _parse_flag),
    "targets_directory": (_path, str),
    "token": (_token, str),
    "tls_certificate": (_path, str),
    "tls_key": (_path, str),
}
