"""Moves an `enumerate` around steps() or epochs() on to where it stood in the unbroken run."""

import gc
from collections.abc import Generator
from typing import Any


class ResumedIterator:
    """The items of a call that may be a resumed one.

    An enumerate takes its number only once it has the item. So while it waits for its first item,
    it can be called again, once for each item that the run has had. The generator must refer to
    this object only weakly, or a `break` would not close it.
    """

    def __init__(self) -> None:
        self.items: Generator[Any, None, None]
        self._counting = False

    def __iter__(self) -> "ResumedIterator":
        return self

    def __next__(self) -> Any:
        return None if self._counting else next(self.items)

    def close(self) -> None:
        self.items.close()

    def advance_enumerate(self, missed: int) -> bool:
        """Returns whether an enumerate takes the items directly, and so has been moved."""
        counters = [it for it in gc.get_referrers(self) if type(it) is enumerate]
        self._counting = True
        try:
            for counter in counters:
                for _ in range(missed):
                    next(counter)
        finally:
            self._counting = False
        return bool(counters)
