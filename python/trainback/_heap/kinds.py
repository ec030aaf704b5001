"""What kind of thing a value of the script is, and what it holds. Looking runs none of its code."""

import argparse
import collections
import dataclasses
import enum
import functools
import gc
import io
import sys
import types
from typing import Any

import numpy as np

from trainback._base.values import attributes_in, instance_dict, set_attribute
from trainback._heap import immutables
from trainback._interface import registry
from trainback._script import sites
from trainback._state import arrays, functional, generators, objects


class Kind(enum.Enum):
    PLAIN = enum.auto()  # A number, a text or the like, which a state holds as it is.
    IMMUTABLE = enum.auto()  # Such as a path or a date.
    ARRAY = enum.auto()
    RANDOM = enum.auto()
    STATEFUL = enum.auto()  # A framework saves it: a model, an optimizer, a schedule.
    CONTAINER = enum.auto()
    OBJECT = enum.auto()  # It is its attributes.
    CODE = enum.auto()  # A function, a class or a module of the script's own.
    ITERATOR = enum.auto()
    OUTSIDE = enum.auto()  # A library's code, or a file, a thread or a logger. It is no state.
    OPAQUE = enum.auto()  # It may have state, and that cannot be read.


SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque, bytearray)
RECORDS = (types.SimpleNamespace, argparse.Namespace)
_CODE = (type, types.ModuleType, types.FunctionType)
_CALLABLES = (types.BuiltinFunctionType, types.MethodType, functools.partial, np.ufunc, property)
_OUTSIDE = frozenset(
    [
        "_io",
        "_thread",
        "_ssl",
        "_socket",
        "_queue",
        "_struct",
        "abc",
        "argparse",
        "asyncio",
        "concurrent",
        "contextlib",
        "csv",
        "_csv",
        "logging",
        "multiprocessing",
        "queue",
        "re",
        "socket",
        "subprocess",
        "tempfile",
        "threading",
        "typing",
        "weakref",
        "_weakref",
        "aim",
        "clearml",
        "comet_ml",
        "loguru",
        "matplotlib",
        "mlflow",
        "neptune",
        "rich",
        "tensorboard",
        "tensorboardX",
        "tqdm",
        "wandb",
    ]
)
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8  # As a type that is written in C mostly is.


def kind_of(value: Any) -> Kind:
    if type(value) in SCALARS:
        return Kind.PLAIN
    try:
        return _kind_of(value)
    except Exception:  # Such as a proxy whose object has gone.
        return Kind.OPAQUE


def _kind_of(value: Any) -> Kind:
    kind = _kind_of_type(type(value))  # type: ignore[arg-type]
    if kind is Kind.CODE:
        return kind if _is_own_code(value) else Kind.OUTSIDE
    if kind is Kind.OUTSIDE and hasattr(type(value), "__next__"):
        is_read = not isinstance(value, io.IOBase) or not (value.closed or value.writable())
        return Kind.ITERATOR if is_read else kind
    if kind not in (Kind.ARRAY, Kind.OBJECT, Kind.OPAQUE, Kind.ITERATOR):
        return kind
    if generators.kind_of(value):
        return Kind.RANDOM
    if functional.is_node(value):  # A step may give a new one, so none is restored in place.
        return Kind.OBJECT
    if registry.first_answer(lambda it: it.accessor_for(value)) or _has_library_state(value):
        return Kind.STATEFUL
    if kind is Kind.ARRAY:
        return kind
    if registry.first_answer(lambda it: it.pass_of(value)):
        return Kind.ITERATOR
    if kind is Kind.OPAQUE and any(it.encode_value(value) for it in registry.adapters()):
        return Kind.PLAIN
    if kind is Kind.OBJECT and _reaches_outside(value):
        return Kind.ITERATOR if hasattr(type(value), "__next__") else Kind.OUTSIDE
    return kind


@functools.lru_cache(maxsize=4096)
def _kind_of_type(kind: type) -> Kind:
    if issubclass(kind, np.generic):
        return Kind.PLAIN
    if immutables.covers(kind):
        return Kind.IMMUTABLE
    if issubclass(kind, _CODE):
        return Kind.CODE
    if arrays.library_of_type(kind):  # type: ignore[arg-type]
        return Kind.ARRAY
    if issubclass(kind, CONTAINERS):
        return Kind.CONTAINER
    if kind in RECORDS or (is_own(kind) and not issubclass(kind, io.IOBase)):
        return Kind.OBJECT
    if kind is io.StringIO:
        return Kind.OPAQUE
    if issubclass(kind, (io.IOBase, *_CALLABLES)) or package_of(kind) in _OUTSIDE:
        return Kind.OUTSIDE
    is_native = any(
        not it.__flags__ & _HEAP_TYPE or it.__flags__ & _IMMUTABLE_TYPE or "pybind" in it.__name__
        for it in kind.__mro__
        if it is not object and package_of(it) not in _OUTSIDE
    )
    if is_native and hasattr(kind, "__next__"):
        return Kind.ITERATOR
    # Tables and images keep caches among their attributes, and their values out of reach.
    is_table = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    return Kind.OPAQUE if is_native or is_table else Kind.OBJECT


def package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def is_own(kind: type) -> bool:
    return is_own_module(sys.modules.get(str(getattr(kind, "__module__", ""))))


def is_own_module(module: Any) -> bool:
    return issubclass(type(module), types.ModuleType) and (
        instance_dict(module).get("__file__") in sites.modules
    )


