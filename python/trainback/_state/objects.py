"""Reads the state out of live objects, and puts a saved one back into them, in place."""

import collections
import copy
import dataclasses
import types
from collections.abc import Container, Hashable, Iterator, Mapping, MutableMapping
from typing import Any

from trainback._base.values import a_type, copy_attributes
from trainback._core import Error
from trainback._interface import registry
from trainback._interface.state import Accessor
from trainback._state import arrays, functional, generators
from trainback._state.masked import holds_masked, is_masked, unmasked
from trainback._state.shards import StoredShards
from trainback._state.tree import MISSING, ObjectState, Withheld
from trainback._state.unread import UnreadArray, in_memory

_PLAIN = (type(None), bool, int, float, str, bytes)
AS_IT_WAS = "make it as the run did, or choose another folder"
WAYS_ON = "choose another folder, or set TRAINBACK_ON_CHANGE=accept to go on as the script now is"

_STATE_DICT = Accessor(lambda it: it.state_dict(), lambda it, state: it.load_state_dict(state))


def is_plain(value: object) -> bool:
    return type(value) in _PLAIN


def is_model(value: object) -> bool:
    return any(it.is_model(value) for it in registry.adapters())


def parameters_of(value: object) -> list[Any] | None:
    return registry.first_answer(lambda it: it.parameters_of(value))


def has_state_dict(value: object) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict"))


def load_own_state(owner: Any, saved: Any) -> None:
    if saved is not Withheld.VALUE:
        owner.load_state_dict(unmasked(saved, owner.state_dict()) if holds_masked(saved) else saved)


def is_collection(value: object) -> bool:
    """Whether it keeps its own state and has items, as a stream or a replay buffer does."""
    has_items = any(hasattr(value, it) for it in ("__iter__", "__next__", "__getitem__", "__len__"))
    return has_items and accessor_for(value) is _STATE_DICT


def accessor_for(value: object) -> Accessor | None:
    """How to read and set an object that keeps its own state."""
    if kind := generators.kind_of(value):
        return Accessor(kind.get, kind.set)
    found = registry.first_answer(lambda it: it.accessor_for(value))
    return found or (_STATE_DICT if has_state_dict(value) else None)


def fields_of(value: object) -> dict[str, Any] | None:
    """The attributes of an object that is no more than its attributes."""
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if is_record or isinstance(value, types.SimpleNamespace):
        return getattr(value, "__dict__", None)
    return None


def _named_parts(value: object) -> dict[str, Any] | None:
    branches = functional.branches_of(value)
    return fields_of(value) if branches is None else branches


