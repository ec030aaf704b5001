"""What trainback does with the arrays of a library."""

import abc
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainback._interface.late import Late

# The store's own element types. Any other is kept as bytes, with its name in the details.
STORED_DTYPES = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


NO_DATA = np.empty(0, np.uint8)


class Flattened(NamedTuple):
    dtype: str
    shape: Sequence[int]
    data: NDArray[Any]  # Row-major. It may share the memory of the original.
    details: dict[str, Any]  # What else it takes to make the original again.

    def original_type(self) -> tuple[str, Sequence[int]]:
        """The element type and shape of the original, also where it is stored as bytes."""
        if "dtype" in self.details:
            return self.details["dtype"], self.shape[:-1]
        return self.dtype, self.shape


class Shards(NamedTuple):
    """What this process holds of an array that several hold together."""

    shape: list[int]  # Of the whole.
    local: Any  # A plain array of the same element type.
    slices: list[tuple[list[int], Any]]  # Each an offset in the whole, and a plain array.
    is_sole: bool  # Whether no other process holds any of the same slices.
    layout: dict[str, Any]  # As JSON, for assemble(). It is the same in every process.


class DeviceReader(abc.ABC):
    """Reads the arrays of one device. Only copy() waits for it."""

    @abc.abstractmethod
    def number(self, array: Any) -> Late[float]:
        """Of an array with one element."""

    @abc.abstractmethod
    def joined(self, pieces: Sequence[Any]) -> Late[NDArray[Any]]:
        """Flat arrays of bytes, one after the other."""

    @abc.abstractmethod
    def digest(self, array: Any, rows: int) -> Late[NDArray[Any]]:
        """Cuts the array into that many rows, and gives a few bytes that depend on all of each."""

    @abc.abstractmethod
    def copy(self, pairs: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        """Copies each array's bytes, in row-major order, into the buffer beside it."""


class ArrayLibrary(abc.ABC):
    name: str  # That of its framework. Snapshots hold it, so it never changes.
    array_type: type
    is_mutable = False  # Whether arrays can be changed in place. If so, define the last three.
    is_replaced = False  # Whether training makes new arrays, which the script holds in containers.

    @abc.abstractmethod
    def flatten(self, array: Any) -> Flattened:
        """Raises TypeError, with the reason, for what cannot be stored."""

    @abc.abstractmethod
    def rebuild(self, stored: Flattened) -> Any:
        """A new array. Raises ValueError or TypeError if the details are not sound."""

    @abc.abstractmethod
    def hashed_part(self, array: Any) -> Any:
        """For the hash of a batch: a buffer with the array's rows, or a list to look into."""

    @abc.abstractmethod
    def as_floats(self, array: Any) -> NDArray[Any] | None:
        """The values in NumPy, if they are floating-point numbers."""

    def reader_of(self, array: Any) -> DeviceReader | None:
        """For a dense array on a device. Where it is given, define the next three."""
        return None

    def outline(self, array: Any) -> Flattened:
        """As flatten(), but without the data."""
        raise NotImplementedError

    def rebuild_on_host(self, stored: Flattened) -> Any:
        """As rebuild(), but it takes none of a device's memory until it is placed()."""
        return self.rebuild(stored)

    def is_encoded(self, array: Any) -> bool:
        """Whether the adapter's encode_value() takes it apart, in place of flatten()."""
        return False

    def checksum_of(self, arrays: list[Any]) -> int | None:
        """Of their values, their layouts and their addresses. None unless that is cheap."""
        return None

    def blank(self, outline: Flattened) -> Any:
        """As rebuild_on_host(), but without values. None if fill_bytes() could not give it any."""
        return None

    def fill_bytes(self, live: Any, outline: Flattened, read: Callable[[Any], None]) -> bool:
        """Has `read` write into the memory of `live`, if that is on the host, is row-major, and has
        the type and the shape of the outline."""
        return False

    def placed(self, array: Any) -> Any:
        """On the device that it was saved from."""
        return array

    def may_shard(self) -> bool:
        """False if this process cannot have sharded arrays."""
        return False

    def local_part(self, array: Any) -> Any:
        """What this process holds of it. Indexing a sharded array would wait for the others."""
        return array

    def is_sharded(self, array: Any) -> bool:
        return False

    def shards_of(self, array: Any) -> Shards | None:
        """For an array that lies in several processes. Raises TypeError as flatten() does."""
        return None

    def fill(self, live: Any, stored: Any) -> bool:
        """Gives `live` what it holds of a StoredShards. False if that cannot be."""
        return False

    def assemble(self, stored: Any, like: Any) -> Any:
        """A new array from a StoredShards, laid out to suit this process. `like` is what the
        script holds in its place, or None."""
        return stored.whole()

    def laid_out_like(self, live: Any, saved: Any) -> Any:
        """This process's slices of the whole array `saved`, if `live` is a sharded one like it."""
        return saved

    def identity(self, array: Any) -> Hashable:
        """Equal for two arrays that are the same memory read the same way, as tied weights are."""
        return id(array)

    def take_rows(self, array: Any, rows: list[int]) -> Any:
        return array[rows]

    def size_of(self, array: Any) -> int:
        """In bytes, roughly."""
        return math.prod(array.shape) * 4

    def can_store(self, array: Any) -> bool:
        """As flatten() would say, but without reading it."""
        return True

    def is_spent(self, array: Any) -> bool:
        """Whether it has no values any more, so that the script cannot read it either."""
        return False

    def holds_floats(self, array: Any) -> bool:
        return self.as_floats(array) is not None

    def is_read_only(self, array: Any) -> bool:
        return not self.is_mutable

    def version_of(self, array: Any) -> int | None:
        """A number that changes with the values, if the library keeps one."""
        return None

    def can_stack(self, array: Any) -> bool:
        return False

    def stack(self, arrays: list[Any]) -> Any:
        raise NotImplementedError

    def memory_of(self, array: Any) -> Hashable | None:
        """Equal for views of the same memory. Where it is given, define the next three."""
        return None

    def fills_memory(self, array: Any) -> bool:
        raise NotImplementedError

    def layout_of(self, array: Any) -> list[Any] | None:
        """Where it lies in its memory, as JSON."""
        raise NotImplementedError

    def view(self, base: Any, layout: list[Any]) -> Any:
        """Raises ValueError or RuntimeError if that does not lie within the memory of `base`."""
        raise NotImplementedError

    def graph_of(self, array: Any) -> bool:
        """Whether gradients can flow through it into what it was computed from."""
        return False

    def with_graph(self, array: Any, on_gradient: Callable[[], None]) -> Any:
        """The array with a graph, which calls back when a gradient reaches it."""
        return array

    def assign(self, live: Any, saved: Any) -> bool:
        """Copies `saved`, of the same shape and type, into `live`. False if that cannot be."""
        return False

    def copy(self, array: Any) -> Any:
        return array

    def unversioned(self, array: Any) -> Any:
        """The same memory, to which a write does not count as a new version."""
        return array

    def equal(self, a: Any, b: Any) -> bool:
        return a is b
