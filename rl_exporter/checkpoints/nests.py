"""Modules and optimisers that are inside dicts, lists and tuples, such as one for each agent."""

from collections.abc import Iterator, Mapping
from typing import Any

from .. import arguments
from .merging import MOST_PARTS
from .objects import has_state_dict, restores_in_place

_DEEPEST = 4


class Objects:
    """The program's objects, with such containers spread out under names like `actors[0]`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"objects must map names to objects, not {arguments.describe(given)}")
        self._given = given
        # Only now, while buffers are still empty: searching them would slow every save.
        self._nests = {name for name, value in given.items() if _is_nest(value)}
        for name, value in given.items():
            arguments.text("a name in objects", name)
            if not (name in self._nests or restores_in_place(value)):
                raise TypeError(
                    f"objects[{name!r}] can't be restored in place, being of type "
                    f"{type(value).__name__}. Put plain values in a dict, and give other objects "
                    "state_dict() and load_state_dict()"
                )

    def by_name(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in self._given.items():
            found.update(_spread(name, value) if name in self._nests else [(name, value)])
        return found


class _Entry:
    """A plain value beside the modules, which can be restored only through its container."""

    def __init__(self, container: Any, key: Any) -> None:
        self._container, self._key = container, key

    def state_dict(self) -> dict[str, Any]:
        return {"value": self._container[self._key]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not isinstance(self._container, tuple):  # which holds constants
            self._container[self._key] = state["value"]


def _spread(name: str, nest: Any) -> Iterator[tuple[str, Any]]:
    for key, item in _items(nest):
        path = f"{name}[{key!r}]"
        if _is_nest(item):
            yield from _spread(path, item)
        else:
            yield path, item if restores_in_place(item) else _Entry(nest, key)


def _is_nest(value: Any, depth: int = _DEEPEST) -> bool:
    if not (depth and isinstance(value, dict | list | tuple)) or has_state_dict(value):
        return False
    return len(value) <= MOST_PARTS and any(
        (has_state_dict(item) and not isinstance(item, Mapping)) or _is_nest(item, depth - 1)
        for _, item in _items(value)
    )


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)