def capture(value: Any, path: str, enclosing: tuple[int, ...] = ()) -> Any:
    """A tree of plain values. Whatever is not understood stays in it, for the encoder to refuse."""
    if type(value) in _PLAIN:
        return value
    if accessor := accessor_for(value):
        return ObjectState(accessor.capture(value))
    if id(value) in enclosing:
        raise Error(f"cannot store {path}: it contains itself")
    enclosing = (*enclosing, id(value))
    if (fields := _named_parts(value)) is not None:
        return ObjectState(capture(fields, path, enclosing))
    if isinstance(value, Mapping):
        inner = {key: capture(item, f"{path}/{key}", enclosing) for key, item in value.items()}
        keeps_type = type(value) in (collections.OrderedDict, collections.Counter)
        return type(value)(inner) if keeps_type else inner  # type: ignore[call-arg]
    if isinstance(value, list | tuple):
        items = [capture(item, f"{path}/{index}", enclosing) for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return value


def walk(value: Any) -> Iterator[Any]:
    """The objects and values inside containers. A long list is a history, and is skipped."""
    if type(value) in _PLAIN or accessor_for(value):
        yield value
    elif isinstance(inner := _named_parts(value) or value, Mapping):
        for key in sorted(inner, key=str):
            yield from walk(inner[key])
    elif isinstance(value, list | tuple):
        for item in value if len(value) <= 256 else ():
            yield from walk(item)
    else:
        yield value


def placed(saved: Any) -> Any:
    """A value that was read on the host, with its arrays on the devices that they came from."""
    if library := arrays.library_of(saved):
        return library.placed(saved)
    if type(saved) is UnreadArray:
        return placed(saved.array)
    if isinstance(saved, StoredShards):
        return placed(saved.assembled())
    if isinstance(saved, dict):
        for key, item in saved.items():
            saved[key] = placed(item)
    elif isinstance(saved, list | tuple | collections.deque):
        items = [it if type(it) in _PLAIN else placed(it) for it in saved]
        if isinstance(saved, tuple):
            return tuple(items)
        saved.clear()
        saved.extend(items)
    return saved


def _may_need_cutting(saved: Any) -> bool:
    if isinstance(saved, dict | list | tuple):
        return any(map(_may_need_cutting, saved.values() if isinstance(saved, dict) else saved))
    if type(saved) in _PLAIN:
        return False
    library = arrays.library_of(saved)
    return library.may_shard() if library else isinstance(saved, StoredShards)


def _laid_out_like(live: Any, saved: Any) -> Any:
    """An object keeps the arrays that it loads, so they have to be cut as its present ones are."""
    if isinstance(saved, StoredShards):
        return saved.assembled(live)
    if library := arrays.library_of(saved):
        return library.laid_out_like(live, saved)
    if isinstance(saved, dict) and isinstance(live, Mapping):
        for key, item in saved.items():
            saved[key] = _laid_out_like(live.get(key), item)
    elif type(saved) in (list, tuple) and isinstance(live, list | tuple):
        return type(saved)([*map(_laid_out_like, live, saved), *saved[len(live) :]])
    return saved


class Restorer:
    """Changes objects in place wherever it can, since the script holds references to them. It takes
    values that were read on the host, so that a device does not hold the state twice."""

    def __init__(self, with_generators: bool, replaced: Container[str] = ()) -> None:
        """At the `replaced` paths, the run had put new containers in place of the first. Those are
        made anew, since the script may still hold the first under another name."""
        self._with_generators, self._replaced, self._is_new = with_generators, replaced, False
        self._filled: dict[Hashable, Any] = {}  # The live arrays that have been filled.
        self._homes: dict[int, Any] = {}  # By a saved array's id: the live one that has it.

    def restore(self, live: Any, saved: Any, path: str) -> Any:
        """Returns what the script should now hold: `live` itself, or a new value."""
        if saved is MISSING or saved is Withheld.VALUE:
            return live
        if is_masked(saved):
            return unmasked(saved, live)
        was_new, self._is_new = self._is_new, self._is_new or path in self._replaced
        restored = self._restore(live, saved, path)
        self._is_new = was_new
        return restored

    def _restore(self, live: Any, saved: Any, path: str) -> Any:
        if self._is_new and isinstance(live, dict | list):
            live = copy.copy(live)
        if isinstance(saved, ObjectState):
            return self._restore_object(live, saved.value, path)
        if isinstance(saved, dict):
            old = live if isinstance(live, Mapping) else {}
            new = {k: self.restore(old.get(k), item, f"{path}/{k}") for k, item in saved.items()}
            target = live if isinstance(live, MutableMapping) else saved
            target.clear()
            for key, item in new.items():
                target[key] = item
            return target
        if isinstance(saved, list | tuple):
            return self._restore_sequence(live, saved, path)
        if isinstance(saved, set | collections.deque | bytearray) and type(live) is type(saved):
            live.clear()
            (live.update if isinstance(live, set) else live.extend)(placed(saved))
            return live
        if type(saved) is UnreadArray:
            return self._restore_array(live, saved)
        if isinstance(saved, StoredShards):
            return live if saved.library.fill(live, saved) else placed(saved)
        return self._restore_array(live, saved) if arrays.library_of(saved) else placed(saved)

    def _restore_object(self, live: Any, state: Any, path: str) -> Any:
        if generators.kind_of(live) and not self._with_generators:
            return live
        if accessor := accessor_for(live):
            try:
                state = state if accessor.takes_host_arrays else in_memory(state)
                if accessor is _STATE_DICT and holds_masked(state):
                    state = unmasked(state, accessor.capture(live))
                if accessor is _STATE_DICT and not is_collection(live) and _may_need_cutting(state):
                    state = _laid_out_like(accessor.capture(live), state)
                accessor.restore(live, state if accessor.takes_host_arrays else placed(state))
            except (Error, LookupError, RuntimeError, TypeError, ValueError) as error:
                reason = str(error).rstrip(". ")
                raise Error(f"cannot restore {path}: {reason}; {AS_IT_WAS}") from error
        elif (branches := functional.branches_of(live)) is not None:
            branches = self.restore(branches, state, path)
            try:
                node = functional.with_branches(live, branches)
            except Error as error:
                raise Error(f"cannot restore {path}: {error}; {AS_IT_WAS}") from error
            return node if self._is_new else copy_attributes(node, live)
        elif (fields := fields_of(live)) is not None:
            fields = self.restore(fields, state, path)
            if self._is_new:
                vars(live := copy.copy(live)).update(fields)
        else:
            raise Error(
                f"cannot restore {path}: the snapshot holds an object's state, and the script has "
                f"{a_type(live)} there; make the object before tracking it"
            )
        return live

    def _restore_sequence(self, live: Any, saved: Any, path: str) -> Any:
        old = live if isinstance(live, list | tuple) else ()
        items = [
            self.restore(old[index] if index < len(old) else None, item, f"{path}/{index}")
            for index, item in enumerate(saved)
        ]
        if isinstance(saved, tuple):
            return live._make(items) if hasattr(live, "_make") else tuple(items)
        if not isinstance(live, list):
            return items
        live[:] = items
        return live

    def _restore_array(self, live: Any, saved: Any) -> Any:
        if id(saved) in self._homes:
            return self._homes[id(saved)][0]
        is_unread = type(saved) is UnreadArray
        library = saved.library if is_unread else arrays.library_of(saved)
        assert library
        is_taken = isinstance(live, library.array_type) and library.identity(live) in self._filled
        if is_taken or not (is_unread and saved.fill(live)):
            array = saved.new() if is_unread else saved
            if is_taken or not arrays.assign(live, array):
                live = library.placed(array)
        self._filled[library.identity(live)] = live
        self._homes[id(saved)] = live, saved
        return live
