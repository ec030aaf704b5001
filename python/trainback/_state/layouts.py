"""Follows which weights the tracked models and optimizers have, since training may change that.

A snapshot notes only what has changed since the script built it. So a script that builds something
else than the run did is still refused.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from trainback._core import Error
from trainback._interface import registry
from trainback._interface.adapter import Adapter
from trainback._state import arrays, objects
from trainback._state.tree import SavedState

NAME = "@layouts"


class Layouts:
    def __init__(self) -> None:
        self._built: dict[str, list[Any]] = {}  # The forms of each tracked object's parts.
        # For each part that has changed: the sizes of its groups as the run first built it.
        self._changed: dict[tuple[str, int], list[int]] = {}
        self._until_loop = contextlib.ExitStack()

    def add(self, name: str, value: Any) -> None:
        self._built[name] = [*map(_form_of, _parts_of(value))]

    def capture(self, tracked: Mapping[str, Any]) -> dict[tuple[str, int], Any]:
        """By an object's name, and the number of the model or optimizer within it."""
        found: dict[tuple[str, int], Any] = {}
        names: dict[int, str] = {}
        for name in filter(self._built.__contains__, tracked):
            parts = zip(_parts_of(tracked[name]), self._built[name], strict=False)
            for number, (part, built) in enumerate(parts):
                key, groups = (name, number), _groups_of(part)
                if key not in self._changed and _form_of(part) == built:
                    continue
                first = self._changed.setdefault(key, [*map(len, built)] if groups else [])
                if groups and not names:
                    names = {id(it): path for path, it in _weights_in(tracked)}
                paths = ["\n".join(names.get(id(it), "") for it in each) for each in groups or ()]
                found[key] = {"first": first, "groups": paths}
        return found

    def regroup(
        self, name: str, tracked: Mapping[str, Any], saved: SavedState, early: bool
    ) -> None:
        """Gives the optimizers under that name the saved groups. If that is `early`, the script has
        yet to reach its loop, and may make the same changes again on the way."""
        if not early:
            self._until_loop.close()
        changes = changes_in(saved)
        for number, part in enumerate(_parts_of(tracked[name]) if changes else ()):
            if (change := changes.get((name, number))) is None:
                continue
            self._changed[name, number] = change["first"]
            adapter = next(it for it in registry.adapters() if _has_layout(it, part))
            if early:
                self._until_loop.enter_context(adapter.repeating_changes(part))
            if not (present := _groups_of(part)):
                continue
            wanted: list[list[str]] = [it.split("\n") if it else [] for it in change["groups"]]
            built = self._built.get(name, [])[number : number + 1]
            sizes = [*map(len, built[0] if built else present)]
            # Otherwise the script builds another optimizer than the run, which loading will say.
            if sizes in (change["first"], [*map(len, wanted)][: len(sizes)]):
                adapter.regroup(part, _resolved(wanted, present, dict(_weights_in(tracked)), name))


def changes_in(saved: SavedState) -> dict[tuple[str, int], Any]:
    changes = saved.read(NAME) if NAME in saved.names() else {}
    if not isinstance(changes, dict) or not all(map(_is_sound, changes.items())):
        raise Error(f"the snapshot's {NAME} is not well formed")
    return changes


def _is_sound(change: Any) -> bool:
    match change:
        case (str(), int()), {"first": list(), "groups": list(groups)}:
            return all(type(it) is str for it in groups)
    return False


def _resolved(
    wanted: list[list[str]], present: list[list[Any]], weights: dict[str, Any], name: str
) -> list[list[Any]]:
    """A weight that no tracked model holds has no name, and has to be in its place already."""
    groups: list[list[Any]] = []
    for number, paths in enumerate(wanted):
        own = present[number] if number < len(present) else []
        groups.append([])
        for at, path in enumerate(paths):
            if path not in weights and (path or at >= len(own)):
                raise Error(
                    f"cannot restore {name}: the run has added {path or 'an untracked weight'} to "
                    "it, which this script lacks; make and track that before the loop"
                )
            groups[-1].append(weights[path] if path else own[at])
    return groups


def _groups_of(value: Any) -> list[list[Any]] | None:
    return registry.first_answer(lambda it: it.groups_of(value))


def _has_layout(adapter: Adapter, value: Any) -> bool:
    return adapter.is_model(value) or bool(adapter.groups_of(value))


def _parts_of(value: Any) -> list[Any]:
    """The models and optimizers within it."""
    parts = (it for it in objects.walk(value) if not objects.is_plain(it))
    return [it for it in parts if any(_has_layout(each, it) for each in registry.adapters())]


def _form_of(part: Any) -> list[Any]:
    if groups := _groups_of(part):
        return [[*map(id, it)] for it in groups]
    return registry.first_answer(lambda it: it.layout_of(part)) or []


def _weights_in(tracked: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name in sorted(tracked):
        parts = (it for it in objects.walk(tracked[name]) if not objects.is_plain(it))
        for number, part in enumerate(parts):
            yield from _arrays_in(part, f"{name}[{number}]" if number else name)


def _arrays_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if arrays.library_of(value):
        yield path, value
    for name, part in (registry.first_answer(lambda it: it.parts_of(value)) or {}).items():
        yield from _arrays_in(part, f"{path}.{name}")
