"""Imports of optional libraries."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around an import: if the library is missing, say what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. Install rl-exporter with its {extra!r} extra: "
            f'in a clone, pip install ".[{extra}]"',
            name=error.name,
        ) from None
