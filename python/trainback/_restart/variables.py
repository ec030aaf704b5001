"""The variables of the script's own frames and modules, and fingerprints of their values."""

import argparse
import collections
import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from trainback import _core
from trainback._base.script import PACKAGE, is_library, is_library_file, script_frames
from trainback._base.values import instance_dict
from trainback._interface import registry
from trainback._interface.private_names import VersionMismatch
from trainback._sources.choice import batches_taken
from trainback._state import arrays, generators, objects

F = TypeVar("F", bound=Callable[..., Any])

OF_ARRAYS = "array"  # Begins the fingerprint of an array, and of a container of them.

_SCALARS = (type(None), bool, int, float, complex)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_SEQUENCES = (list, tuple, collections.deque)
_SEQUENCE_ITERATORS = frozenset(
    type(it) for it in (iter([]), iter(()), reversed([]), iter(np.zeros(1)), iter({}.values()))
)
# A look has to stay cheap, whatever the script holds.
_DEEPEST, _WIDEST, _MOST_IN_A_SCOPE = 3, 32, 1000
_ITEMS_SAMPLED, _VALUES_SAMPLED = 4, 64


def _unless_it_raises(default: Any) -> Callable[[F], F]:
    """A script may hold anything, and looking at it must never end the training."""

    def wrap(look: F) -> F:
        @functools.wraps(look)
        def guarded(*args: Any) -> Any:
            try:
                return look(*args)
            except VersionMismatch:
                raise
            except Exception:
                return default

        return cast(F, guarded)

    return wrap


class Variable(NamedTuple):
    scope: str  # A function's name, or a module's in angle brackets.
    name: str  # With the attributes or keys that lead on from it, as in "self.best".
    last_name: str = ""

    def __str__(self) -> str:
        return f"{self.scope}:{self.name}"


def source_files(found: Mapping[Variable, Any]) -> list[str]:
    """The files that define the script's own classes and functions."""
    scopes = [it.f_globals for it in script_frames()]
    code = [it for scope in scopes for it in list(scope.values()) if issubclass(type(it), _CODE)]
    modules = [
        getattr(it, "__name__" if type(it) is types.ModuleType else "__module__", None)
        for it in code
    ]
    modules += [type(it).__module__ for it in found.values()]
    return sorted(filter(None, map(_own_file, {it for it in modules if type(it) is str})))


def script_variables(opaque: Container[int] = ()) -> dict[Variable, Any]:
    """It looks into small containers and the script's own objects, but for those in `opaque`."""
    scopes: dict[str, Mapping[str, Any]] = {}
    for frame in script_frames():
        if frame.f_code.co_name != "<module>":
            scopes.setdefault(frame.f_code.co_name, frame.f_locals)
        scopes.setdefault(f"<{frame.f_globals.get('__name__')}>", frame.f_globals)
    if not is_library_file(str((main := vars(sys.modules["__main__"])).get("__file__"))):
        scopes.setdefault("<__main__>", main)

    found: dict[Variable, Any] = {}
    for scope, names in scopes.items():
        # A notebook keeps its cells' results under names that begin with an underscore.
        level = [(name, name, it) for name, it in list(names.items()) if not _is_internal(name)]
        entered: set[int] = set()
        for depth in range(_DEEPEST + 1):
            deeper: list[tuple[str, str, Any]] = []
            for name, last_name, value in level[:_MOST_IN_A_SCOPE]:
                if not issubclass(type(value), _CODE):
                    found[Variable(scope, name, last_name)] = value
                elif id(value) in entered:
                    continue
                entered.add(id(value))
                # An object is entered under each of its names, since a restart may know only one.
                if depth < _DEEPEST and id(value) not in opaque:
                    deeper += [(name + way, key, it) for way, key, it in _parts(value)]
            level = deeper
    return found


def _is_internal(name: Any) -> bool:
    return type(name) is not str or name.startswith(("_", "@", ".")) or name in ("In", "Out")


