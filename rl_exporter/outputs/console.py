"""Lines for the person at the terminal."""

import contextlib
import sys

DEFAULT_SECONDS = 30.0


def interval(print_every: float | None) -> float:
    """0 means off."""
    if print_every is not None:
        return print_every
    return DEFAULT_SECONDS if getattr(sys.stderr, "isatty", bool)() else 0


def say(line: object) -> None:
    with contextlib.suppress(OSError, ValueError):  # the terminal may be gone
        print(f"rl-exporter: {line}", file=sys.stderr, flush=True)
