"""Finds what some data holds, at any depth: in its attributes, containers and functions."""

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainback._base.script import is_library
from trainback._base.values import instance_dict

_LEAVES = frozenset({type(None), bool, int, float, str, bytes, types.ModuleType})
_CONTAINERS = (list, tuple, dict, collections.deque)
# A longer container most likely holds samples, so it is searched only if a part of it has a find.
_LONG, _MOST_PROBED = 64, 512

_Path = tuple[Any, Any]  # That of the holder, or None, and a name.


def find_within(
    roots: Mapping[str, Any], is_wanted: Callable[[Any], object]
) -> Iterator[tuple[str, Any]]:
    """Each with its shortest path, nearest first. It does not look into those that it finds."""
    starts = [((None, name), it) for name, it in roots.items()]
    for path, value in _search(starts, is_wanted, set()):
        names = []
        while path:
            path, name = path
            names.append(str(name))
        yield ".".join(reversed(names)), value


def _search(
    starts: list[tuple[_Path, Any]], is_wanted: Callable[[Any], object], seen: set[int]
) -> Iterator[tuple[Any, Any]]:
    waiting: collections.deque[tuple[_Path, Any]] = collections.deque(starts)
    long: list[tuple[_Path, Any]] = []
    while waiting:
        path, value = waiting.popleft()
        if id(value) in seen or type(value) in _LEAVES:
            continue
        seen.add(id(value))
        is_container = issubclass(type(value), _CONTAINERS)
        if not is_container and is_wanted(value):
            yield path, value
        elif is_container and len(_items_of(value, _LONG + 1)) > _LONG:
            long.append((path, value))
        else:
            waiting.extend(((path, k), it) for k, it in _parts_of(value) if type(it) not in _LEAVES)
    for path, container in long:
        probed = [((path, at), it) for at, it in _probe_of(container)]
        if found := list(_search(probed, is_wanted, seen)):
            yield from found
            every = [((path, at), it) for at, it in enumerate(_items_of(container))]
            yield from _search(every, is_wanted, seen)


def _items_of(container: Any, most: int | None = None) -> list[Any]:
    """Past the methods of a subclass, which may read samples."""
    base: Any = next(it for it in _CONTAINERS if issubclass(type(container), it))
    items = dict.values(container) if base is dict else base.__iter__(container)
    return list(itertools.islice(items, most))


def _probe_of(container: Any) -> list[tuple[int, Any]]:
    """Among its first items: the first of each type, and all that act as transforms or datasets.
    To touch every item would also copy them all into each forked worker."""
    items = _items_of(container, _MOST_PROBED)
    kinds = list(map(type, items))
    places: set[int] = set()
    for kind in set(kinds) - _LEAVES:
        alike = [at for at, it in enumerate(kinds) if it is kind]
        places.update(alike if _is_active(kind) else alike[:1])
    return [(at, items[at]) for at in sorted(places)]


def _is_active(kind: type) -> bool:
    if issubclass(kind, _CONTAINERS) or hasattr(kind, "__array__"):
        return False
    methods = ("__call__", "__getitem__", "__iter__")
    return any(name in vars(it) for it in kind.__mro__ for name in methods)


def _parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(value)
    if kind is types.FunctionType:
        yield from _variables_of(value)
    elif kind is types.MethodType:
        yield from (("self", value.__self__), ("function", value.__func__))
    elif kind is types.BuiltinMethodType:
        yield "self", value.__self__
    elif kind is functools.partial:
        yield from enumerate((value.func, *value.args, *value.keywords.values()))
    elif issubclass(kind, _CONTAINERS):
        yield from enumerate(_items_of(value))
    elif issubclass(kind, type):
        methods = [it for it in vars(value).values() if type(it) is types.FunctionType]
        if not all(is_library(it.__code__) for it in methods):
            yield from vars(value).items()
    else:
        yield from list(instance_dict(value).items())  # The data may have threads.
        for owner in kind.__mro__[:-1]:
            yield owner.__name__, owner
            if "__slots__" in vars(owner):
                yield from _slots_of(value, owner)


def _slots_of(value: Any, owner: type) -> Iterator[tuple[str, Any]]:
    for name, slot in vars(owner).items():
        if type(slot) is types.MemberDescriptorType:
            with contextlib.suppress(AttributeError):  # It is not assigned yet.
                yield name, slot.__get__(value)


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Those outside it that a function of the script's uses, such as a module's own generator."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            yield name, cell.cell_contents
    codes = [] if is_library(code) else [code]
    for each in codes:
        codes.extend(it for it in each.co_consts if isinstance(it, types.CodeType))
        yield from ((name, function.__globals__.get(name)) for name in each.co_names)
    if codes:
        defaults = itertools.chain(
            function.__defaults__ or (), (function.__kwdefaults__ or {}).values()
        )
        yield from ((f"default{at}", it) for at, it in enumerate(defaults))
