"""The larger arrays of a saved state. Each is read straight into the script's own, where that can
be, so that a restore needs no memory for a copy of the state."""

import collections
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from trainback import _core
from trainback._core import Error
from trainback._interface.arrays import NO_DATA, ArrayLibrary, Flattened

SMALLEST_UNREAD = 16 << 10  # Bytes.
_CONTAINERS = (dict, list, tuple, collections.deque)
T = TypeVar("T")


def checked(name: str, read: Callable[[], T]) -> T:
    try:
        return read()
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError) as e:
        raise Error(f"the snapshot's {name} is not well formed: {e!r}") from e


class UnreadArray:
    def __init__(
        self, state: _core.State, path: str, library: ArrayLibrary, details: dict[str, Any]
    ) -> None:
        self._state, self._path, self.library = state, path, library
        dtype, shape = state.outline(path)[:2]
        self._outline = Flattened(dtype, shape, NO_DATA, details)
        self.dtype, sizes = self._outline.original_type()
        self.shape = tuple(sizes)

    def blank(self) -> Any:
        """An array of its type and layout whose memory has not been touched, or else None."""
        return checked(self._path, lambda: self.library.blank(self._outline))

    def fill(self, live: Any) -> bool:
        """False unless `live` is an array on the host with the same type and shape."""
        read = functools.partial(self._state.read_into, self._path)
        is_array = isinstance(live, self.library.array_type)
        return is_array and self.library.fill_bytes(live, self._outline, read)

    def new(self) -> Any:
        """An array on the host."""
        if (blank := self.blank()) is not None and self.fill(blank):
            return blank
        stored = self._outline._replace(data=self._state.entry(self._path)[2])
        return checked(self._path, lambda: self.library.rebuild_on_host(stored))

    @functools.cached_property
    def array(self) -> Any:
        """As new(), but it is made once, so that ties hold."""
        return self.new()


def in_memory(saved: Any) -> Any:
    """The same value, with an array on the host in the place of each UnreadArray."""
    if type(saved) is UnreadArray:
        return saved.array
    if not isinstance(saved, _CONTAINERS):
        return saved
    if isinstance(saved, tuple):
        return tuple(map(in_memory, saved))
    for key, item in saved.items() if isinstance(saved, dict) else enumerate([*saved]):
        if isinstance(item, (UnreadArray, *_CONTAINERS)):
            saved[key] = in_memory(item)
    return saved
