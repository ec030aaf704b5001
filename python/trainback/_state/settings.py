"""The settings that the script gave its objects as it built them, such as a learning rate.

Restoring would put the run's old ones in their place. So a snapshot notes them, and a restart
compares them with those of the new objects.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from trainback import _core
from trainback._interface import registry
from trainback._interface.state import Keys, Setting
from trainback._state import generators, objects
from trainback._state.clocks import is_clock_reading
from trainback._state.tree import ObjectState
from trainback._state.unread import in_memory

_SCALARS = (type(None), bool, int, float, str)
_SHORT = 16  # Items of a container that counts as one value.
_WIDEST, _DEEPEST = 256, 6
_LONGEST_TEXT = 500
_PARTS = "; "
_ABSENT = object()


class Change(NamedTuple):
    path: str
    old: str
    new: Setting

    def __str__(self) -> str:
        old, new = self.old.split(_PARTS), self.new.text.split(_PARTS)
        was = ", ".join(it for it in old if it not in new)
        now = ", ".join(it for it in new if it not in old)
        return f"{self.path} was {was or 'without it'} and is now {now or 'without it'}"


def listed(parts: Iterable[str]) -> str:
    """Several texts as one setting, of which a change names only those that differ."""
    return _PARTS.join(sorted(set(parts)))


def of_value(value: Any, keys: Keys, is_rate: bool = False) -> Setting:
    is_array = getattr(value, "shape", None) == ()
    shown = float(f"{value.item():.7g}") if is_array else value  # A float32, as it was typed.
    text = repr(sorted(shown, key=str) if isinstance(shown, set) else shown)
    if len(text) > _LONGEST_TEXT:
        text = f"a long value with the hash {_core.hash_bytes(text.encode()):x}"
    return Setting(text, keys, copy.deepcopy(value), is_rate=is_rate)


def as_built(name: str, live: Any, captured: Any) -> dict[str, Setting]:
    """By path. `captured` is the state of `live`, before anything has been restored."""
    return {
        "/".join(map(str, (name, *path))): setting
        for path, setting in _settings_in(live, captured, ())
    }


def _settings_in(live: Any, captured: Any, keys: Keys) -> Iterator[tuple[Keys, Setting]]:
    if isinstance(captured, ObjectState):
        own = registry.first_answer(lambda it: it.settings_of(live, captured.value))
        if own is not None:
            for path, setting in own.items():
                within = setting.keys and (*keys, *setting.keys)
                yield (*keys, path), setting._replace(keys=within)
        elif not generators.kind_of(live):
            yield from _settings_in(objects.fields_of(live), captured.value, keys)
    elif type(captured) in (bool, int, float) and not is_clock_reading(captured):
        is_rate = type(captured) is float and keys[-1:] in (("lr",), ("learning_rate",))
        yield keys, of_value(captured, keys, is_rate)._replace(is_certain=False)
    elif isinstance(captured, Mapping | list | tuple) and len(keys) < _DEEPEST:
        inner = captured if isinstance(captured, Mapping) else range(len(captured))
        for key in inner if len(captured) <= _WIDEST else ():
            part = _at(live, (key,))
            yield from _settings_in(part, captured[key], (*keys, key))


def plain_values(state: Any, keys: Keys = ()) -> dict[str, Setting]:
    """Every number, text and short list of them in the state of a scheduler or the like."""
    items = state.values() if isinstance(state, Mapping) else state
    is_short = isinstance(state, Mapping | list | tuple) and len(state) <= _SHORT
    has_names = isinstance(state, Mapping) and any(type(key) is str for key in state)
    if type(state) in _SCALARS or (
        is_short and not has_names and all(type(it) in _SCALARS for it in items)
    ):
        return {"/".join(map(str, keys)): of_value(state, keys)}
    if not isinstance(state, Mapping | list | tuple) or len(keys) >= _DEEPEST:
        return {}
    inner = state if isinstance(state, Mapping) else range(len(state))
    return {
        path: setting
        for key in inner
        for path, setting in plain_values(state[key], (*keys, key)).items()
    }


def as_saved(built: Mapping[str, Setting], saved: Any) -> dict[str, str]:
    """The texts that the same settings have in a state."""
    values = {k: in_memory(_at(saved, it.keys)) for k, it in built.items() if it.keys is not None}
    return {path: of_value(it, ()).text for path, it in values.items() if it is not _ABSENT}


def saved_rates(built: Mapping[str, Setting], saved: Any) -> dict[str, str]:
    """The nearest to the rates as built that a state holds: a scheduler's first ones, if any."""
    found = as_saved(built, saved)
    first = {path: it for path, it in found.items() if path.endswith("/initial_lr")}
    return first or {path: it for path, it in found.items() if built[path].is_rate}


def changes(built: Mapping[str, Setting], recorded: Mapping[str, str], saved: Any) -> list[Change]:
    """`recorded` are the run's settings as its objects were built, and `saved` is their state."""
    differing = {path: it for path, it in built.items() if recorded.get(path, it.text) != it.text}
    now = as_saved(differing, saved)
    return [
        Change(path, recorded[path], it)
        for path, it in differing.items()
        # The script may have worked out where training had moved it.
        if it.text != now.get(path)
        and (it.is_certain or _was_chosen(recorded[path], it, now.get(path)))
    ]


def _was_chosen(old: str, new: Setting, saved: str | None) -> bool:
    """Whether a number in the script's own state is a choice, and no random draw."""
    if type(new.value) is float and saved == old:
        return True  # Training has never moved it.
    digits = (it.partition("e")[0].replace(".", "").strip("-0") for it in (old, new.text))
    return all(len(it) <= 5 for it in digits)


def apply(found: Iterable[Change], saved: Any) -> None:
    """Writes the new settings into a state that is about to be restored."""
    for _, old, new in found:
        if not new.keys or (now := in_memory(_at(saved, new.keys))) is _ABSENT:
            continue
        value = copy.deepcopy(new.value)
        if new.is_rate and of_value(now, ()).text != old:
            value = _scaled(now, old, value)
        holder = _at(saved, new.keys[:-1])
        if isinstance(holder, dict | list):
            holder[new.keys[-1]] = value


def _scaled(now: Any, old: str, new: Any) -> Any:
    try:
        return now * (float(new) / float(old))
    except (ValueError, ZeroDivisionError):
        return new


def _at(state: Any, keys: Keys) -> Any:
    try:
        for key in keys:
            state = _unwrapped(state)[key]
    except (LookupError, TypeError):
        return _ABSENT
    return _unwrapped(state)


def _unwrapped(state: Any) -> Any:
    return state.value if type(state) is ObjectState else state
