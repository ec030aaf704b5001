"""Values that a device has yet to deliver."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Late(Generic[T]):
    """`is_ready` never waits for the device. `read` does, and is called once."""

    def __init__(self, is_ready: Callable[[], bool], read: Callable[[], T]) -> None:
        self.is_ready, self._read = is_ready, read
        self._values: list[T] = []

    def value(self) -> T:
        if not self._values:
            self._values.append(self._read())
        return self._values[0]


def value_of(value: T | Late[T]) -> T:
    return value.value() if isinstance(value, Late) else value


def when_ready(parts: Sequence[Any], combine: Callable[[list[Any]], T]) -> T | Late[T]:
    """What `combine` makes of the parts' values. It is late if any of them is."""
    late = [it for it in parts if type(it) is Late]
    if not late:
        return combine([*parts])
    return Late(lambda: all(it.is_ready() for it in late), lambda: combine([*map(value_of, parts)]))