def _is_own_code(code: Any) -> bool:
    if type(code) is types.FunctionType:
        return code.__code__.co_filename in sites.modules or "__wrapped__" in vars(code)
    return is_own(code) if isinstance(code, type) else is_own_module(code)


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _has_library_state(value: Any) -> bool:
    """The script's own state_dict may leave something out, so its attributes count instead."""
    saver = next((it for it in type(value).__mro__ if "state_dict" in vars(it)), None)
    if saver is None or is_own(saver) or is_data(value):
        return False
    return objects.has_state_dict(value) and not objects.is_collection(value)


def function_name(value: Any) -> str | None:
    is_function = type(value) in (types.FunctionType, types.BuiltinFunctionType, types.MethodType)
    return str(getattr(value, "__qualname__", "")) if is_function else None


def is_loader(value: Any) -> bool:
    return any(it.is_loader(value) for it in registry.adapters())


def is_data(value: Any) -> bool:
    return any(it.is_dataset(value) or it.is_loader(value) for it in registry.adapters())


def holds_state(stateful: Any) -> bool:
    return not any(it.is_stateless(stateful) for it in registry.adapters())


def is_trainbacks(value: Any) -> bool:
    """Such as a Run, which a callback may hold."""
    return package_of(type(value)) == "trainback" and not generators.kind_of(value)


def is_pipe(value: Any) -> bool:
    return type(value).__module__ == "multiprocessing.connection"


def is_environment(value: Any) -> bool:
    return all(hasattr(type(value), it) for it in ("step", "reset"))


def _reaches_outside(value: Any) -> bool:
    """Whether it is a library's object that holds a file, a lock or the like, as a logger does."""
    if is_own(type(value)) or type(value) in RECORDS or is_data(value) or is_environment(value):
        return False
    held = {type(it) for it in instance_dict(value).values()}
    is_sink = package_of(type(value)) in _OUTSIDE or "tensorboard" in type(value).__module__
    return is_sink or any(
        package_of(it) in ("_io", "_thread", "threading", "socket") for it in held
    )


def is_hidden(name: Any) -> bool:
    """Whether it is one of Python's own names, and no variable or attribute of the script's."""
    return type(name) is not str or (name[:2] == name[-2:] == "__") or name[:1] in ".@"


def fields_of(value: Any, kind: Kind) -> dict[str, Any]:
    """Its attributes. Of a stateful object, only those that its framework does not save."""
    if kind is Kind.CODE:
        found = _fields_of_code(value)
    elif (own := registry.first_answer(lambda it: it.attributes_of(value))) is not None:
        found = own
    elif kind is Kind.STATEFUL:
        found = {}
    else:
        found = attributes_in(value)
    return {name: it for name, it in found.items() if not is_hidden(name)}


def parts_of(value: Any) -> dict[str, Any]:
    """What a framework saves together with a stateful object, such as a model's layers."""
    return registry.first_answer(lambda it: it.parts_of(value)) or {}


def structure_of(stateful: Any) -> str:
    """A hash of what only the script can change in it."""
    text = registry.first_answer(lambda it: it.structure_of(stateful))
    return sites.hashed(text) if text else ""


def groups_of(stateful: Any) -> list[list[Any]]:
    return registry.first_answer(lambda it: it.groups_of(stateful)) or []


def _cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _fields_of_code(code: Any) -> dict[str, Any]:
    if type(code) is not types.FunctionType:
        return {name: it for name, it in vars(code).items() if name != "_abc_impl"}
    found = dict(vars(code))
    if "__wrapped__" in found:
        return {"(wrapped)": found["__wrapped__"]}
    found |= {name: it for name, cell in _cells_of(code).items() for it in gc.get_referents(cell)}
    return found | ({"(defaults)": code.__defaults__} if code.__defaults__ else {})


def set_field(owner: Any, name: str, value: Any) -> None:
    if is_hidden(name):
        return
    if type(owner) is types.FunctionType and name in (cells := _cells_of(owner)):
        cells[name].cell_contents = value
    elif isinstance(owner, type):
        type.__setattr__(owner, name, value)
    else:
        set_attribute(owner, name, value)


def is_library_record(kind: type) -> bool:
    """Whether one can be made from its attributes, and runs no code unless it is asked to."""
    return dataclasses.is_dataclass(kind) and not hasattr(kind, "__del__")


def is_named_tuple(kind: type) -> bool:
    is_inert = kind.__flags__ & _HEAP_TYPE and not hasattr(kind, "__del__")
    return bool(is_inert) and issubclass(kind, tuple) and hasattr(kind, "_make")


def remove_field(owner: Any, name: str) -> None:
    if not is_hidden(name):
        instance_dict(owner).pop(name, None)


def base_of(container: Any) -> Any:
    """The built-in class through which to read and set it, past the script's own methods."""
    is_ordered = isinstance(container, collections.OrderedDict)
    bases = (collections.OrderedDict,) if is_ordered else CONTAINERS
    return next(it for it in bases if issubclass(type(container), it))


def items_of(container: Any) -> tuple[list[Any] | None, list[Any]]:
    """Its keys, if it is a mapping, and its values."""
    base = base_of(container)
    if issubclass(base, dict):
        return list(base.keys(container)), list(base.values(container))
    return None, list(base.__iter__(container))


def set_items(container: Any, keys: list[Any] | None, values: list[Any]) -> None:
    base = base_of(container)
    base.clear(container)
    if not issubclass(base, dict):
        (base.update if base is set else base.extend)(container, values)
    for key, value in zip(keys or (), values, strict=False):
        base.__setitem__(container, key, value)


def is_same(first: Any, now: Any) -> bool:
    """Whether a variable holds what it held. An iterator is never the same, since it moves."""
    kind = type(now)
    if kind in SCALARS:
        return first is now or (type(first) is kind and bool(first == now))
    return first is now and not (hasattr(kind, "__next__") and kind_of(now) is Kind.ITERATOR)
