"""A script's own passes over its loaders, as `trainback record` sees them.

The script makes and reads these iterators itself, and gets the same batches and the same random
draws as it does without trainback.
"""

import abc
from typing import Any, Protocol

from trainback import _core
from trainback._interface.source import Batch


class LoaderPass(abc.ABC):
    """One iterator of a loader."""

    loader: Any
    is_dealt_anew = False  # Whether resume() has shared the rest out among other processes.

    @abc.abstractmethod
    def position(self) -> Any:
        """All that resume() needs, as plain values and arrays. It draws nothing and is cheap."""

    @abc.abstractmethod
    def resume(self, position: Any) -> list[str]:
        """Goes on from the position of any pass over the same loader, reading as little as it can.

        It may disturb the global generators, and the generators and attributes of the loader, its
        samplers and its dataset: the caller restores those before and again afterwards. Returns
        how the data differs from what it was, such as "the batch size was 8 and is now 4".
        """

    @abc.abstractmethod
    def upcoming(self) -> _core.Records:
        """The records of the next batch, if they are known. Call only just before reading it."""

    @abc.abstractmethod
    def read(self) -> Batch:
        """The next batch. Raises StopIteration, or the loader's own error with its Blame."""

    @abc.abstractmethod
    def skip(self) -> None:
        """Passes over a batch, if possible without reading it. Raises StopIteration."""

    @abc.abstractmethod
    def remaining(self) -> int | None:
        """The batches that are left, if that is known."""


class PassListener(Protocol):
    def next_batch(self, source: LoaderPass) -> Any:
        """What `next()` of the script's iterator is to give: as a rule `source.read().value`."""
