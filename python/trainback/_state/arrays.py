"""NumPy's arrays, and the library of any other array."""

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainback import _core
from trainback._interface import registry
from trainback._interface.arrays import STORED_DTYPES, ArrayLibrary, DeviceReader, Flattened


class _NumPy(ArrayLibrary):
    name, array_type, is_mutable = "numpy", np.ndarray, True

    def flatten(self, array: Any) -> Flattened:
        if type(array) not in (np.ndarray, np.memmap):
            raise TypeError("it is more than a plain array")
        array = np.asarray(array)
        if array.dtype.hasobject or array.dtype.names is not None:
            raise TypeError(f"its elements are of type {array.dtype}")
        details: dict[str, Any] = {"fortran": True} if array.flags.fnc else {}
        data = np.asarray(array, order="C")
        if array.dtype.name in STORED_DTYPES and array.dtype.isnative:
            return Flattened(array.dtype.name, array.shape, data, details)
        name = array.dtype.str if array.dtype.isbuiltin != 2 else array.dtype.name
        return Flattened("uint8", (*array.shape, array.itemsize), data, {**details, "dtype": name})

    def rebuild(self, stored: Flattened) -> Any:
        array = as_numpy(*stored.original_type(), stored.data)
        return array.copy(order="F" if stored.details.get("fortran") else "C")

    def blank(self, outline: Flattened) -> Any:
        is_plain = not outline.details and outline.dtype in np.sctypeDict
        return np.empty(outline.shape, outline.dtype) if is_plain else None

    def fill_bytes(self, live: Any, outline: Flattened, read: Callable[[Any], None]) -> bool:
        is_alike = (live.dtype.name, list(live.shape)) == (outline.dtype, list(outline.shape))
        is_plain = self.can_store(live) and live.dtype.isnative and "dtype" not in outline.details
        if fits := is_alike and is_plain and live.flags.c_contiguous and live.flags.writeable:
            read(live)
        return bool(fits)

    def hashed_part(self, array: Any) -> Any:
        return [array.tolist()] if array.dtype.hasobject else np.asarray(array, order="C")

    def as_floats(self, array: Any) -> NDArray[Any] | None:
        return array if "float" in array.dtype.name else None

    def identity(self, array: Any) -> Hashable:
        return (
            "numpy",
            array.__array_interface__["data"][0],
            array.shape,
            array.strides,
            array.dtype,
        )

    def size_of(self, array: Any) -> int:
        return int(array.nbytes)

    def can_store(self, array: Any) -> bool:
        is_simple = not array.dtype.hasobject and array.dtype.names is None
        return is_simple and type(array) in (np.ndarray, np.memmap)

    def is_read_only(self, array: Any) -> bool:
        return not _root_of(array).flags.writeable

    can_stack = can_store

    def stack(self, arrays: list[Any]) -> Any:
        return np.array(arrays)

    def memory_of(self, array: Any) -> Hashable | None:
        return id(_root_of(array))

    def fills_memory(self, array: Any) -> bool:
        return array is _root_of(array)

    def layout_of(self, array: Any) -> list[Any] | None:
        root = _root_of(array)
        offset = array.__array_interface__["data"][0] - root.__array_interface__["data"][0]
        is_plain = root.flags.c_contiguous and self.can_store(array) and array.size > 0
        return [list(array.shape), list(array.strides), offset] if is_plain else None

    def view(self, base: Any, layout: list[Any]) -> Any:
        shape, strides, offset = layout
        if not self.can_store(base):
            raise ValueError("a view of an array of objects")
        return np.ndarray(shape, base.dtype, _root_of(base), offset, strides)

    def assign(self, live: Any, saved: Any) -> bool:
        if live.flags.writeable:
            live[...] = saved
        return bool(live.flags.writeable)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def equal(self, a: Any, b: Any) -> bool:
        return bool(np.array_equal(a, b))


def _root_of(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


NUMPY = _NumPy()


def library_of(value: object) -> ArrayLibrary | None:
    return library_of_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def library_of_type(kind: type) -> ArrayLibrary | None:
    """The answer stands, since no array type exists before its framework is imported."""
    libraries = (NUMPY, *(it.arrays for it in registry.adapters()))
    return next((it for it in libraries if it and issubclass(kind, it.array_type)), None)


def mutable_library_of(value: object) -> ArrayLibrary | None:
    library = library_of(value)
    return library if library and library.is_mutable else None


def reader_of(value: object) -> DeviceReader | None:
    """For an array on a device."""
    library = library_of_type(type(value))  # type: ignore[arg-type]
    return library.reader_of(value) if library else None


def library_named(name: str) -> ArrayLibrary:
    if library := NUMPY if name == NUMPY.name else registry.adapter_named(name).arrays:
        return library
    raise ValueError(f"{name} has no arrays")


def assign(live: Any, saved: Any) -> bool:
    """Copies an array into one of the same library, shape and type. False if that cannot be."""
    library = library_of(saved)
    if library is None or library_of(live) is not library:
        return False
    return (live.shape, live.dtype) == (saved.shape, saved.dtype) and library.assign(live, saved)


def as_floats(value: object) -> NDArray[Any] | None:
    """The values in NumPy, if it is an array of floating-point numbers."""
    library = library_of(value)
    return library.as_floats(value) if library else None


def as_numpy(name: str, shape: Sequence[int], data: NDArray[Any]) -> NDArray[Any]:
    """A view of an entry's bytes. Without ml_dtypes, bfloat16 is widened, which loses nothing."""
    if name == "bfloat16" or name.startswith("float8"):
        try:
            importlib.import_module("ml_dtypes")  # It teaches NumPy these names.
        except ImportError:
            if name == "bfloat16":
                return (data.view(np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    dtype = np.dtype(str(name))
    if dtype.hasobject:
        raise TypeError("an array of objects")
    return np.frombuffer(data, dtype).reshape(shape)


def hash_of(array: Any) -> int:
    """Of all its bytes."""
    library = library_of(array)
    assert library
    return _core.hash_bytes(library.flatten(array).data)
