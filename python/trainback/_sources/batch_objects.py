"""Batches and samples that are objects, as plain values that a state can hold, and back.

The plain values come from a stranger's file. They can make only named tuples, UserDicts with no
other value than their items, and objects of the script's own classes. No constructor runs.
"""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from trainback._base.script import is_library_file
from trainback._base.values import a_type, instance_dict
from trainback._core import Error

_CLASS, _ITEMS, _FIELDS = "@class", "@items", "@fields"
_PLAIN = (dict, list, tuple, collections.OrderedDict, collections.Counter, collections.defaultdict)
_PLAIN_BASES = ("builtins", "collections", "collections.abc", "abc", "typing")
_DEEPEST = 64


@functools.lru_cache(maxsize=1024)
def is_own_class(kind: type) -> bool:
    """Whether all its behaviour is the script's or that of Python's containers."""
    if kind is types.SimpleNamespace:
        return True
    bases = [it for it in kind.__mro__ if it.__module__ not in _PLAIN_BASES]
    return bool(bases) and all(map(_is_in_script, bases)) and not hasattr(kind, "__del__")


def _is_in_script(kind: type) -> bool:
    file = instance_dict(sys.modules.get(kind.__module__)).get("__file__")
    return kind.__module__ == "__main__" or (type(file) is str and not is_library_file(file))


def _is_bare_container(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_container = is_named_tuple or issubclass(kind, collections.UserDict)
    return is_container and not hasattr(kind, "__del__")


def _slots_of(kind: type) -> dict[str, Any]:
    members = (
        it for base in kind.__mro__ if "__slots__" in vars(base) for it in vars(base).items()
    )
    return {name: it for name, it in members if type(it) is types.MemberDescriptorType}


def attributes_of(value: Any) -> dict[str, Any]:
    found = dict(instance_dict(value))
    for name, slot in _slots_of(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return {name: it for name, it in found.items() if not name.startswith("__")}


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_named(name: Any, base: type = object) -> type | None:
    """Among the classes that exist. It imports nothing."""

    def below(kind: type) -> Iterator[type]:
        yield kind
        direct: list[type] = type.__subclasses__(kind)
        for derived in direct:
            yield from below(derived) if derived.__bases__[0] is kind or base is not object else ()

    qualified = str(name).partition(":")[2]
    found = [it for it in below(base) if it.__qualname__ == qualified and name_of(it) == name]
    return found[-1] if found else None


def packed(value: Any, depth: int = 0) -> Any:
    """Raises Error for a container that would come back as another. Other objects stay in the
    result, for the encoder to store or refuse."""
    if depth > _DEEPEST:
        raise Error("it contains itself")
    kind: type = type(value)
    inner = functools.partial(packed, depth=depth + 1)
    items: Any = None
    if isinstance(value, dict | collections.UserDict):
        items = {key: inner(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        items = [*map(inner, value)]
    if kind in _PLAIN:
        return items if kind is collections.defaultdict else kind(items)
    if is_own_class(kind):
        fields = attributes_of(value)
        if isinstance(value, collections.UserDict):
            del fields["data"]
        return {_CLASS: name_of(kind), _ITEMS: items, _FIELDS: inner(fields)}
    if _is_bare_container(kind):
        fields = dict.fromkeys(attributes_of(value).keys() - {"data"})
        return {_CLASS: name_of(kind), _ITEMS: items, _FIELDS: dict(sorted(fields.items()))}
    if items is not None or isinstance(value, Mapping):
        raise Error(f"it holds {a_type(value)}")
    return value


def unpacked(stored: Any) -> Any:
    classes = functools.cache(class_named)

    def unpack(part: Any) -> Any:
        if type(part) is dict and _CLASS in part:
            items, fields = unpack(part[_ITEMS]), unpack(part[_FIELDS])
            if (kind := classes(part[_CLASS])) is None and items is not None:
                return items  # Whoever only looks at a batch need not have imported its class.
            return _made(kind, str(part[_CLASS]), items, fields)
        if type(part) not in _PLAIN:
            return part
        is_mapping = isinstance(part, dict)
        return type(part)(
            {k: unpack(v) for k, v in part.items()} if is_mapping else map(unpack, part)
        )

    try:
        return unpack(stored)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Error(f"the stored batch is not well formed: {error!r}") from error


def _made(kind: Any, name: str, items: Any, fields: dict[str, Any]) -> Any:
    is_bare = kind and _is_bare_container(kind) and all(it is None for it in fields.values())
    if not is_bare and not (kind and is_own_class(kind)):
        raise Error(f"the stored batch holds a {name}, which is not a class of this script")
    bases = (collections.OrderedDict, dict, list, tuple, types.SimpleNamespace, object)
    base: Any = next(it for it in bases if issubclass(kind, it))
    value = base.__new__(kind, items) if base is tuple else base.__new__(kind)
    if base is list:
        list.extend(value, items)
    elif issubclass(base, dict):
        for key, item in items.items():
            base.__setitem__(value, key, item)
    elif issubclass(kind, collections.UserDict):
        fields = {**fields, "data": dict(items)}
    slots = _slots_of(kind)
    for field, item in fields.items():
        if field in slots:
            slots[field].__set__(value, item)
        elif not field.startswith("__"):
            instance_dict(value)[field] = item
    return value
