"""Modules and optimisers that are inside dicts, lists and tuples, such as one for each agent."""

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Any

from .. import arguments
from ..errors import CheckpointError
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
        self.by_name()  # to refuse a wrong one now

    def by_name(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in self._given.items():
            nested = name in self._nests and _is_nest(value)
            found.update(_spread(name, value) if nested else [(name, value)])
        return found


class _Rest(MutableMapping[Any, Any]):
    """A dict less its modules, so that the other entries are restored as in any dict."""

    def __init__(self, whole: dict[Any, Any], hidden: Collection[Any]) -> None:
        self._whole, self._hidden = whole, hidden

    def __iter__(self) -> Iterator[Any]:
        return (key for key in self._whole if key not in self._hidden)

    def __len__(self) -> int:
        return len(self._whole) - len(self._hidden)

    def __getitem__(self, key: Any) -> Any:
        return self._whole[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._whole[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._whole[key]


def _spread(name: str, nest: Any) -> Iterator[tuple[str, Any]]:
    inner = {key: item for key, item in _items(nest) if has_state_dict(item) or _is_nest(item)}
    if isinstance(nest, dict):
        yield name, _Rest(nest, inner)
    elif len(inner) < len(nest):
        raise CheckpointError(f"can't save {name}: only a dict may mix modules and plain values")
    for key, item in inner.items():
        path = f"{name}[{key!r}]"
        yield from [(path, item)] if has_state_dict(item) else _spread(path, item)


def _is_nest(value: Any, depth: int = _DEEPEST) -> bool:
    if not (depth and isinstance(value, dict | list | tuple)) or has_state_dict(value):
        return False
    return len(value) <= MOST_PARTS and any(
        (has_state_dict(item) and not isinstance(item, Mapping)) or _is_nest(item, depth - 1)
        for _, item in _items(value)
    )


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)
