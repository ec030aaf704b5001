"""Moves an `enumerate` around steps() on to where it stood in the unbroken run."""

import gc
from collections.abc import Generator
from typing import Any


class Countable:
    """The batches of a call of steps() that may be a resumed one.

    An enumerate takes its number only once it has the item. So while it waits for its first batch,
    it can be called again, once for each batch that the run has had.
    """

    def __init__(self) -> None:
        self.batches: Generator[Any, None, None]
        self._counting = False

    def __iter__(self) -> "Countable":
        return self

    def __next__(self) -> Any:
        return None if self._counting else next(self.batches)

    def close(self) -> None:
        self.batches.close()

    def count_off(self, missed: int) -> bool:
        """Returns whether an enumerate takes the batches directly, and so has been moved."""
        counters = [it for it in gc.get_referrers(self) if type(it) is enumerate]
        self._counting = True
        try:
            for counter in counters:
                for _ in range(missed):
                    next(counter)
        finally:
            self._counting = False
        return bool(counters)
