"""Several training loaders as one source, read as Lightning's CombinedLoader reads them."""

from collections.abc import Callable
from typing import Any

from trainback import _core
from trainback._interface.source import Batch, DataContext, Source

_MOST_PASSES = 1 << 20  # Of all parts, in one epoch.


class Combined(Source):
    """`mode` says what happens when a part has ended: the pass ends (min_size), the part gives None
    (max_size), or it begins again (max_size_cycle)."""

    def __init__(
        self,
        data: Any,
        parts: list[Source],
        mode: str,
        join: Callable[[list[Any]], Any],
        length: int | None,
    ) -> None:
        super().__init__(data)
        self.kind = f"{mode} of {' and '.join(it.kind for it in parts)}"
        self._parts, self._mode, self._join, self._length = parts, mode, join, length
        # Each pass of each part has a number of its own, so that no two draw alike.
        self._numbers = [0] * len(parts)
        self._has_ended = [False] * len(parts)
        self._context: DataContext

    def start(self, epoch: int, context: DataContext) -> None:
        self._context, self._has_ended = context, [False] * len(self._parts)
        self._numbers = [epoch * _MOST_PASSES + at for at in range(len(self._parts))]
        for part, number in zip(self._parts, self._numbers, strict=True):
            part.start(number, context)

    def position(self) -> Any:
        parts = [it.position() for it in self._parts]
        return {"parts": parts, "numbers": list(self._numbers), "ended": list(self._has_ended)}

    def resume(self, epoch: int, position: Any, context: DataContext) -> None:
        self._context = context
        self._numbers, self._has_ended = list(position["numbers"]), list(position["ended"])
        for part, number, own in zip(self._parts, self._numbers, position["parts"], strict=True):
            part.resume(number, own, context)

    def fetch(self) -> Batch | None:
        for part in self._parts:  # Opening draws, and so may reading.
            part.open()
        batches = []
        for at, part in enumerate(self._parts):
            is_over = self._mode == "max_size" and self._has_ended[at]
            if (batch := None if is_over else part.fetch()) is None:
                self._has_ended[at] = True
                if self._mode == "min_size" or all(self._has_ended):
                    return None
                if self._mode == "max_size_cycle" and (batch := self._begin_again(at)) is None:
                    return None
            batches.append(batch or Batch(None))
        values, records = [it.value for it in batches], [it.records for it in batches]
        return Batch(self._join(values), _named(records))

    def _begin_again(self, at: int) -> Batch | None:
        self._numbers[at] += len(self._parts)
        self._parts[at].start(self._numbers[at], self._context)
        return self._parts[at].fetch()

    def length(self) -> int | None:
        return self._length

    def settings(self) -> dict[str, str]:
        own = enumerate(it.settings() for it in self._parts)
        return {f"{name} of loader {at}": it for at, each in own for name, it in each.items()}

    def leave(self) -> None:
        for part in self._parts:
            part.leave()

    def close(self) -> None:
        for part in self._parts:
            part.close()


def _named(records: list[_core.Records]) -> _core.Records:
    """A sample's index means nothing without its loader."""
    joined = _core.Records([])
    for at, each in enumerate(records):
        for origin in each.origins():
            joined.append(origin.file or b"loader %d" % at, origin.index, origin.offset)
    return joined