@functools.lru_cache(maxsize=1024)
def _own_file(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return str(file) if file and not is_library_file(str(file)) else None


def _is_own_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _own_file(kind.__module__) is not None


def _is_scripts_own(value: Any) -> bool:
    return _is_own_class(type(value))


@_unless_it_raises(())
def _parts(value: Any) -> list[tuple[str, str, Any]]:
    kind = type(value)
    if kind is dict:
        keyed = value.items() if len(value) <= _WIDEST else ()
        return [(f"[{key!r}]", key, it) for key, it in keyed if type(key) is str]
    if kind in (list, tuple):
        listed = enumerate(value) if len(value) <= _WIDEST else ()
        return [(f"[{at}]", "", it) for at, it in listed if not _is_data(it)]
    if issubclass(kind, _CODE):
        return [(f".{name}", name, it) for name, it in _kept_in_code(value).items()]
    if kind in _SCALARS or not (
        kind in (types.SimpleNamespace, argparse.Namespace) or _is_scripts_own(value)
    ):
        return []
    # The private attributes of a framework's base class are the framework's business.
    is_derived = objects.is_model(value)
    return [
        (f".{name}", name, it)
        for name, it in instance_dict(value).items()
        if not (is_derived and (name.startswith("_") or name == "training"))
    ]


def _kept_in_code(code: Any) -> dict[str, Any]:
    """What a function, a class or a module of the script's own holds."""
    kept: Mapping[str, Any] = {}
    if type(code) is types.FunctionType and not is_library(code.__code__):
        cells = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
        kept = {name: it for name, cell in cells for it in gc.get_referents(cell)} | vars(code)
    elif issubclass(type(code), type):
        kept = vars(code) if _is_own_class(code) else {}
    elif type(code) is types.ModuleType:
        kept = {} if is_library_file(str(vars(code).get("__file__") or PACKAGE)) else vars(code)
    return {name: it for name, it in kept.items() if not _is_internal(name)}


def _is_data(value: Any) -> bool:
    return type(value) in (*_SCALARS, str, *_SEQUENCES) or issubclass(type(value), np.generic)


@_unless_it_raises("")
def fingerprint(value: Any, depth: int = 2) -> str:
    """Equal in two processes for equal values. Of a large value it covers only a sample, and of an
    object nothing, since its attributes are variables of their own. A number stays readable."""
    kind = type(value)
    if kind in _SCALARS:
        return repr(value) if kind is not int or value.bit_length() < 256 else hex(value)
    if issubclass(kind, np.generic):
        return fingerprint(value.item(), 0)
    if generator := generators.kind_of(value):
        return _hashed(generator.fingerprint(value))
    if kind in (str, bytes):
        return _hashed(value[:1024])
    if arrays.mutable_library_of(value):
        return _array_fingerprint(value)
    if issubclass(kind, (dict, *_SEQUENCES)):
        items = value.values() if isinstance(value, dict) else value
        ends = [*itertools.islice(items, _ITEMS_SAMPLED), *itertools.islice(reversed(items), 1)]
        inner = [fingerprint(it, depth - 1) for it in ends if depth > 0]
        return OF_ARRAYS * any(it.startswith(OF_ARRAYS) for it in inner) + _hashed(
            len(value), inner
        )
    if kind in (set, frozenset):
        return _hashed(len(value))
    if (parameters := objects.parameters_of(value)) is not None:
        return fingerprint(parameters)
    if kind is itertools.count:
        return _hashed(value)
    if kind is types.GeneratorType and not is_library(value.gi_code) and value.gi_frame:
        numbers = [it for it in value.gi_frame.f_locals.values() if type(it) in _SCALARS]
        return _hashed(value.gi_frame.f_lineno, numbers, positions_in(value))
    return _hashed(positions) if (positions := positions_in(value)) else ""


def _hashed(*parts: Any) -> str:
    return f"#{_core.hash_bytes(repr(parts).encode()):x}"


def _array_fingerprint(array: Any) -> str:
    library = arrays.library_of(array)
    sample = library.local_part(array) if library else array
    while sample.ndim > 1 and len(sample) > 0:
        sample = sample[len(sample) // 2]
    if sample.ndim == 0:
        return fingerprint(sample.item(), 0)
    values = sample[:: len(sample) // _VALUES_SAMPLED + 1].tolist()
    return OF_ARRAYS + _hashed(
        tuple(array.shape), values if values and type(values[0]) in _SCALARS else None
    )


@_unless_it_raises("")
def contents_fingerprint(dataset: Any, depth: int = 3) -> str:
    """Of the arrays and the lists of numbers that a dataset holds. Its texts may be paths."""
    if arrays.mutable_library_of(dataset):
        return _array_fingerprint(dataset)
    if type(dataset) in (list, tuple):
        parts: Iterable[Any] = dataset[:_ITEMS_SAMPLED]
    elif any(it.is_dataset(dataset) for it in registry.adapters()) or _is_scripts_own(dataset):
        parts = [it for it in instance_dict(dataset).values() if type(it) not in _SCALARS]
    else:
        return fingerprint(dataset) if type(dataset) in _SCALARS else ""
    found = [contents_fingerprint(it, depth - 1) for it in parts] if depth > 0 else []
    return _hashed(*filter(None, found)) if any(found) else ""


def iterators_in(value: Any, depth: int = 5) -> Iterator[Any]:
    """An iterator, and those that it draws from. It stops at the ones that steps() returns."""
    is_frame = type(value) is types.FrameType
    if not is_frame and not hasattr(type(value), "__next__"):
        return
    if type(value) is types.GeneratorType and value.gi_code.co_filename.startswith(PACKAGE):
        return
    yield value
    if depth > 0 and batches_taken(value) is None:
        inner = gc.get_referents(value)
        # A running generator's frame leads on to its callers.
        if not (is_frame and value.f_back):
            for part in (*inner, *(it for each in inner if type(each) is tuple for it in each)):
                yield from iterators_in(part, depth - 1)


@_unless_it_raises(())
def positions_in(value: Any, ignored: Container[int] = ()) -> list[int]:
    """How far an iterator has got in the loaders and sequences that it draws from."""
    found = []
    for it in iterators_in(value):
        if id(it) in ignored:
            continue
        if type(it) in _SEQUENCE_ITERATORS:
            found.append(operator.length_hint(it))
        elif (taken := batches_taken(it)) is not None:
            found.append(taken)
        elif _is_scripts_own(it):
            found += [number for number in instance_dict(it).values() if type(number) is int]
    return found


@_unless_it_raises(False)
def is_stepper(value: Any) -> bool:
    """Whether it is like an optimizer, a scheduler or a loss scaler."""
    kind = type(value)
    if not any(hasattr(kind, it) for it in ("step", "apply_gradients")) or not instance_dict(value):
        return False
    return not objects.is_model(value) and objects.accessor_for(value) is not None


@_unless_it_raises("")
def stepper_fingerprint(stepper: Any) -> str:
    accessor = objects.accessor_for(stepper)
    state = accessor.capture(stepper) if accessor else None
    parts = state.values() if type(state) is dict else [state]
    return _hashed([fingerprint(it, 3) for it in parts])
