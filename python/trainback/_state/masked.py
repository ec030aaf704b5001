"""A bundle has a mark in place of each credential. A restore keeps the script's own text there."""

from collections.abc import Mapping
from typing import Any

from trainback import _core

_MARKS: dict[type, str | bytes] = {str: _core.masked_text, bytes: _core.masked_text.encode()}
_LONGEST = 1024  # A longer container is data.
_DEEPEST = 8


def is_masked(value: Any) -> bool:
    return type(value) in _MARKS and value == _MARKS[type(value)]


def _items_of(value: Any) -> list[tuple[Any, Any]]:
    if (type(value) not in (list, tuple) and not isinstance(value, dict)) or len(value) > _LONGEST:
        return []
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def holds_masked(saved: Any) -> bool:
    return is_masked(saved) or any(holds_masked(it) for _, it in _items_of(saved))


def unmasked(saved: Any, live: Any, depth: int = _DEEPEST) -> Any:
    """`saved`, with what `live` has in the place of each mark. Dicts and lists change in place."""
    if is_masked(saved):
        return saved if live is None else live
    if saved is live or depth == 0:
        return saved
    theirs = live if isinstance(live, Mapping) else dict(_items_of(live))
    result = list(saved) if type(saved) is tuple else saved
    for key, item in _items_of(saved):
        if (new := unmasked(item, theirs.get(key), depth - 1)) is not item:
            result[key] = new
    is_other = type(saved) is tuple and any(a is not b for a, b in zip(result, saved, strict=True))
    return tuple(result) if is_other else saved
